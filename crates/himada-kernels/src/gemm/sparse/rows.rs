//! The vectorized loops: marking the factors that are not zero, and adding up the rows of a panel that they pick.

use bytemuck::Zeroable;

use crate::gemm::{Ahead, Matrix, MatrixMut, Start};
use crate::simd::{F32s, Kernel, Lane, Tier, prefetch_run};

/// A bit for each factor in one row of a block, set unless it is zero.
pub(super) type Mask = u64;
pub(super) const DEPTH: usize = Mask::BITS as usize;

/// The most vectors in a panel, which leaves registers for a factor and a product.
pub(super) const MOST_VECTORS: usize = 12;

/// Writes the mask of the first `depth` factors in each row. The rows are as long as a mask.
pub(super) struct Masks<'a> {
    pub factors: &'a [f32],
    pub depth: usize,
    pub masks: &'a mut [Mask],
}

impl Kernel for Masks<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        for (mask, row) in self.masks.iter_mut().zip(self.factors.as_chunks::<DEPTH>().0) {
            let mut zeros = 0;
            for step in (0..DEPTH).step_by(S::F32_LANES) {
                zeros |= Mask::from(F32s::load(simd, &row[step..]).equal(F32s::splat(simd, 0.0)).bits()) << step;
            }
            *mask = !zeros & Mask::MAX >> (DEPTH - self.depth);
        }
    }
}

/// Carries a row of sums on through `factors · panel`, for each row of the output.
pub(super) struct Rows<'a, T> {
    /// Rows that are as long as their [masks](Masks).
    pub factors: &'a [T],
    pub masks: &'a [Mask],
    /// As [packed](super::pack). The rows of `sums` are like its own.
    pub panel: &'a [T],
    pub sums: &'a mut [T],
    /// Whether the sums start from zero instead.
    pub is_first: bool,
    /// What they are added to on their way to `out`, if they end here.
    pub end: Option<Start<Matrix<'a, T>>>,
    pub out: MatrixMut<'a, T>,
    /// Each takes a step for each row.
    pub ahead: &'a mut [Ahead; 2],
}

impl<T: Lane> Kernel for Rows<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        match self.out.shape()[1].div_ceil(T::lanes::<S>()) {
            4 => self.add::<S, 4>(simd),
            5 => self.add::<S, 5>(simd),
            6 => self.add::<S, 6>(simd),
            7 => self.add::<S, 7>(simd),
            8 => self.add::<S, 8>(simd),
            9 => self.add::<S, 9>(simd),
            10 => self.add::<S, 10>(simd),
            11 => self.add::<S, 11>(simd),
            MOST_VECTORS => self.add::<S, MOST_VECTORS>(simd),
            other => unreachable!("no panel has {other} vectors"),
        }
    }
}

impl<T: Lane> Rows<'_, T> {
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices name registers")]
    fn add<S: Tier, const V: usize>(self, simd: S) {
        let Self { factors, masks, panel, sums: carried, is_first, end, mut out, ahead } = self;
        let ([mut first, mut second], lanes, [rows, columns]) = (*ahead, T::lanes::<S>(), out.shape());
        let used = masks.iter().fold(0, |all, mask| all | mask);
        assert!(used.bit_width() as usize * V * lanes <= panel.len());
        assert!(masks.len() == rows && rows * V * lanes <= carried.len());
        if let Some(Start::From(addend)) = end {
            assert!(addend.shape() == out.shape() && addend.window().has_dense_rows());
        }
        let (panel, carried) = (panel.as_ptr().cast::<T::Vector<S>>(), carried.as_mut_ptr().cast::<T::Vector<S>>());
        let column = |j: usize| if j == V - 1 { columns - lanes } else { j * lanes };
        let prefetch_row = |row: *const T| prefetch_run(row, V * lanes);
        for (row, (&mask, factors)) in masks.iter().zip(factors.as_chunks::<DEPTH>().0).enumerate() {
            let (carried, mut mask, mut sums) = (carried.wrapping_add(row * V), mask, [T::Vector::<S>::zeroed(); V]);
            first.step();
            second.step();
            if !is_first || end.is_none() {
                prefetch_row(carried.wrapping_add(2 * V).cast());
            }
            if end.is_some() {
                prefetch_row(out.pointer(row + 1, 0));
            }
            // SAFETY: the panel has a row for each bit, and the other vectors lie in this row of their matrices.
            unsafe {
                if !is_first {
                    for j in 0..V {
                        sums[j] = carried.add(j).read_unaligned();
                    }
                }
                while mask != 0 {
                    let step = mask.trailing_zeros() as usize;
                    let factor = factors[step].splat(simd);
                    for j in 0..V {
                        sums[j] = T::mul_add(simd, factor, panel.add(step * V + j).read_unaligned(), sums[j]);
                    }
                    mask &= mask - 1;
                }
                let out = out.pointer(row, 0);
                let addend = match end {
                    None => {
                        for j in 0..V {
                            carried.add(j).write_unaligned(sums[j]);
                        }
                        continue;
                    }
                    Some(Start::Zero) => None,
                    Some(Start::Output) => Some(out.cast_const()),
                    Some(Start::From(addend)) => Some(addend.pointer(row, 0)),
                };
                if let Some(addend) = addend {
                    for j in 0..V {
                        sums[j] = T::add(simd, addend.add(column(j)).cast::<T::Vector<S>>().read_unaligned(), sums[j]);
                    }
                }
                for j in 0..V {
                    let sum = T::add(simd, sums[j], Zeroable::zeroed());
                    out.add(column(j)).cast::<T::Vector<S>>().write_unaligned(sum);
                }
            }
        }
        *ahead = [first, second];
    }
}
