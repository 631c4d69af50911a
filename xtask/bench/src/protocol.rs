//! The messages between the driver and a worker: one JSON value a line, on the worker's standard streams.
//!
//! A worker opens with `null` once it has started, answers each request with one line, and exits at the
//! end of its input. It answers only when its threads are at rest, so that they cannot slow the next worker.

use serde::{Deserialize, Serialize};

/// What the driver asks of a worker whose cases are `C`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request<C> {
    /// Build this case and warm it up. The answer is a [`Loaded`].
    Load(C),
    /// Run steps of the loaded case for about this long, one at least. The answer is the median step, in seconds.
    Time {
        /// How long to go on.
        seconds: f64,
    },
}

/// The evidence that a worker runs the same model as the others.
#[derive(Debug, Serialize, Deserialize)]
pub struct Loaded {
    /// How many values the optimizer updates, or an op gives.
    pub parameters: usize,
    /// Results that every Burn backend must reproduce; empty from a worker that has weights of its own.
    /// JSON has no number for a result that is not finite, so that is `None`.
    pub results: Vec<Option<f32>>,
}
