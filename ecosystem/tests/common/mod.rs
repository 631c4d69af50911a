//! A small model that is the same on every backend.

pub mod run;

use burn::module::Param;
use burn::nn::Linear;
use burn::prelude::*;
use burn::tensor::Tolerance;

const FEATURES: usize = 6;
pub const CLASSES: usize = 3;
pub const RATE: f64 = 0.02;

/// Irregular values in [-1, 1], the same on every backend.
fn wave<B: Backend, const D: usize>(shape: [usize; D], frequency: f32, device: &B::Device) -> Tensor<B, D> {
    let values = (0..shape.iter().product::<usize>()).map(|i| (frequency * (i * i) as f32 + 1.0).sin()).collect();
    Tensor::from_data(TensorData::new(values, shape), device)
}

pub fn layer<B: Backend>([inputs, outputs]: [usize; 2], device: &B::Device) -> Linear<B> {
    let (weight, bias) = (wave([inputs, outputs], 0.7, device) * 0.3, wave([outputs], 1.3, device) * 0.1);
    Linear { weight: Param::from_tensor(weight.detach()), bias: Some(Param::from_tensor(bias.detach())) }
}

#[derive(Module, Debug)]
pub struct Model<B: Backend> {
    hidden: Linear<B>,
    output: Linear<B>,
}

impl<B: Backend> Model<B> {
    /// The two layers may be on different devices.
    pub fn on(first: &B::Device, second: &B::Device) -> Self {
        Self { hidden: layer([FEATURES, 80], first), output: layer([80, CLASSES], second) }
    }

    pub fn new() -> Self {
        Self::on(&Default::default(), &Default::default())
    }

    fn forward(&self, x: Tensor<B, 2>) -> Tensor<B, 2> {
        let hidden = self.hidden.forward(x.to_device(&self.hidden.weight.device()));
        self.output.forward((hidden.clone() * hidden.tanh()).to_device(&self.output.weight.device()))
    }

    /// The logits of 64 fixed points, which makes the hidden layer large enough to be recorded and fused.
    pub fn probe(&self) -> Tensor<B, 2> {
        self.forward(wave([64, FEATURES], 0.11, &self.hidden.weight.device()))
    }
}

#[track_caller]
pub fn assert_close(actual: TensorData, expected: TensorData) {
    actual.assert_approx_eq::<f32>(&expected, Tolerance::absolute(1e-4));
}
