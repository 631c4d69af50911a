//! Trains a convolutional net to read handwritten digits: `cargo run --release --example digits`.
//!
//! Only `main` names a backend. The rest is ordinary Burn code.

mod data;
mod model;

use std::time::Instant;

use burn::backend::Autodiff;
use burn::module::AutodiffModule;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{AdamWConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::tensor::backend::AutodiffBackend;
use clap::{Parser, ValueEnum};
use himada_burn::{Config, HardwareDNA, HimadaBackend};
use indicatif::ProgressBar;
use rand::rngs::StdRng;
use rand::{SeedableRng, seq::SliceRandom};

use crate::data::Digit;
use crate::model::Model;

const EPOCHS: usize = 8;
const BATCH_SIZE: usize = 32;
const LEARNING_RATE: f64 = 5e-3;
const TEST_IMAGES: usize = 357;

/// Trains a convolutional net to read handwritten digits.
#[derive(Parser)]
struct Options {
    /// The backend to train on.
    #[arg(long, value_enum, default_value_t = Choice::Himada)]
    backend: Choice,
    /// Decides the first weights, the images that are held out, and the order of the others.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, ValueEnum)]
enum Choice {
    Himada,
    Flex,
    Ndarray,
}

fn main() -> anyhow::Result<()> {
    let Options { backend, seed } = Options::parse();
    println!("{}", HardwareDNA::get());
    match backend {
        Choice::Himada => {
            println!("{}", Config::from_env()?);
            run::<Autodiff<HimadaBackend>>(seed);
        }
        Choice::Flex => run::<Autodiff<burn_flex::Flex>>(seed),
        Choice::Ndarray => run::<Autodiff<burn_ndarray::NdArray>>(seed),
    }
    Ok(())
}

fn run<B: AutodiffBackend>(seed: u64) {
    let device = B::Device::default();
    B::seed(&device, seed);
    let mut rng = StdRng::seed_from_u64(seed);
    let mut digits = data::load();
    digits.shuffle(&mut rng);
    let (test, training) = digits.split_at_mut(TEST_IMAGES);

    println!("training on {} images with {}", training.len(), B::name(&device));
    let model = train::<B>(training, &mut rng, &device);
    println!("test accuracy: {:.1}%", 100.0 * accuracy(&model.valid(), test, &device));
}

fn train<B: AutodiffBackend>(digits: &mut [Digit], rng: &mut StdRng, device: &B::Device) -> Model<B> {
    let mut model = Model::<B>::new(device);
    let mut optimizer = AdamWConfig::new().init();
    let cross_entropy = CrossEntropyLossConfig::new().init(device);
    let batches = digits.len().div_ceil(BATCH_SIZE);
    let steps = EPOCHS * batches;
    let progress = ProgressBar::new(steps as u64);

    for epoch in 1..=EPOCHS {
        let start = Instant::now();
        let mut total_loss = 0.0;
        digits.shuffle(rng);
        for batch in digits.chunks(BATCH_SIZE) {
            let (images, labels) = data::batch(batch, device);
            let loss = cross_entropy.forward(model.forward(images), labels);
            let gradients = GradientsParams::from_grads(loss.backward(), &model);
            let remaining = 1.0 - progress.position() as f64 / steps as f64;
            model = optimizer.step(LEARNING_RATE * remaining, model, gradients);
            total_loss += loss.into_scalar().elem::<f64>();
            progress.inc(1);
        }
        let (loss, rate) = (total_loss / batches as f64, digits.len() as f64 / start.elapsed().as_secs_f64());
        progress.suspend(|| println!("epoch {epoch}/{EPOCHS}: loss {loss:.4}, {rate:.0} samples/s"));
    }
    progress.finish_and_clear();
    model
}

/// The share of `digits` that `model` reads right.
fn accuracy<B: Backend>(model: &Model<B>, digits: &[Digit], device: &B::Device) -> f64 {
    let (images, labels) = data::batch(digits, device);
    let guesses = model.forward(images).argmax(1).squeeze_dim(1);
    guesses.equal(labels).float().mean().into_scalar().elem()
}
