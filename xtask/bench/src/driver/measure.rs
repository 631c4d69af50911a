//! Measuring one case on every engine, and checking that they compute the same thing.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use himada_bench::{Case, Loaded, Request};
use serde::Serialize;

use crate::engine::{Engine, Launcher, Suite};
use crate::worker::{Turn, Worker};

/// How far two backends' results may differ, as a share of the largest. AdamW's first updates have the
/// same size however small the gradient, so they magnify rounding far beyond f32's own precision.
const TOLERANCE: f32 = 2e-3;

/// An engine whose timed steps add up to this many seconds sits out the remaining rounds.
const PATIENCE: f64 = 5.0;

/// How long each case is timed.
#[derive(Args)]
pub struct Schedule {
    /// How many turns each engine gets. The median step of its best turn counts.
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// The length of a turn, which has one step at least.
    #[arg(long, default_value_t = 150, value_name = "MILLISECONDS")]
    turn: u64,
}

/// One engine's figures for one case.
pub struct Figures {
    pub engine: Engine,
    pub seconds: f64,
    /// Whether other programs ran during every turn.
    pub disturbed: bool,
    pub peak_bytes: Option<u64>,
}

impl Figures {
    /// Those of `engine`, if it ran.
    pub fn of(all: &[Self], engine: Engine) -> Option<&Self> {
        all.iter().find(|figures| figures.engine == engine)
    }

    /// The time of `peer` over that of `base`, if both ran.
    pub fn ratio(all: &[Self], peer: Engine, base: Engine) -> Option<f64> {
        Some(Self::of(all, peer)?.seconds / Self::of(all, base)?.seconds)
    }
}

/// All that was found for one case.
pub struct Row {
    pub case: Case,
    pub figures: Vec<Figures>,
    /// A line for each engine that disagrees.
    pub faults: Vec<String>,
}

impl Row {
    pub fn ratio(&self, peer: Engine, base: Engine) -> Option<f64> {
        Figures::ratio(&self.figures, peer, base)
    }
}

pub fn measure(case: Case, engines: &[Engine], launcher: &Launcher, schedule: &Schedule) -> Result<Row> {
    let workers =
        engines.iter().filter(|engine| engine.runs(&case)).map(|&engine| launcher.start(engine, Suite::Models));
    let (figures, faults) = compare(&case.name, &case, &mut workers.collect::<Result<Vec<_>>>()?, TOLERANCE, schedule)?;
    Ok(Row { case, figures, faults })
}

/// Times `case` on each worker. Also gives a line for each whose results are not within `tolerance` of the first's.
pub fn compare<'a>(
    name: &str,
    case: &impl Serialize,
    workers: impl IntoIterator<Item = &'a mut Worker>,
    tolerance: f32,
    schedule: &Schedule,
) -> Result<(Vec<Figures>, Vec<String>)> {
    let mut runs = Vec::new();
    let mut evidence: Vec<(Engine, Loaded)> = Vec::new();
    for worker in workers {
        let loaded = worker.ask(&Request::Load(case)).with_context(|| format!("cannot load {name}"))?;
        evidence.push((worker.engine, loaded));
        runs.push((worker.engine, worker, Vec::new()));
    }
    let length = Duration::from_millis(schedule.turn);
    for _ in 0..schedule.rounds.get() {
        for (_, worker, turns) in &mut runs {
            if turns.iter().map(|turn: &Turn| turn.seconds).sum::<f64>() < PATIENCE {
                turns.push(worker.time(length).with_context(|| format!("cannot time {name}"))?);
            }
        }
    }
    let figures = runs.into_iter().map(|(engine, worker, turns)| Figures {
        engine,
        seconds: turns.iter().map(|turn| turn.seconds).fold(f64::INFINITY, f64::min),
        disturbed: turns.iter().all(|turn| turn.disturbed),
        peak_bytes: worker.peak_bytes(),
    });
    let figures = figures.collect();
    // All are held against the first Burn backend, itself included, which fails if its results are not finite.
    let reference = evidence.iter().min_by_key(|(_, loaded)| loaded.results.is_empty());
    let faults = evidence.iter().filter_map(|(engine, loaded)| {
        let (base, expected) = reference?;
        let difference = difference(expected, loaded, tolerance)?;
        Some(format!("{name}: {} and {} {difference}", base.title(), engine.title()))
    });
    Ok((figures, faults.collect()))
}

fn difference(a: &Loaded, b: &Loaded, tolerance: f32) -> Option<String> {
    if a.parameters != b.parameters {
        return Some(format!("have {} and {} parameters", a.parameters, b.parameters));
    }
    let limit = tolerance * a.results.iter().flatten().fold(0.0, |largest, x| x.abs().max(largest));
    let values = |loaded: &Loaded| loaded.results.iter().map(|x| x.unwrap_or(f32::NAN)).collect::<Vec<_>>();
    let close = |(x, y): &(f32, f32)| (x - y).abs() <= limit;
    let (index, (x, y)) = values(a).into_iter().zip(values(b)).enumerate().find(|(_, pair)| !close(pair))?;
    Some(format!("give {x} and {y} as result {index}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rounding_passes_for_agreement() {
        let loaded = |parameters, last| Loaded { parameters, results: vec![Some(2.0), last] };
        let difference = |a: &Loaded, b: &Loaded| difference(a, b, TOLERANCE);
        let expected = loaded(7, Some(1.0));
        assert_eq!(difference(&expected, &loaded(7, Some(1.0001))), None);
        assert_eq!(difference(&expected, &loaded(7, Some(1.01))).unwrap(), "give 1 and 1.01 as result 1");
        assert_eq!(difference(&expected, &loaded(7, None)).unwrap(), "give 1 and NaN as result 1");
        assert_eq!(difference(&expected, &loaded(8, Some(1.0))).unwrap(), "have 7 and 8 parameters");
    }
}
