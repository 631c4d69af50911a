//! Passes that write only a few channels, such as a network's last layer and the input gradient of its first.
//!
//! Three channels would fill three lanes of a vector. So the taps along a row are taken as further channels. That gives
//! each pixel's shares of the pixels that it reaches in its row, which are then added up where they overlap.

use std::ops::Range;

use super::direct;
use super::job::{Correlation, Geometry, WeightGradient, all_finite};
use crate::memory::Buffer;
use crate::simd::Real;
use crate::window::Slide;
use crate::{Layout, Result, View, ViewMut, copy, threads};

/// The most channels without a stride, and with one. On Zen 3, eight that fill a vector gain only from longer rows.
const MOST_CHANNELS: [usize; 2] = [6, 8];
/// The fewest products in a share. Adding it to its pixel costs about as much.
const LEAST_DEPTH: usize = 14;
/// The most that the shares may take, as a multiple of the two images.
const MOST_GROWTH: usize = 4;

/// A pass, as a convolution that writes shares and the way from those to the image.
pub(super) struct Overlap {
    /// The convolution, which has one tap along its rows.
    geometry: Geometry,
    /// Its targets have the shares, and its sources are the pixels that are written.
    line: Slide,
    channels: usize,
    rows: usize,
    /// Where that convolution's weight has the `[target, source, row of taps, tap]` of the original.
    weight: Layout,
}

impl Overlap {
    /// `None` unless the pass is better computed here.
    pub fn new(geometry: &Geometry, backward: bool) -> Option<Self> {
        let Geometry { batch, groups, sources, targets, slides: [planes, height, line] } = *geometry;
        let [read, channels] = geometry.channels(backward);
        let is_narrow = channels <= MOST_CHANNELS[usize::from(line.stride > 1)] && groups == 1 && line.taps > 1;
        let is_deep = read * planes.taps * height.taps >= LEAST_DEPTH;
        // On the way there, every source has shares for all the taps, however few windows it is in.
        let has_few_wasted = backward || line.stride == 1 && line.sources <= 2 * line.targets;
        if !(is_narrow && is_deep && has_few_wasted) {
            return None;
        }
        let shape = [targets, sources, planes.taps * height.taps, line.taps];
        // Without a stride, the way there is the way back with the kernel turned.
        let padding = ((line.taps - 1) * line.dilation) as isize - line.padding;
        let turned = Slide { sources: line.targets, targets: line.sources, padding, ..line };
        let (line, [sources, targets], weight) = match backward {
            true => (line, [line.taps * sources, targets], Layout::dense(&shape, [0, 3, 1, 2]).ok()?),
            false => (turned, [sources, line.taps * targets], Layout::dense(&shape, [3, 0, 1, 2]).ok()?.flip(3).ok()?),
        };
        let side = |slide: Slide, is_written: bool| if is_written == backward { slide.sources } else { slide.targets };
        let [rows_read, rows] =
            [false, true].map(|is_written| batch * side(planes, is_written) * side(height, is_written));
        let images = rows_read * line.targets * read + rows * line.sources * channels;
        let shares = rows.checked_mul(line.targets)?.checked_mul(line.taps * channels)?;
        let pixels = Slide { sources: line.targets, targets: line.targets, ..Slide::UNIT };
        let geometry = Geometry { sources, targets, slides: [planes, height, pixels], ..*geometry };
        (shares / MOST_GROWTH <= images).then_some(Self { geometry, line, channels, rows, weight })
    }

    /// The elements in a row of the image, and in a row of shares.
    fn lengths(&self) -> [usize; 2] {
        [self.line.sources, self.line.targets * self.line.taps].map(|pixels| pixels * self.channels)
    }

    /// Calls `each` with where runs of a row's shares lie in the row of the image and among the shares. Those that fall in
    /// the padding are left out.
    #[inline(always)]
    fn for_runs(&self, mut each: impl FnMut([Range<usize>; 2])) {
        let Self { line, channels, .. } = *self;
        let joined = if line.dilation == 1 { line.taps } else { 1 };
        for target in 0..line.targets {
            for tap in (0..line.taps).step_by(joined) {
                let first = line.start(target) + (tap * line.dilation) as isize;
                let [start, end] = [first, first + joined as isize].map(|at| at.clamp(0, line.sources as isize));
                if start < end {
                    let (share, len) = (target * line.taps + tap + (start - first) as usize, (end - start) as usize);
                    each([start as usize, share].map(|first| first * channels..(first + len) * channels));
                }
            }
        }
    }

    pub fn correlate<T: Real>(&self, job: &Correlation<T>, out: &mut [T]) -> Result<()> {
        let [row_len, shares_len] = self.lengths();
        let (mut weight, mut shares) = (Buffer::new(job.weight.len())?, Buffer::new(self.rows * shares_len)?);
        let original = View::contiguous(job.weight, self.weight.shape())?;
        copy(&original.into(), ViewMut::new(&mut weight, self.weight.clone())?.into())?;
        let (geometry, weight) = (&self.geometry, &*weight);
        direct::correlate(
            &Correlation { geometry, weight, bias: None, epilogue: None, keeper: None, ..*job },
            &mut shares,
        )?;

        threads::for_chunks(out, row_len, shares.len(), &|rows, out| {
            job.start_from_bias(out);
            for (row, shares) in out.chunks_mut(row_len).zip(shares[rows.start * shares_len..].chunks(shares_len)) {
                self.for_runs(|[sums, terms]| {
                    row[sums].iter_mut().zip(&shares[terms]).for_each(|(sum, &term)| *sum += term);
                });
            }
            job.finish(rows.start * row_len, out);
        });
        Ok(())
    }

    /// For the forward pass. The gradient of each share is that of its pixel.
    pub fn weight_gradient<T: Real>(&self, job: &WeightGradient<T>, out: &mut [T]) -> Result<()> {
        // The shares that fall in the padding are zeros, and would carry an infinity to taps that never meet it.
        if !all_finite(job.source) {
            return direct::weight_gradient(job, out);
        }
        let [row_len, shares_len] = self.lengths();
        let (mut weight, mut shares) = (Buffer::new(out.len())?, Buffer::new(self.rows * shares_len)?);
        threads::for_chunks(&mut shares, shares_len, self.rows * shares_len, &|rows, shares| {
            shares.fill(T::zero());
            for (shares, row) in shares.chunks_mut(shares_len).zip(job.gradient[rows.start * row_len..].chunks(row_len))
            {
                self.for_runs(|[from, to]| shares[to].copy_from_slice(&row[from]));
            }
        });
        direct::weight_gradient(&WeightGradient { geometry: &self.geometry, gradient: &shares, ..*job }, &mut weight)?;
        copy(&View::new(&weight, self.weight.clone())?.into(), ViewMut::contiguous(out, self.weight.shape())?.into())
    }
}
