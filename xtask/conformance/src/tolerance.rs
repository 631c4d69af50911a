//! How far a result may lie from the reference.
//!
//! Dtypes, shapes, integers, bools, infinities and the places of NaNs always have to be equal.

use burn_backend::{DType, bf16, f16};

use crate::array::{Array, Num};

/// The bound on the error of a float.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    /// The same value, where the two zeros count as one.
    Equal,
    /// Units in the last place, with the sign of a zero. Half types compute in f32, so get one at most.
    Ulps(u32),
    /// Roundings of the type that sums accumulate in, at the size of the largest result (or of 1, which is
    /// the size of the inputs), and then one rounding to the result's dtype.
    Roundings(u32),
    /// A share of the largest result, or of 1.
    Share(f64),
}

impl Tolerance {
    /// Describes the first way in which `actual` is wrong.
    pub fn check(self, actual: &[Array], expected: &[Array]) -> Result<(), String> {
        if actual.len() != expected.len() {
            return Err(format!("{} results instead of {}", actual.len(), expected.len()));
        }
        for (result, (actual, expected)) in actual.iter().zip(expected).enumerate() {
            let sizes = expected.values.iter().map(|value| value.float().abs());
            let scale = sizes.filter(|size| size.is_finite()).fold(1.0, f64::max);
            let wrong = |&i: &usize| !self.accepts(actual.values[i], expected.values[i], expected.dtype, scale);
            let fault = if (actual.dtype, &actual.shape) != (expected.dtype, &expected.shape) {
                "has the wrong dtype or shape".into()
            } else if let Some(i) = (0..actual.values.len()).find(wrong) {
                format!("has {:?} at {i} instead of {:?} ({self:?})", actual.values[i], expected.values[i])
            } else {
                continue;
            };
            return Err(format!("result {result} {fault}\n    actual   {actual}\n    expected {expected}"));
        }
        Ok(())
    }

    fn accepts(self, actual: Num, expected: Num, dtype: DType, scale: f64) -> bool {
        let (Num::Float(actual), Num::Float(expected)) = (actual, expected) else { return actual == expected };
        if actual == expected {
            return actual.to_bits() == expected.to_bits() || !matches!(self, Tolerance::Ulps(_));
        }
        if !actual.is_finite() || !expected.is_finite() {
            return actual.is_nan() && expected.is_nan();
        }
        let is_half = dtype.size() == 2;
        let bound = match self {
            Tolerance::Equal => 0.0,
            Tolerance::Ulps(ulps) => f64::from(if is_half { ulps.min(1) } else { ulps }) * ulp(expected, dtype),
            Tolerance::Roundings(count) => {
                f64::from(count) * scale * ulp(1.0, if is_half { DType::F32 } else { dtype }) + ulp(expected, dtype)
            }
            Tolerance::Share(share) => share * scale + ulp(expected, dtype),
        };
        (actual - expected).abs() <= bound
    }
}

/// The distance from `value` to the next float of `dtype` away from zero.
fn ulp(value: f64, dtype: DType) -> f64 {
    let (epsilon, least_normal): (f64, f64) = match dtype {
        DType::F64 => (f64::EPSILON, f64::MIN_POSITIVE),
        DType::F16 => (f16::EPSILON.into(), f16::MIN_POSITIVE.into()),
        DType::BF16 => (bf16::EPSILON.into(), bf16::MIN_POSITIVE.into()),
        _ => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
    };
    libm::scalbn(epsilon, libm::ilogb(value.abs().max(least_normal)))
}
