//! `cargo xtask conformance`: seeded differential tests of every Burn op and gradient on Himada.
//!
//! A case ([`cases`]) draws random programs ([`program`]). Each program runs in one child process for
//! each combination of settings ([`workers`]), and the results are judged ([`check`]) against each other
//! and against NdArray or a plain loop ([`mod@reference`]).

mod array;
mod cases;
mod check;
mod coverage;
mod draw;
mod methods;
mod program;
mod reference;
mod report;
mod subject;
mod tensor;
mod tolerance;
mod version;
mod wire;
mod workers;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use himada_core::Isa;
use indicatif::{ProgressBar, ProgressStyle};

use crate::cases::Case;
use crate::check::Sweep;
use crate::workers::Workers;

/// The most cases that are checked at once. Each has a whole set of workers.
const MAX_JOBS: usize = 8;

/// Check every op and gradient against a reference, in every setting that this machine can run.
#[derive(Parser)]
#[command(bin_name = "cargo xtask conformance")]
struct Options {
    /// Run only the cases whose name or family contains this.
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
    /// The seed of all inputs.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Random programs for each op.
    #[arg(long, default_value_t = 44, value_parser = clap::value_parser!(u16).range(1..))]
    trials: u16,
    /// The tiers to run [default: all that this CPU has].
    #[arg(long, value_delimiter = ',', value_parser = tier)]
    isa: Vec<Isa>,
    /// A command to run Himada's processes under, such as "valgrind -q --error-exitcode=1".
    #[arg(long, value_delimiter = ' ')]
    runner: Vec<String>,
    /// Run Himada through its package for Burn 0.22.
    #[arg(long = "burn-0.22")]
    burn_0_22: bool,
    /// Corrupt one element of each long result, to see the run fail.
    #[arg(long)]
    plant: bool,
    #[arg(long, hide = true)]
    worker: bool,
}

fn tier(name: &str) -> Result<Isa> {
    let names = || Isa::available().map(Isa::name).collect::<Vec<_>>().join(", ");
    Isa::available().find(|isa| isa.name() == name).with_context(|| format!("this CPU runs {}", names()))
}

fn main() -> Result<()> {
    let options = Options::parse();
    // The report shows a panic beside the program that caused it.
    std::panic::set_hook(Box::new(|_| {}));
    if options.worker {
        return wire::serve();
    }

    let mut cases = cases::all();
    println!("All {} methods of Burn 0.21's op traits have a case.\n", coverage::check(&cases)?);
    cases.retain(|case| case.name.contains(&options.filter) || case.family.contains(&options.filter));
    ensure!(!cases.is_empty(), "no case or family has {:?} in its name", options.filter);

    let worker = if options.burn_0_22 { build_0_22_worker()? } else { std::env::current_exe()? };
    let command: Vec<_> = options.runner.iter().map(Into::into).chain([worker.into_os_string()]).collect();
    let Options { seed, trials, isa, plant, burn_0_22, .. } = options;
    let tiers = if isa.is_empty() { Isa::available().collect() } else { isa };
    let sweep = Sweep { seed, trials: trials.into(), tiers, plant, burn_0_22 };
    let verdicts: Vec<_> = cases.iter().zip(check_all(&sweep, &cases, &command)?).collect();
    report::print(&sweep, &verdicts);
    let failed = verdicts.iter().filter(|(_, mismatch)| mismatch.is_some()).count();
    ensure!(failed == 0, "{failed} of {} cases have a mismatch", cases.len());
    Ok(())
}

/// Builds the worker of `burn-0.22/conformance` beside this executable.
fn build_0_22_worker() -> Result<PathBuf> {
    let executable = std::env::current_exe()?;
    let target = executable.ancestors().nth(2).context("this executable is not in a target folder")?;
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/../../burn-0.22/conformance/Cargo.toml");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--manifest-path", manifest, "--target-dir"]).arg(target);
    ensure!(cargo.status().context("cannot start cargo")?.success(), "the worker did not build");
    Ok(target.join("debug/himada-conformance-on-0_22").with_extension(std::env::consts::EXE_EXTENSION))
}

/// The mismatch of each case, if it has one.
fn check_all(sweep: &Sweep, cases: &[Case], command: &[OsString]) -> Result<Vec<Option<String>>> {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} {elapsed} {msg}")?;
    let progress = ProgressBar::new(cases.len() as u64).with_style(style);
    let next = AtomicUsize::new(0);
    let job = || -> Result<Vec<_>> {
        let (mut workers, mut verdicts) = (Workers::start(command, &sweep.tiers)?, vec![]);
        // The last cases are the slowest, so they start first.
        while let Some(at) = cases.len().checked_sub(1 + next.fetch_add(1, Ordering::Relaxed)) {
            progress.set_message(cases[at].name.clone());
            verdicts.push((at, sweep.check(&cases[at], &mut workers)?));
            progress.inc(1);
        }
        workers.finish().map(|()| verdicts)
    };
    let jobs = std::thread::available_parallelism()?.get().min(MAX_JOBS).min(cases.len());
    let mut mismatches = vec![None; cases.len()];
    std::thread::scope(|scope| -> Result<()> {
        for job in (0..jobs).map(|_| scope.spawn(job)).collect::<Vec<_>>() {
            let verdicts = job.join().map_err(|_| anyhow!("a check panicked"))??;
            verdicts.into_iter().for_each(|(at, mismatch)| mismatches[at] = mismatch);
        }
        Ok(())
    })?;
    progress.finish_and_clear();
    Ok(mismatches)
}
