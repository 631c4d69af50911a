//! The engines that are compared, and how each one's worker is built and started.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use himada_bench::Case;

use crate::worker::Worker;

/// This package's folder.
const HOME: &str = env!("CARGO_MANIFEST_DIR");

/// The workers' packages, and the root package, whose examples and benchmarks then share their dependencies.
/// All are always selected, because another selection would mean other features, and so another build of Burn.
const PACKAGES: [&str; 3] = ["himada", "himada-bench-worker", "himada-bench-himada"];

/// How Himada, rayon, matrixmultiply, OpenMP and the BLAS libraries are told their thread count.
const THREAD_VARIABLES: [&str; 6] = [
    "HIMADA_THREADS",
    "RAYON_NUM_THREADS",
    "MATMUL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
];

/// Settings that keep OpenBLAS from choosing its best kernels.
const HANDICAPS: [&str; 2] = ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Engine {
    Himada,
    Flex,
    NdArray,
    PyTorch,
    Onnx,
    #[value(name = "himada-0.22")]
    Himada22,
    #[value(name = "flex-0.22")]
    Flex22,
}

impl Engine {
    pub fn title(self) -> &'static str {
        match self {
            Self::Himada => "Himada",
            Self::Flex => "Flex",
            Self::NdArray => "NdArray",
            Self::PyTorch => "PyTorch",
            Self::Onnx => "ONNX Runtime",
            Self::Himada22 => "Himada 0.22",
            Self::Flex22 => "Flex 0.22",
        }
    }

    pub fn runs(self, case: &Case) -> bool {
        self != Self::Onnx || !case.training
    }

    /// The Cargo target that is a Burn backend's worker.
    fn example(self, suite: Suite) -> Option<&'static str> {
        match (self, suite) {
            (Self::Himada, Suite::Models) => Some("bench-himada"),
            (Self::Himada, Suite::Ops) => Some("ops-himada"),
            (Self::Flex, Suite::Models) => Some("bench-flex"),
            (Self::Flex, Suite::Ops) => Some("ops-flex"),
            (Self::NdArray, Suite::Models) => Some("bench-ndarray"),
            (Self::Himada22, Suite::Models) => Some("bench-himada-0_22"),
            (Self::Flex22, Suite::Models) => Some("bench-flex-0_22"),
            _ => None,
        }
    }

    /// The manifest of a worker on Burn 0.22, which is outside this workspace.
    fn manifest(self) -> Option<&'static str> {
        match self {
            Self::Himada22 => Some("../../burn-0.22/bench/Cargo.toml"),
            Self::Flex22 => Some("flex-0.22/Cargo.toml"),
            _ => None,
        }
    }

    /// The argument that makes the Python worker this engine.
    fn runtime(self, suite: Suite) -> Option<&'static str> {
        match (self, suite) {
            (Self::PyTorch, Suite::Models) => Some("pytorch"),
            (Self::PyTorch, Suite::Ops) => Some("ops"),
            (Self::Onnx, Suite::Models) => Some("onnx"),
            _ => None,
        }
    }
}

/// What is timed. Each has workers of its own, so that neither waits for the other's code to compile.
#[derive(Clone, Copy)]
pub enum Suite {
    Models,
    Ops,
}

/// Where the workers are, and what they are all given.
#[derive(Args)]
pub struct Launcher {
    /// A Python that has torch, and for inference onnx and onnxruntime.
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
    /// The threads that each engine may use.
    #[arg(long, default_value_t = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN))]
    pub threads: NonZeroUsize,
    /// Build nothing, and take each Burn worker from the first of these folders that has it.
    #[arg(long, value_name = "FOLDER", value_delimiter = ',')]
    workers: Vec<PathBuf>,
}

impl Launcher {
    /// Builds the workers of `engines`, and returns the engines. If none is named, they are all that can run without
    /// a build of Burn 0.22.
    pub fn prepare(&self, mut engines: Vec<Engine>, suite: Suite) -> Result<Vec<Engine>> {
        let can_run =
            |engine: &Engine| engine.example(suite).or(self.python.as_ref().and(engine.runtime(suite))).is_some();
        ensure!(
            engines.iter().all(can_run),
            "PyTorch and ONNX Runtime need --python, and only Himada, Flex and PyTorch time ops"
        );
        if engines.is_empty() {
            engines = Engine::value_variants().iter().copied().filter(can_run).collect();
            engines.retain(|engine| engine.manifest().is_none());
        }
        if self.workers.is_empty() {
            build(&engines, suite)?;
        }
        Ok(engines)
    }

    pub fn start(&self, engine: Engine, suite: Suite) -> Result<Worker> {
        let mut command = match engine.example(suite) {
            Some(example) => Command::new(self.find(example)?),
            None => {
                let mut python = Command::new(self.python.as_ref().context("no --python was given")?);
                let runtime = engine.runtime(suite).context("this engine has no worker")?;
                python.arg("-B").arg(format!("{HOME}/python/worker.py")).args([runtime, &self.threads.to_string()]);
                python
            }
        };
        command.envs(THREAD_VARIABLES.map(|name| (name, self.threads.to_string())));
        for name in HANDICAPS {
            command.env_remove(name);
        }
        Worker::start(engine, command)
    }

    fn find(&self, example: &str) -> Result<PathBuf> {
        let built = [std::env::current_exe()?.with_file_name("examples")];
        let folders = if self.workers.is_empty() { &built[..] } else { &self.workers };
        let mut paths =
            folders.iter().map(|folder| folder.join(example).with_extension(std::env::consts::EXE_EXTENSION));
        paths.find(|path| path.exists()).with_context(|| format!("{example} is in none of {folders:?}"))
    }
}

/// Builds the workers of the Burn backends among `engines`, into the folder of this executable.
fn build(engines: &[Engine], suite: Suite) -> Result<()> {
    let executable = std::env::current_exe()?;
    let target = executable.ancestors().nth(2).context("this executable is not in a target folder")?;
    let cargo = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO"));
        command.current_dir(HOME).args(["build", "--release", "--target-dir"]).arg(target).args(arguments);
        ensure!(command.status().context("cannot start cargo")?.success(), "the workers did not build");
        Ok(())
    };
    let mut own = Vec::new();
    for engine in engines {
        match (engine.example(suite), engine.manifest()) {
            (Some(example), Some(manifest)) => cargo(&["--manifest-path", manifest, "--example", example])?,
            (Some(example), None) => own.extend(["--example", example]),
            (None, _) => {}
        }
    }
    if !own.is_empty() {
        own.extend(PACKAGES.iter().flat_map(|package| ["--package", package]));
        own.extend(["--features", "himada-bench-worker/ndarray-simd"]);
        cargo(&own)?;
    }
    Ok(())
}
