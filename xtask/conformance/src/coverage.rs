//! Finds the methods of Burn's op traits that no case calls, so that a new one cannot go untested.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cases::Case;

/// The files that declare the op traits, under `src/backend/ops` of burn-backend.
const TRAIT_FILES: [&str; 7] = [
    "tensor.rs",
    "int_tensor.rs",
    "bool_tensor.rs",
    "qtensor.rs",
    "activation.rs",
    "transaction.rs",
    "modules/base.rs",
];

/// The number of trait methods, or an error that lists those without a case.
pub fn check(cases: &[Case]) -> Result<usize> {
    let sources = burn_backend_folder()?.join("src/backend/ops");
    let mut methods = BTreeSet::new();
    for file in TRAIT_FILES.map(|file| sources.join(file)) {
        let source = std::fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let body = source.lines().skip_while(|line| !line.starts_with("pub trait ")).take_while(|&line| line != "}");
        let declared = body.filter_map(|line| line.strip_prefix("    fn ")?.split(['(', '<']).next());
        let before = methods.len();
        methods.extend(declared.map(str::to_owned));
        ensure!(methods.len() > before, "found no trait method in {}", file.display());
    }
    let missing: Vec<_> = methods.iter().filter(|&method| cases.iter().all(|case| case.name != *method)).collect();
    ensure!(missing.is_empty(), "these trait methods have no case: {missing:?}");
    Ok(methods.len())
}

fn burn_backend_folder() -> Result<PathBuf> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--filter-platform=host-tuple"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .context("cannot start cargo")?;
    ensure!(output.status.success(), "cargo metadata failed: {}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let package =
        metadata["packages"].as_array().into_iter().flatten().find(|package| package["name"] == "burn-backend");
    let manifest = package.and_then(|package| package["manifest_path"].as_str());
    Ok(manifest.and_then(|path| Path::new(path).parent()).context("cargo does not know burn-backend")?.into())
}
