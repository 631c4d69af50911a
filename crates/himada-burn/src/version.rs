//! What is particular to Burn 0.21: the options, rules and methods that the next release changes.
//!
//! The package in `burn-0.22` compiles the rest of the adapter against a module with the same items.

use burn_backend::ops::{ConvOptions, InterpolateMode};
use burn_backend::quantization::{QuantLevel, QuantScheme, QuantizationParametersPrimitive};
use burn_backend::{BackendTypes, Bytes, DType, DeviceOps, QTensorPrimitive, Shape, TensorData};
use himada_tensor::quant::QuantizedTensor;
use himada_tensor::{self as himada, Filter, Result, Tensor};

use crate::convert::{Context, Lower, lower};
use crate::scheme::nameable_block;
use crate::{HimadaBackend, HimadaDevice, HimadaQuantizedTensor, HimadaTensor};

impl DeviceOps for HimadaDevice {}

impl BackendTypes for HimadaBackend {
    type Device = HimadaDevice;
    type FloatTensorPrimitive = HimadaTensor;
    type FloatElem = f32;
    type IntTensorPrimitive = HimadaTensor;
    type IntElem = i32;
    type BoolTensorPrimitive = HimadaTensor;
    type BoolElem = bool;
    type QuantizedTensorPrimitive = HimadaQuantizedTensor;
}

impl QTensorPrimitive for HimadaQuantizedTensor {
    fn scheme(&self) -> &QuantScheme {
        &self.scheme
    }
}

impl<const N: usize> Lower for ConvOptions<N> {
    type Lowered = himada::ConvOptions;

    fn lower(self, _: &mut Context) -> Self::Lowered {
        himada::ConvOptions::new(&self.stride, &self.padding, &self.dilation, self.groups)
    }
}

lower! {
    QuantizationParametersPrimitive<HimadaBackend> => Tensor = |parameters, _| parameters.scales.into();
    InterpolateMode => Filter = |mode, _| match mode {
        InterpolateMode::Nearest => Filter::Nearest,
        InterpolateMode::Bilinear => Filter::Bilinear,
        InterpolateMode::Bicubic => Filter::Bicubic,
        InterpolateMode::Lanczos3 => Filter::Lanczos3,
    };
}

/// How far a pooling window may be wider than its padded input.
pub(crate) fn pool_overhang(_stride: usize, _ceil_mode: bool) -> usize {
    0
}

pub(crate) fn into_parts(data: TensorData) -> (Bytes, Shape, DType) {
    (data.bytes, data.shape, data.dtype)
}

pub(crate) fn quantized_data(codes: Vec<i8>, shape: Shape, scheme: QuantScheme, scales: &[f32]) -> TensorData {
    TensorData::quantized(codes, shape, scheme, scales)
}

/// A block is a run of consecutive elements whatever its shape, as it is in Burn's calibration.
/// Scales are always f32, as they are in Burn's records.
pub(crate) fn block_len(scheme: &QuantScheme) -> Result<Option<usize>> {
    Ok(match scheme.level {
        QuantLevel::Tensor => None,
        QuantLevel::Block(size) => Some(size.num_elements()),
    })
}

/// The nearest scheme to `scheme` in which `tensor` can be written out exactly.
pub(crate) fn fitted(scheme: QuantScheme, tensor: &QuantizedTensor) -> QuantScheme {
    match tensor.format().block_len {
        len if block_len(&scheme).is_ok_and(|own| own == len) => scheme,
        None => scheme.with_level(QuantLevel::Tensor),
        Some(len) => scheme.with_level(QuantLevel::block([nameable_block(len)])),
    }
}

/// The items that an impl has in this release alone, by the impl that they go in.
macro_rules! particular {
    (Backend) => {};
    (TensorMetadata, $can_mut:expr) => {};
    (FloatTensorOps) => {
        particular!(@device float_device, T);
        particular!(@scatter float);
    };
    (IntTensorOps) => {
        particular!(@device int_device, T);
        particular!(@scatter int);
    };
    (BoolTensorOps) => {
        particular!(@device bool_device, T);
    };
    (QTensorOps) => {
        particular!(@device q_device, Q);
    };
    (ModuleOps) => {
        forward! {
            fn max_pool1d_with_indices(
                x: T, kernel: usize, stride: usize, padding: usize, dilation: usize, ceil: bool,
            ) -> MaxPool1dWithIndices<Self> = max_pool_indexed(x, [kernel, stride, padding, dilation], ceil, super::default_int());
            fn max_pool2d_with_indices(
                x: T, kernel: [usize; 2], stride: [usize; 2], padding: [usize; 2], dilation: [usize; 2], ceil: bool,
            ) -> MaxPool2dWithIndices<Self> = max_pool_indexed(x, [kernel, stride, padding, dilation], ceil, super::default_int());
            fn rfft(signal: T, dim: usize, len: Option<usize>) -> (T, T) = signal.rfft(dim, len);
            fn irfft(real: T, imaginary: T, dim: usize, len: Option<usize>) -> T = real.irfft(imaginary, dim, len);
        }
    };
    (@device $name:ident, $primitive:ty) => {
        #[inline]
        fn $name(_: &$primitive) -> Device {
            Device
        }
    };
    (@scatter $kind:ident) => {
        forward_kind! { $kind;
            fn float_scatter_add | int_scatter_add (dim: usize, x: T, indices: T, values: T) -> T =
                x.scatter(Indexing::Elements(dim), indices, values, Update::Add);
            fn float_select_add | int_select_add (x: T, dim: usize, indices: T, values: T) -> T =
                x.scatter(Indexing::Slices(dim), indices, values, Update::Add);
        }
    };
}

pub(crate) use particular;
