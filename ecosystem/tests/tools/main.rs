//! Burn's tools on Himada. NdArray, or an uninterrupted run, gives the expected values.

mod records;
mod router;

use burn::backend::Autodiff;
use burn::backend::autodiff::checkpoint::strategy::BalancedCheckpointing;
use burn::module::Param;
use burn::nn::Linear;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::tensor::Tolerance;
use burn::tensor::backend::AutodiffBackend;
use burn_ndarray::NdArray;
use himada_burn::HimadaBackend;

const FEATURES: usize = 6;
const CLASSES: usize = 3;
const RATE: f64 = 0.02;

/// Irregular values in [-1, 1], the same on every backend.
fn wave<B: Backend, const D: usize>(shape: [usize; D], frequency: f32, device: &B::Device) -> Tensor<B, D> {
    let values = (0..shape.iter().product::<usize>()).map(|i| (frequency * (i * i) as f32 + 1.0).sin()).collect();
    Tensor::from_data(TensorData::new(values, shape), device)
}

fn layer<B: Backend>([inputs, outputs]: [usize; 2], device: &B::Device) -> Linear<B> {
    let (weight, bias) = (wave([inputs, outputs], 0.7, device) * 0.3, wave([outputs], 1.3, device) * 0.1);
    Linear { weight: Param::from_tensor(weight.detach()), bias: Some(Param::from_tensor(bias.detach())) }
}

#[derive(Module, Debug)]
struct Model<B: Backend> {
    hidden: Linear<B>,
    output: Linear<B>,
}

impl<B: Backend> Model<B> {
    /// The two layers may be on different devices.
    fn on(first: &B::Device, second: &B::Device) -> Self {
        Self { hidden: layer([FEATURES, 80], first), output: layer([80, CLASSES], second) }
    }

    fn new() -> Self {
        Self::on(&Default::default(), &Default::default())
    }

    fn forward(&self, x: Tensor<B, 2>) -> Tensor<B, 2> {
        let hidden = self.hidden.forward(x.to_device(&self.hidden.weight.device()));
        self.output.forward((hidden.clone() * hidden.tanh()).to_device(&self.output.weight.device()))
    }

    /// The logits of 64 fixed points, which makes the hidden layer large enough to be recorded and fused.
    fn probe(&self) -> Tensor<B, 2> {
        self.forward(wave([64, FEATURES], 0.11, &self.hidden.weight.device()))
    }
}

fn train<B: AutodiffBackend>(
    mut model: Model<B>,
    optimizer: &mut impl Optimizer<Model<B>, B>,
    steps: usize,
) -> Model<B> {
    for _ in 0..steps {
        let logits = model.probe();
        let targets = Tensor::arange(0..64, &logits.device()) % CLASSES as i32;
        let loss = CrossEntropyLossConfig::new().init(&logits.device()).forward(logits, targets);
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(RATE, model, gradients);
    }
    model
}

/// The probe of `model` after five steps.
fn trained<B: AutodiffBackend>(model: Model<B>) -> TensorData {
    train(model, &mut AdamConfig::new().init(), 5).probe().into_data()
}

#[track_caller]
fn assert_close(actual: TensorData, expected: TensorData) {
    actual.assert_approx_eq::<f32>(&expected, Tolerance::absolute(1e-4));
}

#[test]
fn balanced_checkpointing_trains_as_ndarray_does_without_it() {
    let balanced = trained(Model::<Autodiff<HimadaBackend, BalancedCheckpointing>>::new());
    assert_close(balanced, trained(Model::<Autodiff<NdArray>>::new()));
}
