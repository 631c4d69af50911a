//! A tuning run: check every candidate on every case, race those that are right, and put the winners in force.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use himada_core::{PowerMode, config};
use himada_kernels::queue::Pause;

use super::case::{Bench, Case};
use super::race::{Verdict, race};
use super::{Candidate, Outcome, Power, Rejection, Report, dispatch, standard};
use crate::{DType, Result};

/// What a frugal candidate's time counts for in the low power mode. It is a policy, not a measurement.
const FRUGAL_WEIGHT: f64 = 0.8;

/// Tunes on common shapes, in f32 and in the dtype of each registered kernel.
pub fn optimize() -> Result<Report> {
    Tuner::standard()?.run(|_| ())
}

/// Runs `step` once, and tunes on the shapes and strides of the float products and convolutions in it.
pub fn optimize_step(step: impl FnOnce()) -> Result<Report> {
    Tuner::for_step(step).run(|_| ())
}

/// The cases of a tuning run, for a caller that wants to show its progress.
#[derive(Debug)]
pub struct Tuner(Vec<Case>);

impl Tuner {
    /// The cases of [`optimize`].
    pub fn standard() -> Result<Self> {
        let candidates = dispatch::candidates();
        let is_wanted =
            |&dtype: &DType| dtype == DType::F32 || candidates.iter().any(|other| other.dtype == Some(dtype));
        Ok(Self::of(standard::cases(&DType::ALL.into_iter().filter(is_wanted).collect::<Vec<_>>())?))
    }

    /// The cases of [`optimize_step`].
    pub fn for_step(step: impl FnOnce()) -> Self {
        Self::of(dispatch::calls_of(step))
    }

    /// The first case of each class.
    fn of(mut cases: Vec<Case>) -> Self {
        let mut classes = HashSet::new();
        cases.retain(|case| {
            let has_work = !case.inputs.iter().chain([&case.out]).any(|layout| layout.is_empty());
            case.dtype.is_float() && has_work && classes.insert(case.signature().class())
        });
        Self(cases)
    }

    /// The number of classes.
    pub fn classes(&self) -> usize {
        self.0.len()
    }

    /// Tunes each class, and tells `progress` about it. The choices are in force when this returns.
    pub fn run(self, mut progress: impl FnMut(&Outcome)) -> Result<Report> {
        // Timings must have the cores to themselves.
        let _pause = Pause::start();
        let (mut report, mut candidates) = (Report::default(), dispatch::candidates());
        // Users' kernels are checked on every case first, so that one which is wrong anywhere wins nowhere.
        for case in &self.0 {
            if candidates.iter().any(|candidate| candidate.dtype.is_some() && candidate.supports(case.signature())) {
                check(&mut Bench::new(case.clone())?, &mut candidates, true, &mut report.rejections)?;
            }
        }
        for case in self.0 {
            let (class, mut bench, mut field) = (case.signature().class(), Bench::new(case)?, candidates.clone());
            let default = class.default_name();
            field.retain(|candidate| candidate.supports(bench.case.signature()) && candidate.name != default);
            check(&mut bench, &mut field, false, &mut report.rejections)?;
            let Verdict { winner, seconds } = time(&mut bench, &field)?;
            let chosen = winner.checked_sub(1).map_or(&default, |winner| &field[winner].name).clone();
            let [before, after] = seconds.map(Duration::from_secs_f64);
            let outcome = Outcome { class: class.to_string(), default, chosen, before, after };
            progress(&outcome);
            report.outcomes.push(outcome);
        }
        dispatch::change_choices(|choices| report.apply(choices));
        Ok(report)
    }
}

/// Takes out of `field` those of the users' candidates, or of Himada's, that are wrong on `bench`.
fn check(bench: &mut Bench, field: &mut Vec<Arc<Candidate>>, users: bool, rejected: &mut Vec<Rejection>) -> Result<()> {
    for candidate in field.clone().iter().filter(|candidate| candidate.dtype.is_some() == users) {
        if candidate.supports(bench.case.signature())
            && let Some(fault) = bench.fault(candidate)?
        {
            rejected.push(Rejection { candidate: candidate.name.clone(), fault });
            field.retain(|other| !Arc::ptr_eq(other, candidate));
        }
    }
    Ok(())
}

/// Races the default, as number 0, against `field`.
fn time(bench: &mut Bench, field: &[Arc<Candidate>]) -> Result<Verdict> {
    let weight = |candidate: &Arc<Candidate>| match (candidate.power, config().power) {
        (Power::Frugal, PowerMode::Low) => FRUGAL_WEIGHT,
        _ => 1.0,
    };
    let weights: Vec<_> = [1.0].into_iter().chain(field.iter().map(weight)).collect();
    bench.with_call(|mut call| {
        let mut outcome = Ok(());
        let verdict = race(&weights, &mut |number| {
            let call = super::Call { out: call.out.reborrow(), ..call };
            let result = if number == 0 { call.run_default() } else { (field[number - 1].kernel)(call) };
            if result.is_err() {
                outcome = result;
            }
        });
        outcome.map(|()| verdict)
    })?
}
