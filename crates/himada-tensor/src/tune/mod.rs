//! Measured dispatch: named candidates for dot, matmul and convolution, and the tuning that picks among them.
//!
//! Nothing is timed unless [`optimize`], [`optimize_step`] or a [`Tuner`] is called. Every other run follows
//! the stored profile, or the defaults, and so gives the same bits each time.
//!
//! ```no_run
//! use himada_tensor::tune::{Candidate, optimize};
//!
//! Candidate::dot("plain", |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum())
//!     .only_if(|left, _| left.len() <= 256)
//!     .register()?;
//! let report = optimize()?;
//! println!("{report}");
//! report.save()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builtin;
mod call;
mod candidate;
mod case;
mod dispatch;
mod race;
mod report;
mod standard;
mod tuner;

use call::Signature;
pub(crate) use call::{Call, Operation, Pass};
pub use candidate::{Candidate, Family, Power};
pub use dispatch::{candidates, dot, reset};
pub(crate) use dispatch::{is_built_in, is_idle, pause_for_own_kernels};
pub use report::{Outcome, Rejection, Report};
pub use tuner::{Tuner, optimize, optimize_step};
