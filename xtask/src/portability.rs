//! `cargo xtask portability`: type-checks the library crates for systems that this machine is not.

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Args;

use crate::LIBRARIES;

const TARGETS: [&str; 3] = ["wasm32-unknown-unknown", "x86_64-pc-windows-msvc", "aarch64-apple-darwin"];

#[derive(Args)]
pub struct Portability {
    /// The targets to check.
    #[arg(long, value_delimiter = ',', default_values = TARGETS)]
    target: Vec<String>,
    /// A Rust installation that has their standard libraries, if the current one has not.
    #[arg(long, value_name = "DIR")]
    toolchain: Option<PathBuf>,
}

impl Portability {
    pub fn run(self) -> Result<ExitCode> {
        let passed = self.target.iter().map(|target| self.check(target)).collect::<Result<Vec<_>>>()?;
        Ok(crate::summarize(self.target.iter().map(String::as_str).zip(passed)))
    }

    fn check(&self, target: &str) -> Result<bool> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["check", "--locked", "--target", target, "--features", "himada-burn/ir"]);
        cargo.args(LIBRARIES.iter().flat_map(|name| ["--package", name]));
        if let Some(toolchain) = &self.toolchain {
            cargo.env("RUSTC", std::path::absolute(toolchain.join("bin/rustc"))?);
        }
        Ok(cargo.status().context("cannot start cargo")?.success())
    }
}
