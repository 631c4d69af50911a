//! `cargo xtask`: the development tasks.
//!
//! A task that needs Burn is a package of its own under `xtask/`, which this launcher builds and runs,
//! so that no task waits for another's dependencies to compile.

mod cross;
mod install;
mod portability;

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::{Args, Parser};

const LIBRARIES: [&str; 4] = ["himada-core", "himada-kernels", "himada-tensor", "himada-burn"];

/// Development tasks of Himada.
#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Check every op and gradient against a reference, in every setting that this machine can run.
    Conformance(Forwarded),
    /// Time whole training steps and inference on Himada and its peers.
    Bench(Forwarded),
    /// Run the kernel and tensor tests on other CPUs, under qemu-user.
    Cross(cross::Cross),
    /// Type-check the library crates for wasm32, Windows and macOS.
    Portability(portability::Portability),
    /// Train in new projects that take Himada from the last commit and from its packages, and install the command.
    InstallCheck,
}

/// Arguments that the task's own package parses, `--help` among them.
#[derive(Args)]
#[command(disable_help_flag = true)]
struct Forwarded {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Forwarded {
    /// Builds `package` with the Cargo profile `profile` and runs it.
    fn to(self, package: &str, profile: &str) -> Result<ExitCode> {
        let status = Command::new(env!("CARGO"))
            .args(["run", "--package", package, "--profile", profile, "--"])
            .args(self.arguments)
            .status()
            .context("cannot start cargo")?;
        Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Prints whether each part of a task passed. The task fails if any did not.
fn summarize<'a>(parts: impl Iterator<Item = (&'a str, bool)>) -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    for (name, passed) in parts {
        println!("{name:<28}{}", if passed { "passed" } else { "FAILED" });
        if !passed {
            code = ExitCode::FAILURE;
        }
    }
    code
}

fn main() -> Result<ExitCode> {
    match Task::parse() {
        // The dev profile keeps the debug assertions and overflow checks of the code under test.
        Task::Conformance(arguments) => arguments.to("himada-conformance", "dev"),
        Task::Bench(arguments) => arguments.to("himada-bench", "release"),
        Task::Cross(task) => task.run(),
        Task::Portability(task) => task.run(),
        Task::InstallCheck => install::run().map(|()| ExitCode::SUCCESS),
    }
}
