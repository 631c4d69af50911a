//! `cargo xtask cross`: the tests of the library crates on CPUs that this machine is not, under qemu-user.
//!
//! The build is the dev profile, so debug assertions and overflow checks are on. Each CPU runs the
//! tier that the probe picks for it, and an instruction that it lacks ends the run.

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

const PACKAGES: [&str; 3] = ["himada-core", "himada-kernels", "himada-tensor"];

/// Tests with one of these in their name start their own binary again, which would leave the emulator.
const RESTARTING_TESTS: [&str; 2] = ["every_tier", "restarted::"];

/// An emulated CPU.
#[derive(Clone, Copy, Debug, ValueEnum)]
enum Cpu {
    /// AArch64 with NEON alone (Cortex-A72).
    Neon,
    /// x86-64 with AVX2 but no AVX-512 (Haswell).
    Avx2,
    /// x86-64 without AVX (Nehalem), which gets the scalar tier.
    NoAvx,
}

impl Cpu {
    /// The architecture, as Rust, GCC and qemu all spell it, and qemu's name for the model.
    fn model(self) -> (&'static str, &'static str) {
        match self {
            Self::Neon => ("aarch64", "cortex-a72"),
            // Without `check=off`, qemu warns of the system features that user mode has no use for.
            Self::Avx2 => ("x86_64", "Haswell,check=off"),
            Self::NoAvx => ("x86_64", "Nehalem,check=off"),
        }
    }
}

#[derive(Args)]
pub struct Cross {
    /// The CPUs to emulate [default: all].
    #[arg(long, value_delimiter = ',')]
    cpu: Vec<Cpu>,
    /// A Rust installation that has the other architecture's standard library, if the current one has not.
    #[arg(long, value_name = "DIR")]
    toolchain: Option<PathBuf>,
    /// Arguments for the test binaries, such as a filter.
    #[arg(last = true)]
    arguments: Vec<String>,
}

fn require(program: &str, package: &str) -> Result<()> {
    let found = Command::new(program).arg("--version").stdout(Stdio::null()).status().is_ok();
    ensure!(found, "cannot start {program}; on Debian it is in the package {package}");
    Ok(())
}

impl Cross {
    pub fn run(self) -> Result<ExitCode> {
        ensure!(cfg!(target_os = "linux"), "qemu-user needs a Linux host");
        let cpus = if self.cpu.is_empty() { Cpu::value_variants() } else { &self.cpu };
        // A missing tool is reported before the first long build.
        let commands = cpus.iter().map(|&cpu| self.command(cpu)).collect::<Result<Vec<_>>>()?;
        let outcomes = commands.into_iter().map(|mut command| Ok(command.status()?.success()));
        let passed = outcomes.collect::<Result<Vec<_>>>().context("cannot start cargo")?;
        Ok(crate::summarize(cpus.iter().map(|cpu| cpu.model().1.trim_end_matches(",check=off")).zip(passed)))
    }

    fn command(&self, cpu: Cpu) -> Result<Command> {
        let (architecture, model) = cpu.model();
        let (target, emulator) = (format!("{architecture}-unknown-linux-gnu"), format!("qemu-{architecture}"));
        let setting = |name: &str| format!("CARGO_TARGET_{}_{name}", target.to_uppercase().replace('-', "_"));
        require(&emulator, "qemu-user")?;

        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["test", "--tests", "--no-fail-fast"]).args(PACKAGES.iter().flat_map(|name| ["--package", name]));
        cargo.env(setting("RUNNER"), format!("{emulator} -cpu {model}")).env_remove("HIMADA_ISA");
        if architecture != std::env::consts::ARCH {
            let system = format!("{architecture}-linux-gnu");
            require(&format!("{system}-gcc"), &format!("gcc-{}", system.replace('_', "-")))?;
            cargo.args(["--target", &target]).env(setting("LINKER"), format!("{system}-gcc"));
            cargo.env("QEMU_LD_PREFIX", format!("/usr/{system}"));
            if let Some(toolchain) = &self.toolchain {
                let library = toolchain.join("lib/rustlib").join(&target);
                ensure!(library.is_dir(), "there is no standard library at {}", library.display());
                cargo.env("RUSTC", std::path::absolute(toolchain.join("bin/rustc"))?);
            }
        }
        cargo.arg("--").args(RESTARTING_TESTS.iter().flat_map(|name| ["--skip", name])).args(&self.arguments);
        Ok(cargo)
    }
}
