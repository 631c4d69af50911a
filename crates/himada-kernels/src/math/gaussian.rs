//! The error function and GELU.
//!
//! GELU and its derivative are computed at -|x| and reflected. There each is exp(-x²/2) times a
//! slowly varying factor, so nothing cancels and the negative tail keeps its relative accuracy.
//! All coefficients are minimax fits of the relative error of the result.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use super::exponential::Power;
use super::formula::{Formula, Terms};
use crate::simd::{F32s, Mask, Tier};

/// erf(x) / x - 1 in x², for |x| <= 1.
const ERF_NEAR_ZERO: [f32; 7] =
    [0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-5];

/// log(1 - erf(x)) in x - 1, for x from 1 to 4, where erf rounds to 1.
const ERF_TAIL: [f32; 7] = [-1.8496056, -2.638963, -0.8431687, -0.041279294, 0.0094845295, -0.0015061275, 9.6969874e-5];

/// -gelu(-a) exp(a²/2) / u in u = a / (a + 2), for a up to 13.
const GELU_FACTOR: [f32; 11] = [
    1.0,
    -0.59576595,
    -0.19169691,
    0.087752506,
    0.08262572,
    0.1562788,
    -0.34304783,
    0.57845294,
    -0.66089314,
    0.35052374,
    -0.06526183,
];

/// The derivative is zero at minus this value.
const ROOT: f32 = 0.75179154;

/// What the rounding of [`ROOT`] takes from the derivative's factor there.
const ROOT_CORRECTION: f32 = -6.934385e-9;

/// gelu'(-a) exp(a²/2) / (root - a) in the same u.
const DERIVATIVE_FACTOR: [f32; 9] = [
    0.665078,
    -0.3533053,
    0.03691176,
    0.050475076,
    0.014176765,
    -0.0074037956,
    0.0040464248,
    -0.022606324,
    0.011579409,
];

pub(super) struct Erf;

impl Formula for Erf {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        x.equal(x)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let a = x.abs().at_most(x.constant(4.0));
        let near_zero = (a * a).polynomial(ERF_NEAR_ZERO).mul_add(a, a);
        let tail = x.constant(1.0) - Power::of((a - 1.0).polynomial(ERF_TAIL)).value();
        a.below(1.0).select(near_zero, tail).flip_sign(x.sign_bit())
    }

    fn exact(x: f64) -> f64 {
        libm::erf(x)
    }
}

/// a = |x|, clamped to where the scale of exp(-a²/2) is zero; a / (a + 2); and that exponential.
#[inline(always)]
fn fold<S: Tier>(x: F32s<S>) -> (F32s<S>, F32s<S>, Power<S>) {
    let a = x.abs().at_most(x.constant(13.28));
    (a, a / (a + 2.0), Power::of_product(a, a * -0.5))
}

fn normal_distribution(x: f64) -> f64 {
    0.5 * libm::erfc(-x * FRAC_1_SQRT_2)
}

/// Beyond this magnitude the normal density is zero in f64. Clamping to it keeps 0 · ∞ away.
const FAR: f64 = 40.0;

pub(super) struct Gelu;

impl Formula for Gelu {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        // In between, the result passes through the denormals.
        x.above(-13.0) | x.below(-15.0)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let (_, u, bell) = fold(x);
        let gelu = bell.mul_add(-u * u.polynomial(GELU_FACTOR), x.at_least(x.constant(0.0)));
        // The sign is already right, except where the result is zero.
        (gelu.to_bits() | x.sign_bit()).to_float()
    }

    fn exact(x: f64) -> f64 {
        x.clamp(-FAR, f64::INFINITY) * normal_distribution(x)
    }
}

pub(super) struct GeluDerivative;

impl Formula for GeluDerivative {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        Gelu::covers(x)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let (a, u, bell) = fold(x);
        let factor = (x.constant(ROOT) - a).mul_add(u.polynomial(DERIVATIVE_FACTOR), x.constant(ROOT_CORRECTION));
        let reflected = bell.mul_add(factor, x.constant(-0.0));
        x.below(0.0).select(reflected, x.constant(1.0) - reflected)
    }

    fn exact(x: f64) -> f64 {
        let x = x.clamp(-FAR, FAR);
        normal_distribution(x) + x * libm::exp(-0.5 * x * x) / TAU.sqrt()
    }
}
