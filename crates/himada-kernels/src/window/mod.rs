//! What convolution and pooling share: windows that slide over channels-last images.
//!
//! Every image has three spatial axes here; one with fewer gets leading axes of size 1. A window's
//! positions are its *taps*. The image that is read is the *source*, the one written the *target*.

mod dense;
mod line;
mod slide;
mod stencil;
mod sweep;

pub(crate) use dense::{channels_last, fill_in_order};
pub(crate) use line::Line;
pub(crate) use slide::{Phase, Slide, spatial_rank, three_axes};
pub(crate) use stencil::{Stencil, Windows, apply, fitting_tier};
pub(crate) use sweep::{PIXEL_BATCH, Pixel, Sweep, Tap};
