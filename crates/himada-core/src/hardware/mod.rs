//! The run-time probe of the machine. It reads what the system reports and measures nothing.
//!
//! `None` always means that the system does not say. Only the `_or_typical` methods guess.

mod cpuid;
mod display;
#[cfg(any(target_os = "linux", target_os = "android", test))]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::Isa;

/// One data cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cache {
    /// Its capacity.
    pub bytes: usize,
    /// The size of a line.
    pub line_bytes: Option<usize>,
    /// The physical cores that share it.
    pub shared_by: Option<usize>,
}

/// The data caches of one core that this process may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caches {
    /// Level 1.
    pub l1d: Option<Cache>,
    /// Level 2.
    pub l2: Option<Cache>,
    /// Level 3.
    pub l3: Option<Cache>,
}

impl Caches {
    /// The level 1 bytes that kernels block for: the probed size, or the smallest in common use.
    #[doc(hidden)] // For `himada-kernels`.
    pub fn l1d_or_typical(&self) -> usize {
        self.l1d.map_or(32 << 10, |cache| cache.bytes)
    }

    /// The level 2 bytes that kernels block for: one core's share of the probed size, or a common small one.
    #[doc(hidden)] // For `himada-kernels`.
    pub fn l2_or_typical(&self) -> usize {
        self.l2.map_or(512 << 10, |cache| cache.bytes / cache.shared_by.unwrap_or(1).max(1))
    }

    /// The entry for a level from 1 to 3.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "some systems have no probe"))]
    fn level_mut(&mut self, level: usize) -> Option<&mut Option<Cache>> {
        [&mut self.l1d, &mut self.l2, &mut self.l3].into_iter().nth(level.checked_sub(1)?)
    }
}

/// The machine's online cores, whether or not this process may use them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cores {
    /// Processor packages.
    pub sockets: Option<usize>,
    /// Memory nodes.
    pub numa_nodes: Option<usize>,
    /// Physical cores.
    pub physical: Option<usize>,
    /// Hardware threads.
    pub logical: Option<usize>,
    /// How many of the physical cores are the slower kind of a hybrid processor.
    pub efficiency: Option<usize>,
}

impl Cores {
    /// Whether some core runs several hardware threads.
    pub fn smt(&self) -> Option<bool> {
        Some(self.logical? > self.physical?)
    }
}

/// What a container allows this process. `None` means that no limit was found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// The quota of CPU time, in CPUs.
    pub cpus: Option<f64>,
    /// The memory limit.
    pub memory_bytes: Option<u64>,
}

/// What the probe found. It prints as a table, and serializes.
///
/// ```
/// let machine = himada_core::HardwareDNA::get();
/// println!("{machine}");
/// assert!(machine.permitted_cores >= 1);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HardwareDNA {
    /// The processor's maker.
    pub vendor: Option<String>,
    /// The processor's name.
    pub model: Option<String>,
    /// Which of the instruction-set extensions that matter to numerical code can be used.
    pub features: Vec<String>,
    /// The tiers that can run here, the slowest first.
    pub tiers: Vec<Isa>,
    /// The data caches.
    pub caches: Caches,
    /// The cores of the whole machine.
    pub cores: Cores,
    /// The hardware threads that this process can keep busy, given its affinity and its container.
    pub permitted_threads: usize,
    /// The physical cores that this process can keep busy. It is at least 1.
    pub permitted_cores: usize,
    /// The machine's memory.
    pub memory_bytes: Option<u64>,
    /// The container's limits.
    pub limits: Limits,
    /// Whether the system was slowing the processor to cool it, at the time of the probe.
    pub throttled: Option<bool>,
}

impl HardwareDNA {
    /// This machine, probed once.
    pub fn get() -> &'static Self {
        static DNA: OnceLock<HardwareDNA> = OnceLock::new();
        DNA.get_or_init(Self::probe)
    }

    /// This machine as it is now.
    pub fn probe() -> Self {
        let mut machine = from_system(std::thread::available_parallelism().map_or(1, usize::from));
        cpuid::complete(&mut machine);
        machine.tiers = Isa::available().collect();
        machine
    }

    /// The memory that this process may use: the machine's, or the container's limit if that is less.
    pub fn permitted_memory(&self) -> Option<u64> {
        self.memory_bytes.into_iter().chain(self.limits.memory_bytes).min()
    }
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn from_system(threads: usize) -> HardwareDNA {
    linux::probe(&|path| std::fs::read_to_string(path).ok(), threads)
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn from_system(threads: usize) -> HardwareDNA {
    let mut machine = HardwareDNA::default();
    #[cfg(target_os = "macos")]
    macos::complete(&mut machine);
    #[cfg(windows)]
    {
        machine.cores.physical = Some(num_cpus::get_physical());
        machine.cores.logical = Some(num_cpus::get());
    }
    machine.permitted_threads = threads;
    machine.permitted_cores = threads.min(machine.cores.physical.unwrap_or(threads));
    machine
}
