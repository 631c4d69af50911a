//! The ops behind Burn's layers, and their gradients.

use burn_backend::ops::conv::calculate_pool_output_size;
use burn_backend::ops::{
    AttentionModuleOptions, ConvOptions, ConvTransposeOptions, DeformConv2dBackward, DeformConvOptions,
    InterpolateOptions, MaxPool1dBackward, MaxPool1dWithIndices, MaxPool2dBackward, MaxPool2dWithIndices, ModuleOps,
    UnfoldOptions,
};
use himada_tensor::{CtcTargets, DeformConv, PoolOptions};

use super::prelude::*;
use crate::convert::results;
use crate::version::pool_overhang;

results! {
    MaxPool1dWithIndices { output, indices } = (output, indices) => (Tensor, Tensor);
    MaxPool2dWithIndices { output, indices } = (output, indices) => (Tensor, Tensor);
    MaxPool1dBackward { x_grad } = x_grad => Tensor;
    MaxPool2dBackward { x_grad } = x_grad => Tensor;
    DeformConv2dBackward { x_grad, offset_grad, weight_grad, mask_grad, bias_grad } =
        DeformConv { input: x_grad, offset: offset_grad, weight: weight_grad, mask: mask_grad, bias: bias_grad, .. } => DeformConv;
}

/// A convolution or a transposed one, with the gradients of its weight and its bias.
macro_rules! conv_ops {
    ($options:ty: $forward:ident, $weight_backward:ident, $bias_backward:ident) => {
        forward! {
            fn $forward(x: T, weight: T, bias: Option<T>, options: $options) -> T = x.conv(weight, bias, &options);
            fn $weight_backward(x: T, weight: T, grad: T, options: $options) -> T =
                Tensor::conv_weight_backward(x, weight.layout(), grad, &options);
            fn $bias_backward(_x: T, _bias: T, grad: T) -> T = Tensor::conv_bias_backward(grad);
        }
    };
}

/// The gradients of the input. Burn does not pass that of a transposed convolution, whose shape follows from the rest.
macro_rules! conv_input_gradients {
    ($rank:literal: $plain:ident, $transposed:ident) => {
        forward! {
            fn $plain(x: T, weight: T, grad: T, options: ConvOptions<$rank>) -> T =
                Tensor::conv_x_backward(x.shape(), weight, grad, &options)?.into_gradient_of(x.layout());
            fn $transposed(weight: T, grad: T, options: ConvTransposeOptions<$rank>) -> T =
                Tensor::conv_x_backward(&options.input_shape(grad.shape(), weight.shape())?, weight, grad, &options);
        }
    };
}

/// The sizes of a pooling op, which are a number in one dimension and an array in more.
trait Sizes {
    fn axes(&self) -> &[usize];
}

impl Sizes for usize {
    fn axes(&self) -> &[usize] {
        std::slice::from_ref(self)
    }
}

impl<const N: usize> Sizes for [usize; N] {
    fn axes(&self) -> &[usize] {
        self
    }
}

fn max_window<S: Sizes>([kernel, stride, padding, dilation]: [S; 4]) -> PoolOptions {
    PoolOptions { dilation: dilation.axes().into(), ..PoolOptions::new(kernel.axes(), stride.axes(), padding.axes()) }
}

fn mean_window<S: Sizes>([kernel, stride, padding]: [S; 3], count_include_pad: bool) -> PoolOptions {
    PoolOptions { count_include_pad, ..PoolOptions::new(kernel.axes(), stride.axes(), padding.axes()) }
}

/// The spatial size that Burn's own layers expect of a pooled `image`.
fn pooled_size(image: &Tensor, window: &PoolOptions, ceil_mode: bool) -> Result<himada_kernels::Dims> {
    let size_along = |axis: usize| {
        let (size, kernel, stride) = (image.layout().size(2 + axis)?, window.kernel[axis], window.stride[axis]);
        let (padding, dilation) = (window.padding[axis], window.dilation[axis]);
        // Burn's helper checks nothing, and would overflow or divide by zero.
        let reach = kernel.checked_sub(1).and_then(|gaps| gaps.checked_mul(dilation));
        let room = [padding, padding, pool_overhang(stride, ceil_mode)].into_iter().try_fold(size, usize::checked_add);
        match (reach, room) {
            (Some(reach), Some(room)) if reach < room && stride > 0 => {
                Ok(calculate_pool_output_size(kernel, stride, padding, dilation, size, ceil_mode))
            }
            _ => Err(Error::Invalid(format!(
                "a window of {kernel} (stride {stride}, padding {padding}, dilation {dilation}) does not fit size {size}"
            ))),
        }
    };
    (0..window.kernel.len()).map(size_along).collect()
}

fn pool<R>(
    x: Tensor,
    window: PoolOptions,
    ceil: bool,
    op: fn(Tensor, &[usize], &PoolOptions) -> Result<R>,
) -> Result<R> {
    let size = pooled_size(&x, &window, ceil)?;
    op(x, &size, &window)
}

fn max_pool_indexed<S: Sizes>(x: Tensor, window: [S; 4], ceil: bool, dtype: DType) -> Result<(Tensor, Tensor)> {
    let (values, indices) = pool(x, max_window(window), ceil, Tensor::max_pool_with_indices)?;
    Ok((values, indices.cast(dtype)?))
}

