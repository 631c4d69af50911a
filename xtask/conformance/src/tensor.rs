//! A backend's tensor of any kind, and the arguments that only a backend's methods take.

use burn_backend::ops::{
    AttentionModuleOptions, ConvOptions, ConvTransposeOptions, DeformConvOptions, GridSampleOptions,
    GridSamplePaddingMode, InterpolateMode, InterpolateOptions,
};
use burn_backend::quantization::QuantScheme;
use burn_backend::tensor::{BoolTensor, FloatTensor, IntTensor, QuantizedTensor};
use burn_backend::{Backend, DType, ExecutionError, FloatDType, TensorData, TensorPrimitive};
use burn_std::reader::read_sync;

use crate::program::Args;
use crate::version::{self, IndexingUpdateOp};

/// Cases name a mode by its position in one of these lists.
pub const INTERPOLATIONS: [InterpolateMode; 4] =
    [InterpolateMode::Nearest, InterpolateMode::Bilinear, InterpolateMode::Bicubic, InterpolateMode::Lanczos3];
pub const PADDINGS: [GridSamplePaddingMode; 3] =
    [GridSamplePaddingMode::Zeros, GridSamplePaddingMode::Border, GridSamplePaddingMode::Reflection];
pub const UPDATES: [IndexingUpdateOp; 5] = {
    use IndexingUpdateOp::*;
    [Assign, Add, Mul, Min, Max]
};

/// A primitive of `B`. Primitives have no rank parameter, so each method is compiled once.
#[derive(Clone)]
pub enum Tensor<B: Backend> {
    Float(FloatTensor<B>),
    Int(IntTensor<B>),
    Bool(BoolTensor<B>),
    Quantized(QuantizedTensor<B>),
}

impl<B: Backend> Tensor<B> {
    pub fn load(data: TensorData) -> Self {
        let device = Default::default();
        match version::dtype(&data) {
            DType::QFloat(_) => Self::Quantized(B::q_from_data(data, &device)),
            DType::Bool(_) => Self::Bool(B::bool_from_data(data, &device)),
            dtype if dtype.is_float() => Self::Float(B::float_from_data(data, &device)),
            _ => Self::Int(B::int_from_data(data, &device)),
        }
    }

    /// The values. A quantized tensor gives those that it stands for.
    pub fn read(self) -> TensorData {
        match self {
            Self::Float(tensor) => wait(B::float_into_data(tensor)),
            Self::Int(tensor) => wait(B::int_into_data(tensor)),
            Self::Bool(tensor) => wait(B::bool_into_data(tensor)),
            Self::Quantized(tensor) => Self::Float(B::dequantize(tensor, FloatDType::F32)).read(),
        }
    }
}

/// Waits for a read.
pub fn wait<T>(read: impl Future<Output = Result<T, ExecutionError>>) -> T {
    read_sync(read).expect("reading failed")
}

impl<B: Backend> Args<Tensor<B>> {
    pub fn float(&mut self) -> FloatTensor<B> {
        let Tensor::Float(tensor) = self.tensor() else { panic!("expected a float tensor") };
        tensor
    }

    pub fn int(&mut self) -> IntTensor<B> {
        let Tensor::Int(tensor) = self.tensor() else { panic!("expected an int tensor") };
        tensor
    }

    pub fn bool(&mut self) -> BoolTensor<B> {
        let Tensor::Bool(tensor) = self.tensor() else { panic!("expected a bool tensor") };
        tensor
    }

    pub fn q(&mut self) -> QuantizedTensor<B> {
        let Tensor::Quantized(tensor) = self.tensor() else { panic!("expected a quantized tensor") };
        tensor
    }

    pub fn primitive(&mut self) -> TensorPrimitive<B> {
        match self.tensor() {
            Tensor::Float(tensor) => TensorPrimitive::Float(tensor),
            Tensor::Quantized(tensor) => TensorPrimitive::QFloat(tensor),
            _ => panic!("expected a float or quantized tensor"),
        }
    }

    pub fn maybe(&mut self) -> Option<FloatTensor<B>> {
        self.optional(Self::float)
    }
}

impl<T> Args<T> {
    /// An output dtype, as the type of its kind.
    pub fn out<D: From<DType>>(&mut self) -> D {
        self.dtype().into()
    }

    pub fn scheme(&mut self) -> QuantScheme {
        let DType::QFloat(scheme) = self.dtype() else { panic!("expected a quantized dtype") };
        scheme
    }

    pub fn conv<const N: usize>(&mut self) -> ConvOptions<N> {
        ConvOptions::new(self.array(), self.array(), self.array(), self.size())
    }

    pub fn transposed<const N: usize>(&mut self) -> ConvTransposeOptions<N> {
        let (stride, padding, dilation, groups) = (self.array(), self.array(), self.array(), self.size());
        ConvTransposeOptions::new(stride, padding, self.array(), dilation, groups)
    }

    pub fn deformed(&mut self) -> DeformConvOptions<2> {
        DeformConvOptions::new(self.array(), self.array(), self.array(), self.size(), self.size())
    }

    pub fn interpolation(&mut self) -> InterpolateOptions {
        InterpolateOptions::new(INTERPOLATIONS[self.size()].clone()).with_align_corners(self.flag())
    }

    pub fn sampling(&mut self) -> GridSampleOptions {
        let (mode, align_corners) = (INTERPOLATIONS[self.size()].clone(), self.flag());
        GridSampleOptions { mode, align_corners, padding_mode: PADDINGS[self.size()] }
    }

    pub fn attention(&mut self) -> AttentionModuleOptions {
        let (scale, softcap) = (self.optional(Self::real), self.optional(Self::real));
        AttentionModuleOptions { scale, softcap, is_causal: self.flag() }
    }

    /// The size along the only spatial axis.
    pub fn only(&mut self) -> usize {
        self.array::<1>()[0]
    }
}
