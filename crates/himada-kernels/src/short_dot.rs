//! A dot product with no planning and no threads, for slices so short that those would cost more than the sum.

use crate::simd::{Kernel, Lane, Tier, dispatch};

/// Independent running sums, enough to hide the latency of a multiply-add behind two loads each.
const SUMS: usize = 4;

/// The sum of the products of `left` and `right`. Its error grows with their length, where that of
/// [`dot`](crate::dot) grows with the logarithm.
///
/// # Panics
/// If the lengths differ.
pub fn short_dot(left: &[f32], right: &[f32]) -> f32 {
    assert_eq!(left.len(), right.len(), "dot needs slices of one length");
    dispatch(ShortDot(left, right))
}

struct ShortDot<'a>(&'a [f32], &'a [f32]);

impl Kernel for ShortDot<'_> {
    type Output = f32;

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) -> f32 {
        let ((left, left_rest), (right, right_rest)) = (S::as_simd_f32s(self.0), S::as_simd_f32s(self.1));
        let ((left, left_few), (right, right_few)) = (left.as_chunks::<SUMS>(), right.as_chunks::<SUMS>());
        let mut sums = [simd.splat_f32s(0.0); SUMS];
        for (left, right) in left.iter().zip(right) {
            for index in 0..SUMS {
                sums[index] = simd.mul_add_e_f32s(left[index], right[index], sums[index]);
            }
        }
        let mut sum = simd.add_f32s(simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3]));
        for (left, right) in left_few.iter().zip(right_few) {
            sum = simd.mul_add_e_f32s(*left, *right, sum);
        }
        left_rest.iter().zip(right_rest).fold(<f32 as Lane>::total(simd, sum), |sum, (left, right)| sum + left * right)
    }
}
