//! Convolution in which each channel has a kernel of its own. There is no matrix to multiply: a
//! vector of channels meets a vector of weights at each tap.
//!
//! Channels that are too few for a vector are filled up with those of the next pixels, against
//! weights that are repeated as often.

mod rows;
mod taps;
mod wide;

use himada_core::Isa;
use smallvec::SmallVec;

use self::rows::{RowWork, Rows};
use self::taps::{Products, Weighted};
use self::wide::WideWork;
use super::job::{Correlation, Geometry, WeightGradient};
use crate::Result;
use crate::gemm::{self, Matrix, MatrixMut};
use crate::memory::Buffer;
use crate::simd::Real;
use crate::window::{Line, Pixel, Slide, Stencil, Sweep, Tap, apply, fitting_tier};

/// The pixels that are joined when channels are few. Any number of channels then fills whole vectors of any tier.
const JOINED_PIXELS: usize = 16;

/// The walk over the image that is written, and the kernel that computes its parts.
struct Walk {
    sweep: Sweep,
    /// Set if the sweep is over whole rows.
    rows: Option<Rows>,
    channels: usize,
    /// How often a tap's row of weights holds the channels.
    repeats: usize,
    /// The tiers for one pixel's channels, and for those of `repeats` pixels.
    tiers: [Isa; 2],
    lanes: usize,
}

impl Walk {
    fn new<T: Real>(geometry: &Geometry, backward: bool) -> Self {
        let Geometry { batch, groups: channels, slides: [planes, height, width], .. } = *geometry;
        let (isa, lanes) = fitting_tier::<T>(channels);
        let joins = lanes == 1 && channels < JOINED_PIXELS && width.stride == 1 && width.targets > JOINED_PIXELS;
        let (repeats, line) =
            (if joins { JOINED_PIXELS } else { 1 }, if backward { Line::transposed } else { Line::sliding });
        let rows = Rows::new::<T>(geometry, backward).filter(|_| !joins);
        let sweep = match rows {
            Some(rows) => Sweep::new(batch, rows.lengths(), [Slide::UNIT, planes, height].map(line)),
            None => Sweep::new(batch, [channels, channels, repeats * channels], [planes, height, width].map(line)),
        };
        Self { sweep, rows, channels, repeats, tiers: [isa, fitting_tier::<T>(repeats * channels).0], lanes }
    }

    /// Runs `work` on the pixels of `slab`.
    fn visit(&self, slab: usize, work: &mut (impl Stencil + RowWork + WideWork)) {
        self.sweep.visit(slab, &mut |pixels, taps| match self.rows {
            Some(rows) => rows.apply(self.tiers[0], work, pixels, taps),
            None if self.repeats == 1 => apply(self.tiers[0], self.channels, work, pixels, taps),
            None => self.join(work, pixels, taps),
        });
    }

    fn join(&self, work: &mut impl Stencil, mut pixels: &[Pixel], taps: &[Tap]) {
        let (mut joined, mut single) = (SmallVec::<Pixel, 8>::new(), SmallVec::<Pixel, 64>::new());
        while let Some(&first) = pixels.first() {
            let distance = (self.repeats - 1) * self.channels;
            let is_run =
                |last: &Pixel| [last.source, last.target] == [first.source + distance, first.target + distance];
            let len = if pixels.get(self.repeats - 1).is_some_and(is_run) { self.repeats } else { 1 };
            if len == 1 {
                single.push(first)
            } else {
                joined.push(first)
            }
            pixels = &pixels[len..];
        }
        apply(self.tiers[1], self.repeats * self.channels, work, &joined, taps);
        apply(self.tiers[0], self.channels, work, &single, taps);
    }

    /// A `[channels, count]` array as `[count, repeats, channels]`.
    fn spread<T: Real>(&self, values: &[T]) -> Result<Buffer<T>> {
        let (count, mut spread) = (values.len() / self.channels, Buffer::new(values.len() * self.repeats)?);
        for repeat in 0..self.repeats {
            let to = &mut spread[repeat * self.channels..];
            let to = MatrixMut::row_major(to, [count, self.channels], self.repeats * self.channels);
            gemm::copy(Matrix::row_major(values, [self.channels, count], count).transposed(), to);
        }
        Ok(spread)
    }

    /// Adds the sums of [`Products`] to a `[taps, channels]` array.
    fn collect<T: Real>(&self, sums: &mut [T], total: &mut [T]) {
        let (channels, whole) = (self.channels, self.channels / self.lanes * self.lanes);
        let (aligned, moved_back) = sums.split_at_mut(total.len() * self.repeats);
        for (aligned, moved_back) in aligned.chunks_mut(channels).zip(moved_back.chunks(channels)) {
            aligned[whole..].copy_from_slice(&moved_back[whole..]);
        }
        for (total, aligned) in total.chunks_mut(channels).zip(aligned.chunks(channels * self.repeats)) {
            aligned.chunks(channels).for_each(|repeat| gemm::add(total, repeat));
        }
    }
}

pub(super) fn correlate<T: Real>(job: &Correlation<T>, out: &mut [T]) -> Result<()> {
    let walk = Walk::new::<T>(job.geometry, job.backward);
    let (weights, bias) = (walk.spread(job.weight)?, job.bias.map(|bias| walk.spread(bias)).transpose()?);
    walk.sweep.for_slabs(out, &|slab, target| {
        walk.visit(slab, &mut Weighted { source: job.source, weights: &weights, bias: bias.as_deref(), target });
        job.finish(walk.sweep.elements(slab).start, target);
    });
    Ok(())
}

pub(super) fn weight_gradient<T: Real>(job: &WeightGradient<T>, out: &mut [T]) -> Result<()> {
    let walk = Walk::new::<T>(job.geometry, false);
    let (channels, taps, mut by_tap) = (walk.channels, job.geometry.taps(), Buffer::new(out.len())?);
    let len = out.len() * walk.repeats * if channels.is_multiple_of(walk.lanes) { 1 } else { 2 };
    let add = |slab, gradient: &[T], sums: &mut [T]| walk.visit(slab, &mut Products { x: job.source, gradient, sums });
    job.sum_slabs(&walk.sweep, len, &add, &|sums, total| walk.collect(sums, total), &mut by_tap)?;
    let by_tap = Matrix::row_major(&by_tap, [taps, channels], channels);
    gemm::copy(by_tap.transposed(), MatrixMut::row_major(out, [channels, taps], taps));
    Ok(())
}
