//! Reading `[batch, channels, height, width]` images between their pixels, in f32 or f64.
//!
//! Every op here first lists, for each output, the pixels that it blends and their weights. One pair of
//! loops applies such lists, and a gradient applies the same list backwards.

mod deform;
mod filter;
mod grid;
mod interpolate;
mod taps;

pub use deform::{DeformOptions, Deformation, DeformationGradients, window_count};
pub use filter::Filter;
pub use grid::{Padding, grid_sample};
pub use interpolate::{interpolate, interpolate_backward};

use crate::{Error, Layout, Result};

const PLANAR: [usize; 4] = [0, 1, 2, 3];
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// How values are taken between pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// The blend of the pixels around a position.
    pub filter: Filter,
    /// Whether an image ends at the centres of its corner pixels, rather than at their outer edges.
    pub align_corners: bool,
}

/// The order of axes in which `image` is read, and in which an output is best laid out.
pub fn image_order(image: &Layout) -> [usize; 4] {
    if image.rank() == 4 && image.natural_order()[3] == 1 { CHANNELS_LAST } else { PLANAR }
}

/// The sizes of a shape that must have four axes.
pub fn image_shape(shape: &[usize]) -> Result<[usize; 4]> {
    shape.try_into().map_err(|_| Error::Invalid(format!("shape {shape:?} does not have four axes")))
}

fn no_pixels() -> Error {
    Error::Invalid("an image without pixels cannot be sampled".into())
}
