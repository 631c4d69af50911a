//! The driver's end of a worker process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use himada_bench::Request;
use serde::de::DeserializeOwned;

use crate::engine::Engine;

/// A running worker. It ends when this is dropped.
pub struct Worker {
    engine: Engine,
    process: Child,
    answers: BufReader<ChildStdout>,
    /// What it held before any request, which for Python is mostly libraries.
    idle_bytes: Option<u64>,
}

impl Worker {
    pub fn start(engine: Engine, mut command: Command) -> Result<Self> {
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = process.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        let mut worker = Self { engine, process, answers, idle_bytes: None };
        worker.answer::<()>()?;
        worker.idle_bytes = worker.status_bytes("VmRSS:");
        Ok(worker)
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        let requests = self.process.stdin.as_mut().expect("it is piped");
        let sent = writeln!(requests, "{}", serde_json::to_string(request)?);
        sent.with_context(|| format!("the {} worker has stopped", self.engine.title()))?;
        self.answer()
    }

    fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        if self.answers.read_line(&mut line)? == 0 {
            bail!("the {} worker stopped ({})", self.engine.title(), self.process.wait()?);
        }
        serde_json::from_str(&line).with_context(|| format!("the {} worker answered {line:?}", self.engine.title()))
    }

    /// The most that its resident memory has grown since it started, where the system tells (Linux).
    pub fn peak_bytes(&self) -> Option<u64> {
        Some(self.status_bytes("VmHWM:")?.saturating_sub(self.idle_bytes?))
    }

    fn status_bytes(&self, field: &str) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).ok()?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"))?;
        Some(kibibytes.trim().parse::<u64>().ok()? << 10)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Either fails only if the process has already gone.
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
