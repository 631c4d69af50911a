//! What the benchmark's driver and its workers share: the cases, and the messages between them.
//!
//! A model is data, a list of [`Layer`]s. The Burn workers and the Python worker both build it from
//! that list, so its architecture and sizes are written once.

mod cases;
mod model;
mod ops;
mod protocol;

pub use cases::cases;
pub use model::{Case, Conv, Encoder, Input, Layer};
pub use ops::{Filter, Op, OpCase, Operand, Type, Values, Window, op_cases};
pub use protocol::{Loaded, Request};
