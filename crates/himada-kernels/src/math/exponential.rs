//! The exponential, and the functions that are one step away from it.

use std::f32::consts::{LN_2, LOG2_E};

use super::formula::{Formula, ROUNDER, Terms, WIDE_ROUNDER};
use crate::simd::{F32s, Mask, Tier};

/// ln 2 as the sum of two floats.
pub(super) const LN_2_PARTS: [f32; 2] = [LN_2, (std::f64::consts::LN_2 - LN_2 as f64) as f32];

/// (exp(r) - 1 - r) / r² for |r| <= ln 2 / 2: a minimax fit of the relative error of exp(r) - 1.
const EXCESS: [f32; 5] = [0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646];

/// Within this magnitude, the exponential is a normal number.
const NORMAL: f32 = 87.0;

/// Below this, the exponential rounds to zero.
const VANISHES: f32 = -104.0;

/// An exponential as `scale * (1 + excess)`.
///
/// The scale is 2^n. At n = -127 its bits are those of zero, so an argument that is clamped to
/// [`FLOOR`](Self::FLOOR) gives an exact zero without any arithmetic on denormals.
#[derive(Clone, Copy)]
pub(super) struct Power<S: Tier> {
    pub scale: F32s<S>,
    pub excess: F32s<S>,
}

impl<S: Tier> Power<S> {
    /// An argument whose scale is zero.
    const FLOOR: f32 = -88.0;

    /// exp(x), for x from `FLOOR` to 88.
    #[inline(always)]
    pub fn of(x: F32s<S>) -> Self {
        let (count, scale) = Self::nearest_scale(x);
        Self::new(scale, x.reduce(count, LN_2_PARTS))
    }

    /// exp(a * b), without the error of rounding the product.
    #[inline(always)]
    pub fn of_product(a: F32s<S>, b: F32s<S>) -> Self {
        // ln 2 cut to 15 bits, so that its product with the count is exact.
        const SHORT: f32 = f32::from_bits(LN_2.to_bits() & !0x1ff);
        let (count, scale) = Self::nearest_scale(a * b);
        let rest = a.mul_add(b, count * -SHORT).reduce(count, [(std::f64::consts::LN_2 - SHORT as f64) as f32]);
        Self::new(scale, rest)
    }

    /// The n for which 2^n is nearest to exp(x), and that power.
    #[inline(always)]
    fn nearest_scale(x: F32s<S>) -> (F32s<S>, F32s<S>) {
        const BIASED: f32 = ROUNDER + 127.0;
        let rounded = x.mul_add(x.constant(LOG2_E), x.constant(BIASED));
        (rounded - BIASED, (rounded.to_bits() << 23).to_float())
    }

    #[inline(always)]
    fn new(scale: F32s<S>, rest: F32s<S>) -> Self {
        Self { scale, excess: (rest.polynomial(EXCESS) * rest).mul_add(rest, rest) }
    }

    /// The exponential.
    #[inline(always)]
    pub fn value(self) -> F32s<S> {
        self.excess.mul_add(self.scale, self.scale)
    }

    /// The exponential minus one, accurate near zero too.
    #[inline(always)]
    pub fn minus_one(self) -> F32s<S> {
        self.excess.mul_add(self.scale, self.scale - 1.0)
    }

    /// `factor` times the exponential, plus `term`.
    #[inline(always)]
    pub fn mul_add(self, factor: F32s<S>, term: F32s<S>) -> F32s<S> {
        factor.mul_add(self.excess, factor).mul_add(self.scale, term)
    }
}

pub(super) struct Exp;

impl Formula for Exp {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        x.abs().below(NORMAL) | x.below(VANISHES)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        Power::of(x.at_least(x.constant(Power::<S>::FLOOR))).value()
    }

    fn exact(x: f64) -> f64 {
        x.exp()
    }
}

/// The exponential in f64, within 1 ULP, in a form that the compiler vectorizes.
#[inline(always)]
pub(crate) fn wide_exp(x: f64) -> f64 {
    // ln 2 in two parts, the first so short that its product with the count is exact.
    const SHORT: f64 = f64::from_bits(std::f64::consts::LN_2.to_bits() & !0xffff_ffff);
    const REST: f64 = 4.749_325_039_031_672_6e-7;
    /// The Taylor coefficients from the second power on.
    const TERMS: [f64; 12] = {
        let (mut terms, mut index) = ([0.5; 12], 1);
        while index < terms.len() {
            terms[index] = terms[index - 1] / (index + 2) as f64;
            index += 1;
        }
        terms
    };

    let x = x.clamp(-746.0, 710.0);
    let count = x.mul_add(std::f64::consts::LOG2_E, WIDE_ROUNDER) - WIDE_ROUNDER;
    let rest = count.mul_add(-REST, count.mul_add(-SHORT, x));
    // The even and the odd terms are summed apart, which halves the wait for one multiply-add after another.
    let (square, mut even, mut odd) = (rest * rest, TERMS[10], TERMS[11]);
    for pair in (0..5).rev() {
        (even, odd) = (even.mul_add(square, TERMS[2 * pair]), odd.mul_add(square, TERMS[2 * pair + 1]));
    }
    let excess = odd.mul_add(rest, even).mul_add(square, rest);
    // The scale comes in two halves, as it may be beyond the range of normal numbers.
    let half = count.mul_add(0.5, WIDE_ROUNDER) - WIDE_ROUNDER;
    let power = |count: f64| f64::from_bits((count + (WIDE_ROUNDER + 1023.0)).to_bits() << 52);
    excess.mul_add(power(half), power(half)) * power(count - half)
}

pub(super) struct Sigmoid;

impl Formula for Sigmoid {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        x.above(-NORMAL) | x.below(VANISHES)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        let small = Exp::vector(-x.abs());
        x.below(0.0).select(small, x.constant(1.0)) / (small + 1.0)
    }

    fn exact(x: f64) -> f64 {
        let small = (-x.abs()).exp();
        (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
    }
}

pub(super) struct Tanh;

impl Formula for Tanh {
    #[inline(always)]
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S> {
        x.equal(x)
    }

    #[inline(always)]
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S> {
        // The result rounds to 1 from 9.02 on.
        let magnitude = x.abs().at_most(x.constant(10.0));
        let grown = Power::of(magnitude + magnitude).minus_one();
        (grown / (grown + 2.0)).flip_sign(x.sign_bit())
    }

    fn exact(x: f64) -> f64 {
        x.tanh()
    }
}
