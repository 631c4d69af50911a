//! Depthwise kernels that are three taps wide and at most three high, a row of the image at a time.
//!
//! The weights of one vector of channels stay in registers along the row. Each source column is loaded
//! once and feeds the sums of all the windows that hold it, so the multipliers set the pace, not the loads.
//! [`Rows`] also leads to the [wider](wide) kernels.

use himada_core::Isa;

use super::taps::{Products, Weighted};
use super::wide::{self, WideWork};
use crate::conv::job::Geometry;
use crate::simd::{Kernel, Real, Reals, Tier, dispatch_on, prefetch};
use crate::window::{Pixel, Tap};

/// The longest row, in bytes. Rows are passed over once for each vector of channels, so four must stay in L2.
const LONGEST_ROW: usize = 64 << 10;
/// The bytes of rows that share one load of the weights. With their neighbours, they stay in L1.
const GROUP_BYTES: usize = 8 << 10;

/// How the window moves along a row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rows {
    pub channels: usize,
    /// The pixels in a row that is read, and in one that is written.
    pub widths: [usize; 2],
    pub taps: usize,
    /// The padding before the row that the window slides over.
    pub padding: usize,
    pub stride: usize,
    pub backward: bool,
    /// How far ahead, in the source and in the target, the rows of the group after next lie.
    ahead: [usize; 2],
}

impl Rows {
    /// The rows of a convolution, if it has a window that this module or [`wide`] computes.
    pub fn new<T>(geometry: &Geometry, backward: bool) -> Option<Self> {
        let Geometry { groups: channels, slides: [_, _, line], .. } = *geometry;
        let widths = if backward { [line.targets, line.sources] } else { [line.sources, line.targets] };
        let is_short = line.sources.max(line.targets) * channels * size_of::<T>() <= LONGEST_ROW;
        let fits = match (line.taps, line.stride) {
            (3, 1 | 2) => geometry.taps() <= 9,
            (5, 1 | 2) | (7, 1) => line.targets >= wide::NARROWEST,
            _ => false,
        };
        (fits && is_short && line.dilation == 1 && line.padding < line.taps as isize).then_some(Self {
            channels,
            widths,
            taps: line.taps,
            padding: line.padding as usize,
            stride: line.stride,
            backward,
            ahead: [0; 2],
        })
    }

    /// The elements in a row of the source, of the target and of the weights.
    pub fn lengths(&self) -> [usize; 3] {
        [self.widths[0], self.widths[1], self.taps].map(|width| width * self.channels)
    }

    /// Runs `work` on every channel of `rows`, which have the same rows of `taps`.
    pub fn apply(self, isa: Isa, work: &mut (impl RowWork + WideWork), rows: &[Pixel], taps: &[Tap]) {
        match self.taps {
            3 => dispatch_on(isa, Groups { geometry: self, work, rows, taps }),
            _ => wide::apply(self, isa, work, rows, taps),
        }
    }
}

/// What is computed from the rows of taps.
pub(super) trait RowWork {
    type Element: Real;

    /// Computes the vector at `channel` of `rows`. Implementations must be `#[inline(always)]`.
    fn run<S: Tier, const R: usize>(
        &mut self,
        simd: S,
        geometry: Rows,
        rows: &[Pixel],
        taps: &[Tap; R],
        channel: usize,
    );
}

struct Groups<'a, W> {
    geometry: Rows,
    work: &'a mut W,
    rows: &'a [Pixel],
    taps: &'a [Tap],
}

impl<W: RowWork> Groups<'_, W> {
    #[inline(always)]
    fn with_taps<S: Tier, const R: usize>(&mut self, simd: S) {
        let (lanes, channels) = (Reals::<W::Element, S>::LANES, self.geometry.channels);
        let taps = self.taps.try_into().expect("the window is at most three taps high");
        let [source_len, target_len, _] = self.geometry.lengths();
        let group = (GROUP_BYTES / size_of::<W::Element>() / source_len.max(target_len)).max(1);
        let Rows { stride, backward, .. } = self.geometry;
        let [read, written] = if backward { [1, stride] } else { [stride, 1] };
        self.geometry.ahead = [2 * group * read * source_len, 2 * group * written * target_len];
        for rows in self.rows.chunks(group) {
            for channel in (0..channels).step_by(lanes) {
                self.work.run::<S, R>(simd, self.geometry, rows, taps, channel.min(channels - lanes));
            }
        }
    }
}

impl<W: RowWork> Kernel for Groups<'_, W> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(mut self, simd: S) {
        match self.taps.len() {
            0 => self.with_taps::<S, 0>(simd),
            1 => self.with_taps::<S, 1>(simd),
            2 => self.with_taps::<S, 2>(simd),
            _ => self.with_taps::<S, 3>(simd),
        }
    }
}

/// One vector of channels in each of `R` rows. Columns are named by their offset in the row, and one
/// that lies before the row wraps around to lie past it.
#[derive(Clone, Copy)]
struct Columns<'a, T, const R: usize> {
    rows: [&'a [T]; R],
    /// The offsets below this are in the rows.
    end: usize,
}

