//! Elementwise ops between tensors. They broadcast, and half types compute in f32.

use himada_kernels::Dims;
use himada_kernels::block::{Generator, Op};

use crate::graph::{Argument, Term};
use crate::{BinaryOp, CompareOp, DType, Element, Error, Layout, ReduceOp, Result, Scalar, Tensor, UnaryOp};

impl Tensor {
    /// Records `op` on arguments of type `dtype`. The result has the type that `dtype` computes in.
    #[inline]
    pub(super) fn compute<const N: usize>(op: Op, dtype: DType, mut arguments: [Argument; N]) -> Result<Self> {
        let wide = dtype.compute();
        if !op.supports(wide) {
            return Err(Error::Unsupported(dtype));
        }
        for argument in &mut arguments {
            if let Argument::Tensor(tensor) = argument
                && tensor.dtype() != wide
            {
                *tensor = tensor.clone().cast(wide)?;
            }
        }
        Self::map(op, wide, arguments)
    }

    /// The type that both tensors have.
    pub(crate) fn common_dtype(&self, other: &Self) -> Result<DType> {
        if self.dtype() == other.dtype() {
            Ok(self.dtype())
        } else {
            Err(Error::DTypeMismatch(self.dtype(), other.dtype()))
        }
    }

    /// Runs `formula` in the type that this tensor computes in, and rounds only its result.
    pub(crate) fn widened(self, formula: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        let dtype = self.dtype();
        formula(self.cast(dtype.compute())?)?.cast(dtype)
    }

    /// The integers `start`, `start + step` and so on, `count` of them, as `dtype`.
    pub fn arange(start: i64, step: i64, count: usize, dtype: DType) -> Result<Self> {
        let indices = Self::generate(Generator::Index, DType::I64, &[count])?;
        indices.binary_scalar(BinaryOp::Mul, step)?.binary_scalar(BinaryOp::Add, start)?.cast(dtype)
    }

    /// Converts as Rust's `as` does. Anything but zero is `true`.
    #[inline]
    pub fn cast(self, dtype: DType) -> Result<Self> {
        if self.dtype() == dtype { Ok(self) } else { self.convert(dtype) }
    }

    fn convert(self, dtype: DType) -> Result<Self> {
        match self.as_constant() {
            Some(value) => Self::full(self.shape(), value, dtype),
            None => Self::map(Op::Cast, dtype, [Argument::Tensor(self)]),
        }
    }

    /// `op` of each element.
    pub fn unary(mut self, op: UnaryOp) -> Result<Self> {
        let dtype = self.dtype();
        if self.is_quick_f32() {
            return self.replace_by(Op::Unary(op), dtype, &[Term::This]).map(|()| self);
        }
        Self::compute(Op::Unary(op), dtype, [Argument::Tensor(self)])?.cast(dtype)
    }

    /// `op` of each pair of elements. An integer division by zero is refused.
    pub fn binary(mut self, op: BinaryOp, mut other: Self) -> Result<Self> {
        if !(self.is_quick_f32() && other.is_quick_f32() && other.lines_up_with(&self)) {
            self.pair(op, other)
        } else if self.is_last() || !other.is_last() {
            self.replace_by(Op::Binary(op), DType::F32, &[Term::This, Term::Other(&other)]).map(|()| self)
        } else {
            other.replace_by(Op::Binary(op), DType::F32, &[Term::Other(&self), Term::This]).map(|()| other)
        }
    }

    /// Whether an op on this tensor has no special case to look for, and no type to convert.
    #[inline(always)]
    pub(super) fn is_quick_f32(&self) -> bool {
        self.dtype() == DType::F32 && self.is_quick()
    }

    fn pair(self, op: BinaryOp, other: Self) -> Result<Self> {
        let dtype = self.common_dtype(&other)?;
        if op == BinaryOp::Add
            && let Some(sum) = self.plus_product(&other).or_else(|| other.plus_product(&self))
        {
            return sum;
        }
        if op == BinaryOp::Mul && dtype.is_float() {
            // Autodiff broadcasts a gradient by multiplying it with ones, which a view does for free.
            let is_one = |tensor: &Self| tensor.as_constant() == Some(Scalar::Float(1.0));
            if is_one(&self) || is_one(&other) {
                let shape = Layout::broadcast_shapes(self.shape(), other.shape())?;
                return if is_one(&self) { other } else { self }.edit(|layout| layout.broadcast(&shape));
            }
        }
        if matches!(op, BinaryOp::Div | BinaryOp::Rem) && dtype.is_int() && !self.is_empty() && other.contains_zero()? {
            return Err(division_by_zero());
        }
        Self::compute(Op::Binary(op), dtype, [Argument::Tensor(self), Argument::Tensor(other)])?.cast(dtype)
    }

