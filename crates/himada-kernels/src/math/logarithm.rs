//! Logarithms: the argument is split into 2^n (1 + f), with 1 + f between √½ and √2.

use std::f32::consts::FRAC_1_SQRT_2;

use super::exponential::LN_2_PARTS;
use super::formula::{Formula, ROUNDER, Terms};
use crate::simd::{F32s, Mask, Tier, U32s};

/// (log(1 + f) - f) / f² on that range: a minimax fit of the relative error of log(1 + f).
const CURVE: [f32; 8] =
    [-0.4999999, 0.33333948, -0.25001785, 0.19962157, -0.1657003, 0.14916763, -0.14309868, 0.087405376];

const ONE: u32 = 1f32.to_bits();
const EXPONENT: u32 = f32::INFINITY.to_bits();

/// The bits of the 2^n in a positive, normal `x`.
#[inline(always)]
fn scale_bits<S: Tier>(x: F32s<S>) -> U32s<S> {
    (x.to_bits() + (ONE - FRAC_1_SQRT_2.to_bits())) & EXPONENT
}

/// log(2^n (1 + f)).
#[inline(always)]
fn assemble<S: Tier>(scale: U32s<S>, f: F32s<S>) -> F32s<S> {
    let count = ((scale >> 23) | ROUNDER.to_bits()).to_float() - (ROUNDER + 127.0);
    let log = (f.polynomial(CURVE) * f).mul_add(f, f);
    log.reduce(count, [-LN_2_PARTS[1], -LN_2_PARTS[0]])
}

pub(super) struct Log;

impl Formula for Log {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        x.above(f32::MIN_POSITIVE) & x.below(f32::INFINITY)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let scale = scale_bits(x);
        assemble(scale, (x.to_bits() - scale + ONE).to_float() - 1.0)
    }

    fn exact(x: f64) -> f64 {
        x.ln()
    }
}

pub(super) struct Log1p;

impl Formula for Log1p {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        // Past this, 2^-n is close to the denormals.
        x.above(-1.0) & x.below(1e37)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let scale = scale_bits(x + 1.0);
        // f comes from x itself, because 1 + x has lost x's low bits.
        let inverse = (U32s::splat(x.0, 2 * ONE) - scale).to_float();
        let log = assemble(scale, x.mul_add(inverse, inverse - 1.0));
        // The sign is already right, except at -0.
        (log.to_bits() | x.sign_bit()).to_float()
    }

    fn exact(x: f64) -> f64 {
        x.ln_1p()
    }
}
