//! Ops that read `[batch, channels, height, width]` images between their pixels. Results keep the image's order in memory.

use himada_kernels::resample::{self, Padding, Sampling, image_order, image_shape};

use crate::{AnyView, AnyViewMut, Layout, Result, Tensor};

impl Tensor {
    /// The image resized to `size`: its height, then its width.
    pub fn interpolate(self, size: [usize; 2], sampling: Sampling) -> Result<Self> {
        self.resampled(size, |input, out| resample::interpolate(input, sampling, out))
    }

    /// The gradient of an image of `size`, given `self`, that of its [interpolation](Self::interpolate).
    pub fn interpolate_backward(self, size: [usize; 2], sampling: Sampling) -> Result<Self> {
        self.resampled(size, |grad, out| resample::interpolate_backward(grad, sampling, out))
    }

    /// The image at each `(x, y)` of `grid`, `[batch, out height, out width, 2]`, in which it spans -1 to 1.
    pub fn grid_sample(self, grid: Self, sampling: Sampling, padding: Padding) -> Result<Self> {
        let (wide, [_, height, width, _]) = (self.common_dtype(&grid)?.compute(), image_shape(grid.shape())?);
        let grid = grid.cast(wide)?;
        self.resampled([height, width], |input, out| {
            resample::grid_sample(input, &grid.view()?, sampling, padding, out)
        })
    }

    fn resampled(self, size: [usize; 2], fill: impl FnOnce(&AnyView, AnyViewMut) -> Result<()>) -> Result<Self> {
        let [batch, channels, ..] = image_shape(self.shape())?;
        self.widened(|input| {
            let layout = Layout::dense(&[batch, channels, size[0], size[1]], image_order(input.layout()))?;
            Self::build(input.dtype(), layout, |out| fill(&input.view()?, out))
        })
    }
}
