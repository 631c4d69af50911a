//! Sampling an image at the positions that a grid lists.

use num_traits::Float;

use super::filter::split;
use super::taps::{Runs, Taps};
use super::{CHANNELS_LAST, Filter, PLANAR, Sampling, image_order, image_shape, no_pixels};
use crate::number::with_real;
use crate::packed::{Packed, fill_packed};
use crate::threads::{self, SharedSlice};
use crate::view::cast_bytes_mut;
use crate::{AnyView, AnyViewMut, Element, Error, Result};

/// The positions whose taps are listed at once, and then applied to every channel.
const POSITIONS: usize = 256;

/// What lies outside an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// Zeros.
    Zeros,
    /// The nearest pixel.
    Border,
    /// The image, mirrored at its edges again and again.
    Reflection,
}

/// Samples `input` at each `(x, y)` of `grid`, whose shape is `[batch, out height, out width, 2]` and in which
/// the image spans -1 to 1. A position that is NaN, or infinite and reflected, gives NaN. [`Filter::Nearest`] rounds
/// a tie to the even pixel.
pub fn grid_sample(
    input: &AnyView,
    grid: &AnyView,
    sampling: Sampling,
    padding: Padding,
    out: AnyViewMut,
) -> Result<()> {
    let ([batch, channels, height, width], [_, out_height, out_width, _]) =
        (image_shape(input.shape())?, image_shape(grid.shape())?);
    if grid.shape() != [batch, out_height, out_width, 2] {
        return Err(Error::shapes(
            input.shape(),
            grid.shape(),
            "a grid has the image's batch size and two coordinates",
        ));
    }
    out.check(grid.dtype(), &[batch, channels, out_height, out_width])?;
    out.check(input.dtype(), out.shape())?;
    if out.layout().is_empty() {
        return Ok(());
    }
    if input.layout().is_empty() {
        return Err(no_pixels());
    }
    let order = image_order(input.layout());
    let sampler = Sampler {
        axes: [width, height].map(|size| SampledAxis::new(size, sampling, padding)),
        channels,
        positions: out_height * out_width,
        channels_last: order == CHANNELS_LAST,
    };
    let (image, grid) = (Packed::new(input, &order)?, Packed::new(grid, &PLANAR)?);
    with_real!(input.dtype(), T => fill_packed(out, &order, |out| sampler.run::<T>(image.elements(), grid.elements(), cast_bytes_mut(out))))
}

/// The way from a grid's coordinate to pixels, along one axis.
struct SampledAxis {
    size: usize,
    filter: Filter,
    padding: Padding,
    /// Where -1 lies, in pixels.
    start: f64,
    /// The pixels from -1 to 1.
    span: f64,
}

impl SampledAxis {
    fn new(size: usize, Sampling { filter, align_corners }: Sampling, padding: Padding) -> Self {
        let (start, span) = if align_corners { (0.0, (size - 1) as f64) } else { (-0.5, size as f64) };
        Self { size, filter, padding, start, span }
    }

    #[inline(always)]
    fn pad(&self, position: f64) -> f64 {
        let last = self.span + 2.0 * self.start;
        match self.padding {
            Padding::Reflection if self.span > 0.0 && !(0.0..=last).contains(&position) => {
                let phase = (position - self.start).abs() % (2.0 * self.span);
                (self.span - (phase - self.span).abs() + self.start).clamp(0.0, last)
            }
            Padding::Zeros => position,
            _ => position.clamp(0.0, last),
        }
    }

    #[inline(always)]
    fn position(&self, coordinate: f64) -> f64 {
        (coordinate + 1.0) * self.span / 2.0 + self.start
    }

    /// The pixel before `coordinate` and the way to the next, if it lies strictly between two.
    #[inline(always)]
    fn between(&self, coordinate: f64) -> Option<(usize, f64)> {
        let position = self.position(coordinate);
        let floor = position as i32;
        let fraction = position - f64::from(floor);
        (fraction > 0.0 && fraction < 1.0 && (floor as usize) < self.size - 1).then_some((floor as usize, fraction))
    }

