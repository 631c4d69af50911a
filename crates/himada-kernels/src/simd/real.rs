//! Vectors of f32 or f64, for kernels that are written once for both.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::cast;

use super::{Lane, Tier};
use crate::Element;

/// f32 or f64, with the vector operations that sums of products do not need.
pub(crate) trait Real: Lane + num_traits::Float + num_traits::NumAssign {
    /// The signed integer of the same width.
    type Index: Element;

    fn subtract<S: Tier>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn multiply<S: Tier>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn divide<S: Tier>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// Of `[a, b, yes, no]`: `yes` where `a <= b`, otherwise `no`.
    fn select_at_most<S: Tier>(simd: S, operands: [Self::Vector<S>; 4]) -> Self::Vector<S>;
}

macro_rules! reals {
    ($($type:ty, $index:ty, $vector:ident: $at_most:ident $select:ident, $($method:ident $pulp:ident),*;)*) => {$(
        impl Real for $type {
            type Index = $index;

            $(#[inline(always)]
            fn $method<S: Tier>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$pulp(a, b)
            })*

            #[inline(always)]
            fn select_at_most<S: Tier>(simd: S, [a, b, yes, no]: [S::$vector; 4]) -> S::$vector {
                // On the bits, for the reason that `Mask::select` gives.
                cast(simd.$select(simd.$at_most(a, b), cast(yes), cast(no)))
            }
        }
    )*};
}

reals! {
    f32, i32, f32s: less_than_or_equal_f32s select_u32s, subtract sub_f32s, multiply mul_f32s, divide div_f32s;
    f64, i64, f64s: less_than_or_equal_f64s select_u64s, subtract sub_f64s, multiply mul_f64s, divide div_f64s;
}

/// A vector of `T`.
#[derive(Clone, Copy)]
pub(crate) struct Reals<T: Real, S: Tier>(pub S, pub T::Vector<S>);

macro_rules! operators {
    ($($trait:ident $method:ident $function:expr),*) => {$(
        impl<T: Real, S: Tier> $trait for Reals<T, S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, $function(self.0, self.1, other.1))
            }
        }
    )*};
}

operators!(Add add <T as Lane>::add, Sub sub T::subtract, Mul mul T::multiply, Div div T::divide);

impl<T: Real, S: Tier> Reals<T, S> {
    pub(crate) const LANES: usize = size_of::<T::Vector<S>>() / size_of::<T>();

    #[inline(always)]
    pub(crate) fn splat(simd: S, value: T) -> Self {
        Self(simd, value.splat(simd))
    }

    #[inline(always)]
    pub(crate) fn zero(simd: S) -> Self {
        Self::splat(simd, T::zero())
    }

    /// The first lanes' worth of `values`.
    #[inline(always)]
    pub(crate) fn load(simd: S, values: &[T]) -> Self {
        Self(simd, bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..Self::LANES])))
    }

    /// The vector at `address`.
    ///
    /// # Safety
    /// Its lanes must be readable.
    #[inline(always)]
    pub(crate) unsafe fn read(simd: S, address: *const T) -> Self {
        // SAFETY: the caller's promise.
        Self(simd, unsafe { address.cast::<T::Vector<S>>().read_unaligned() })
    }

    /// Writes the vector at `address`.
    ///
    /// # Safety
    /// Its lanes must be writable.
    #[inline(always)]
    pub(crate) unsafe fn write(self, address: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { address.cast::<T::Vector<S>>().write_unaligned(self.1) }
    }

    /// The first `N` vectors of `values`.
    #[inline(always)]
    pub(crate) fn load_each<const N: usize>(simd: S, values: &[T]) -> [Self; N] {
        let (values, mut vectors) = (&values[..N * Self::LANES], [Self::zero(simd); N]);
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = Self::load(simd, &values[index * Self::LANES..]);
        }
        vectors
    }

    /// Writes the lanes to the start of `values`.
    #[inline(always)]
    pub(crate) fn store(self, values: &mut [T]) {
        values[..Self::LANES].copy_from_slice(bytemuck::cast_slice(&[self.1]));
    }

    /// Writes `vectors` to the start of `values`.
    #[inline(always)]
    pub(crate) fn store_each<const N: usize>(vectors: [Self; N], values: &mut [T]) {
        let values = &mut values[..N * Self::LANES];
        for (index, vector) in vectors.iter().enumerate() {
            vector.store(&mut values[index * Self::LANES..]);
        }
    }

    /// `self * factor + term`, fused on the tiers that can.
    #[inline(always)]
    pub(crate) fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(self.0, <T as Lane>::mul_add(self.0, self.1, factor.1, term.1))
    }

    /// `yes` where `self` would replace `best` as the first maximum, NaN being the greatest; otherwise `no`.
    #[inline(always)]
    pub(crate) fn if_above(self, best: Self, yes: Self, no: Self) -> Self {
        let unless_best_is_nan = T::select_at_most(self.0, [self.1, best.1, no.1, yes.1]);
        Self(self.0, T::select_at_most(self.0, [best.1, best.1, unless_best_is_nan, no.1]))
    }
}