impl<'a, T: Real, const R: usize> Columns<'a, T, R> {
    /// The rows that `taps` lead to from `first`, each `len` elements up to the end of its last vector.
    #[inline(always)]
    fn new(source: &'a [T], first: usize, taps: &[Tap; R], len: usize, lanes: usize) -> Self {
        let mut rows = [source; R];
        for (row, tap) in rows.iter_mut().zip(taps) {
            *row = &source[first + tap.source..][..len];
        }
        Self { rows, end: len + 1 - lanes }
    }

    /// Calls `each` with the index and the vector of every row at `column`, unless that is padding.
    #[inline(always)]
    fn at<S: Tier>(&self, simd: S, column: usize, mut each: impl FnMut(usize, Reals<T, S>)) {
        if column < self.end {
            for (index, row) in self.rows.iter().enumerate() {
                // SAFETY: a vector from any offset below `end` lies in the row.
                each(index, unsafe { Reals::read(simd, row.as_ptr().add(column)) });
            }
        }
    }

    /// The vector of every row at `column`: zeros in the padding.
    #[inline(always)]
    fn load<S: Tier>(&self, simd: S, column: usize) -> [Reals<T, S>; R] {
        let mut values = [Reals::zero(simd); R];
        self.at(
            simd,
            column,
            #[inline(always)]
            |row, value| values[row] = value,
        );
        values
    }

    /// Asks for the vector that lies `ahead` in the last `count` rows.
    #[inline(always)]
    fn prefetch<S: Tier>(&self, ahead: &mut usize, count: usize) {
        for row in &self.rows[R.saturating_sub(count)..] {
            prefetch(row.as_ptr().wrapping_add(*ahead));
        }
        *ahead = ahead.wrapping_add(Reals::<T, S>::LANES);
    }

    /// Adds the products of `column` with the weights' columns `taps` to as many `sums`.
    #[inline(always)]
    fn add<S: Tier, const N: usize>(
        &self,
        column: usize,
        weights: &[[Reals<T, S>; 3]; R],
        taps: [usize; N],
        mut sums: [Reals<T, S>; N],
    ) -> [Reals<T, S>; N] {
        self.at(
            sums[0].0,
            column,
            #[inline(always)]
            |row, value| {
                for index in 0..N {
                    sums[index] = value.mul_add(weights[row][taps[index]], sums[index]);
                }
            },
        );
        sums
    }
}

impl<'a, T: Real> Columns<'a, T, 1> {
    #[inline(always)]
    fn single(row: &'a [T], lanes: usize) -> Self {
        Self { rows: [row], end: (row.len() + 1).saturating_sub(lanes) }
    }

    /// Adds `values` times the vector at `column` to `sums`, if there is such a column.
    #[inline(always)]
    fn add_scaled<S: Tier, const N: usize>(
        &self,
        simd: S,
        column: usize,
        values: [Reals<T, S>; N],
        sums: &mut [Reals<T, S>; N],
    ) {
        self.at(
            simd,
            column,
            #[inline(always)]
            |_, factor| {
                for (sum, value) in sums.iter_mut().zip(&values) {
                    *sum = value.mul_add(factor, *sum);
                }
            },
        );
    }
}

impl Rows {
    /// Where the pass at `channel` starts to fetch a later group's source and target. The hardware cannot follow
    /// a walk that takes one vector from each pixel, so the passes ask for the rows in the order of memory.
    #[inline(always)]
    fn ahead(&self, channel: usize) -> [usize; 2] {
        [0, 1].map(|side| self.ahead[side].wrapping_add(channel * (self.widths[side] - 1)))
    }

    /// The elements from a vector in the first pixel of a row of `width` to the end of that in the last.
    #[inline(always)]
    fn span(&self, width: usize, lanes: usize) -> usize {
        (width - 1) * self.channels + lanes
    }
}

