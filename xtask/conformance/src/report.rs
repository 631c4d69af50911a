//! What a run prints.

use himada_core::Isa;

use crate::cases::Case;
use crate::check::Sweep;
use crate::program::names;
use crate::reference::EXCEPTIONS;
use crate::workers::THREADS;

/// Prints the verdicts: for each case, its mismatch if it has one.
pub fn print(sweep: &Sweep, verdicts: &[(&Case, Option<String>)]) {
    let ran = |method: &String| verdicts.iter().any(|(case, _)| case.name == *method);
    for exception in EXCEPTIONS {
        let methods: Vec<_> = names(exception.methods).into_iter().filter(ran).collect();
        if !methods.is_empty() {
            println!("Plain reference, as NdArray {}:\n    {}", exception.reason, methods.join(" "));
        }
    }

    println!("\n{:<14}{:>7}{:>8}{:>12}", "family", "cases", "trials", "mismatches");
    let families = verdicts.chunk_by(|(a, _), (b, _)| a.family == b.family).map(|rows| (rows[0].0.family, rows));
    for (family, rows) in families.chain([("all", verdicts)]) {
        let trials: usize = rows.iter().map(|(case, _)| sweep.trials_of(case)).sum();
        let mismatches = rows.iter().filter(|(_, mismatch)| mismatch.is_some()).count();
        println!("{family:<14}{:>7}{trials:>8}{mismatches:>12}", rows.len());
    }

    let tiers = |ran| {
        Isa::ALL
            .into_iter()
            .filter(|isa| sweep.tiers.contains(isa) == ran)
            .map(Isa::name)
            .collect::<Vec<_>>()
            .join(", ")
    };
    println!("\nSeed {}. Each trial ran with {THREADS:?} threads, fusion on and off, on: {}.", sweep.seed, tiers(true));
    println!("Not run: {}.", tiers(false));

    for (case, mismatch) in verdicts {
        if let Some(mismatch) = mismatch {
            let Sweep { seed, trials, .. } = sweep;
            let release = if sweep.burn_0_22 { " --burn-0.22" } else { "" };
            println!(
                "\nMISMATCH in {0} (cargo xtask conformance {0} --seed {seed} --trials {trials}{release})",
                case.name
            );
            println!("  smallest program found:\n{mismatch}");
        }
    }
}
