//! Vector arithmetic that is generic over the element type, for sums of products.

use bytemuck::Pod;

use super::Tier;
use crate::number::Number;

/// A type that sums of products are computed in. Integers wrap.
pub(crate) trait Lane: Number + Default {
    /// A vector of this type.
    type Vector<S: Tier>: Pod;

    /// The elements in one vector.
    #[inline(always)]
    fn lanes<S: Tier>() -> usize {
        size_of::<Self::Vector<S>>() / size_of::<Self>()
    }

    /// `self` in every lane.
    fn splat<S: Tier>(self, simd: S) -> Self::Vector<S>;

    /// `a + b`.
    fn add<S: Tier>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;

    /// `a * b + sum`, fused on the tiers that have the instruction.
    fn mul_add<S: Tier>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>, sum: Self::Vector<S>) -> Self::Vector<S>;

    /// The sum of the lanes.
    fn total<S: Tier>(simd: S, vector: Self::Vector<S>) -> Self;
}

macro_rules! lanes {
    ($($type:ty: $vector:ident, $splat:ident, $add:ident,
        |$simd:ident, $a:ident, $b:ident, $sum:ident| $mul_add:expr, $total:expr;)*) => {$(
        impl Lane for $type {
            type Vector<S: Tier> = S::$vector;

            #[inline(always)]
            fn splat<S: Tier>(self, simd: S) -> S::$vector {
                simd.$splat(self)
            }

            #[inline(always)]
            fn add<S: Tier>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$add(a, b)
            }

            #[inline(always)]
            fn mul_add<S: Tier>($simd: S, $a: S::$vector, $b: S::$vector, $sum: S::$vector) -> S::$vector {
                $mul_add
            }

            #[inline(always)]
            fn total<S: Tier>($simd: S, $a: S::$vector) -> Self {
                $total
            }
        }
    )*};
}

lanes! {
    f32: f32s, splat_f32s, add_f32s,
        |simd, a, b, sum| simd.mul_add_e_f32s(a, b, sum), simd.reduce_sum_f32s(a);
    f64: f64s, splat_f64s, add_f64s,
        |simd, a, b, sum| simd.mul_add_e_f64s(a, b, sum), simd.reduce_sum_f64s(a);
    i32: i32s, splat_i32s, add_i32s,
        |simd, a, b, sum| simd.add_i32s(simd.mul_i32s(a, b), sum), fold_lanes(simd, a);
    i64: i64s, splat_i64s, add_i64s,
        |simd, a, b, sum| simd.add_i64s(simd.mul_i64s(a, b), sum), fold_lanes(simd, a);
}

#[inline(always)]
fn fold_lanes<S: Tier, T: Lane>(_: S, vector: T::Vector<S>) -> T {
    bytemuck::cast_slice(&[vector]).iter().copied().fold(T::default(), T::plus)
}
