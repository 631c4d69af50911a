//! Burn's tools on Himada. NdArray, or an uninterrupted run, gives the expected values.

// With this feature of Burn's, neither NdArray nor the router can train.
#![cfg(not(feature = "distributed"))]

#[path = "../common/mod.rs"]
mod common;
mod learner;
mod records;
#[cfg(feature = "remote")]
mod remote;
mod router;
mod store;
#[cfg(feature = "vision")]
mod vision;

use burn::backend::Autodiff;
use burn::backend::autodiff::checkpoint::strategy::BalancedCheckpointing;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::tensor::backend::AutodiffBackend;
use burn_ndarray::NdArray;
use himada_burn::HimadaBackend;

use crate::common::*;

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

#[test]
fn balanced_checkpointing_trains_as_ndarray_does_without_it() {
    let balanced = trained(Model::<Autodiff<HimadaBackend, BalancedCheckpointing>>::new());
    assert_close(balanced, trained(Model::<Autodiff<NdArray>>::new()));
}
