//! What is particular to Burn 0.21: the options, rules and methods that the next release changes.

use burn_backend::ops::conv::calculate_pool_output_size;
use burn_backend::ops::{ConvOptions, ConvTransposeOptions};
use burn_backend::quantization::{QuantLevel, QuantScheme, QuantStore, QuantValue, QuantizationParametersPrimitive};
use himada_kernels::Dims;
use himada_tensor::quant::{Format, Width};
use himada_tensor::{self as himada, Error, PoolOptions, Result, Tensor};

use crate::HimadaBackend;
use crate::convert::{Context, Lower, lower};

impl<const N: usize> Lower for ConvOptions<N> {
    type Lowered = himada::ConvOptions;

    fn lower(self, _: &mut Context) -> Self::Lowered {
        himada::ConvOptions::new(&self.stride, &self.padding, &self.dilation, self.groups)
    }
}

impl<const N: usize> Lower for ConvTransposeOptions<N> {
    type Lowered = himada::ConvOptions;

    fn lower(self, _: &mut Context) -> Self::Lowered {
        himada::ConvOptions::new(&self.stride, &self.padding, &self.dilation, self.groups).transpose(&self.padding_out)
    }
}

lower! {
    QuantizationParametersPrimitive<HimadaBackend> => Tensor = |parameters, _| parameters.scales.into();
}

/// The spatial size that Burn's own layers expect of a pooled `image`.
pub(crate) fn pooled_size(image: &Tensor, window: &PoolOptions, ceil_mode: bool) -> Result<Dims> {
    let size_along = |axis: usize| {
        let (size, kernel, stride) = (image.layout().size(2 + axis)?, window.kernel[axis], window.stride[axis]);
        let (padding, dilation) = (window.padding[axis], window.dilation[axis]);
        // Burn's helper checks nothing, and would overflow or divide by zero.
        let reach = kernel.checked_sub(1).and_then(|gaps| gaps.checked_mul(dilation));
        match (reach, padding.checked_mul(2).and_then(|padding| padding.checked_add(size))) {
            (Some(reach), Some(padded)) if reach < padded && stride > 0 => {
                Ok(calculate_pool_output_size(kernel, stride, padding, dilation, size, ceil_mode))
            }
            _ => Err(Error::Invalid(format!(
                "a window of {kernel} (stride {stride}, padding {padding}, dilation {dilation}) does not fit size {size}"
            ))),
        }
    };
    (0..window.kernel.len()).map(size_along).collect()
}

/// A block is a run of consecutive elements whatever its shape, as it is in Burn's calibration.
fn block_len(scheme: &QuantScheme) -> Option<usize> {
    match scheme.level {
        QuantLevel::Tensor => None,
        QuantLevel::Block(size) => Some(size.num_elements()),
    }
}

/// The format that holds `scheme`, if there is one. Scales are always f32, as they are in Burn's records.
pub(crate) fn quant_format(scheme: &QuantScheme) -> Result<Format> {
    let unsupported =
        |part: &dyn std::fmt::Debug| Err(Error::Invalid(format!("{part:?} quantization is not supported")));
    let width = match scheme.value {
        QuantValue::Q8F | QuantValue::Q8S => Width::Eight,
        QuantValue::Q4F | QuantValue::Q4S => Width::Four,
        QuantValue::Q2F | QuantValue::Q2S => Width::Two,
        QuantValue::E5M2 | QuantValue::E4M3 | QuantValue::E2M1 => return unsupported(&scheme.value),
    };
    match scheme.store {
        QuantStore::Native | QuantStore::PackedU32(0) => {
            Ok(Format { width, symmetric: scheme.value.is_symmetric(), block_len: block_len(scheme) })
        }
        store => unsupported(&store),
    }
}

/// `scheme` with blocks of `len`, or with the longest that divide those and that a scheme can name.
pub(crate) fn with_blocks(scheme: QuantScheme, len: Option<usize>) -> QuantScheme {
    match len {
        _ if len == block_len(&scheme) => scheme,
        None => scheme.with_level(QuantLevel::Tensor),
        Some(len) => {
            let size = (1..=u8::MAX).rfind(|&size| len.is_multiple_of(size.into())).unwrap_or(1);
            scheme.with_level(QuantLevel::block([size]))
        }
    }
}

/// The accumulating updates, which take no mode in this release. For bools, the maximum is "or".
macro_rules! scatter_ops {
    ($kind:ident, $update:expr) => {
        forward_kind! { $kind;
            fn float_scatter_add | int_scatter_add | bool_scatter_or (dim: usize, x: T, indices: T, values: T) -> T =
                x.scatter(Indexing::Elements(dim), indices, values, $update);
            fn float_select_add | int_select_add | bool_select_or (x: T, dim: usize, indices: T, values: T) -> T =
                x.scatter(Indexing::Slices(dim), indices, values, $update);
        }
    };
}

pub(crate) use scatter_ops;
