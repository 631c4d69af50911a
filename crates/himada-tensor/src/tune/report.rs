//! What a tuning run found.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use himada_core::{Choices, StoreError, TuningStore};

/// The result for one class of calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The class, as the stored profile names it.
    pub class: String,
    /// The candidate that runs without tuning.
    pub default: String,
    /// The candidate that runs from now on.
    pub chosen: String,
    /// The time of a call by the default.
    pub before: Duration,
    /// The time of a call by the chosen candidate.
    pub after: Duration,
}

/// A candidate that gave a wrong result. If it is a user's, it is chosen for no class of the run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// Its name.
    pub candidate: String,
    /// What it did, and on which shapes.
    pub fault: String,
}

/// The choices of a tuning run, which are in force. It prints as a table of those that are not the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "the choices last only for this process, unless they are saved"]
pub struct Report {
    /// One for each class that was tuned.
    pub outcomes: Vec<Outcome>,
    /// The candidates that were wrong.
    pub rejections: Vec<Rejection>,
}

impl Report {
    /// Adds the choices to the stored profile, which later processes follow, and returns its path.
    pub fn save(&self) -> Result<PathBuf, StoreError> {
        let store = TuningStore::locate()?;
        store.update(|choices| self.apply(choices))?;
        Ok(store.path().into())
    }

    pub(super) fn apply(&self, choices: &mut Choices) {
        for Outcome { class, default, chosen, .. } in &self.outcomes {
            if chosen == default {
                choices.remove(class)
            } else {
                choices.insert(class.clone(), chosen.clone())
            };
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let changed: Vec<_> = self.outcomes.iter().filter(|outcome| outcome.chosen != outcome.default).collect();
        if let Some(width) = changed.iter().map(|outcome| outcome.class.len()).max() {
            writeln!(f, "{:width$}  {:>10}  {:>10}  {:>6}  Chosen", "Class", "Before, µs", "After, µs", "Gain")?;
            for Outcome { class, chosen, before, after, .. } in &changed {
                let [before, after] = [before, after].map(|time| time.as_secs_f64() * 1e6);
                writeln!(f, "{class:width$}  {before:10.2}  {after:10.2}  {:5.2}x  {chosen}", before / after)?;
            }
        }
        for Rejection { candidate, fault } in &self.rejections {
            writeln!(f, "Rejected {candidate:?}: {fault}")?;
        }
        write!(f, "{} of {} classes keep their default.", self.outcomes.len() - changed.len(), self.outcomes.len())
    }
}
