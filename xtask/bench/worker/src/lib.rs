//! A benchmark worker for any Burn backend. Each backend's worker is one call of [`main`].
//!
//! Those workers are example targets, which Cargo builds with the same features of Burn as the
//! workspace's examples and benchmarks, so that Burn is compiled once for all of them.
//!
//! `burn-0.22/bench` compiles the models against Burn 0.22 too, with a `version.rs` of its own.

mod layers;
mod network;
pub mod ops;
mod serve;
mod step;
mod version;

pub use serve::main;
use serve::{Step, serve};