impl<T: Real> RowWork for Weighted<'_, T> {
    type Element = T;

    #[inline(always)]
    fn run<S: Tier, const R: usize>(
        &mut self,
        simd: S,
        geometry: Rows,
        rows: &[Pixel],
        taps: &[Tap; R],
        channel: usize,
    ) {
        let (Rows { channels: step, widths, padding, stride, backward, .. }, lanes) = (geometry, Reals::<T, S>::LANES);
        // The way back through a stride of 1 is the way there with the kernel turned.
        let is_turned = backward && stride == 1;
        let first = (if is_turned { 2 - padding } else { padding } * step).wrapping_neg();
        let mut weights = [[Reals::zero(simd); 3]; R];
        for (weights, tap) in weights.iter_mut().zip(taps) {
            for (x, weight) in weights.iter_mut().enumerate() {
                *weight =
                    Reals::load(simd, &self.weights[tap.weight + if is_turned { 2 - x } else { x } * step + channel..]);
            }
        }
        let bias = self.start(simd, channel);
        for row in rows {
            let source = Columns::new(self.source, row.source + channel, taps, geometry.span(widths[0], lanes), lanes);
            let target = &mut self.target[row.target + channel..][..geometry.span(widths[1], lanes)];
            let (end, target) = (target.len() + 1 - lanes, target.as_mut_ptr());
            let [mut ahead, mut written] = geometry.ahead(channel);
            let mut prefetch_target = || {
                prefetch(target.wrapping_add(written));
                written = written.wrapping_add(lanes);
            };
            // SAFETY, of each write below: a vector at any offset below `end` lies in the row.
            if stride == 1 {
                let [next] = source.add(first, &weights, [0], [bias]);
                let mut sums = source.add(first.wrapping_add(step), &weights, [1, 0], [next, bias]);
                let mut at = 0;
                while at < end {
                    source.prefetch::<S>(&mut ahead, 1);
                    prefetch_target();
                    let [done, next, last] =
                        source.add(first.wrapping_add(2 * step + at), &weights, [2, 1, 0], [sums[0], sums[1], bias]);
                    // SAFETY: see above.
                    unsafe { done.write(target.add(at)) };
                    (sums, at) = ([next, last], at + step);
                }
            } else if !backward {
                let (mut sum, mut at) = (source.add(first, &weights, [0], [bias]), 0);
                while at < end {
                    source.prefetch::<S>(&mut ahead, 2);
                    source.prefetch::<S>(&mut ahead, 2);
                    prefetch_target();
                    let [middle] = source.add(first.wrapping_add(2 * at + step), &weights, [1], sum);
                    let [done, next] =
                        source.add(first.wrapping_add(2 * (at + step)), &weights, [2, 0], [middle, bias]);
                    // SAFETY: see above.
                    unsafe { done.write(target.add(at)) };
                    (sum, at) = ([next], at + step);
                }
            } else {
                // Source column `n` finishes targets `2n` and `2n + 1` of the padded row, and starts the next.
                let (mut carried, mut column) = (bias, 0);
                while 2 * column < end + padding * step {
                    source.prefetch::<S>(&mut ahead, 1);
                    prefetch_target();
                    prefetch_target();
                    let [even, odd, next] = source.add(column, &weights, [0, 1, 2], [carried, bias, bias]);
                    for (done, at) in
                        [(even, first.wrapping_add(2 * column)), (odd, first.wrapping_add(2 * column + step))]
                    {
                        if at < end {
                            // SAFETY: see above.
                            unsafe { done.write(target.add(at)) };
                        }
                    }
                    (carried, column) = (next, column + step);
                }
            }
        }
    }
}

impl<T: Real> RowWork for Products<'_, T> {
    type Element = T;

    #[inline(always)]
    fn run<S: Tier, const R: usize>(
        &mut self,
        simd: S,
        geometry: Rows,
        rows: &[Pixel],
        taps: &[Tap; R],
        channel: usize,
    ) {
        let (Rows { channels: step, widths, padding, stride, .. }, lanes) = (geometry, Reals::<T, S>::LANES);
        let mut sums = [[Reals::zero(simd); R]; 3];
        for row in rows {
            let x = Columns::new(self.x, row.source + channel, taps, geometry.span(widths[0], lanes), lanes);
            let gradient =
                Columns::single(&self.gradient[row.target + channel..][..geometry.span(widths[1], lanes)], lanes);
            let (mut at, mut ahead) = (0, geometry.ahead(channel));
            if stride == 1 {
                while at < x.end {
                    x.prefetch::<S>(&mut ahead[0], 1);
                    gradient.prefetch::<S>(&mut ahead[1], 1);
                    let values = x.load(simd, at);
                    for (tap, sums) in sums.iter_mut().enumerate() {
                        gradient.add_scaled(simd, (at + padding * step).wrapping_sub(tap * step), values, sums);
                    }
                    at += step;
                }
            } else {
                // Column `2n` of the padded row is the first tap of window `n` and the last of the one before.
                while at < gradient.end + step {
                    x.prefetch::<S>(&mut ahead[0], 2);
                    x.prefetch::<S>(&mut ahead[0], 2);
                    gradient.prefetch::<S>(&mut ahead[1], 1);
                    let column = (2 * at).wrapping_sub(padding * step);
                    let values = x.load(simd, column);
                    gradient.add_scaled(simd, at, values, &mut sums[0]);
                    gradient.add_scaled(simd, at.wrapping_sub(step), values, &mut sums[2]);
                    gradient.add_scaled(simd, at, x.load(simd, column.wrapping_add(step)), &mut sums[1]);
                    at += step;
                }
            }
        }
        let totals = self.sums_from(channel, lanes);
        for (x, sums) in sums.iter().enumerate() {
            for (&sum, tap) in sums.iter().zip(taps) {
                let total = &mut totals[tap.weight + x * step..];
                (Reals::load(simd, total) + sum).store(total);
            }
        }
    }
}
