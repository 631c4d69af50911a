//! What is particular to Burn 0.22. `himada-burn` has a module with the same items for 0.21.

use burn_backend::distributed::DistributedOps;
use burn_backend::ops::{BatchNormTrain, BatchNormTrainBackward, ConvOptions, InterpolateMode};
use burn_backend::quantization::{QuantMode, QuantScheme, QuantStore, QuantizationParametersPrimitive, ScaleDtype};
use burn_backend::{BackendTypes, BoolStore, Bytes, DType, DeviceOps, GraphUnsupported, Shape, TensorData};
use burn_std::{DeviceSettings, QuantConfig};
use himada_tensor::quant::QuantizedTensor;
use himada_tensor::{self as himada, Filter, Result, Tensor};

use crate::convert::{Context, Lower, lower, results};
use crate::scheme::{nameable_block, unsupported};
use crate::{HimadaBackend, HimadaDevice, HimadaQuantizedTensor, HimadaTensor};

impl DeviceOps for HimadaDevice {
    /// Those of Flex, so that a program keeps its dtypes.
    fn defaults(&self) -> DeviceSettings {
        let quantization = QuantConfig::new(QuantScheme::default().with_store(QuantStore::Native), Default::default());
        DeviceSettings::new(DType::F32, DType::I32, DType::Bool(BoolStore::Native), quantization)
    }
}

impl BackendTypes for HimadaBackend {
    type Device = HimadaDevice;
    type FloatTensorPrimitive = HimadaTensor;
    type IntTensorPrimitive = HimadaTensor;
    type BoolTensorPrimitive = HimadaTensor;
    type QuantizedTensorPrimitive = HimadaQuantizedTensor;
    type GraphPrimitive = GraphUnsupported;
}

/// Burn refuses collectives on this device before they reach the backend.
impl DistributedOps<Self> for HimadaBackend {}

impl<const N: usize> Lower for ConvOptions<N> {
    type Lowered = himada::ConvOptions;

    fn lower(self, _: &mut Context) -> Self::Lowered {
        let symmetric = himada::ConvOptions::new(&self.stride, &self.padding_begin(), &self.dilation, self.groups);
        himada::ConvOptions { padding_end: self.padding_end()[..].into(), ..symmetric }
    }
}

lower! {
    [usize; 3] => Self = |sizes, _| sizes;
    QuantizationParametersPrimitive<HimadaBackend> => Tensor = |parameters, _| parameters.scales.into();
    InterpolateMode => Filter = |mode, _| match mode {
        InterpolateMode::Nearest => Filter::Nearest,
        InterpolateMode::NearestExact => Filter::NearestExact,
        InterpolateMode::Bilinear => Filter::Bilinear,
        InterpolateMode::Bicubic => Filter::Bicubic,
        InterpolateMode::Lanczos3 => Filter::Lanczos3,
    };
}

results! {
    BatchNormTrain { output, mean, variance } = [output, mean, variance] => [Tensor; 3];
    BatchNormTrainBackward { x_grad, gamma_grad, beta_grad } = [x_grad, gamma_grad, beta_grad] => [Tensor; 3];
}

/// How far a pooling window may be wider than its padded input.
pub(crate) fn pool_overhang(stride: usize, ceil_mode: bool) -> usize {
    if ceil_mode { stride.saturating_sub(1) } else { 0 }
}

pub(crate) fn into_parts(data: TensorData) -> (Bytes, Shape, DType) {
    data.into_parts()
}

pub(crate) fn quantized_data(codes: Vec<i8>, shape: Shape, scheme: QuantScheme, scales: &[f32]) -> TensorData {
    TensorData::quantized(codes, shape, scheme, scales, None)
}

/// A block is a rectangle in this release, and so a run of consecutive elements only if it lies along the last axis.
pub(crate) fn block_len(scheme: &QuantScheme) -> Result<Option<usize>> {
    match scheme.block_size() {
        _ if scheme.mode != QuantMode::Symmetric => unsupported(&scheme.mode),
        _ if scheme.num_levels() > 1 => unsupported(&format_args!("two-level")),
        _ if scheme.scale_dtype() != ScaleDtype::F32 => unsupported(&format_args!("{:?}-scaled", scheme.scale_dtype())),
        Some(block) if block.as_slice().len() > 1 => unsupported(&block),
        block => Ok(block.map(|block| block.num_elements())),
    }
}

