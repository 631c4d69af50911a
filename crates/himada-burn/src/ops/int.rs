//! The ops of integer tensors.

use std::ops::Range;

use burn_backend::ops::IntTensorOps;
use himada_tensor::Distribution::Uniform;

use super::prelude::*;
use super::{default_int, direction, with_size};

/// Runs `op` with the dtype of the indices of `x`. Burn asks for that of `x` itself, but 8 or 16
/// bits would soon be too few, and so are 32 for an axis of more than 2^31 elements.
fn indexed<R>(x: Tensor, op: impl FnOnce(Tensor, DType) -> Result<R>) -> Result<R> {
    let dtype = match x.dtype() {
        _ if x.shape().iter().any(|&size| i32::try_from(size).is_err()) => DType::I64,
        dtype if dtype.size() >= DType::I32.size() => dtype,
        _ => default_int(),
    };
    op(x, dtype)
}

fn arange(range: Range<i64>, step: usize, dtype: DType) -> Result<Tensor> {
    if step == 0 {
        return Err(Error::Invalid("the step of a range must be positive".into()));
    }
    let count = range.end.max(range.start).abs_diff(range.start).div_ceil(step as u64);
    // The arithmetic wraps, so a step past the signed range still gives the right values.
    Tensor::arange(range.start, step as i64, count.try_into().unwrap_or(usize::MAX), dtype)
}

impl IntTensorOps<Self> for HimadaBackend {
    particular!(IntTensorOps);
    device_ops!(T: int_to_device, int_into_data);
    every_kind_ops!(int, IntDType);
    numeric_ops!(int, IntDType);

    forward! {
        fn int_from_data(data: TensorData, _device: &Device) -> T = data.into_tensor(DType::is_int, default_int);
        // The default of [0, 1) would give only zeros. This range is the one that NdArray uses.
        fn int_random(shape: Shape, distribution: Distribution, _device: &Device, dtype: IntDType) -> T =
            Tensor::random(&shape, distribution.unwrap_or(Uniform(0.0, 255.0)), dtype);
        fn int_arange_step(range: Range<i64>, step: usize, _device: &Device, dtype: IntDType) -> T = arange(range, step, dtype);
        fn int_into_float(x: T, dtype: FloatDType) -> T = x.cast(dtype);

        fn bitwise_not(x: T) -> T = x.invert();
        fn bitwise_and(x: T, y: T) -> T = x.binary(And, y);
        fn bitwise_or(x: T, y: T) -> T = x.binary(Or, y);
        fn bitwise_xor(x: T, y: T) -> T = x.binary(Xor, y);
        fn bitwise_left_shift(x: T, y: T) -> T = x.binary(Shl, y);
        fn bitwise_right_shift(x: T, y: T) -> T = x.binary(Shr, y);
        fn bitwise_and_scalar(x: T, y: Scalar) -> T = x.binary_scalar(And, y);
        fn bitwise_or_scalar(x: T, y: Scalar) -> T = x.binary_scalar(Or, y);
        fn bitwise_xor_scalar(x: T, y: Scalar) -> T = x.binary_scalar(Xor, y);
        fn bitwise_left_shift_scalar(x: T, y: Scalar) -> T = x.binary_scalar(Shl, y);
        fn bitwise_right_shift_scalar(x: T, y: Scalar) -> T = x.binary_scalar(Shr, y);

        fn int_argmin(x: T, dim: usize) -> T = indexed(x, |x, dtype| x.arg_extreme(dim, Ascending, dtype));
        fn int_argmax(x: T, dim: usize) -> T = indexed(x, |x, dtype| x.arg_extreme(dim, Descending, dtype));
        fn int_min_dim_with_indices(x: T, dim: usize) -> (T, T) = indexed(x, |x, dtype| x.extreme_with_indices(dim, Ascending, dtype));
        fn int_max_dim_with_indices(x: T, dim: usize) -> (T, T) = indexed(x, |x, dtype| x.extreme_with_indices(dim, Descending, dtype));
        fn int_argtopk(x: T, dim: usize, k: usize) -> T = indexed(x, |x, dtype| x.argsort(dim, Descending, k, dtype));
        fn int_argsort(x: T, dim: usize, descending: bool) -> T =
            with_size(x, dim, |x, size| indexed(x, |x, dtype| x.argsort(dim, direction(descending), size, dtype)));
        fn int_sort_with_indices(x: T, dim: usize, descending: bool) -> (T, T) =
            with_size(x, dim, |x, size| indexed(x, |x, dtype| x.sort_with_indices(dim, direction(descending), size, dtype)));
    }
}
