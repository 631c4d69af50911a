//! Hyperbolic functions from the exponential, and their inverses from log(1 + x), in forms that do not cancel.

use super::exponential::Power;
use super::formula::{Formula, Terms};
use super::logarithm::Log1p;
use crate::simd::{F32s, Mask, Tier};

/// Within this magnitude, the exponential and its reciprocal are far from both ends of the range.
const MODERATE: f32 = 80.0;

/// Within this magnitude, a square does not overflow.
const SQUARABLE: f32 = 1e18;

pub(super) struct Sinh;

impl Formula for Sinh {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        x.abs().below(MODERATE)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let grown = Power::of(x.abs()).minus_one();
        ((grown + grown / (grown + 1.0)) * 0.5).flip_sign(x.sign_bit())
    }

    fn exact(x: f64) -> f64 {
        x.sinh()
    }
}

pub(super) struct Cosh;

impl Formula for Cosh {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        Sinh::covers(x)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let (power, half) = (Power::of(x.abs()).value(), x.constant(0.5));
        power.mul_add(half, half / power).at_least(x.constant(1.0))
    }

    fn exact(x: f64) -> f64 {
        x.cosh()
    }
}

pub(super) struct Asinh;

impl Formula for Asinh {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        x.abs().below(SQUARABLE)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let a = x.abs();
        let ratio = a / (a.mul_add(a, x.constant(1.0)).sqrt() + 1.0);
        Log1p::vector(ratio.mul_add(a, a)).flip_sign(x.sign_bit())
    }

    fn exact(x: f64) -> f64 {
        // The standard library's inverse hyperbolics overflow or cancel at the ends of their ranges.
        libm::asinh(x)
    }
}

pub(super) struct Acosh;

impl Formula for Acosh {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        x.above(1f32.next_down()) & x.below(SQUARABLE)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        Log1p::vector(x - 1.0 + x.mul_add(x, x.constant(-1.0)).sqrt())
    }

    fn exact(x: f64) -> f64 {
        if x < 1.0 { f64::NAN } else { libm::acosh(x) }
    }
}

pub(super) struct Atanh;

impl Formula for Atanh {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        x.abs().below(1.0)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let a = x.abs();
        let ratio = a / (x.constant(1.0) - a);
        (Log1p::vector(ratio.mul_add(a + a, a + a)) * 0.5).flip_sign(x.sign_bit())
    }

    fn exact(x: f64) -> f64 {
        libm::atanh(x)
    }
}
