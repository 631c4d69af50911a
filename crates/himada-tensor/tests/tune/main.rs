//! Measured dispatch.

mod restarted;
