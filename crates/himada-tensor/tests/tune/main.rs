//! Measured dispatch.

#[path = "../common/mod.rs"]
mod common;
mod restarted;