    /// Fills the start of `taps` for `coordinate`, and gives that part.
    #[inline(always)]
    fn taps<'a>(&self, coordinate: f64, taps: &'a mut [(usize, f64); 6]) -> &'a [(usize, f64)] {
        let position = self.position(coordinate);
        // A wide filter pads each of its pixels instead, as it reaches outside from within.
        let wide = self.filter.width() > 2;
        let position = if wide && position.is_finite() { position } else { self.pad(position) };
        if position.is_nan() {
            taps[0] = (0, f64::NAN);
            return &taps[..1];
        }
        let ((floor, fraction), mut count) = (split(position), 0);
        self.filter.for_taps(
            floor,
            fraction,
            #[inline(always)]
            |pixel, weight| {
                let pixel = if wide { self.pad(pixel as f64) as i64 } else { pixel };
                taps[count] = (pixel as usize, weight);
                count += usize::from((pixel as u64) < self.size as u64);
            },
        );
        &taps[..count]
    }
}

struct Sampler {
    /// Across, then down, as in the grid.
    axes: [SampledAxis; 2],
    channels: usize,
    /// The positions in one image of the batch.
    positions: usize,
    channels_last: bool,
}

impl Sampler {
    fn run<T: Element + Float>(&self, input: &[T], grid: &[T], out: &mut [T]) {
        let (channels, positions, [across, down]) = (self.channels, self.positions, &self.axes);
        let (pixels, parts, taps_each) =
            (across.size * down.size, positions.div_ceil(POSITIONS), across.filter.width().pow(2));
        let (images, cost) = (out.len() / channels / positions, (8 * grid.len() + out.len()) * taps_each);
        let out = SharedSlice::new(out);
        threads::for_ranges(images * parts, cost, &|items| {
            let mut taps = Taps::with_capacity(POSITIONS.min(positions), taps_each);
            for item in items {
                let (image, first) = (item / parts, item % parts * POSITIONS);
                let (start, count) = (image * positions + first, POSITIONS.min(positions - first));
                self.list(&grid[2 * start..][..2 * count], &mut taps);
                let input = &input[image * channels * pixels..][..channels * pixels];
                if self.channels_last {
                    // SAFETY: each item has positions of its own.
                    let out = unsafe { out.slice_mut(start * channels..(start + count) * channels) };
                    taps.blend_runs(0..count, input, out, Runs::packed(channels, 0));
                } else {
                    taps.blend_lines(input.chunks_exact(pixels).enumerate().map(|(channel, plane)| {
                        let start = (image * channels + channel) * positions + first;
                        // SAFETY: as above.
                        (plane, unsafe { out.slice_mut(start..start + count) })
                    }));
                }
            }
        });
    }

    fn list<T: Element + Float>(&self, grid: &[T], taps: &mut Taps<T>) {
        let ([across, down], [mut columns, mut rows]) = (&self.axes, [[(0, 0.0); 6]; 2]);
        taps.clear();
        for &[x, y] in grid.as_chunks().0 {
            // The usual case, with the same taps as below.
            if across.filter == Filter::Bilinear
                && let (Some((left, right_part)), Some((top, lower_part))) =
                    (across.between(x.cast()), down.between(y.cast()))
            {
                let (upper, lower) = (top * across.size + left, (top + 1) * across.size + left);
                let (left_part, upper_part) = (1.0 - right_part, 1.0 - lower_part);
                taps.push_output([
                    (upper, (upper_part * left_part).cast()),
                    (upper + 1, (upper_part * right_part).cast()),
                    (lower, (lower_part * left_part).cast()),
                    (lower + 1, (lower_part * right_part).cast()),
                ]);
                continue;
            }
            let (columns, rows) = (across.taps(x.cast(), &mut columns), down.taps(y.cast(), &mut rows));
            for &(row, row_weight) in rows {
                for &(column, weight) in columns {
                    taps.push(row * across.size + column, (row_weight * weight).cast());
                }
            }
            taps.end_output();
        }
    }
}
