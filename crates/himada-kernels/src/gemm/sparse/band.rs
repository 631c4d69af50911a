//! Products whose left operand has its zeros at the ends of its rows, as the weights of causal or windowed attention do.
//!
//! Each strip goes to the ordinary tile with only the depths between its first and its last factor that is not zero.
//! That keeps the tile's speed, which [rows](super::rows) do not.

use std::ops::Range;

use crate::gemm::matrix::{Matrix, MatrixMut, chunks};
use crate::gemm::strip::{Chores, Panels, Start, multiply_block};
use crate::gemm::tile::HEIGHT;
use crate::simd::{F32s, Kernel, Lane, Tier, dispatch};

/// The rows that are trimmed alike.
pub(super) const GROUP_ROWS: usize = 2 * HEIGHT;

/// `out = start + left · right` for f32, where `left` has dense rows and `right` is finite.
pub(in crate::gemm) fn multiply_band<T: Lane>(
    left: Matrix<T>,
    right: Panels<T>,
    start: Start<Matrix<T>>,
    mut out: MatrixMut<T>,
    chores: &mut Chores<T>,
) {
    let ([rows, columns], depth) = (out.shape(), left.shape()[1]);
    for rows in chunks(rows, GROUP_ROWS) {
        let depths = extent(left.block(rows.clone(), 0..depth));
        let start = match start {
            Start::Output if depths.is_empty() => continue,
            Start::From(addend) => Start::From(addend.block(rows.clone(), 0..columns)),
            other => other,
        };
        let (left, out) = (left.block(rows.clone(), depths.clone()), out.block(rows, 0..columns));
        // SAFETY: every CPU has groups of one.
        unsafe { multiply_block::<T, 1>(left, right.depths(depths), start, out, chores) };
    }
}

/// The columns of an f32 matrix with dense rows, without the whole vectors of zeros at both ends.
pub(super) fn extent<T: Lane>(matrix: Matrix<T>) -> Range<usize> {
    struct Extent<'a>(Matrix<'a, f32>);

    impl Extent<'_> {
        #[inline(always)]
        fn is_zero<S: Tier>(&self, simd: S, column: usize) -> bool {
            let mut bits = F32s::splat(simd, 0.0).to_bits();
            for row in 0..self.0.shape()[0] {
                // SAFETY: the rows are dense, and `run` asks only for vectors that lie in them.
                let values = unsafe { std::slice::from_raw_parts(self.0.pointer(row, column), S::F32_LANES) };
                bits = bits | F32s::load(simd, values).to_bits();
            }
            bits.to_float().equal(F32s::splat(simd, 0.0)).all()
        }
    }

    impl Kernel for Extent<'_> {
        type Output = Range<usize>;

        #[inline(always)]
        fn run<S: Tier>(self, simd: S) -> Range<usize> {
            let (Range { mut start, mut end }, lanes) = (0..self.0.shape()[1], S::F32_LANES);
            while start + lanes <= end && self.is_zero(simd, start) {
                start += lanes;
            }
            while start + lanes <= end && self.is_zero(simd, end - lanes) {
                end -= lanes;
            }
            start..end
        }
    }

    assert!(matrix.window().has_dense_rows());
    dispatch(Extent(Matrix::new(bytemuck::cast_slice(matrix.data()), matrix.window())))
}
