//! Elementwise ops between a tensor and one number.
//!
//! The number may not fit an integer tensor's type. It then keeps its meaning: no `i8` equals 300,
//! and every one is below it.

use himada_kernels::block::Op;

use super::elementwise::{division_by_zero, rounded};
use crate::graph::{Argument, Term};
use crate::{BinaryOp, CompareOp, DType, Element, Error, Result, Scalar, Tensor, UnaryOp};

/// Whole powers up to this are multiplied out, which stays within 2 ULP.
const MULTIPLIED_POWER: f64 = 4.0;

/// The integer that `value` is, or truncates to.
fn integer(value: Scalar) -> i128 {
    match value {
        Scalar::Float(value) => value as i128,
        Scalar::Int(value) => value.into(),
        Scalar::UInt(value) => value.into(),
    }
}

/// The value of the integer type `dtype` that is nearest to `value`, if `value` is outside its range.
#[inline]
fn saturated(value: Scalar, dtype: DType) -> Option<Scalar> {
    let fits = !dtype.is_int() || integer(rounded(value, dtype)) == integer(value);
    (!fits).then(|| rounded(Scalar::Float(f64::INFINITY.copysign(f64::from_scalar(value))), dtype))
}

impl Tensor {
    /// `op` of each element and `value`. An integer division by zero is refused.
    pub fn binary_scalar(self, op: BinaryOp, value: impl Into<Scalar>) -> Result<Self> {
        self.with_scalar(op, value.into())
    }

    fn with_scalar(mut self, op: BinaryOp, value: Scalar) -> Result<Self> {
        if self.is_quick_f32() && op != BinaryOp::Pow {
            return self.replace_by(Op::Binary(op), DType::F32, &[Term::This, Term::Scalar(value)]).map(|()| self);
        }
        self.pair_with_scalar(op, value)
    }

    fn pair_with_scalar(self, op: BinaryOp, mut value: Scalar) -> Result<Self> {
        let dtype = self.dtype();
        match (op, saturated(value, dtype)) {
            (BinaryOp::Pow, _) if dtype.is_float() => {
                return self.widened(|base| base.float_power(f64::from_scalar(value)));
            }
            (BinaryOp::Mul, _) if dtype.is_float() && self.as_constant() == Some(Scalar::Float(1.0)) => {
                return Self::full(self.shape(), rounded(value, dtype.compute()), dtype);
            }
            (BinaryOp::Div | BinaryOp::Rem, _) if dtype.is_int() && integer(value) == 0 => {
                return Err(division_by_zero());
            }
            (BinaryOp::Div | BinaryOp::Rem | BinaryOp::Pow, Some(_)) => {
                if dtype.size() == DType::I64.size() {
                    return Err(Error::Invalid(format!("{} is outside the range of {dtype}", integer(value))));
                }
                return self.cast(DType::I64)?.with_scalar(op, value)?.cast(dtype);
            }
            (BinaryOp::Min | BinaryOp::Max, Some(nearest)) => value = nearest,
            (BinaryOp::Shl | BinaryOp::Shr, Some(_)) => value = Scalar::UInt(u64::BITS.into()),
            _ => {}
        }
        let arguments = [Argument::Tensor(self), Argument::Scalar(rounded(value, dtype.compute()))];
        Self::compute(Op::Binary(op), dtype, arguments)?.cast(dtype)
    }

    /// The common exponents, such as those in the gradients of `sqrt` and of a division, avoid `pow`.
    fn float_power(self, exponent: f64) -> Result<Self> {
        let dtype = self.dtype();
        if exponent == 0.0 {
            Self::full(self.shape(), 1.0, dtype)
        } else if exponent == -0.5 {
            self.float_power(0.5)?.recip()
        } else if exponent == 0.5 {
            // Unlike `sqrt`, `pow` gives +0 for -0 and +infinity for -infinity.
            let root = Argument::Tensor(self.clone().binary_scalar(BinaryOp::Add, 0.0)?.unary(UnaryOp::Sqrt)?);
            self.choose_by(CompareOp::Equal, f64::NEG_INFINITY, [Argument::Scalar(f64::INFINITY.into()), root])
        } else if exponent == -1.0 || exponent == -2.0 {
            self.recip()?.float_power(-exponent)
        } else if exponent.fract() == 0.0 && (1.0..=MULTIPLIED_POWER).contains(&exponent) {
            (1..exponent as usize).try_fold(self.clone(), |power, _| power.binary(BinaryOp::Mul, self.clone()))
        } else {
            // Rounding a large whole exponent to f32 would change its parity, and with it the sign.
            let is_exact = exponent.fract() != 0.0 || f64::from(exponent as f32) == exponent;
            let wide = if is_exact { dtype } else { DType::F64 };
            let arguments = [Argument::Tensor(self), Argument::Scalar(exponent.into())];
            Self::compute(Op::Binary(BinaryOp::Pow), wide, arguments)?.cast(dtype)
        }
    }

    /// Where `op` holds between each element and `value`, as a bool tensor.
    pub fn compare_scalar(self, op: CompareOp, value: impl Into<Scalar>) -> Result<Self> {
        let (dtype, value) = (self.dtype(), value.into());
        if saturated(value, dtype).is_some() {
            let is_above_all = integer(value) > 0;
            let holds = match op {
                CompareOp::Equal => false,
                CompareOp::NotEqual => true,
                CompareOp::Less | CompareOp::LessEqual => is_above_all,
                CompareOp::Greater | CompareOp::GreaterEqual => !is_above_all,
            };
            return Self::full(self.shape(), holds, DType::Bool);
        }
        let arguments = [Argument::Tensor(self), Argument::Scalar(rounded(value, dtype))];
        Self::compute(Op::Compare(op), dtype, arguments)?.cast(DType::Bool)
    }

    /// Each element brought up to `min`, then down to `max`. NaN stays NaN.
    pub fn clamp(self, min: impl Into<Scalar>, max: impl Into<Scalar>) -> Result<Self> {
        self.binary_scalar(BinaryOp::Max, min)?.binary_scalar(BinaryOp::Min, max)
    }
}