/// The pooling ops whose sizes are `$s`.
macro_rules! pool_ops {
    ($s:ty: $max:ident, $max_backward:ident -> $gradient:ident,
     $avg:ident, $avg_backward:ident, $adaptive:ident, $adaptive_backward:ident) => {
        forward! {
            fn $max(x: T, kernel: $s, stride: $s, padding: $s, dilation: $s, ceil: bool) -> T =
                pool(x, max_window([kernel, stride, padding, dilation]), ceil, Tensor::max_pool);
            fn $max_backward(x: T, _kernel: $s, _stride: $s, _padding: $s, _dilation: $s, _ceil: bool, grad: T, indices: T) -> $gradient<Self> =
                Tensor::max_pool_backward(x.shape(), grad, indices);
            fn $avg(x: T, kernel: $s, stride: $s, padding: $s, count_pad: bool, ceil: bool) -> T =
                pool(x, mean_window([kernel, stride, padding], count_pad), ceil, Tensor::avg_pool);
            fn $avg_backward(x: T, grad: T, kernel: $s, stride: $s, padding: $s, count_pad: bool, _ceil: bool) -> T =
                Tensor::avg_pool_backward(x.shape(), grad, &mean_window([kernel, stride, padding], count_pad));
            fn $adaptive(x: T, size: $s) -> T = x.adaptive_avg_pool(size.axes());
            fn $adaptive_backward(x: T, grad: T) -> T = Tensor::adaptive_avg_pool_backward(x.shape(), grad);
        }
    };
}

impl ModuleOps<Self> for HimadaBackend {
    particular!(ModuleOps);
    conv_ops!(ConvOptions<1>: conv1d, conv1d_weight_backward, conv1d_bias_backward);
    conv_ops!(ConvOptions<2>: conv2d, conv2d_weight_backward, conv2d_bias_backward);
    conv_ops!(ConvOptions<3>: conv3d, conv3d_weight_backward, conv3d_bias_backward);
    conv_ops!(ConvTransposeOptions<1>: conv_transpose1d, conv_transpose1d_weight_backward, conv_transpose1d_bias_backward);
    conv_ops!(ConvTransposeOptions<2>: conv_transpose2d, conv_transpose2d_weight_backward, conv_transpose2d_bias_backward);
    conv_ops!(ConvTransposeOptions<3>: conv_transpose3d, conv_transpose3d_weight_backward, conv_transpose3d_bias_backward);
    conv_input_gradients!(1: conv1d_x_backward, conv_transpose1d_x_backward);
    conv_input_gradients!(2: conv2d_x_backward, conv_transpose2d_x_backward);
    conv_input_gradients!(3: conv3d_x_backward, conv_transpose3d_x_backward);

    pool_ops!(usize: max_pool1d, max_pool1d_with_indices_backward -> MaxPool1dBackward,
        avg_pool1d, avg_pool1d_backward, adaptive_avg_pool1d, adaptive_avg_pool1d_backward);
    pool_ops!([usize; 2]: max_pool2d, max_pool2d_with_indices_backward -> MaxPool2dBackward,
        avg_pool2d, avg_pool2d_backward, adaptive_avg_pool2d, adaptive_avg_pool2d_backward);

    forward! {
        fn linear(x: T, weight: T, bias: Option<T>) -> T = x.linear(weight, bias);
        fn linear_x_backward(weight: T, grad: T) -> T = Tensor::linear_x_backward(weight, grad);
        fn linear_weight_backward(x: T, grad: T) -> T = Tensor::linear_weight_backward(x, grad);
        fn linear_bias_backward(grad: T) -> T = {
            let leading: himada_kernels::Dims = (0..grad.rank().saturating_sub(1)).collect();
            super::with_size(grad, leading.len(), |grad, size| grad.reduce(ReduceOp::Sum, &leading)?.reshape(&[size]))
        };
        fn embedding(table: T, indices: T) -> T = table.gather(Indexing::Slices(0), indices);
        fn embedding_backward(table: T, grad: T, indices: T) -> T = grad.gather_backward(Indexing::Slices(0), indices, table.shape());
        fn layer_norm(x: T, scale: T, shift: Option<T>, epsilon: f64) -> T = x.layer_norm(scale, shift, epsilon);
        fn attention(query: T, key: T, value: T, mask: Option<T>, bias: Option<T>, options: AttentionModuleOptions) -> T =
            query.attention(key, value, mask, bias, options);

        fn unfold4d(x: T, kernel: [usize; 2], options: UnfoldOptions) -> T =
            x.unfold_image(kernel, options.stride, options.padding, options.dilation);
        fn interpolate(x: T, size: [usize; 2], sampling: InterpolateOptions) -> T = x.interpolate(size, sampling);
        fn interpolate_backward(x: T, grad: T, _size: [usize; 2], sampling: InterpolateOptions) -> T =
            grad.interpolate_backward([x.layout().size(2)?, x.layout().size(3)?], sampling);
        fn deform_conv2d(input: T, offset: T, weight: T, mask: Option<T>, bias: Option<T>, options: DeformConvOptions<2>) -> T =
            DeformConv { input, offset, weight, mask, bias, options }.forward();
        fn deform_conv2d_backward(
            input: T, offset: T, weight: T, mask: Option<T>, bias: Option<T>, grad: T, options: DeformConvOptions<2>,
        ) -> DeformConv2dBackward<Self> = DeformConv { input, offset, weight, mask, bias, options }.backward(grad);

        fn ctc_loss(log_probs: T, targets: T, input_lengths: T, target_lengths: T, blank: usize) -> T =
            log_probs.ctc_loss(&CtcTargets { targets, input_lengths, target_lengths, blank });
        fn ctc_loss_backward(log_probs: T, targets: T, input_lengths: T, target_lengths: T, grad: T, blank: usize) -> T =
            log_probs.ctc_loss_backward(&CtcTargets { targets, input_lengths, target_lengths, blank }, grad);
    }

    fn has_ctc_loss_backward() -> bool {
        true
    }
}