/// The nearest scheme to `scheme` in which `tensor` can be written out exactly. Neither a block nor a word of packed
/// codes may cross from one row to the next.
pub(crate) fn fitted(mut scheme: QuantScheme, tensor: &QuantizedTensor) -> QuantScheme {
    let width = tensor.shape().last().copied().unwrap_or(1);
    if !width.is_multiple_of(scheme.num_quants()) {
        scheme = scheme.with_store(QuantStore::Native);
    }
    match tensor.format().fitted_to(width).block_len {
        Some(len) => scheme.per_block([nameable_block(len)], ScaleDtype::F32),
        None => scheme,
    }
}

/// The items that an impl has in this release alone, by the impl that they go in.
macro_rules! particular {
    (Backend) => {
        /// No device runs ahead of the caller, so to start the pending work is to finish it.
        fn flush(device: &HimadaDevice) -> Result<(), ExecutionError> {
            Self::sync(device)
        }
    };
    (TensorMetadata, |$this:ident| $can_mut:expr) => {
        type Device = $crate::HimadaDevice;

        #[inline]
        fn device(&self) -> Self::Device {
            $crate::HimadaDevice
        }

        fn can_mut(&self) -> bool {
            let $this = self;
            $can_mut
        }
    };
    (FloatTensorOps) => {
        particular!(@scatter float);
        forward! {
            fn float_hypot(x: T, y: T) -> T = x.hypot(y);
            fn float_sum_dims(x: T, dims: &[usize]) -> T = x.reduce(ReduceOp::Sum, dims);
            fn float_topk_with_indices(x: T, dim: usize, k: usize, dtype: IntDType) -> (T, T) =
                x.sort_with_indices(dim, Descending, k, dtype);
        }
    };
    (IntTensorOps) => {
        particular!(@scatter int);
        forward! {
            fn int_topk_with_indices(x: T, dim: usize, k: usize) -> (T, T) =
                indexed(x, |x, dtype| x.sort_with_indices(dim, Descending, k, dtype));
        }
    };
    (BoolTensorOps) => {};
    (QTensorOps) => {};
    (ModuleOps) => {
        forward! {
            fn max_pool1d_with_indices(
                x: T, kernel: usize, stride: usize, padding: usize, dilation: usize, ceil: bool, dtype: IntDType,
            ) -> MaxPool1dWithIndices<Self> = max_pool_indexed(x, [kernel, stride, padding, dilation], ceil, dtype);
            fn max_pool2d_with_indices(
                x: T, kernel: [usize; 2], stride: [usize; 2], padding: [usize; 2], dilation: [usize; 2], ceil: bool, dtype: IntDType,
            ) -> MaxPool2dWithIndices<Self> = max_pool_indexed(x, [kernel, stride, padding, dilation], ceil, dtype);
            fn adaptive_avg_pool3d(x: T, size: [usize; 3]) -> T = x.adaptive_avg_pool(&size);
            fn adaptive_avg_pool3d_backward(x: T, grad: T) -> T = Tensor::adaptive_avg_pool_backward(x.shape(), grad);

            fn batch_norm(x: T, scale: T, shift: T, mean: T, variance: T, epsilon: f64) -> T =
                x.batch_norm(scale, shift, mean, variance, epsilon);
            fn batch_norm_train(x: T, scale: T, shift: T, epsilon: f64) -> burn_backend::ops::BatchNormTrain<Self> =
                x.batch_norm_train(scale, shift, epsilon);
            fn batch_norm_train_backward(
                x: T, scale: T, mean: T, variance: T, epsilon: f64, grad: T,
            ) -> burn_backend::ops::BatchNormTrainBackward<Self> = x.batch_norm_backward(scale, mean, variance, epsilon, grad);
        }
    };
    (@scatter $kind:ident) => {
        forward_kind! { $kind;
            fn float_scatter | int_scatter (dim: usize, x: T, indices: T, values: T, update: IndexingUpdateOp) -> T =
                x.scatter(Indexing::Elements(dim), indices, values, update);
            fn float_select_assign | int_select_assign (x: T, dim: usize, indices: T, values: T, update: IndexingUpdateOp) -> T =
                x.scatter(Indexing::Slices(dim), indices, values, update);
        }
    };
}

pub(crate) use particular;
