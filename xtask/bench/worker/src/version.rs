//! What the models need that is particular to Burn 0.21.

pub use burn::backend::Autodiff;
pub use burn::module::AutodiffModule;
pub use burn::optim::Optimizer;
use burn::prelude::*;
use burn::tensor::ops::FloatTensor;
use burn::tensor::{TensorMetadata, TensorPrimitive};

pub fn inference_device<B: Backend>() -> B::Device {
    Default::default()
}

pub use inference_device as training_device;

pub fn sync<B: Backend>(device: &B::Device) {
    B::sync(device).expect("the step's work succeeds");
}

pub fn scalar<B: Backend>(tensor: Tensor<B, 1>) -> f32 {
    tensor.into_scalar().elem()
}

pub fn shape(data: &TensorData) -> &[usize] {
    &data.shape
}

/// A float tensor whose rank is known only at run time.
#[derive(Clone)]
pub struct Value<B: Backend>(FloatTensor<B>);

impl<B: Backend> Value<B> {
    pub fn from_data(data: TensorData, device: &B::Device) -> Self {
        Self(B::float_from_data(data, device))
    }

    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    pub fn ranked<const D: usize>(self) -> Tensor<B, D> {
        assert_eq!(self.rank(), D);
        Tensor::from_primitive(TensorPrimitive::Float(self.0))
    }

    pub fn relu(self) -> Self {
        Self(B::relu(self.0))
    }

    pub fn plus(self, other: Self) -> Self {
        Self(B::float_add(self.0, other.0))
    }
}

impl<B: Backend, const D: usize> From<Tensor<B, D>> for Value<B> {
    fn from(tensor: Tensor<B, D>) -> Self {
        Self(tensor.into_primitive().tensor())
    }
}
