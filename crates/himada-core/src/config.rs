//! The settings that kernels follow. They are fixed at first use.

use std::sync::OnceLock;

use crate::{HardwareDNA, Isa};

/// The process-wide settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// The tier that kernels run on.
    pub isa: Isa,
    /// The threads that share one op, the caller included.
    pub threads: usize,
    /// Whether ops are recorded and fused, or run at once.
    pub fusion: bool,
}

/// A setting that cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{variable}={value:?} is not valid")]
pub struct ConfigError {
    variable: &'static str,
    value: String,
}

fn setting<T>(variable: &'static str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, ConfigError> {
    let Ok(value) = std::env::var(variable) else { return Ok(None) };
    parse(&value).map(Some).ok_or(ConfigError { variable, value })
}

impl Config {
    /// The defaults for this machine, overridden by `HIMADA_*` variables.
    pub fn from_env() -> Result<Self, ConfigError> {
        let isa = setting("HIMADA_ISA", |name| Isa::available().find(|isa| isa.name() == name))?;
        let threads = setting("HIMADA_THREADS", |count| count.parse().ok().filter(|&count| count > 0))?;
        let fusion = setting("HIMADA_FUSION", |mode| ["off", "on"].iter().position(|&m| m == mode))?;
        Ok(Self {
            isa: isa.or(Isa::available().last()).unwrap_or(Isa::Scalar),
            threads: threads.unwrap_or(HardwareDNA::get().permitted_cores),
            fusion: fusion != Some(0),
        })
    }
}

/// The settings in force.
///
/// # Panics
/// If a `HIMADA_*` variable is invalid.
#[inline]
pub fn config() -> &'static Config {
    static CONFIG: OnceLock<Config> = OnceLock::new();
    CONFIG.get_or_init(|| Config::from_env().unwrap_or_else(|error| panic!("{error}")))
}
