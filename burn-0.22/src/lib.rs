//! Himada, standing in the place of Burn 0.22's Flex backend. **This is not Flex**, and it is never published.
//!
//! Burn 0.22 runs only the backends that it names itself. With this package patched in for `burn-flex`, an unchanged
//! program on `Device::flex()` runs on Himada. The device shows whether the patch took effect:
//!
//! ```
//! let device = burn::tensor::Device::flex();
//! assert!(format!("{device:?}").contains("Himada"));
//! ```
//!
//! All modules but `version` and [`ops`] are those of `himada-burn`, compiled against this release of Burn.

#[path = "../../crates/himada-burn/src/backend.rs"]
mod backend;
#[path = "../../crates/himada-burn/src/convert.rs"]
mod convert;
#[path = "../../crates/himada-burn/src/data.rs"]
mod data;
#[path = "../../crates/himada-burn/src/forward.rs"]
mod forward;
#[path = "../../crates/himada-burn/src/ir.rs"]
mod ir;
pub mod ops;
#[path = "../../crates/himada-burn/src/scheme.rs"]
mod scheme;
#[path = "../../crates/himada-burn/src/ops/mod.rs"]
mod tables;
#[path = "../../crates/himada-burn/src/tensor.rs"]
mod tensor;
mod version;

pub use backend::{HimadaBackend, HimadaBackend as Flex, HimadaDevice, HimadaDevice as FlexDevice};
pub use himada_core::{Config, ConfigError, HardwareDNA, Isa, MemoryMode, PowerMode, Precision, config};
pub use tensor::{HimadaQuantizedTensor, HimadaTensor};
