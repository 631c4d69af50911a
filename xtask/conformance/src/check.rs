//! Runs the trials of a case in every worker, judges them, and shrinks a mismatch.

use anyhow::{Result, anyhow};
use burn_backend::TensorData;
use himada_core::Isa;

use crate::array::{Array, Num};
use crate::cases::Case;
use crate::draw::Trial;
use crate::program::Step;
use crate::reference;
use crate::tolerance::Tolerance;
use crate::wire::{Outcome, catching};
use crate::workers::{Settings, Workers};

/// How many programs of each size the search for a smaller mismatch tries.
const SHRINK_ATTEMPTS: usize = 60;

/// What decides the trials of a run.
pub struct Sweep {
    pub seed: u64,
    pub trials: usize,
    pub tiers: Vec<Isa>,
    /// Whether to corrupt one element of long results, to show that the checks can fail.
    pub plant: bool,
    /// Whether the workers are on Burn 0.22.
    pub burn_0_22: bool,
}

impl Sweep {
    /// The number of trials of `case`.
    pub fn trials_of(&self, case: &Case) -> usize {
        self.trials * case.weight
    }

    /// Describes the smallest mismatch that `case` is found to have, if it has one.
    pub fn check(&self, case: &Case, workers: &mut Workers) -> Result<Option<String>> {
        let sweep = (0..self.trials_of(case)).map(|index| (index, case.budgets[index % case.budgets.len()]));
        let Some((budget, mismatch)) = self.first_mismatch(case, workers, sweep)? else { return Ok(None) };
        let budgets = (0..budget.ilog2()).map(|bits| 1 << bits);
        let smaller = budgets.flat_map(|budget| (0..SHRINK_ATTEMPTS).map(move |index| (index, budget)));
        Ok(Some(self.first_mismatch(case, workers, smaller)?.map_or(mismatch, |(_, mismatch)| mismatch)))
    }

    fn first_mismatch(
        &self,
        case: &Case,
        workers: &mut Workers,
        trials: impl Iterator<Item = (usize, usize)>,
    ) -> Result<Option<(usize, String)>> {
        for (index, budget) in trials {
            let trial = catching(|| case.draw(self.seed, index, budget, self.burn_0_22))
                .map_err(|fault| anyhow!("drawing {} {fault}", case.name))?;
            let mut outcomes = workers.run(&trial.program)?;
            if self.plant {
                outcomes.iter_mut().flat_map(|(_, outcome)| outcome.iter_mut().flatten()).for_each(corrupt);
            }
            if let Err(fault) = judge(&trial, &outcomes) {
                return Ok(Some((budget, format!("{}  {fault}", trial.program))));
            }
        }
        Ok(None)
    }
}

/// Spoils the 17th element, as a kernel with a wrong tail would.
fn corrupt(data: &mut TensorData) {
    let mut array = Array::from(&*data);
    if let Some(value) = array.values.get_mut(16) {
        *value = Num::Int((value.float() == 0.0).into()).to(array.dtype);
        *data = array.to_data();
    }
}

fn judge(trial: &Trial, outcomes: &[(Settings, Outcome)]) -> Result<(), String> {
    let arrays = |results: &[TensorData]| results.iter().map(Array::from).collect::<Vec<_>>();
    let expected = trial.tolerance.map(|_| catching(|| reference::expect(&trial.program))).transpose();
    let expected = expected.map_err(|fault| format!("the reference {fault}"))?;
    let mut passed: Vec<(Settings, &[TensorData])> = vec![];
    for &(settings, ref outcome) in outcomes {
        let results = outcome.as_deref().map_err(|fault| format!("with {settings}: {fault}"))?;
        let twin = passed
            .iter()
            .find(|(other, _)| other.isa == settings.isa && (other.fusion == settings.fusion || trial.elementwise));
        match (twin, trial.tolerance.zip(expected.as_ref())) {
            // NaNs may differ in sign and payload, so bytes that differ are not yet a mismatch.
            (Some(&(other, theirs)), _) if theirs != results => Tolerance::Ulps(0)
                .check(&arrays(results), &arrays(theirs))
                .map_err(|fault| format!("with {settings}, against {other}: {fault}"))?,
            (None, Some((tolerance, expected))) if passed.iter().all(|&(_, theirs)| theirs != results) => {
                let mut actual = arrays(results);
                if trial.program.differentiate {
                    let inputs = trial.program.steps.iter().filter_map(Step::float_input);
                    actual = reference::slopes(&actual, inputs).map_err(|fault| format!("with {settings}: {fault}"))?;
                }
                tolerance.check(&actual, expected).map_err(|fault| format!("with {settings}: {fault}"))?;
            }
            _ => {}
        }
        passed.push((settings, results));
    }
    Ok(())
}
