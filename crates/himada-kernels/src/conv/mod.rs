//! Convolution and transposed convolution in 1 to 3 dimensions, with their gradients.
//!
//! Images are `[batch, channels, spatial..]` views of f32 or f64. Any strides are valid; those of
//! [`Layout::channels_last`] need no copy. A weight is `[outputs, inputs / groups, kernel..]`, or
//! `[inputs, outputs / groups, kernel..]` when transposed, and needs no copy when it is row-major.
//!
//! Three kernels serve all six passes: a transposed convolution is the input gradient of a plain one.
//!
//! ```
//! use himada_kernels::conv::{ConvOptions, Convolution};
//! use himada_kernels::{View, ViewMut};
//!
//! let (x, weight, mut out) = ([1.0f32, 2.0, 4.0, 8.0], [-1.0f32, 1.0], [0.0f32; 3]);
//! let conv = Convolution::new(&[1, 1, 4], &[1, 1, 2], &ConvOptions::new(&[1], &[0], &[1], 1))?;
//! conv.forward(
//!     &View::contiguous(&x, conv.input_shape())?.into(),
//!     &View::contiguous(&weight, conv.weight_shape())?.into(),
//!     None,
//!     ViewMut::contiguous(&mut out, conv.output_shape())?.into(),
//!     None,
//! )?;
//! assert_eq!(out, [1.0, 2.0, 4.0]);
//! # Ok::<(), himada_kernels::Error>(())
//! ```

mod algorithm;
mod depthwise;
mod direct;
mod groups;
mod job;
mod kept;
mod narrow;
mod options;
mod overlap;
mod patches;
mod winograd;

pub use algorithm::Algorithm;
#[doc(hidden)] // For `himada-tensor`, which knows when a weight changes.
pub use kept::KeptWeight;
pub use options::ConvOptions;

use std::sync::Arc;

use self::job::{Correlation, Geometry, WeightGradient};
use self::kept::Keeper;
use crate::gemm::Epilogue;
use crate::number::with_real;
use crate::packed::Dense;
use crate::simd::Real;
use crate::view::check_operand;
use crate::window::{channels_last, fill_in_order};
use crate::{AnyView, AnyViewMut, DType, Dims, Error, Layout, Result};

/// A checked convolution, or transposed convolution, of operands of fixed shapes.
#[derive(Clone, Debug)]
pub struct Convolution {
    input: Dims,
    weight: Dims,
    output: Dims,
    transposed: bool,
    geometry: Geometry,
    algorithm: Option<Algorithm>,
    kept: Option<Arc<KeptWeight>>,
}

impl Convolution {
    /// Checks the shapes against each other and the options.
    pub fn new(input_shape: &[usize], weight_shape: &[usize], options: &ConvOptions) -> Result<Self> {
        let (output, transposed) = (options.output_shape(input_shape, weight_shape)?, options.transposed.is_some());
        let (wide, narrow) = if transposed { (&*output, input_shape) } else { (input_shape, &*output) };
        let geometry = Geometry {
            batch: wide[0],
            groups: options.groups,
            sources: weight_shape[1],
            targets: weight_shape[0] / options.groups,
            slides: options.slides(wide, narrow, weight_shape)?,
        };
        Ok(Self {
            input: input_shape.into(),
            weight: weight_shape.into(),
            output,
            transposed,
            geometry,
            algorithm: None,
            kept: None,
        })
    }

    /// The shape of the input and of its gradient.
    pub fn input_shape(&self) -> &[usize] {
        &self.input
    }

    /// The shape of the weight and of its gradient.
    pub fn weight_shape(&self) -> &[usize] {
        &self.weight
    }

    /// The shape of the output and of its gradient.
    pub fn output_shape(&self) -> &[usize] {
        &self.output
    }

    /// The multiply-adds of any one pass by the direct method.
    pub fn multiply_adds(&self) -> f64 {
        self.weight.iter().fold(self.geometry.pixels() as f64, |product, &size| product * size as f64)
    }

    /// Whether `algorithm` can compute this convolution, and its gradients, in `dtype`.
    pub fn supports(&self, algorithm: Algorithm, dtype: DType) -> bool {
        algorithm.supports(&self.geometry, dtype)
    }

