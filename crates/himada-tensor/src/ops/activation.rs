//! Activations and norms, written in elementwise ops and reductions. Each fuses into one pass.

use crate::BinaryOp::{Add, Div, Gate, Max, Min, Mul, Sub};
use crate::UnaryOp::{Abs, Exp, GeluDerivative, Log, Log1p, Neg, Sigmoid, Sqrt};
use crate::graph::Argument;
use crate::{CompareOp, Error, ReduceOp, Result, Tensor};

impl Tensor {
    /// The positive part. NaN stays NaN.
    pub fn relu(self) -> Result<Self> {
        self.binary_scalar(Max, 0)
    }

    /// The gradient of [`relu`](Self::relu), from its input or its output.
    pub fn relu_backward(self, grad: Self) -> Result<Self> {
        if self.dtype().is_float() && self.dtype() == grad.dtype() {
            return self.binary(Gate, grad);
        }
        self.choose_by(CompareOp::LessEqual, 0.0, [Argument::Scalar(0.into()), Argument::Tensor(grad)])
    }

    /// Each negative element times `slope`, and the others as they are.
    pub fn leaky_relu(self, slope: f64) -> Result<Self> {
        let scaled = self.clone().binary_scalar(Mul, slope)?;
        self.replace_negative(scaled)
    }

    /// [`leaky_relu`](Self::leaky_relu) with slopes that broadcast to this tensor.
    pub fn prelu(self, slopes: Self) -> Result<Self> {
        let scaled = self.clone().binary(Mul, slopes)?;
        self.replace_negative(scaled)
    }

    fn replace_negative(self, replacement: Self) -> Result<Self> {
        self.clone().choose_by(CompareOp::Less, 0.0, [replacement, self].map(Argument::Tensor))
    }

    /// `grad` times the `derivative` of this tensor, rounded once.
    fn chain(self, grad: Self, derivative: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        let wide = self.common_dtype(&grad)?.compute();
        grad.widened(|grad| derivative(self.cast(wide)?)?.binary(Mul, grad))
    }

    /// The gradient of [`UnaryOp::Gelu`](crate::UnaryOp::Gelu), from its input.
    pub fn gelu_backward(self, grad: Self) -> Result<Self> {
        self.chain(grad, |x| x.unary(GeluDerivative))
    }

    /// The gradient of [`UnaryOp::Sigmoid`](crate::UnaryOp::Sigmoid), from its output.
    pub fn sigmoid_backward(self, grad: Self) -> Result<Self> {
        self.chain(grad, |y| y.clone().unary(Neg)?.binary_scalar(Add, 1)?.binary(Mul, y))
    }

    /// `alpha * x + beta`, clamped to `[0, 1]`.
    pub fn hard_sigmoid(self, alpha: f64, beta: f64) -> Result<Self> {
        self.widened(|x| x.binary_scalar(Mul, alpha)?.binary_scalar(Add, beta)?.clamp(0, 1))
    }

    /// The logarithm of the sigmoid, accurate in both tails.
    pub fn log_sigmoid(self) -> Result<Self> {
        self.widened(|x| {
            let tail = x.clone().unary(Abs)?.unary(Neg)?.unary(Exp)?.unary(Log1p)?;
            x.binary_scalar(Min, 0)?.binary(Sub, tail)
        })
    }

    /// The gradient of [`log_sigmoid`](Self::log_sigmoid), from its input.
    pub fn log_sigmoid_backward(self, grad: Self) -> Result<Self> {
        self.chain(grad, |x| x.unary(Neg)?.unary(Sigmoid))
    }

    /// `formula` of the distances below the largest element along `axis`, whose exponentials cannot overflow.
    fn shifted(self, axis: usize, formula: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        if self.layout.size(axis)? == 0 {
            return Ok(self);
        }
        self.widened(|x| formula(x.clone().binary(Sub, x.reduce(ReduceOp::Max, &[axis])?)?))
    }

    /// Exponentials, scaled to sum to one along `axis`.
    pub fn softmax(self, axis: usize) -> Result<Self> {
        self.shifted(axis, |x| {
            let powers = x.unary(Exp)?;
            powers.clone().binary(Div, powers.reduce(ReduceOp::Sum, &[axis])?)
        })
    }

    /// The logarithm of [`softmax`](Self::softmax).
    pub fn log_softmax(self, axis: usize) -> Result<Self> {
        self.shifted(axis, |x| x.clone().binary(Sub, x.unary(Exp)?.reduce(ReduceOp::Sum, &[axis])?.unary(Log)?))
    }

    /// Each row of the last axis brought to mean 0 and variance 1, times `scale`, plus `shift`.
    pub fn layer_norm(self, scale: Self, shift: Option<Self>, epsilon: f64) -> Result<Self> {
        let axis = [self.rank().saturating_sub(1)];
        let (width, wide) = (self.layout.size(axis[0])?, self.dtype().compute());
        for parameter in [&scale].into_iter().chain(&shift) {
            self.common_dtype(parameter)?;
            if parameter.shape() != [width] {
                return Err(Error::shapes(
                    self.shape(),
                    parameter.shape(),
                    "a norm's parameters are as long as the last axis",
                ));
            }
        }
        self.widened(|x| {
            let centered = x.clone().binary(Sub, x.mean(&axis)?)?;
            let variance = centered.clone().binary(Mul, centered.clone())?.mean(&axis)?;
            let deviation = variance.binary_scalar(Add, epsilon)?.unary(Sqrt)?;
            let scaled = centered.binary(Div, deviation)?.binary(Mul, scale.cast(wide)?)?;
            shift.into_iter().try_fold(scaled, |scaled, shift| scaled.binary(Add, shift.cast(wide)?))
        })
    }
}
