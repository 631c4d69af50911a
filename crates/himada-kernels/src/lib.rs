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
mod layout;
pub mod math;
pub mod memory;
pub mod mma;
mod number;
mod packed;
pub mod pool;
pub mod quant;
mod scratch;
mod short_dot;
pub mod simd;
pub mod threads;
mod view;
mod walk;
mod window;

// Public for `himada-tensor`, whose ops and re-exports are the way to use them.
#[doc(hidden)]
pub mod index;
#[doc(hidden)]
pub mod lanes;
#[doc(hidden)]
pub mod queue;
#[doc(hidden)]
pub mod resample;
#[doc(hidden)]
pub use {attention::Attention, ctc::Ctc, short_dot::short_dot, walk::merge_axes};

// For `with_element!`, so that its callers need no dependency of their own.
#[doc(hidden)]
pub use half;

pub use attention::AttentionOptions;
pub use copy::{concat, copy};
pub use dtype::{DType, Element, Scalar};
pub use error::{Error, Result};
pub use gemm::{Epilogue, dot, matmul};
pub use layout::{Dims, Layout};
pub use view::{AnyView, AnyViewMut, View, ViewMut};

use dtype::with_width;
use walk::{Axes, Axis, Offsets};
