//! The command as its user sees it: a verdict, an exit status, and a mismatch that can be acted on.

use std::process::Command;

/// Whether the run passed, and all that it printed.
fn conformance(arguments: &[&str]) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_himada-conformance")).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_short_sweep_of_every_case_passes() {
    let (passed, report) = conformance(&["--trials", "4"]);
    assert!(passed, "{report}");
}

#[test]
fn a_planted_wrong_result_fails_with_its_seed_and_a_small_input() {
    let (passed, report) = conformance(&["float_floor", "--seed", "7", "--plant"]);
    assert!(!passed, "{report}");
    assert!(report.contains("MISMATCH in float_floor (cargo xtask conformance float_floor --seed 7"), "{report}");
    assert!(report.contains("at 16 instead of"), "{report}");
}

#[test]
fn a_worker_that_dies_is_a_mismatch() {
    let (passed, report) = conformance(&["bool_not_equal_elem", "--runner", "true"]);
    assert!(!passed && report.contains("the process died"), "{report}");
}

#[test]
fn a_filter_that_matches_nothing_is_an_error() {
    let (passed, report) = conformance(&["no_such_op"]);
    assert!(!passed && report.contains("no case or family"), "{report}");
}
