//! `cargo xtask bench`: times whole training steps and inference on Himada and its peers.
//!
//! Each engine runs in a worker process, so the driver needs no Burn and each engine has a peak memory
//! of its own. The workers take turns in short rounds, so that a drift in the machine's speed hits all alike.

mod chart;
mod engine;
mod measure;
mod ops;
mod report;
mod usage;
mod worker;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use himada_bench::cases;

use crate::engine::{Engine, Launcher, Suite};
use crate::measure::{Schedule, measure};
use crate::report::{Table, print, save};

/// Times whole training steps and inference on Himada and its peers.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", args_conflicts_with_subcommands = true)]
struct Options {
    #[command(subcommand)]
    other: Option<Other>,
    /// Run the cases whose names contain any of these; all cases by default.
    filters: Vec<String>,
    /// List the cases and stop.
    #[arg(long)]
    list: bool,
    /// The engines to time; ratios are to the first. By default, all that can run but those on Burn 0.22.
    #[arg(long, value_delimiter = ',')]
    engines: Vec<Engine>,
    #[command(flatten)]
    launcher: Launcher,
    #[command(flatten)]
    schedule: Schedule,
    /// Also write the report to this file.
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write a chart of the ratios to this file.
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Other {
    Ops(ops::Options),
}

fn main() -> Result<()> {
    let Options { other, filters, list, engines, launcher, schedule, markdown, svg } = Options::parse();
    if let Some(Other::Ops(options)) = other {
        return ops::main(options);
    }
    let mut cases = cases();
    cases.retain(|case| filters.is_empty() || filters.iter().any(|filter| case.name.contains(filter)));
    ensure!(!cases.is_empty(), "no case matches {filters:?}; --list shows them all");
    if list {
        for case in cases {
            print(&format!("{:20} {:9.4} GFLOP   input {:?}\n", case.name, case.flops / 1e9, case.input.shape))?;
        }
        return Ok(());
    }

    let mut engines = launcher.prepare(engines, Suite::Models)?;
    engines.retain(|engine| cases.iter().any(|case| engine.runs(case)));
    ensure!(!engines.is_empty(), "none of these engines runs any of these cases");
    let threads = NonZeroUsize::get(launcher.threads);
    let (peak, disturbed) = usage::watch(std::process::id(), || himada_core::Peak::measure_flops(threads));
    if disturbed {
        eprintln!("warning: other programs are running, so the peak may read low and the shares of it high");
    }
    let table = Table { engines, threads, peak };
    let mut text = String::new();
    let mut show = |part: String| {
        text += &part;
        print(&part)
    };
    show(table.head())?;
    let mut rows = Vec::new();
    for case in cases {
        let row = measure(case, &table.engines, &launcher, &schedule)?;
        show(table.lines(&row))?;
        rows.push(row);
    }
    show(table.means(&rows))?;
    if rows.iter().flat_map(|row| &row.figures).any(|figures| figures.disturbed) {
        show("\nOther programs were running during every turn of a time marked ?, so it is too high.\n".into())?;
    }

    save(markdown, &text)?;
    save(svg, &chart::svg(&table.engines, &rows))?;
    let faults: Vec<_> = rows.iter().flat_map(|row| &row.faults).map(String::as_str).collect();
    ensure!(faults.is_empty(), "the engines disagree:\n{}", faults.join("\n"));
    Ok(())
}
