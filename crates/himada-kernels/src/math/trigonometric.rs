//! Circular functions and their inverses. Arguments are reduced by multiples of π, held to 72 bits.
//!
//! All coefficients are minimax fits of the relative error of the result.

use std::f32::consts::{FRAC_1_PI, FRAC_2_PI, FRAC_PI_2, PI};

use super::formula::{Formula, ROUNDER, Terms};
use crate::simd::{F32s, Mask, Tier, U32s};

/// π as the sum of three floats.
const PI_PARTS: [f32; 3] = [PI, -8.742278e-8, -3.430249e-15];

/// Below this, the rounding error of 1/π leaves the reduced argument within the fitted ranges.
const REDUCIBLE: f32 = (1 << 18) as f32;

/// (sin(r) - r) / r³ in r², for |r| <= 1.59.
const SINE: [f32; 4] = [-0.16666658, 0.00833303, -0.00019806842, 2.5994661e-6];

/// (tan(r) - r) / r³ in r², for |r| <= 0.8.
const TANGENT: [f32; 7] = [0.33333355, 0.13332468, 0.054082677, 0.021162005, 0.011152945, -0.0003183905, 0.0045799306];

/// (asin(r) - r) / r³ in r², for |r| <= 0.5.
const ARCSINE: [f32; 5] = [0.16666752, 0.0749531, 0.04546902, 0.024185503, 0.042157013];

/// (atan(r) - r) / r³ in r², for |r| <= 1.
const ARCTANGENT: [f32; 8] =
    [-0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426, -0.01636652, 0.0029203598];

/// r + r³ P(r²).
#[inline(always)]
fn odd_series<S: Tier, const N: usize>(r: F32s<S>, coefficients: [f32; N]) -> F32s<S> {
    let square = r * r;
    (square.polynomial(coefficients) * square).mul_add(r, r)
}

/// sin(x - half_turns π), negated where `sign` has the sign bit.
#[inline(always)]
fn shifted_sine<S: Tier>(x: F32s<S>, half_turns: F32s<S>, sign: U32s<S>) -> F32s<S> {
    let sine = odd_series(x.reduce(half_turns, PI_PARTS), SINE);
    // Rounding can carry a peak past 1, where a following acos or sqrt(1 - y²) would give NaN.
    sine.at_most(x.constant(1.0)).at_least(x.constant(-1.0)).flip_sign(sign)
}

pub(super) struct Sin;

impl Formula for Sin {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        x.abs().below(REDUCIBLE)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let rounded = x.abs().mul_add(x.constant(FRAC_1_PI), x.constant(ROUNDER));
        shifted_sine(x.abs(), rounded - ROUNDER, (rounded.to_bits() << 31) ^ x.sign_bit())
    }

    fn exact(x: f64) -> f64 {
        x.sin()
    }
}

pub(super) struct Cos;

impl Formula for Cos {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        Sin::covers(x)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let rounded = x.abs().mul_add(x.constant(FRAC_1_PI), x.constant(0.5)) + ROUNDER;
        let cosine = shifted_sine(x.abs(), rounded - ROUNDER - 0.5, rounded.to_bits() << 31);
        // cos(0) is 1 exactly, which the polynomial does not promise.
        x.abs().below(2e-4).select(x.constant(1.0), cosine)
    }

    fn exact(x: f64) -> f64 {
        x.cos()
    }
}

pub(super) struct Tan;

impl Formula for Tan {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        Sin::covers(x)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let rounded = x.abs().mul_add(x.constant(FRAC_2_PI), x.constant(ROUNDER));
        let tangent = odd_series(x.abs().reduce((rounded - ROUNDER) * 0.5, PI_PARTS), TANGENT);
        let is_odd = x.constant(1.0).flip_sign(rounded.to_bits() << 31).below(0.0);
        is_odd.select(x.constant(-1.0) / tangent, tangent).flip_sign(x.sign_bit())
    }

    fn exact(x: f64) -> f64 {
        x.tan()
    }
}

/// Where |x| < ½, and an angle: there asin |x|, and elsewhere acos |x|.
#[inline(always)]
fn nearer_angle<S: Tier>(x: F32s<S>) -> (Mask<S>, F32s<S>) {
    let is_small = x.abs().below(0.5);
    let half_angle_sine = x.abs().mul_add(x.constant(-0.5), x.constant(0.5)).sqrt();
    let angle = odd_series(is_small.select(x.abs(), half_angle_sine), ARCSINE);
    (is_small, is_small.select(angle, angle + angle))
}

pub(super) struct Asin;

impl Formula for Asin {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        x.abs().below(1f32.next_up())
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let (is_small, angle) = nearer_angle(x);
        is_small.select(angle, x.constant(FRAC_PI_2) - angle).flip_sign(x.sign_bit())
    }

    fn exact(x: f64) -> f64 {
        x.asin()
    }
}

pub(super) struct Acos;

impl Formula for Acos {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        Asin::covers(x)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let (is_small, angle) = nearer_angle(x);
        let of_large = x.below(0.0).select(x.constant(PI) - angle, angle);
        is_small.select(x.constant(FRAC_PI_2) - angle.flip_sign(x.sign_bit()), of_large)
    }

    fn exact(x: f64) -> f64 {
        x.acos()
    }
}

pub(super) struct Atan;

impl Formula for Atan {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        x.equal(x)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let is_steep = x.abs().above(1.0);
        let angle = odd_series(is_steep.select(x.constant(1.0) / x.abs(), x.abs()), ARCTANGENT);
        is_steep.select(x.constant(FRAC_PI_2) - angle, angle).flip_sign(x.sign_bit())
    }

    fn exact(x: f64) -> f64 {
        x.atan()
    }
}
