//! Himada's CPU kernels, over borrowed slices and strided views. Usable without Burn.
//!
//! Each kernel is written once and compiled for every instruction-set tier. The tier, the block
//! sizes and the thread count come from [`himada_core`].

mod attention;
pub mod block;
pub mod conv;
mod copy;
mod ctc;
mod dtype;
mod error;
pub mod gemm;
pub mod index;
pub mod lanes;
mod layout;
pub mod math;
pub mod memory;
pub mod mma;
mod number;
mod packed;
pub mod pool;
pub mod quant;
pub mod queue;
pub mod resample;
mod scratch;
mod short_dot;
pub mod simd;
pub mod threads;
mod view;
mod walk;
mod window;

pub use attention::{Attention, AttentionOptions};
pub use copy::{concat, copy};
pub use ctc::Ctc;
pub use dtype::{DType, Element, Scalar};
pub use error::{Error, Result};
pub use gemm::{Epilogue, dot, matmul};
pub use layout::{Dims, Layout, Strides};
pub use short_dot::short_dot;
pub use view::{AnyView, AnyViewMut, View, ViewMut};
pub use walk::{Axes, Axis, Offsets, merge_axes};
