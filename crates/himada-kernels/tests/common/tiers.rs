//! Runs a test binary again under other settings, which are fixed for the life of a process.

use std::process::Command;

use himada_core::Isa;

/// Runs the tests whose names have `filter` and lack `every_tier` with these variables, and returns what they print.
pub fn rerun(filter: &str, variables: &[(&str, &str)]) -> String {
    let output = Command::new(std::env::current_exe().unwrap())
        .args([filter, "--show-output", "--skip", "every_tier"])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && !text.contains(" 0 passed"), "{variables:?}: {text}");
    text
}

/// Runs every test whose name lacks `every_tier` on each tier, and checks that the line starting with
/// `digest` that the test `digest_test` prints does not depend on the thread count.
pub fn rerun_on_every_tier(digest_test: &str) {
    for isa in Isa::available() {
        let digests = [("1", digest_test), ("2", digest_test), ("5", "")].map(|(threads, filter)| {
            let text = rerun(filter, &[("HIMADA_ISA", isa.name()), ("HIMADA_THREADS", threads)]);
            text.lines().find(|line| line.starts_with("digest")).unwrap().to_owned()
        });
        assert!(digests.iter().all(|digest| *digest == digests[0]), "{isa:?}: {digests:?}");
    }
}
