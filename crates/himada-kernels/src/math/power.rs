//! x to the power y, as 2^(y log₂ |x|).
//!
//! The product needs about 32 good bits, so this is plain, branch-free f64 code for the compiler to
//! vectorize. Both series are Taylor's, cut where the rest is below 2^-32 of the result.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::formula::WIDE_ROUNDER;
use crate::simd::{Kernel, Tier};

/// Past this power of two, every result has rounded to zero or to infinity.
const SATURATED: f64 = 200.0;

#[inline(always)]
fn series<const N: usize>(x: f64, divisors: [u16; N]) -> f64 {
    let mut sum = 1.0 / f64::from(divisors[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum * x + 1.0 / f64::from(divisors[power]);
    }
    sum
}

#[inline(always)]
fn log2(x: f64) -> f64 {
    let one = 1f64.to_bits();
    let exponent = (x.to_bits() + (one - FRAC_1_SQRT_2.to_bits())) >> 52;
    let mantissa = f64::from_bits(x.to_bits().wrapping_sub(exponent << 52).wrapping_add(one));
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let count = f64::from_bits(exponent | WIDE_ROUNDER.to_bits()) - (WIDE_ROUNDER + 1023.0);
    count + 2.0 * LOG2_E * ratio * series(ratio * ratio, [1, 3, 5, 7, 9, 11])
}

#[inline(always)]
fn exp2(x: f64) -> f64 {
    let rounded = x + (WIDE_ROUNDER + 1023.0);
    let rest = (x - (rounded - (WIDE_ROUNDER + 1023.0))) * LN_2;
    f64::from_bits(rounded.to_bits() << 52) * series(rest, [1, 1, 2, 6, 24, 120, 720, 5040, 40320])
}

/// Whether [`usual`] is right for these operands.
#[inline(always)]
fn covers(x: f32, y: f32) -> bool {
    (x != 0.0) & (x.abs() < f32::INFINITY) & (y.abs() < 1e15)
}

#[inline(always)]
fn usual(x: f64, y: f64) -> f32 {
    let magnitude = exp2((y * log2(x.abs())).clamp(-SATURATED, SATURATED));
    let whole = y + WIDE_ROUNDER;
    let signed = f64::from_bits(magnitude.to_bits() ^ (whole.to_bits() << 63));
    let of_negative = if whole - WIDE_ROUNDER == y { signed } else { f64::NAN };
    (if x < 0.0 { of_negative } else { magnitude }) as f32
}

/// Slices of one length.
pub(super) struct Pow<'a> {
    pub bases: &'a [f32],
    pub exponents: &'a [f32],
    pub output: &'a mut [f32],
}

impl Kernel for Pow<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, _: S) {
        let mut covered = true;
        for ((&x, &y), result) in self.bases.iter().zip(self.exponents).zip(&mut *self.output) {
            covered &= covers(x, y);
            *result = usual(x.into(), y.into());
        }
        if !covered {
            for ((&x, &y), result) in self.bases.iter().zip(self.exponents).zip(self.output) {
                if !covers(x, y) {
                    *result = libm::pow(x.into(), y.into()) as f32;
                }
            }
        }
    }
}
