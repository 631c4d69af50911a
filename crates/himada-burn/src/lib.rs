//! Himada, a fast CPU backend for [Burn](https://burn.dev) 0.21.
//!
//! ```
//! use burn_autodiff::Autodiff;
//! use burn_tensor::Tensor;
//! use himada_burn::{HimadaBackend, HimadaDevice};
//!
//! type B = Autodiff<HimadaBackend>;
//!
//! let x = Tensor::<B, 1>::from_floats([1.0, 2.0, 3.0], &HimadaDevice::default()).require_grad();
//! let gradients = (x.clone() * x.clone()).sum().backward();
//! assert_eq!(x.grad(&gradients).unwrap().into_data().to_vec::<f32>().unwrap(), [2.0, 4.0, 6.0]);
//! ```
//!
//! This crate only converts and forwards to [`himada_tensor`]. Burn's op traits return no errors, so
//! an invalid call panics, at that call, with the op's name and the cause. The backend stays usable.
//!
//! | Feature | Implements |
//! |---|---|
//! | `ir` | `BackendIr`, for burn-router and burn-remote |
//! | `vision` | The backend traits of burn-vision |
//! | `distributed` | `DistributedBackend`, for Burn's feature of that name |

mod backend;
mod convert;
mod data;
#[cfg(feature = "distributed")]
mod distributed;
mod forward;
#[cfg(feature = "ir")]
mod ir;
mod ops;
mod scheme;
mod tensor;
mod version;
#[cfg(feature = "vision")]
mod vision;

pub use backend::{HimadaBackend, HimadaDevice};
pub use himada_core::{Config, ConfigError, HardwareDNA, Isa, MemoryMode, Peak, PowerMode, Precision, config};
pub use himada_tensor::profile::{Launch, Profile, Row, profile};
pub use himada_tensor::{Capabilities, tune};
pub use tensor::{HimadaQuantizedTensor, HimadaTensor};
