//! The ops of quantized tensors.
//!
//! Those that pick or reorder elements keep their values exactly. Arithmetic keeps Burn's defaults,
//! which dequantize and give floats.

use burn_backend::ops::QTensorOps;
use burn_backend::quantization::{QuantScheme, QuantizationParametersPrimitive};
use himada_tensor::quant::QuantizedTensor;

use super::prelude::*;
use super::{direction, flipped, sliced, with_size};
use crate::HimadaQuantizedTensor as Q;

/// The elements of `x` at the indices along `axis` that `rank` finds from their values, and those indices.
fn ranked(
    x: QuantizedTensor,
    axis: usize,
    rank: impl FnOnce(Tensor) -> Result<Tensor>,
) -> Result<(QuantizedTensor, Tensor)> {
    let indices = rank(x.dequantize(DType::F32)?)?;
    Ok((x.rearrange(&|x| x.gather(Indexing::Elements(axis), indices.clone()))?, indices))
}

fn extreme(x: QuantizedTensor, axis: usize, direction: Direction, dtype: DType) -> Result<(QuantizedTensor, Tensor)> {
    ranked(x, axis, |x| x.arg_extreme(axis, direction, dtype))
}

fn extreme_of_all(x: QuantizedTensor, direction: Direction) -> Result<QuantizedTensor> {
    let len = x.shape().iter().product();
    Ok(extreme(x.reshape(&[len])?, 0, direction, DType::I64)?.0)
}

fn sorted(x: QuantizedTensor, axis: usize, descending: bool, dtype: DType) -> Result<(QuantizedTensor, Tensor)> {
    ranked(x, axis, |x| with_size(x, axis, |x, size| x.argsort(axis, direction(descending), size, dtype)))
}

/// `op` of the values, quantized anew in blocks that fit the result.
fn requantized(x: QuantizedTensor, op: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<QuantizedTensor> {
    let values = op(x.dequantize(DType::F32)?)?;
    let format = x.format().fitted_to(values.len());
    QuantizedTensor::calibrated(values, format)
}

/// The parts may have different scales, so the whole gets new ones, in the format of the first.
fn cat(parts: Vec<QuantizedTensor>, axis: usize) -> Result<QuantizedTensor> {
    let values = parts.iter().map(|part| part.dequantize(DType::F32)).collect::<Result<_>>()?;
    let values = Tensor::cat(values, axis)?;
    requantized(parts[0].clone(), |_| Ok(values))
}

impl QTensorOps<Self> for HimadaBackend {
    particular!(QTensorOps);
    device_ops!(Q: q_to_device, q_into_data);

    forward! {
        fn q_from_data(data: TensorData, _device: &Device) -> Q = data.into_quantized();
        fn quantize(x: T, format: &QuantScheme, scales: QuantizationParametersPrimitive<Self>) -> Q =
            QuantizedTensor::with_scales(x, scales, format?);
        fn quantize_dynamic(x: T, format: &QuantScheme) -> Q = QuantizedTensor::calibrated(x, format?);
        fn dequantize(x: Q, dtype: FloatDType) -> T = x.dequantize(dtype);

        fn q_reshape(x: Q, shape: Shape) -> Q = x.reshape(&shape);
        fn q_expand(x: Q, shape: Shape) -> Q = x.edit(|layout| layout.broadcast(&shape));
        fn q_swap_dims(x: Q, a: usize, b: usize) -> Q = x.edit(|layout| layout.swap(a, b));
        fn q_permute(x: Q, axes: &[usize]) -> Q = x.edit(|layout| layout.permute(axes));
        fn q_flip(x: Q, axes: &[usize]) -> Q = x.edit(|layout| flipped(layout, axes));
        fn q_slice(x: Q, slices: &[Slice]) -> Q = x.edit(|layout| sliced(layout, slices));

        fn q_select(x: Q, dim: usize, indices: T) -> Q = x.rearrange(&|x| x.gather(Indexing::Slices(dim), indices.clone()));
        fn q_gather(dim: usize, x: Q, indices: T) -> Q = x.rearrange(&|x| x.gather(Indexing::Elements(dim), indices.clone()));
        fn q_repeat_dim(x: Q, dim: usize, times: usize) -> Q = x.rearrange(&|x| x.repeat(dim, times));
        fn q_cat(parts: Vec<Q>, dim: usize) -> Q = cat(parts, dim);

        fn q_min(x: Q) -> Q = extreme_of_all(x, Ascending);
        fn q_max(x: Q) -> Q = extreme_of_all(x, Descending);
        fn q_min_dim(x: Q, dim: usize) -> Q = Ok(extreme(x, dim, Ascending, DType::I64)?.0);
        fn q_max_dim(x: Q, dim: usize) -> Q = Ok(extreme(x, dim, Descending, DType::I64)?.0);
        fn q_min_dim_with_indices(x: Q, dim: usize, dtype: IntDType) -> (Q, T) = extreme(x, dim, Ascending, dtype);
        fn q_max_dim_with_indices(x: Q, dim: usize, dtype: IntDType) -> (Q, T) = extreme(x, dim, Descending, dtype);
        fn q_topk(x: Q, dim: usize, k: usize) -> Q = Ok(ranked(x, dim, |x| x.argsort(dim, Descending, k, DType::I64))?.0);
        fn q_sort(x: Q, dim: usize, descending: bool) -> Q = Ok(sorted(x, dim, descending, DType::I64)?.0);
        fn q_sort_with_indices(x: Q, dim: usize, descending: bool, dtype: IntDType) -> (Q, T) = sorted(x, dim, descending, dtype);

        // The lowest code has no positive twin, so magnitudes need new scales.
        fn q_abs(x: Q) -> Q = requantized(x, |x| x.unary(Abs));
        fn q_max_abs(x: Q) -> Q = requantized(x, |x| super::whole(x.unary(Abs)?, |x, axes| x.reduce(ReduceOp::Max, axes)));
        fn q_max_abs_dim(x: Q, dim: usize) -> Q = requantized(x, |x| x.unary(Abs)?.reduce(ReduceOp::Max, &[dim]));
    }
}
