//! GPT-2 in Burn's own layers, on any backend, with its weights in one of four precisions.

mod files;
mod model;
mod weights;

pub use files::{locate, read_checkpoint, read_config, safetensor};
pub use model::{Config, Gpt2, Session};
pub use weights::Precision;
