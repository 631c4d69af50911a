//! Pooling of `[batch, channels, spatial..]` images with 1 to 3 spatial axes, and its gradients.
//!
//! Results are channels-last. Half types are widened to f32 and rounded once. The caller gives the
//! output's spatial size, which is how ceil mode is chosen.

use himada_kernels::Dims;
use himada_kernels::pool::{PoolOptions, Pooling};

use crate::{AnyView, AnyViewMut, BinaryOp, Error, Layout, Result, Tensor};

/// The spatial sizes of an image, or none if it has too few axes, which [`Pooling`] then refuses.
fn spatial(image: &Tensor) -> &[usize] {
    image.shape().get(2..).unwrap_or_default()
}

/// The number of pixels in an input image, if one window covers them all and there are some.
fn global_window(pooling: &Pooling) -> Option<usize> {
    let pixels = pooling.input_shape()[2..].iter().product();
    (pixels > 0 && pooling.output_shape()[2..].iter().all(|&size| size == 1)).then_some(pixels)
}

impl Tensor {
    /// The maximum of each window. NaN is the greatest value.
    pub fn max_pool(self, output_size: &[usize], options: &PoolOptions) -> Result<Self> {
        let pooling = Pooling::new(self.shape(), output_size, options)?;
        self.map_image(pooling.output_shape(), &mut |x, out| pooling.max(x, out, None))
    }

    /// [`max_pool`](Self::max_pool), and the row-major position of each first maximum within its
    /// channel's image. Positions are i64 for f64 values, and i32 otherwise.
    pub fn max_pool_with_indices(self, output_size: &[usize], options: &PoolOptions) -> Result<(Self, Self)> {
        let pooling = Pooling::new(self.shape(), output_size, options)?;
        let (layout, index_dtype) =
            (Layout::channels_last(pooling.output_shape())?, Pooling::index_dtype(self.dtype()));
        let mut indices = Self::unfilled(index_dtype, layout);
        let values =
            self.map_image(pooling.output_shape(), &mut |x, out| pooling.max(x, out, Some(indices.view_mut()?)))?;
        Ok((values, indices))
    }

    /// The gradient of the input of [`max_pool_with_indices`](Self::max_pool_with_indices). The
    /// indices may be of any integer type.
    pub fn max_pool_backward(x_shape: &[usize], output_grad: Self, indices: Self) -> Result<Self> {
        // The indices say all that matters about the windows.
        let pooling = Pooling::adaptive(x_shape, spatial(&output_grad))?;
        if !indices.dtype().is_int() {
            return Err(Error::Unsupported(indices.dtype()));
        }
        let indices = indices.view()?;
        output_grad.map_image(x_shape, &mut |gradient, out| pooling.max_gradient(gradient, &indices, out))
    }

    /// The mean of each window.
    pub fn avg_pool(self, output_size: &[usize], options: &PoolOptions) -> Result<Self> {
        let pooling = Pooling::new(self.shape(), output_size, options)?;
        self.map_image(pooling.output_shape(), &mut |x, out| pooling.average(x, out))
    }

    /// The gradient of the input of [`avg_pool`](Self::avg_pool).
    pub fn avg_pool_backward(x_shape: &[usize], output_grad: Self, options: &PoolOptions) -> Result<Self> {
        let pooling = Pooling::new(x_shape, spatial(&output_grad), options)?;
        output_grad.map_image(x_shape, &mut |gradient, out| pooling.average_gradient(gradient, out))
    }

    /// The means of the windows that cut the image into `output_size` parts. A single window is a
    /// lazy [`mean`](Self::mean).
    pub fn adaptive_avg_pool(self, output_size: &[usize]) -> Result<Self> {
        let pooling = Pooling::adaptive(self.shape(), output_size)?;
        if self.dtype().is_float() && global_window(&pooling).is_some() {
            let axes: Dims = (2..self.rank()).collect();
            return self.mean(&axes);
        }
        self.map_image(pooling.output_shape(), &mut |x, out| pooling.average(x, out))
    }

    /// The gradient of the input of [`adaptive_avg_pool`](Self::adaptive_avg_pool). That of a single
    /// window is a broadcast view.
    pub fn adaptive_avg_pool_backward(x_shape: &[usize], output_grad: Self) -> Result<Self> {
        let (pooling, dtype) = (Pooling::adaptive(x_shape, spatial(&output_grad))?, output_grad.float_dtype([])?);
        output_grad.check_gradient_of(pooling.output_shape())?;
        if let Some(pixels) = global_window(&pooling) {
            let share = output_grad.cast(dtype.compute())?.binary_scalar(BinaryOp::Div, pixels as u64)?;
            return share.cast(dtype)?.edit(|layout| layout.broadcast(x_shape));
        }
        output_grad.map_image(x_shape, &mut |gradient, out| pooling.average_gradient(gradient, out))
    }

    /// The image of `shape` that `kernel` makes of this one, in the type that it is computed in.
    fn map_image(self, shape: &[usize], kernel: &mut dyn FnMut(&AnyView, AnyViewMut) -> Result<()>) -> Result<Self> {
        let dtype = self.float_dtype([])?;
        let wide = self.cast(dtype.compute())?;
        let source = wide.view()?;
        Self::build(wide.dtype(), Layout::channels_last(shape)?, |out| kernel(&source, out))?.cast(dtype)
    }
}
