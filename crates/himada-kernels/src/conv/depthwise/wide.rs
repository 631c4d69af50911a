//! Depthwise kernels that are five or seven taps wide, a block of one row at a time.
//!
//! All their weights would not fit in registers. One row of them does, beside the sums of several neighbouring
//! pixels, and each source column is loaded once for all of those that read it.

use himada_core::Isa;

use super::rows::Rows;
use super::taps::{Products, Weighted};
use crate::simd::{Kernel, Real, Reals, Tier, dispatch_on, piece_starts, prefetch_run};
use crate::window::{Pixel, Tap};

/// The pixels in a block. With seven weights and a source, their sums take 16 registers.
const BLOCK: usize = 8;
/// The fewest windows in a row. With fewer, most of a block is waste.
pub(super) const NARROWEST: usize = BLOCK / 2;

/// What is computed from the rows of taps.
pub(super) trait WideWork {
    /// Computes every channel of `row`, for a window of `TAPS` and `STRIDE`. Implementations must be `#[inline(always)]`.
    fn run<S: Tier, const TAPS: usize, const STRIDE: usize>(
        &mut self,
        simd: S,
        geometry: Rows,
        row: &Pixel,
        taps: &[Tap],
    );
}

/// Runs `work` on `rows`, which have the same rows of `taps`.
pub(super) fn apply(geometry: Rows, isa: Isa, work: &mut impl WideWork, rows: &[Pixel], taps: &[Tap]) {
    struct Each<'a, W>(Rows, &'a mut W, &'a [Pixel], &'a [Tap]);

    impl<W: WideWork> Kernel for Each<'_, W> {
        type Output = ();

        #[inline(always)]
        fn run<S: Tier>(self, simd: S) {
            let Self(geometry, work, rows, taps) = self;
            for row in rows {
                match (geometry.taps, geometry.stride) {
                    (5, 1) => work.run::<S, 5, 1>(simd, geometry, row, taps),
                    (5, 2) => work.run::<S, 5, 2>(simd, geometry, row, taps),
                    (7, 1) => work.run::<S, 7, 1>(simd, geometry, row, taps),
                    other => unreachable!("there is no kernel for {other:?}"),
                }
            }
        }
    }

    dispatch_on(isa, Each(geometry, work, rows, taps));
}

/// Asks for memory in its own order. The hardware cannot follow a walk that takes one vector from each pixel.
struct Later<T>(*const T);

impl<T> Later<T> {
    #[inline(always)]
    fn fetch(&mut self, len: usize) {
        prefetch_run(self.0, len);
        self.0 = self.0.wrapping_add(len);
    }
}

/// The source columns that a block of `P` pixels reads.
#[derive(Clone, Copy)]
struct Reach<const TAPS: usize, const STRIDE: usize, const P: usize, const BACKWARD: bool> {
    /// The offset of the first in its row, which wraps around in the padding, and the step to the next.
    first: usize,
    step: usize,
    /// A bit for each that is not padding.
    inside: u32,
}

impl<const TAPS: usize, const STRIDE: usize, const P: usize, const BACKWARD: bool> Reach<TAPS, STRIDE, P, BACKWARD> {
    const COLUMNS: usize = if BACKWARD { (P + TAPS - 2) / STRIDE + 1 } else { (P - 1) * STRIDE + TAPS };

    /// For the block from pixel `start` on. On the way back, pixels count from the last window that starts by pixel 0.
    #[inline(always)]
    fn new(Rows { channels: step, widths, padding, .. }: Rows, start: usize) -> Self {
        let [at, before] =
            if BACKWARD { [start + padding, TAPS - 1].map(|x| x / STRIDE) } else { [start * STRIDE, padding] };
        let below = |column: usize| (1u32 << column.saturating_sub(at).min(Self::COLUMNS)) - 1;
        Self {
            first: at.wrapping_sub(before).wrapping_mul(step),
            step,
            inside: below(before + widths[0]) & !below(before),
        }
    }

