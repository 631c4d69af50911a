//! Data-parallel training: each process takes a share of every batch, and all apply the mean of their gradients.

mod gradients;
mod peers;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, ensure};
use burn::backend::Autodiff;
use burn::nn::{Linear, LinearConfig};
use burn::optim::momentum::MomentumConfig;
use burn::optim::{GradientsParams, Optimizer, SgdConfig};
use burn::prelude::*;
use burn::tensor::Distribution;
use clap::Parser;
use himada_burn::{HimadaBackend, HimadaDevice};
use tracing_subscriber::filter::LevelFilter;

use crate::peers::Peers;

type B = Autodiff<HimadaBackend>;

const FEATURES: usize = 4;
const HIDDEN: usize = 32;
const RATE: f64 = 0.05;

/// Trains one model in several processes.
#[derive(Parser)]
struct Options {
    /// The address of every process, in the same order for all. Without it, this process trains alone.
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',')]
    peers: Vec<SocketAddr>,
    /// Which of them this is, from 0.
    #[arg(long, default_value_t = 0)]
    rank: usize,
    /// The points of a step, over all processes.
    #[arg(long, default_value = "240")]
    batch: NonZeroUsize,
    /// The steps of the optimizer.
    #[arg(long, default_value_t = 50)]
    steps: usize,
    /// How long to wait for the others, at the start and at each step.
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u64,
}

#[derive(Module, Debug)]
struct Model<B: Backend> {
    hidden: Linear<B>,
    output: Linear<B>,
}

impl Model<B> {
    fn new() -> Self {
        let linear = |inputs, outputs| LinearConfig::new(inputs, outputs).init(&HimadaDevice);
        Self { hidden: linear(FEATURES, HIDDEN), output: linear(HIDDEN, 1) }
    }

    /// The mean squared error against the function to learn, a sum of sines.
    fn loss(&self, points: Tensor<B, 2>) -> Tensor<B, 1> {
        let predicted = self.output.forward(self.hidden.forward(points.clone()).tanh());
        (predicted - points.sin().sum_dim(1)).square().mean()
    }
}

fn points(count: usize) -> Tensor<B, 2> {
    Tensor::random([count, FEATURES], Distribution::Uniform(-2.0, 2.0), &HimadaDevice)
}

fn main() -> Result<()> {
    let Options { peers, rank, batch, steps, timeout } = Options::parse();
    let processes = peers.len().max(1);
    ensure!(rank < processes, "--rank must be below the number of --peers");
    ensure!(batch.get() % processes == 0, "--batch must be a multiple of the number of --peers");
    let share = batch.get() / processes;
    // Burn's server would otherwise install a logger that reports every transfer.
    tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).init();
    let mut peers = (processes > 1).then(|| Peers::join(&peers, rank, Duration::from_secs(timeout))).transpose()?;

    // With one seed, all processes draw the same weights and the same batches.
    B::seed(&HimadaDevice, 0);
    let mut model = Model::new();
    let mut optimizer = SgdConfig::new().with_momentum(Some(MomentumConfig::new())).init();
    for step in 1..=steps {
        let loss = model.loss(points(batch.get()).narrow(0, rank * share, share));
        let mut gradients = GradientsParams::from_grads(loss.backward(), &model);
        if let Some(peers) = &mut peers {
            gradients = gradients::unflatten(&model, peers.mean(gradients::flatten(&model, gradients))?);
        }
        model = optimizer.step(RATE, model, gradients);
        if step % 10 == 0 {
            println!("Step {step}: loss {:.4} on this share", loss.into_scalar());
        }
    }
    println!("Test loss: {}", model.loss(points(1000)).into_scalar());
    peers.map_or(Ok(()), Peers::leave)
}