    /// Uses `algorithm` in place of the one that is estimated to be the fastest. A pass that it does
    /// not [support](Self::supports) is then refused.
    pub fn with_algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm: Some(algorithm), ..self }
    }

    /// Lets calls keep the form that they make of their weight in `place`, within the memory mode's cap.
    /// Every call that shares the place must be given a view of the same, unchanged elements.
    #[doc(hidden)] // For `himada-tensor`.
    pub fn keeping(self, place: Option<Arc<KeptWeight>>) -> Self {
        Self { kept: place, ..self }
    }

    /// The algorithm that operands of `dtype` get.
    pub fn algorithm(&self, dtype: DType) -> Result<Algorithm> {
        match self.algorithm {
            _ if !self.supports(Algorithm::Direct, dtype) => Err(Error::Unsupported(dtype)),
            None => Ok(Algorithm::fastest(&self.geometry, dtype)),
            Some(algorithm) if self.supports(algorithm, dtype) => Ok(algorithm),
            Some(algorithm) => Err(Error::Invalid(format!("{algorithm:?} cannot compute this convolution in {dtype}"))),
        }
    }

    /// Writes the output, plus a `bias` of shape `[output channels]`, and hands it to `epilogue`.
    /// With an epilogue, `out` must have the layout [`Layout::channels_last`].
    pub fn forward(
        &self,
        x: &AnyView,
        weight: &AnyView,
        bias: Option<&AnyView>,
        out: AnyViewMut,
        epilogue: Option<&dyn Epilogue>,
    ) -> Result<()> {
        self.check([(x.dtype(), x.shape()), (weight.dtype(), weight.shape()), (out.dtype(), out.shape())])?;
        if let Some(bias) = bias {
            self.check_bias(bias.shape())?;
            if bias.dtype() != x.dtype() {
                return Err(Error::DTypeMismatch(bias.dtype(), x.dtype()));
            }
        }
        with_real!(x.dtype(), T => self.correlate::<T>(self.transposed, x, weight, bias, out, epilogue))
    }

    /// Writes the gradient of the input from that of the output, and hands it to `epilogue`, as
    /// [`forward`](Self::forward) does.
    pub fn input_gradient(
        &self,
        weight: &AnyView,
        gradient: &AnyView,
        out: AnyViewMut,
        epilogue: Option<&dyn Epilogue>,
    ) -> Result<()> {
        self.check([
            (out.dtype(), out.shape()),
            (weight.dtype(), weight.shape()),
            (gradient.dtype(), gradient.shape()),
        ])?;
        with_real!(out.dtype(), T => self.correlate::<T>(!self.transposed, gradient, weight, None, out, epilogue))
    }

    /// Writes the gradient of the weight, from the input and the gradient of the output.
    pub fn weight_gradient(&self, x: &AnyView, gradient: &AnyView, out: AnyViewMut) -> Result<()> {
        self.check([(x.dtype(), x.shape()), (out.dtype(), out.shape()), (gradient.dtype(), gradient.shape())])?;
        let (wide, narrow) = if self.transposed { (gradient, x) } else { (x, gradient) };
        let algorithm = self.algorithm(x.dtype())?;
        with_real!(x.dtype(), T => fill_in_order::<T>(out, &row_major(&self.weight), &mut |out| {
            if self.geometry.is_empty() {
                out.fill(T::default());
                return Ok(());
            }
            let (source, gradient) = (&*Dense::image(wide)?, &*Dense::image(narrow)?);
            algorithm.weight_gradient(&WeightGradient { geometry: &self.geometry, source, gradient }, out)
        }))
    }

    /// Checks the shape of a bias, or of its gradient.
    #[doc(hidden)] // For `himada-tensor`.
    pub fn check_bias(&self, shape: &[usize]) -> Result<()> {
        match shape == &self.output[1..2] {
            true => Ok(()),
            false => Err(Error::shapes(shape, &self.output, "a bias has one value for each channel of the output")),
        }
    }

    fn check(&self, [input, weight, output]: [(DType, &[usize]); 3]) -> Result<()> {
        check_operand(input, (input.0, &self.input), "this is not the convolution's input shape")?;
        check_operand(weight, (input.0, &self.weight), "this is not the convolution's weight shape")?;
        check_operand(output, (input.0, &self.output), "this is not the convolution's output shape")
    }

    fn correlate<T: Real>(
        &self,
        backward: bool,
        source: &AnyView,
        weight: &AnyView,
        bias: Option<&AnyView>,
        out: AnyViewMut,
        epilogue: Option<&dyn Epilogue>,
    ) -> Result<()> {
        let (algorithm, order) = (self.algorithm(T::DTYPE)?, channels_last(self.input.len()));
        let layout: &Layout = out.layout();
        if epilogue.is_some() && !(layout.offset() == 0 && layout.is_dense_in(order.iter().copied())) {
            return Err(Error::Invalid("an epilogue needs a channels-last output at the start of its slice".into()));
        }
        let keeper = self.kept.as_deref().map(|place| Keeper { place, layout: weight.layout() });
        fill_in_order::<T>(out, &order, &mut |out| {
            let (source, weight) = (&*Dense::image(source)?, &*Dense::new(weight, &row_major(&self.weight))?);
            let bias = bias.map(|bias| Dense::new(bias, &[0])).transpose()?;
            let job = Correlation {
                geometry: &self.geometry,
                backward,
                source,
                weight,
                bias: bias.as_deref(),
                epilogue,
                keeper,
            };
            if self.geometry.is_empty() {
                job.start_from_bias(out);
                job.finish(0, out);
                return Ok(());
            }
            algorithm.correlate(&job, out)
        })
    }
}

fn row_major(shape: &[usize]) -> Dims {
    (0..shape.len()).collect()
}