    /// Calls `each` with the vector in every column of `row`, and with each pixel and tap that meet there.
    ///
    /// # Safety
    /// The row must have that vector in each of its pixels.
    #[inline(always)]
    unsafe fn meet<S: Tier, T: Real>(self, simd: S, row: *const T, mut each: impl FnMut(Reals<T, S>, usize, usize)) {
        let mut at = row.wrapping_add(self.first).wrapping_sub(self.step);
        // Written out, as the indices name registers and the compiler would not unroll so long a loop.
        macro_rules! columns {
            ($($column:literal)*) => {$(
                at = at.wrapping_add(self.step);
                if $column < Self::COLUMNS && self.inside & (1 << $column) != 0 {
                    // SAFETY: the column is in the row.
                    let value = unsafe { Reals::read(simd, at) };
                    for pixel in 0..P {
                        let tap = match BACKWARD {
                            true => (pixel + TAPS - 1).wrapping_sub(STRIDE.wrapping_mul($column)),
                            false => usize::wrapping_sub($column, pixel * STRIDE),
                        };
                        if tap < TAPS {
                            each(value, pixel, tap);
                        }
                    }
                }
            )*};
        }
        const { assert!(Self::COLUMNS <= 19 && (TAPS - 1).is_multiple_of(STRIDE)) };
        columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
    }
}

/// `N` vectors that are `step` apart.
///
/// # Safety
/// They must be readable.
#[inline(always)]
unsafe fn spaced<S: Tier, T: Real, const N: usize>(simd: S, first: *const T, step: usize) -> [Reals<T, S>; N] {
    let mut vectors = [Reals::zero(simd); N];
    for (index, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *vector = unsafe { Reals::read(simd, first.add(index * step)) };
    }
    vectors
}

/// Where the rows that `row` needs end in the source, in the target and in the weights.
#[inline(always)]
fn ends(geometry: Rows, row: &Pixel, taps: &[Tap]) -> [usize; 3] {
    let [source_len, target_len, weights_len] = geometry.lengths();
    let [source, weights] = taps.iter().fold([0; 2], |[source, weights], tap| {
        [source.max(row.source + tap.source + source_len), weights.max(tap.weight + weights_len)]
    });
    [source, row.target + target_len, weights]
}

impl<T: Real> Weighted<'_, T> {
    #[inline(always)]
    fn blocks<S: Tier, const TAPS: usize, const STRIDE: usize, const BACKWARD: bool>(
        &mut self,
        simd: S,
        geometry: Rows,
        row: &Pixel,
        taps: &[Tap],
    ) {
        let (Rows { channels: step, widths, padding, .. }, lanes) = (geometry, Reals::<T, S>::LANES);
        let ends = ends(geometry, row, taps);
        assert!(
            lanes <= step
                && ends[0] <= self.source.len()
                && ends[1] <= self.target.len()
                && ends[2] <= self.weights.len()
        );
        let (source, weights) = (self.source.as_ptr().wrapping_add(row.source), self.weights.as_ptr());
        let target = self.target.as_mut_ptr().wrapping_add(row.target);
        let next_target = target.wrapping_add(if BACKWARD { STRIDE } else { 1 } * widths[1] * step);
        let mut later = [Later(self.source.as_ptr().wrapping_add(ends[0])), Later(next_target)];
        let early = if BACKWARD { padding % STRIDE } else { 0 };
        for start in (0..widths[1] + early).step_by(BLOCK) {
            let reach = Reach::<TAPS, STRIDE, BLOCK, BACKWARD>::new(geometry, start);
            for channel in piece_starts(step, lanes) {
                later[0].fetch(if BACKWARD { BLOCK / STRIDE } else { BLOCK * STRIDE * STRIDE } * lanes);
                later[1].fetch(BLOCK * lanes);
                let mut sums = [self.start(simd, channel); BLOCK];
                // SAFETY: the rows have been checked, and each of their pixels has this vector.
                unsafe {
                    for tap in taps {
                        let weights = spaced::<S, T, TAPS>(simd, weights.add(tap.weight + channel), step);
                        reach.meet(
                            simd,
                            source.wrapping_add(tap.source + channel),
                            #[inline(always)]
                            |value, pixel, x| sums[pixel] = value.mul_add(weights[x], sums[pixel]),
                        );
                    }
                    for (pixel, sum) in sums.into_iter().enumerate() {
                        let at = (start + pixel).wrapping_sub(early);
                        if at < widths[1] {
                            sum.write(target.add(at * step + channel));
                        }
                    }
                }
            }
        }
    }
}

