//! Himada's tensors: strided views of shared storage, with a run-time element type, on a lazy graph.
//!
//! Ops check their arguments at once and compute later, fused with their neighbours, when something
//! reads the result. They take tensors by value, so that an op which holds the last handle can
//! reuse the storage. Nothing here knows Burn.
//!
//! ```
//! use himada_tensor::{BinaryOp, ReduceOp, Tensor};
//!
//! let x = Tensor::from_slice(&[1.0f32, -2.0, 3.0, 4.0], &[2, 2])?;
//! // One pass over `x`, made when `to_vec` asks for it.
//! let sums = x.relu()?.binary_scalar(BinaryOp::Mul, 2.0f32)?.reduce(ReduceOp::Sum, &[1])?;
//! assert_eq!(sums.to_vec::<f32>()?, [2.0, 14.0]);
//! # Ok::<(), himada_tensor::Error>(())
//! ```

mod capabilities;
mod compose;
mod graph;
mod launch;
mod ops;
pub mod profile;
pub mod quant;
mod tensor;
pub mod tune;

pub use capabilities::Capabilities;
pub use compose::{Graph, Value};
pub use graph::sync;
pub use himada_kernels::AttentionOptions;
pub use himada_kernels::block::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
pub use himada_kernels::conv::ConvOptions;
pub use himada_kernels::index::{Indexing, Update};
pub use himada_kernels::lanes::Direction;
pub use himada_kernels::pool::PoolOptions;
pub use himada_kernels::resample::{DeformOptions, Filter, Padding, Sampling};
pub use himada_kernels::{AnyView, AnyViewMut, DType, Element, Error, Layout, Result, Scalar, View};
pub use ops::deform::DeformConv;
pub use ops::random::{Distribution, seed};
pub use ops::sequence::CtcTargets;
pub use tensor::Tensor;

/// The capped pool that tensors take their storage from.
pub mod pool {
    pub use himada_kernels::memory::{PoolStats, stats, trim};
}
