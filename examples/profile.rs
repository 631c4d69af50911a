//! Profiles one training step of a transformer: `cargo run --release --example profile -- --dot step.dot`.

use std::path::PathBuf;

use anyhow::Result;
use burn::backend::Autodiff;
use burn::nn::transformer::{TransformerEncoderConfig, TransformerEncoderInput};
use burn::optim::{AdamWConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::tensor::Distribution;
use clap::Parser;
use himada_burn::{HimadaBackend, profile, tune};

type B = Autodiff<HimadaBackend>;

/// Profiles one training step of a transformer encoder.
#[derive(Parser)]
struct Options {
    /// Write the fused graph here, for Graphviz.
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
    /// Write a trace here, for Perfetto.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Tune on the step's own shapes first.
    #[arg(long)]
    tune: bool,
    /// Leave out the backward pass and the optimizer.
    #[arg(long)]
    forward: bool,
}

fn main() -> Result<()> {
    let (options, device) = (Options::parse(), Default::default());
    let mut model = Some(TransformerEncoderConfig::new(256, 1024, 4, 1).with_dropout(0.0).init::<B>(&device));
    let mut optimizer = AdamWConfig::new().init();
    let batch = Tensor::<B, 3>::random([8, 128, 256], Distribution::Default, &device);
    let mut step = || {
        let current = model.take().expect("each step leaves a model");
        batch.clone().inner().into_primitive().tensor().label(r#"tokens <"batch 0">"#);
        let loss = current.forward(TransformerEncoderInput::new(batch.clone())).square().mean();
        model = Some(match options.forward {
            true => current,
            false => {
                let gradients = GradientsParams::from_grads(loss.backward(), &current);
                optimizer.step(1e-3, current, gradients)
            }
        });
        loss.into_scalar()
    };

    // The first steps create the weights and the optimizer's state, and fill the pool.
    (0..3).for_each(|_| _ = step());
    if options.tune {
        println!("{}\n", tune::optimize_step(|| _ = step())?);
    }
    let (_, report) = profile(step);
    println!("{report}");
    options.dot.map_or(Ok(()), |path| std::fs::write(path, report.to_dot()))?;
    options.trace.map_or(Ok(()), |path| std::fs::write(path, report.to_trace()))?;
    Ok(())
}