impl<T: Real> WideWork for Weighted<'_, T> {
    #[inline(always)]
    fn run<S: Tier, const TAPS: usize, const STRIDE: usize>(
        &mut self,
        simd: S,
        geometry: Rows,
        row: &Pixel,
        taps: &[Tap],
    ) {
        match geometry.backward {
            true => self.blocks::<S, TAPS, STRIDE, true>(simd, geometry, row, taps),
            false => self.blocks::<S, TAPS, STRIDE, false>(simd, geometry, row, taps),
        }
    }
}

impl<T: Real> Products<'_, T> {
    /// Adds the products of the `P` pixels of `row` from `start` on.
    #[inline(always)]
    fn add_block<S: Tier, const TAPS: usize, const STRIDE: usize, const P: usize>(
        &mut self,
        simd: S,
        geometry: Rows,
        (row, taps): (&Pixel, &[Tap]),
        start: usize,
        later: &mut [Later<T>; 2],
    ) {
        let (step, lanes, ends) = (geometry.channels, Reals::<T, S>::LANES, ends(geometry, row, taps));
        assert!(
            lanes <= step
                && start + P <= geometry.widths[1]
                && ends[0] <= self.x.len()
                && ends[1] <= self.gradient.len()
        );
        let (x, gradient) =
            (self.x.as_ptr().wrapping_add(row.source), self.gradient[row.target + start * step..].as_ptr());
        let reach = Reach::<TAPS, STRIDE, P, false>::new(geometry, start);
        for channel in piece_starts(step, lanes) {
            later[0].fetch(P * STRIDE * STRIDE * lanes);
            later[1].fetch(P * lanes);
            let totals = self.sums_from(channel, lanes)[..(ends[2] + lanes).saturating_sub(step)].as_mut_ptr();
            // SAFETY: the rows have been checked, and each of their pixels has this vector.
            unsafe {
                let factors = spaced::<S, T, P>(simd, gradient.add(channel), step);
                for tap in taps {
                    let totals = totals.add(tap.weight);
                    let mut sums = spaced::<S, T, TAPS>(simd, totals, step);
                    reach.meet(
                        simd,
                        x.wrapping_add(tap.source + channel),
                        #[inline(always)]
                        |value, pixel, x| sums[x] = value.mul_add(factors[pixel], sums[x]),
                    );
                    for (x, sum) in sums.into_iter().enumerate() {
                        sum.write(totals.add(x * step));
                    }
                }
            }
        }
    }
}

impl<T: Real> WideWork for Products<'_, T> {
    #[inline(always)]
    fn run<S: Tier, const TAPS: usize, const STRIDE: usize>(
        &mut self,
        simd: S,
        geometry: Rows,
        row: &Pixel,
        taps: &[Tap],
    ) {
        let [x_end, gradient_end, _] = ends(geometry, row, taps);
        let later =
            &mut [self.x.as_ptr().wrapping_add(x_end), self.gradient.as_ptr().wrapping_add(gradient_end)].map(Later);
        let mut start = 0;
        // A block that ran past the row would multiply an infinity by a zero. Images are often a multiple of 7 wide.
        macro_rules! blocks {
            ($($size:literal)*) => {$(
                while geometry.widths[1] - start >= $size {
                    self.add_block::<S, TAPS, STRIDE, $size>(simd, geometry, (row, taps), start, later);
                    start += $size;
                }
            )*};
        }
        blocks!(8 7 4 1);
    }
}
