//! The weights that each filter gives the pixels around a position, along one axis.

use std::f64::consts::PI;

/// Keys' parameter for the cubic filter, as Burn and PyTorch choose it.
const CUBIC_SLOPE: f64 = -0.75;

/// A blend of the pixels around a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// One pixel.
    Nearest,
    /// One pixel, which a resize finds from the centre of the output pixel rather than from its corner.
    NearestExact,
    /// Two pixels along each axis.
    Bilinear,
    /// Four pixels along each axis.
    Bicubic,
    /// Six pixels along each axis, weighted by a windowed sinc and normalized.
    Lanczos3,
}

impl Filter {
    /// The pixels that are blended along one axis.
    pub(super) const fn width(self) -> usize {
        match self {
            Self::Nearest | Self::NearestExact => 1,
            Self::Bilinear => 2,
            Self::Bicubic => 4,
            Self::Lanczos3 => 6,
        }
    }

    /// Calls `tap` with each pixel that counts at `fraction` past pixel `floor`, and its weight. A position
    /// on a pixel takes that pixel alone, so an infinite neighbour does not make it NaN.
    #[inline(always)]
    pub(super) fn for_taps(self, floor: i64, fraction: f64, mut tap: impl FnMut(i64, f64)) {
        match self {
            _ if fraction == 0.0 => tap(floor, 1.0),
            Self::Nearest | Self::NearestExact => {
                tap(floor + i64::from(fraction > 0.5 || fraction == 0.5 && floor % 2 != 0), 1.0)
            }
            Self::Bilinear => {
                tap(floor, 1.0 - fraction);
                tap(floor + 1, fraction);
            }
            Self::Bicubic => (-1..=2).for_each(|step| tap(floor + step, cubic((fraction - step as f64).abs()))),
            Self::Lanczos3 => {
                let weights =
                    [-2.0, -1.0, 0.0, 1.0, 2.0, 3.0].map(|step| sinc(fraction - step) * sinc((fraction - step) / 3.0));
                let total: f64 = weights.iter().sum();
                (floor - 2..).zip(weights).for_each(|(pixel, weight)| tap(pixel, weight / total));
            }
        }
    }
}

#[inline(always)]
fn cubic(distance: f64) -> f64 {
    if distance <= 1.0 {
        ((CUBIC_SLOPE + 2.0) * distance - (CUBIC_SLOPE + 3.0)) * distance * distance + 1.0
    } else {
        CUBIC_SLOPE * (distance - 1.0) * (distance - 2.0) * (distance - 2.0)
    }
}

fn sinc(x: f64) -> f64 {
    if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) }
}

/// The pixel at or before `position`, and the way from it to the next. Far positions are brought to
/// where integers do not overflow, which is still outside any image.
#[inline(always)]
pub(super) fn split(position: f64) -> (i64, f64) {
    const FAR: f64 = (1u64 << 62) as f64;
    let position = position.clamp(-FAR, FAR);
    // Baseline x86-64 has no instruction for `floor`.
    let floor = position as i64 - i64::from((position as i64 as f64) > position);
    (floor, position - floor as f64)
}
