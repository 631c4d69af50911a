//! The `himada` command: shows what Himada knows about this machine, and tunes its kernels for it.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use clap::Parser;
use himada_core::{Config, HardwareDNA, Peak, TuningStore, config};
use himada_tensor::Capabilities;
use himada_tensor::tune::Tuner;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

/// Shows what Himada knows about this machine, and tunes its kernels for it.
///
/// HIMADA_* variables apply as they do in any program. HIMADA_CACHE_DIR moves the tuning profile.
#[derive(Parser)]
#[command(name = "himada", version)]
enum Command {
    /// Show the hardware, the capabilities, the settings and the state of the tuning profile.
    Probe {
        /// Print JSON, with null for what is unknown.
        #[arg(long)]
        json: bool,
        /// Also measure peak FLOP/s, memory bandwidth and latency, which takes about a second.
        #[arg(long)]
        measure: bool,
    },
    /// Time the candidate kernels, and store the winners for later runs. Keep the machine idle meanwhile.
    Tune {
        /// Delete the stored choices instead.
        #[arg(long)]
        reset: bool,
    },
}

fn main() -> Result<()> {
    let command = Command::parse();
    Config::from_env()?.install()?;
    match command {
        Command::Probe { json, measure } => probe(json, measure.then(Peak::get)),
        Command::Tune { reset: true } => reset(),
        Command::Tune { reset: false } => tune(),
    }
}

/// Prints a line. A reader that has left, as `head` does, is no failure.
fn show(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn probe(as_json: bool, peak: Option<&Peak>) -> Result<()> {
    let (hardware, capabilities, config) = (HardwareDNA::get(), Capabilities::get(), config());
    let stored = TuningStore::locate().and_then(|store| Ok((store.load()?, store.path().display().to_string())));
    if as_json {
        let tuning = match stored {
            Ok((choices, path)) => json!({ "path": path, "choices": choices }),
            Err(error) => json!({ "error": error.to_string() }),
        };
        let all = json!({
            "hardware": hardware, "capabilities": capabilities, "config": config, "tuning": tuning, "peak": peak,
        });
        return show(format_args!("{all:#}"));
    }
    let tuning = match stored {
        Ok((choices, path)) => format!("{} choices in {path}", choices.len()),
        Err(error) => format!("none: {error}"),
    };
    let peak = peak.map_or("not measured; add --measure".into(), Peak::to_string);
    show(format_args!(
        "{hardware}\n\n{capabilities}\n\nSettings          {config}\nTuning            {tuning}\nPeak              {peak}"
    ))
}

fn reset() -> Result<()> {
    let store = TuningStore::locate()?;
    let done = if store.remove()? { "Deleted" } else { "There is no" };
    show(format_args!("{done} {}", store.path().display()))
}

fn tune() -> Result<()> {
    // A profile that cannot be written should fail before the wait, not after it.
    TuningStore::locate()?.update(|_| ())?;
    let tuner = Tuner::standard()?;
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")?;
    let bar = ProgressBar::new(tuner.classes() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    let report = tuner.run(move |outcome| {
        bar.set_message(outcome.class.clone());
        bar.inc(1);
    })?;
    show(&report)?;
    show(format_args!("Saved to {}", report.save()?.display()))
}
