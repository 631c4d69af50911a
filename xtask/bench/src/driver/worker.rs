//! The driver's end of a worker process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use himada_bench::Request;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::Engine;
use crate::usage;

/// The median step of one turn.
#[derive(Clone, Copy)]
pub struct Turn {
    pub seconds: f64,
    /// Whether other programs took a share of the cores.
    pub disturbed: bool,
}

/// A running worker. It ends when this is dropped.
pub struct Worker {
    pub engine: Engine,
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
        worker.idle_bytes = usage::resident_bytes(worker.process.id());
        Ok(worker)
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request<impl Serialize>) -> Result<T> {
        let requests = self.process.stdin.as_mut().expect("it is piped");
        let sent = writeln!(requests, "{}", serde_json::to_string(request)?);
        sent.with_context(|| format!("the {} worker has stopped", self.engine.title()))?;
        self.answer()
    }

    /// Has the loaded case timed for about `length`.
    pub fn time(&mut self, length: Duration) -> Result<Turn> {
        let request = Request::<()>::Time { seconds: length.as_secs_f64() };
        let (seconds, disturbed) = usage::watch(self.process.id(), || self.ask(&request));
        Ok(Turn { seconds: seconds?, disturbed })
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
        Some(usage::peak_resident_bytes(self.process.id())?.saturating_sub(self.idle_bytes?))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Either fails only if the process has already gone.
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
