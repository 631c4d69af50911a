//! A worker's command line, and its side of the talk with the driver.

use std::time::Instant;

use anyhow::{Context, Result};
use burn::prelude::Backend;
use clap::Parser;
use himada_bench::{Loaded, Request, cases};
use serde::de::DeserializeOwned;

use crate::step;

/// Runs one case alone, as for a profiler. Without a case, serves the benchmark's driver.
#[derive(Parser)]
struct Options {
    /// The case's full name, such as resnet/medium.
    case: Option<String>,
    /// How many steps to run after the warm-up.
    #[arg(long, default_value = "20")]
    steps: std::num::NonZeroUsize,
}

/// The whole of a worker for the backend `B`.
pub fn main<B: Backend>() -> Result<()> {
    let options = Options::parse();
    let Some(name) = options.case else { return serve(&mut step::load::<B>) };
    let case = cases().into_iter().find(|case| case.name == name);
    let case = case.with_context(|| format!("no case is named {name}; `cargo xtask bench --list` shows them"))?;
    let (mut step, _) = step::load::<B>(&case);
    let seconds = median_step(&mut step, |steps| steps < options.steps.get());
    println!("{name}: {:.4} ms a step, {:.1} GFLOP/s", seconds * 1e3, case.flops / seconds / 1e9);
    Ok(())
}

/// Runs the loaded case once.
pub type Step = Box<dyn FnMut()>;

pub fn serve<C: DeserializeOwned>(load: &mut dyn FnMut(&C) -> (Step, Loaded)) -> Result<()> {
    let mut step = None;
    println!("null");
    for line in std::io::stdin().lines() {
        match serde_json::from_str(&line?)? {
            Request::Load(case) => {
                drop(step.take());
                let (loaded_step, loaded) = load(&case);
                step = Some(loaded_step);
                println!("{}", serde_json::to_string(&loaded)?);
            }
            Request::Time { seconds } => {
                let step = step.as_mut().context("no case is loaded")?;
                let start = Instant::now();
                println!("{:e}", median_step(step, |_| start.elapsed().as_secs_f64() < seconds));
            }
        }
    }
    Ok(())
}

/// Times one step, and more for as long as `go_on` says, given the count so far.
fn median_step(step: &mut dyn FnMut(), go_on: impl Fn(usize) -> bool) -> f64 {
    let mut times = Vec::new();
    while times.is_empty() || go_on(times.len()) {
        let start = Instant::now();
        step();
        times.push(start.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    times[(times.len() - 1) / 2].midpoint(times[times.len() / 2])
}
