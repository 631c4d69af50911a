//! The run-time probe of the machine.

use std::sync::OnceLock;

/// Data cache sizes in bytes. `None` means that the system does not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caches {
    /// One level 1 data cache.
    pub l1d: Option<usize>,
    /// One level 2 cache.
    pub l2: Option<usize>,
    /// One level 3 cache.
    pub l3: Option<usize>,
}

impl Caches {
    /// The level 1 size that kernels block for: the probed one, or the smallest in common use.
    pub fn l1d_or_typical(&self) -> usize {
        self.l1d.unwrap_or(32 << 10)
    }

    /// The level 2 size that kernels block for: the probed one, or a common small one.
    pub fn l2_or_typical(&self) -> usize {
        self.l2.unwrap_or(512 << 10)
    }
}

/// What the probe found.
#[derive(Clone, Debug)]
pub struct HardwareDNA {
    /// Cache sizes.
    pub caches: Caches,
    /// The cores that this process may use.
    pub permitted_cores: usize,
}

impl HardwareDNA {
    /// This machine, probed once.
    pub fn get() -> &'static Self {
        static DNA: OnceLock<HardwareDNA> = OnceLock::new();
        DNA.get_or_init(|| Self {
            caches: Caches::default(),
            permitted_cores: std::thread::available_parallelism().map_or(1, usize::from),
        })
    }
}