    fn contains_zero(&self) -> Result<bool> {
        let axes: Dims = (0..self.rank()).collect();
        Ok(!self.is_empty() && self.clone().cast(DType::Bool)?.reduce(ReduceOp::Min, &axes)?.to_vec::<u8>()? == [0])
    }

    /// `yes` where this tensor and `bound` compare as `op` says, and `no` elsewhere. No mask is made.
    pub(super) fn choose_by(self, op: CompareOp, bound: f64, [yes, no]: [Argument; 2]) -> Result<Self> {
        let dtype = yes.tensor().or(no.tensor()).map_or(self.dtype(), Self::dtype);
        let truth =
            Self::compute(Op::Compare(op), self.dtype(), [Argument::Tensor(self), Argument::Scalar(bound.into())])?;
        Self::compute(Op::Select, dtype, [yes, no, Argument::Tensor(truth)])?.cast(dtype)
    }

    /// Where `op` holds between this tensor and `other`, as a bool tensor.
    pub fn compare(self, op: CompareOp, other: Self) -> Result<Self> {
        let dtype = self.common_dtype(&other)?;
        Self::compute(Op::Compare(op), dtype, [Argument::Tensor(self), Argument::Tensor(other)])?.cast(DType::Bool)
    }

    /// `yes` where the bool tensor `mask` is true, and `no` elsewhere.
    pub fn select(mask: Self, yes: Self, no: Self) -> Result<Self> {
        let dtype = yes.common_dtype(&no)?;
        Self::choose(mask, dtype, Argument::Tensor(yes), Argument::Tensor(no))
    }

    /// `value` where the bool tensor `mask` is true, and this tensor elsewhere.
    pub fn mask_fill(self, mask: Self, value: impl Into<Scalar>) -> Result<Self> {
        let dtype = self.dtype();
        Self::choose(mask, dtype, Argument::Scalar(rounded(value.into(), dtype)), Argument::Tensor(self))
    }

    fn choose(mask: Self, dtype: DType, yes: Argument, no: Argument) -> Result<Self> {
        if mask.dtype() != DType::Bool {
            return Err(Error::DTypeMismatch(mask.dtype(), DType::Bool));
        }
        Self::compute(Op::Select, dtype, [yes, no, Argument::Tensor(mask)])?.cast(dtype)
    }

    /// One divided by each element.
    pub fn recip(self) -> Result<Self> {
        let dtype = self.dtype();
        if !dtype.is_float() {
            return Err(Error::Unsupported(dtype));
        }
        Self::compute(Op::Binary(BinaryOp::Div), dtype, [Argument::Scalar(1.0.into()), Argument::Tensor(self)])?
            .cast(dtype)
    }

    /// Flips each bool, or every bit of each integer.
    pub fn invert(self) -> Result<Self> {
        let ones = if self.dtype() == DType::Bool { 1 } else { -1 };
        self.binary_scalar(BinaryOp::Xor, ones)
    }

    /// Where the elements are NaN.
    pub fn is_nan(self) -> Result<Self> {
        self.clone().compare(CompareOp::NotEqual, self)
    }

    /// Where the elements are infinite.
    pub fn is_inf(self) -> Result<Self> {
        self.unary(UnaryOp::Abs)?.compare_scalar(CompareOp::Equal, f64::INFINITY)
    }

    /// The length of the vector `(self, other)`, with no overflow on the way. Infinity outranks NaN.
    pub fn hypot(self, other: Self) -> Result<Self> {
        use BinaryOp::{Add, Div, Max, Min, Mul, Or};
        let other = other.clone().cast(self.common_dtype(&other)?.compute())?.unary(UnaryOp::Abs)?;
        self.widened(|x| {
            let x = x.unary(UnaryOp::Abs)?;
            let is_infinite = x.clone().is_inf()?.binary(Or, other.clone().is_inf()?)?;
            let (long, short) = (x.clone().binary(Max, other.clone())?, x.binary(Min, other)?);
            let is_zero = long.clone().compare_scalar(CompareOp::Equal, 0)?;
            let ratio = short.binary(Div, long.clone())?.mask_fill(is_zero, 0)?;
            let stretch = ratio.clone().binary(Mul, ratio)?.binary_scalar(Add, 1)?.unary(UnaryOp::Sqrt)?;
            long.binary(Mul, stretch)?.mask_fill(is_infinite, f64::INFINITY)
        })
    }
}

pub(super) fn division_by_zero() -> Error {
    Error::Invalid("integer division by zero".into())
}

/// What `value` becomes in a tensor of `dtype`.
pub(crate) fn rounded(value: Scalar, dtype: DType) -> Scalar {
    match dtype {
        DType::Bool => (f64::from_scalar(value) != 0.0).into(),
        _ => himada_kernels::with_element!(dtype, T => T::from_scalar(value).to_scalar()),
    }
}
