//! The ops of a program: their names, the types that they take, and their cost.
//!
//! To add an elementwise op, name it here and give its formula in `float.rs` or `integer.rs`.

use crate::{DType, Error, Result};

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants without docs are the functions of the same name")]
pub enum UnaryOp {
    Neg,
    Abs,
    /// -1, 0 or 1, and NaN for NaN.
    Sign,
    Sqrt,
    Exp,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Sinh,
    Cosh,
    Tanh,
    Asin,
    Acos,
    Atan,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    /// To the nearest integer, ties to even.
    Round,
    Floor,
    Ceil,
    Trunc,
    Sigmoid,
    /// `x` times the normal distribution function at `x`.
    Gelu,
    GeluDerivative,
}

/// A function of two elements of one type. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants without docs are the functions of the same name")]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integer quotients are truncated.
    Div,
    /// The remainder with the divisor's sign.
    Rem,
    /// An integer to a negative power is the truncated reciprocal.
    Pow,
    Atan2,
    /// NaN if either side is.
    Min,
    /// NaN if either side is.
    Max,
    And,
    Or,
    Xor,
    /// A count outside the type's width shifts every bit out.
    Shl,
    /// Keeps the sign. A count outside the type's width shifts every bit out.
    Shr,
    /// The right side, or 0 where the left is at most 0: the gradient of a ReLU.
    Gate,
}

/// A comparison. With a NaN, only `NotEqual` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum CompareOp {
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

impl CompareOp {
    /// The comparison that gives the same answer with its sides exchanged.
    pub(crate) fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessEqual => Self::GreaterEqual,
            Self::Greater => Self::Less,
            Self::GreaterEqual => Self::LessEqual,
            symmetric => symmetric,
        }
    }
}

/// A way to combine many elements into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum ReduceOp {
    Sum,
    Prod,
    Min,
    Max,
}

impl ReduceOp {
    /// The op that combines two elements.
    pub fn combiner(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Prod => BinaryOp::Mul,
            Self::Min => BinaryOp::Min,
            Self::Max => BinaryOp::Max,
        }
    }
}

/// An elementwise op. Only `Cast` changes the type, which keeps the number of compiled loops small.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// A function of one value.
    Unary(UnaryOp),
    /// A function of two values.
    Binary(BinaryOp),
    /// 1 where the comparison holds and 0 elsewhere, in the operands' own type.
    Compare(CompareOp),
    /// Of `[yes, no, condition]`: `yes` where the condition is not zero, and `no` elsewhere.
    Select,
    /// Converts as [`Element::convert`](crate::Element::convert) does. Anything but zero is `true`.
    Cast,
}

impl Op {
    /// The number of operands.
    #[inline]
    pub(super) fn arity(self) -> usize {
        match self {
            Self::Unary(_) | Self::Cast => 1,
            Self::Binary(_) | Self::Compare(_) => 2,
            Self::Select => 3,
        }
    }

    /// Whether the op computes in `dtype`. Half types are cast to f32 first.
    #[inline]
    pub fn supports(self, dtype: DType) -> bool {
        use {BinaryOp::*, UnaryOp::*};
        match self {
            Self::Cast => true,
            _ if dtype != dtype.compute() => false,
            Self::Compare(_) | Self::Select | Self::Binary(Min | Max) => true,
            Self::Binary(And | Or | Xor) => !dtype.is_float(),
            Self::Binary(Shl | Shr) => dtype.is_int(),
            Self::Unary(Neg | Abs | Sign) | Self::Binary(Add | Sub | Mul | Div | Rem | Pow) => dtype != DType::Bool,
            Self::Unary(_) | Self::Binary(Atan2 | Gate) => dtype.is_float(),
        }
    }

    /// Checks that the op takes this many operands of type `from`, and gives `to`.
    #[inline(always)]
    pub(super) fn check(self, operands: usize, from: DType, to: DType) -> Result<()> {
        if operands != self.arity() {
            Err(Error::Invalid(format!("{self:?} takes {} operands, not {operands}", self.arity())))
        } else if !self.supports(to) {
            Err(Error::Unsupported(to))
        } else if from != to && self != Self::Cast {
            Err(Error::DTypeMismatch(from, to))
        } else {
            Ok(())
        }
    }

    /// Roughly the cycles that sixteen elements take.
    #[inline]
    pub fn cost(self, dtype: DType) -> usize {
        use {BinaryOp::*, UnaryOp::*};
        match self {
            Self::Binary(Div) if dtype.is_int() => 100,
            Self::Unary(Sqrt) | Self::Binary(Div) => 2 * dtype.size(),
            Self::Unary(Neg | Abs | Sign | Round | Floor | Ceil | Trunc) => dtype.size().div_ceil(2),
            Self::Unary(_) if dtype == DType::F32 => 24,
            Self::Binary(Pow) if dtype == DType::F32 => 100,
            Self::Unary(_) | Self::Binary(Rem | Pow | Atan2) => 400,
            Self::Cast => 4,
            Self::Binary(_) | Self::Compare(_) | Self::Select => dtype.size().div_ceil(2),
        }
    }
}
