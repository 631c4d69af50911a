//! What the models need that is particular to Burn 0.22.

use std::any::Any;

use burn::prelude::*;
use burn::tensor::activation::relu;

pub fn inference_device() -> Device {
    Device::flex()
}

pub fn training_device() -> Device {
    Device::flex().autodiff()
}

pub fn sync(device: &Device) {
    device.sync().expect("the step's work succeeds");
}

pub fn scalar(tensor: Tensor<1>) -> f32 {
    tensor.into_scalar()
}

pub fn shape(data: &TensorData) -> &[usize] {
    data.shape()
}

/// A float tensor whose rank is known only at run time.
#[derive(Clone)]
pub enum Value {
    Vectors(Tensor<2>),
    Sequences(Tensor<3>),
    Images(Tensor<4>),
}

/// `tensor`, whose rank `FROM` is also `TO`.
fn same_rank<const FROM: usize, const TO: usize>(tensor: Tensor<FROM>) -> Tensor<TO> {
    let slot: &mut dyn Any = &mut Some(tensor);
    slot.downcast_mut().and_then(Option::take).unwrap_or_else(|| panic!("the rank is {FROM}, not {TO}"))
}

/// `$result`, for the tensor `$x` of any rank that `$value` holds.
macro_rules! any_rank {
    ($value:expr, |$x:ident| $result:expr) => {
        match $value {
            Value::Vectors($x) => $result,
            Value::Sequences($x) => $result,
            Value::Images($x) => $result,
        }
    };
}

impl Value {
    pub fn from_data(data: TensorData, device: &Device) -> Self {
        match data.rank() {
            2 => Self::Vectors(Tensor::from_data(data, device)),
            3 => Self::Sequences(Tensor::from_data(data, device)),
            _ => Self::Images(Tensor::from_data(data, device)),
        }
    }

    pub fn rank(&self) -> usize {
        any_rank!(self, |x| x.dims().len())
    }

    pub fn ranked<const D: usize>(self) -> Tensor<D> {
        any_rank!(self, |x| same_rank(x))
    }

    pub fn relu(self) -> Self {
        any_rank!(self, |x| relu(x).into())
    }

    pub fn plus(self, other: Self) -> Self {
        any_rank!(self, |x| x.add(other.ranked()).into())
    }
}

impl<const D: usize> From<Tensor<D>> for Value {
    fn from(tensor: Tensor<D>) -> Self {
        match D {
            2 => Self::Vectors(same_rank(tensor)),
            3 => Self::Sequences(same_rank(tensor)),
            _ => Self::Images(same_rank(tensor)),
        }
    }
}
