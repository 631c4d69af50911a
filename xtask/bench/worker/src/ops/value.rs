//! A tensor of any kind and rank, so that one function can apply every op.

use burn::prelude::*;
use burn::tensor::ops::{BoolTensor, FloatTensor, IntTensor};
use burn::tensor::{DType, TensorMetadata, TensorPrimitive};
use himada_bench::{Operand, Type};

#[derive(Clone)]
pub enum Value<B: Backend> {
    Float(FloatTensor<B>),
    Int(IntTensor<B>),
    Bool(BoolTensor<B>),
    /// Values outside the backend.
    Data(TensorData),
}

/// Burn's name for a float or integer type. Bool is made from i32.
pub fn dtype(of: Type) -> DType {
    match of {
        Type::F64 => DType::F64,
        Type::F32 => DType::F32,
        Type::F16 => DType::F16,
        Type::BF16 => DType::BF16,
        Type::I64 => DType::I64,
        Type::I32 | Type::Bool => DType::I32,
        Type::U8 => DType::U8,
    }
}

impl<B: Backend> Value<B> {
    pub fn new(operand: &Operand, place: usize) -> Self {
        let (mut stored, last, device) = (operand.shape.clone(), operand.shape.len() - 1, Default::default());
        let other = last - usize::from(operand.transposed);
        stored.swap(other, last);
        let data = TensorData::new(operand.fill(place).collect(), stored).convert_dtype(dtype(operand.dtype));
        match operand.dtype {
            Type::Bool => Tensor::<B, 2, Int>::from_data(data, &device).bool().into(),
            _ if data.dtype.is_float() => {
                Self::Float(B::float_swap_dims(B::float_from_data(data, &device), other, last))
            }
            _ => Self::Int(B::int_swap_dims(B::int_from_data(data, &device), other, last)),
        }
    }

    pub fn shape(&self) -> Shape {
        match self {
            Self::Float(tensor) => tensor.shape(),
            Self::Int(tensor) => tensor.shape(),
            Self::Bool(tensor) => tensor.shape(),
            Self::Data(data) => data.shape.clone(),
        }
    }

    pub fn primitive(&self) -> FloatTensor<B> {
        let Self::Float(tensor) = self else { panic!("the operand is not a float tensor") };
        tensor.clone()
    }

    pub fn float<const D: usize>(&self) -> Tensor<B, D> {
        Tensor::from_primitive(TensorPrimitive::Float(self.primitive()))
    }

    pub fn int<const D: usize>(&self) -> Tensor<B, D, Int> {
        let Self::Int(tensor) = self else { panic!("the operand is not an integer tensor") };
        Tensor::from_primitive(tensor.clone())
    }

    pub fn bool(&self) -> Tensor<B, 2, Bool> {
        let Self::Bool(tensor) = self else { panic!("the operand is not a bool tensor") };
        Tensor::from_primitive(tensor.clone())
    }

    /// The values in row-major order.
    pub fn into_data(self) -> TensorData {
        // Reading does not look at the rank in the tensor's type.
        match self {
            Self::Float(_) => self.float::<2>().into_data(),
            Self::Int(_) => self.int::<2>().into_data(),
            Self::Bool(_) => self.bool().int().into_data(),
            Self::Data(data) => data,
        }
    }
}

impl<B: Backend, const D: usize> From<Tensor<B, D>> for Value<B> {
    fn from(tensor: Tensor<B, D>) -> Self {
        Self::Float(tensor.into_primitive().tensor())
    }
}

impl<B: Backend, const D: usize> From<Tensor<B, D, Int>> for Value<B> {
    fn from(tensor: Tensor<B, D, Int>) -> Self {
        Self::Int(tensor.into_primitive())
    }
}

impl<B: Backend, const D: usize> From<Tensor<B, D, Bool>> for Value<B> {
    fn from(tensor: Tensor<B, D, Bool>) -> Self {
        Self::Bool(tensor.into_primitive())
    }
}
