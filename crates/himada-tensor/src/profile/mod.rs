//! The profiler: which kernels a step ran, what was fused into each, and where the time went.
//!
//! ```
//! use himada_tensor::{DType, ReduceOp, Tensor, profile::profile};
//!
//! let x = Tensor::arange(0, 1, 1 << 16, DType::F32)?;
//! let (total, report) = profile(|| x.relu()?.reduce(ReduceOp::Sum, &[0]));
//! println!("{report}");
//! assert_eq!(report.launches().last().unwrap().steps().last(), Some("sum"));
//! # total?;
//! # Ok::<(), himada_tensor::Error>(())
//! ```
//!
//! It watches the calling thread. While it is off, a launch costs one read of a thread-local flag.

mod dot;
pub(crate) mod recorder;
mod table;

use std::collections::HashMap;
use std::time::{Duration, Instant};

pub use table::Row;

use himada_kernels::queue::Pause;

use crate::{Tensor, sync};

/// Runs `step` and records every kernel that it launches. Work that was pending before is left out, and work
/// that the step leaves pending is finished and counted.
///
/// Each launch is also a `tracing` span, with the target `himada`.
pub fn profile<R>(step: impl FnOnce() -> R) -> (R, Profile) {
    // A failed tensor keeps its error for whoever reads it.
    let _ = sync();
    let _pause = Pause::start();
    let (recording, start) = (recorder::Recording::start(), Instant::now());
    let result = step();
    let _ = sync();
    (result, recording.finish(start.elapsed()))
}

/// Names `tensor`, and every view of its storage, in the picture of the profile that is being recorded.
pub fn label(tensor: &Tensor, text: &str) {
    recorder::label(&tensor.node, text);
}

/// What a step ran. It prints as a table by kernel, which measures the machine's peak once.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    launches: Vec<Launch>,
    labels: HashMap<ArrayId, String>,
    time: Duration,
}

impl Profile {
    /// The launches, each after those that it depends on.
    pub fn launches(&self) -> &[Launch] {
        &self.launches
    }

    /// How long the whole step took.
    pub fn time(&self) -> Duration {
        self.time
    }

    /// The launches on a timeline, in the JSON trace format that Perfetto opens.
    pub fn to_trace(&self) -> String {
        let Some(origin) = self.launches.iter().filter_map(|launch| Some(launch.open?.0)).min() else {
            return "[]".into();
        };
        let event = |launch: &Launch| {
            let (start, open) = launch.open?;
            let [start, open] = [start - origin, open].map(|time| time.as_secs_f64() * 1e6);
            Some(serde_json::json!({
                "name": launch.kernel(), "cat": "himada", "ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": open,
                "args": { "shapes": launch.shapes, "candidate": launch.candidate, "bytes": launch.bytes },
            }))
        };
        self.launches.iter().filter_map(event).collect::<serde_json::Value>().to_string()
    }
}

/// One run of one kernel, with all that was fused into it.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The sizes that it worked on.
    pub shapes: String,
    /// The [candidate](crate::tune) that ran, in a family that has several.
    pub candidate: Option<String>,
    /// Its own time, without that of any launch that it waited for.
    pub time: Duration,
    /// The operations of a product or a convolution, by the direct method.
    pub flops: Option<f64>,
    /// The size of its operands and results.
    pub bytes: usize,
    steps: Vec<Step>,
    /// When it was opened, and for how long, with the launches that it waited for.
    open: Option<(Instant, Duration)>,
}

impl Launch {
    /// The names of the fused ops, in order.
    pub fn steps(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map(|step| step.name.as_str())
    }

    /// The fused ops as one name, each op once.
    pub fn kernel(&self) -> String {
        let is_first = |&(index, name): &(usize, &str)| !self.steps().take(index).any(|earlier| earlier == name);
        self.steps().enumerate().filter(is_first).map(|(_, name)| name).collect::<Vec<_>>().join("+")
    }
}

/// Tells an array from all others that the process has had.
type ArrayId = usize;

/// One op of a launch.
#[derive(Clone, Debug, Default)]
struct Step {
    name: String,
    operands: Vec<Origin>,
    /// The arrays that have its value, whether or not it was stored.
    arrays: Vec<ArrayId>,
}

/// Where an operand comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Origin {
    /// An earlier step of the same launch.
    Fused(usize),
    /// A launch, and the step of it that stored the operand.
    Stored(usize, usize),
    /// An array that no launch of the profile wrote, and its description.
    Outside(ArrayId, String),
}

/// A shape as `2x3`.
pub(crate) fn sizes(shape: &[usize]) -> String {
    shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
}
