//! Convolution and transposed convolution, with their gradients.
//!
//! Images come out channels-last behind their usual shape, so that the next layer reads them as they
//! are. Half types are widened to f32 and rounded once.

use himada_kernels::Dims;
use himada_kernels::conv::{ConvOptions, Convolution};

use crate::tune::Pass;
use crate::{DType, Error, Layout, ReduceOp, Result, Tensor};

impl Tensor {
    /// The convolution of this `[batch, channels, spatial..]` image, which has 1 to 3 spatial axes, with
    /// `[outputs, channels / groups, kernel..]` weights, plus an `[outputs]` bias. When the options say
    /// that it is transposed, the weights are `[channels, outputs / groups, kernel..]`.
    pub fn conv(self, weight: Self, bias: Option<Self>, options: &ConvOptions) -> Result<Self> {
        let conv = Convolution::new(self.shape(), weight.shape(), options)?;
        let dtype = self.float_dtype(bias.iter().chain([&weight]))?;
        bias.as_ref().map_or(Ok(()), |bias| conv.check_bias(bias.shape()))?;
        let (layout, wide) = (Layout::channels_last(conv.output_shape())?, dtype.compute());
        let bias = bias.map(|bias| bias.cast(wide)).transpose()?;
        let weight = weight.cast(wide)?;
        let conv = conv.keeping(Some(weight.node.derived().weight.get_or_init(Default::default).clone()));
        Self::produce(wide, layout, [self.cast(wide)?, weight].iter().chain(&bias), Pass::Forward.of(conv))?.cast(dtype)
    }

    /// The gradient of the input of [`conv`](Self::conv).
    pub fn conv_x_backward(x_shape: &[usize], weight: Self, output_grad: Self, options: &ConvOptions) -> Result<Self> {
        let conv = Convolution::new(x_shape, weight.shape(), options)?;
        let dtype = output_grad.float_dtype([&weight])?;
        output_grad.check_gradient_of(conv.output_shape())?;
        let inputs = [output_grad.cast(dtype.compute())?, weight.cast(dtype.compute())?];
        Self::produce(dtype.compute(), Layout::channels_last(x_shape)?, inputs.iter(), Pass::InputGradient.of(conv))?
            .cast(dtype)
    }

    /// This gradient, made row-major if its `input` is. Whatever made the input, such as a GroupNorm, has saved its own
    /// values in that order, and each of those would otherwise be transposed to meet the gradient.
    pub fn into_gradient_of(self, input: &Layout) -> Result<Self> {
        if input.is_contiguous() { self.contiguous() } else { Ok(self) }
    }

    /// The gradient of the weight of [`conv`](Self::conv), stored in the order of the layout `weight`.
    pub fn conv_weight_backward(x: Self, weight: &Layout, output_grad: Self, options: &ConvOptions) -> Result<Self> {
        let conv = Convolution::new(x.shape(), weight.shape(), options)?;
        let dtype = x.float_dtype([&output_grad])?;
        output_grad.check_gradient_of(conv.output_shape())?;
        let (x, output_grad) = (x.cast(dtype.compute())?, output_grad.cast(dtype.compute())?);
        // The gradient's pass may store the image too.
        output_grad.node.force()?;
        let layout = Layout::dense(weight.shape(), weight.physical_order())?;
        let gradient = Self::defer(dtype.compute(), layout, [x, output_grad], Pass::WeightGradient.of(conv))?;
        gradient.node.force()?;
        gradient.cast(dtype)
    }

    /// The gradient of the bias of [`conv`](Self::conv): the sum over every axis but the channels.
    pub fn conv_bias_backward(output_grad: Self) -> Result<Self> {
        let channels = output_grad.layout().size(1)?;
        let others: Dims = (0..output_grad.rank()).filter(|&axis| axis != 1).collect();
        output_grad.reduce(ReduceOp::Sum, &others)?.reshape(&[channels])
    }

    /// The dtype of this tensor and of `others`, which must be one float type.
    pub(super) fn float_dtype<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Result<DType> {
        match others.into_iter().find(|other| other.dtype() != self.dtype()) {
            Some(other) => Err(Error::DTypeMismatch(self.dtype(), other.dtype())),
            None if self.dtype().is_float() => Ok(self.dtype()),
            None => Err(Error::Unsupported(self.dtype())),
        }
    }

    pub(super) fn check_gradient_of(&self, output: &[usize]) -> Result<()> {
        match self.shape() == output {
            true => Ok(()),
            false => Err(Error::shapes(self.shape(), output, "a gradient has the shape of the output")),
        }
    }
}
