//! Circular functions: the argument is reduced by multiples of π, held to 72 bits.

use std::f32::consts::{FRAC_1_PI, PI};

use super::formula::{Formula, ROUNDER, Terms};
use crate::simd::{F32s, Mask, Tier, U32s};

/// π as the sum of three floats.
const PI_PARTS: [f32; 3] = [PI, -8.742278e-8, -3.430249e-15];

/// Below this, the rounding error of 1/π leaves the reduced argument within the range of [`SINE`].
const REDUCIBLE: f32 = (1 << 18) as f32;

/// (sin(r) - r) / r³ in r², for |r| <= 1.59: a minimax fit of the relative error of sin(r).
const SINE: [f32; 4] = [-0.16666658, 0.00833303, -0.00019806842, 2.5994661e-6];

/// sin(x - half_turns π), negated where `sign` has the sign bit.
#[inline(always)]
fn shifted_sine<S: Tier>(x: F32s<S>, half_turns: F32s<S>, sign: U32s<S>) -> F32s<S> {
    let rest = x.reduce(half_turns, PI_PARTS);
    let square = rest * rest;
    let sine = (square.polynomial(SINE) * square).mul_add(rest, rest);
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
        libm::sin(x)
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
        libm::cos(x)
    }
}
