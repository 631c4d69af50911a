//! Trains a small convolutional net on Fashion-MNIST with Burn's `Learner`, which shows its dashboard in a terminal.

mod data;
mod idx;
mod model;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use burn::backend::Autodiff;
use burn::lr_scheduler::linear::LinearLrSchedulerConfig;
use burn::optim::AdamConfig;
use burn::prelude::*;
use burn::record::CompactRecorder;
use burn::train::metric::{AccuracyMetric, LossMetric};
use burn::train::{Learner, SupervisedTraining};
use clap::Parser;
use himada_burn::{HimadaBackend, HimadaDevice};

use crate::model::Model;

type B = Autodiff<HimadaBackend>;

/// The learning rate falls in a line from the first of these to the second.
const RATES: [f64; 2] = [3e-3, 1e-5];

/// Trains a small convolutional net on Fashion-MNIST.
#[derive(Parser)]
struct Options {
    /// The folder with the four IDX files, plain or gzipped.
    #[arg(default_value = "/usr/share/datasets/fashion-mnist")]
    folder: PathBuf,
    /// Passes over the training images.
    #[arg(long, default_value = "3")]
    epochs: NonZeroUsize,
    /// The seed of the weights and of the order of the images.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder for the Learner's metrics, log and checkpoints.
    #[arg(long, value_name = "FOLDER", default_value = "target/fashion-mnist")]
    artifacts: PathBuf,
}

fn main() -> Result<()> {
    let Options { folder, epochs, seed, artifacts } = Options::parse();
    let train = data::loader::<B>(data::read(&folder, "train")?, seed);
    let test = data::loader::<HimadaBackend>(data::read(&folder, "t10k")?, seed);
    std::fs::create_dir_all(&artifacts).with_context(|| format!("cannot create {}", artifacts.display()))?;

    B::seed(&HimadaDevice, seed);
    let steps = epochs.get() * train.num_items().div_ceil(data::BATCH_SIZE);
    let schedule = LinearLrSchedulerConfig::new(RATES[0], RATES[1], steps).init().map_err(|cause| anyhow!(cause))?;
    let start = Instant::now();
    // Taking the model drops the dashboard, which gives the terminal back.
    let model = SupervisedTraining::new(&artifacts, train, test.clone())
        .metrics((AccuracyMetric::new(), LossMetric::new()))
        .with_file_checkpointer(CompactRecorder::new())
        .num_epochs(epochs.get())
        .summary()
        .launch(Learner::new(Model::<B>::new(&HimadaDevice), AdamConfig::new().init(), schedule))
        .model;
    let seconds = start.elapsed().as_secs_f64();

    let outputs = test.iter().map(|batch| model.classify(batch));
    let right = outputs.map(|batch| batch.output.argmax(1).squeeze_dim(1).equal(batch.targets).int().sum());
    let accuracy = f64::from(right.map(Tensor::into_scalar).sum::<i32>()) / test.num_items() as f64;
    println!("Test accuracy {:.2}%, after {seconds:.0} s of training", 100.0 * accuracy);
    Ok(())
}
