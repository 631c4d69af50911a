//! Batch normalization of `[batch, channels, ..]`, with parameters and statistics of shape `[channels]`.
//!
//! Whatever is constant over a channel is combined there first, so no pass divides. Training reads the input once for
//! its statistics, and the output fuses with what follows. The gradient is one pass of two sums, and one expression.

use himada_kernels::Dims;

use crate::BinaryOp::{Add, Div, Mul, Sub};
use crate::UnaryOp::Sqrt;
use crate::{DType, Error, ReduceOp, Result, Tensor};

/// How a value for each channel lines up with an input.
struct Channels {
    dtype: DType,
    /// The input's shape, with size 1 along `others`.
    shape: Dims,
    others: Dims,
}

impl Channels {
    fn of(x: &Tensor) -> Result<Self> {
        if !x.dtype().is_float() {
            return Err(Error::Unsupported(x.dtype()));
        }
        let count = x.layout().size(1)?;
        let shape = (0..x.rank()).map(|axis| if axis == 1 { count } else { 1 }).collect();
        Ok(Self { dtype: x.dtype(), shape, others: (0..x.rank()).filter(|&axis| axis != 1).collect() })
    }

    /// A vector, in the shape and type in which it meets the input.
    fn spread(&self, vector: Tensor) -> Result<Tensor> {
        if vector.dtype() != self.dtype {
            return Err(Error::DTypeMismatch(self.dtype, vector.dtype()));
        }
        if vector.shape() != &self.shape[1..2] {
            return Err(Error::shapes(&self.shape[1..2], vector.shape(), "a norm has one value for each channel"));
        }
        vector.reshape(&self.shape)?.cast(self.dtype.compute())
    }

    /// The reverse of [`spread`](Self::spread).
    fn vector(&self, spread: Tensor) -> Result<Tensor> {
        spread.cast(self.dtype)?.reshape(&self.shape[1..2])
    }

    fn normalize(
        &self,
        centered: Tensor,
        variance: Tensor,
        [scale, shift]: [Tensor; 2],
        epsilon: f64,
    ) -> Result<Tensor> {
        let gain = self.spread(scale)?.binary(Div, deviation(variance, epsilon)?)?;
        centered.binary(Mul, gain)?.binary(Add, self.spread(shift)?)?.cast(self.dtype)
    }
}

fn deviation(variance: Tensor, epsilon: f64) -> Result<Tensor> {
    variance.binary_scalar(Add, epsilon)?.unary(Sqrt)
}

impl Tensor {
    /// Each channel less `mean`, over the root of `variance + epsilon`, times `scale`, plus `shift`.
    pub fn batch_norm(self, scale: Self, shift: Self, mean: Self, variance: Self, epsilon: f64) -> Result<Self> {
        let channels = Channels::of(&self)?;
        let centered = self.cast(channels.dtype.compute())?.binary(Sub, channels.spread(mean)?)?;
        channels.normalize(centered, channels.spread(variance)?, [scale, shift], epsilon)
    }

    /// [`batch_norm`](Self::batch_norm) by this batch's own statistics: the output, the mean and the biased variance.
    pub fn batch_norm_train(self, scale: Self, shift: Self, epsilon: f64) -> Result<[Self; 3]> {
        let channels = Channels::of(&self)?;
        let x = self.cast(channels.dtype.compute())?;
        let mean = x.clone().mean(&channels.others)?;
        let centered = x.binary(Sub, mean.clone())?;
        let variance = centered.clone().binary(Mul, centered.clone())?.mean(&channels.others)?;
        let output = channels.normalize(centered, variance.clone(), [scale, shift], epsilon)?;
        Ok([output, channels.vector(mean)?, channels.vector(variance)?])
    }

    /// The gradients of the input, the scale and the shift of [`batch_norm_train`](Self::batch_norm_train), from the
    /// statistics that it gave.
    pub fn batch_norm_backward(
        self,
        scale: Self,
        mean: Self,
        variance: Self,
        epsilon: f64,
        grad: Self,
    ) -> Result<[Self; 3]> {
        let (channels, wide) = (Channels::of(&self)?, self.common_dtype(&grad)?.compute());
        if grad.shape() != self.shape() {
            return Err(Error::shapes(self.shape(), grad.shape(), "a gradient has the shape of its output"));
        }
        let count = (self.len() / channels.shape[1].max(1)) as u64;
        let (centered, grad) = (self.cast(wide)?.binary(Sub, channels.spread(mean)?)?, grad.cast(wide)?);
        let deviation = deviation(channels.spread(variance)?, epsilon)?;

        let shift_grad = grad.clone().reduce(ReduceOp::Sum, &channels.others)?;
        let moment = grad.clone().binary(Mul, centered.clone())?.reduce(ReduceOp::Sum, &channels.others)?;
        let scale_grad = moment.binary(Div, deviation.clone())?;

        // The statistics follow the input, which cancels the gradient's mean and its part along the input.
        let offset = shift_grad.clone().binary_scalar(Div, count)?;
        let slope = scale_grad.clone().binary_scalar(Div, count)?.binary(Div, deviation.clone())?;
        let rest = grad.binary(Sub, offset)?.binary(Sub, centered.binary(Mul, slope)?)?;
        let x_grad = rest.binary(Mul, channels.spread(scale)?.binary(Div, deviation)?)?.cast(channels.dtype)?;
        Ok([x_grad, channels.vector(scale_grad)?, channels.vector(shift_grad)?])
    }
}
