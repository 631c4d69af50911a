//! What Himada knows about the machine, and how it is told to use it.
//!
//! [`HardwareDNA`] is the run-time probe. [`Config`] holds the settings that kernels follow: the
//! probe's best choices, unless `HIMADA_*` variables or [`Config::install`] say otherwise.
//! [`Peak`] measures the machine on request, and [`TuningStore`] keeps the choices of a tuning run.

mod config;
mod hardware;
mod isa;
mod peak;
mod store;

pub use config::{Config, ConfigError, MemoryMode, PowerMode, Precision, config};
pub use hardware::{Cache, Caches, Cores, HardwareDNA, Limits};
pub use isa::Isa;
pub use peak::Peak;
pub use store::{Choices, StoreError, TuningStore};
