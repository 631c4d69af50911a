//! The ops, as methods of [`Tensor`](crate::Tensor), a family to a file.
//!
//! Each checks its arguments at the call, then edits a layout, records a node or runs a kernel.

mod activation;
mod assemble;
mod batch_norm;
mod conv;
pub(crate) mod deform;
mod elementwise;
mod fft;
mod index;
mod lanes;
mod matmul;
mod pool;
pub(crate) mod random;
mod reduce;
mod resample;
mod scalar;
pub(crate) mod sequence;
