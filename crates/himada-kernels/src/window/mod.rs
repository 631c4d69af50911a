//! What convolution and pooling share: windows that slide over channels-last images.
//!
//! Every image has three spatial axes here; one with fewer gets leading axes of size 1. A window's
//! positions are its *taps*. The image that is read is the *source*, the one written the *target*.

mod dense;
mod line;
mod slide;
mod stencil;
mod sweep;

pub(crate) use dense::{Dense, channels_last, check_operand, fill_in_order};
pub(crate) use line::Line;
pub(crate) use slide::{Phase, Slide, spatial_rank, three_axes};
pub(crate) use stencil::{Stencil, Windows, apply, fitting_tier};
pub(crate) use sweep::{Pixel, Sweep, Tap};

/// Evaluates `$body` with `$T` as f32 or f64, and refuses any other dtype.
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::DType::F32 => {
                type $T = f32;
                $body
            }
            $crate::DType::F64 => {
                type $T = f64;
                $body
            }
            other => Err($crate::Error::Unsupported(other)),
        }
    };
}

pub(crate) use with_real;
