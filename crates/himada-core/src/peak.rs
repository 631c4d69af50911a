//! What the machine can do at best, by measurement. Nothing here runs unless it is asked for.
//!
//! Trials are short and the best counts, because anything else that runs can only slow one down.

use std::fmt;
use std::hint::black_box;
use std::sync::OnceLock;
use std::time::Instant;

use pulp::{Arch, Simd, WithSimd};
use serde::Serialize;

use crate::{HardwareDNA, config};

const TRIALS: usize = 12;
/// About 15 ms of multiply-adds, beside which starting a thread is noise.
const ITERATIONS: usize = 1 << 23;
/// As many as fit the registers: x86 has two pipes and may have 16 registers, Arm up to four pipes and 32.
const CHAINS: usize = if cfg!(target_arch = "aarch64") { 24 } else { 12 };
/// The words from one link of the latency chain to the next place for one: two cache lines, which are fetched in pairs.
const LINK_WORDS: usize = 32;
/// About 10 ms of misses.
const HOPS: usize = 1 << 17;

/// The measured limits of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Peak {
    /// The threads that ran at once.
    pub threads: usize,
    /// f32 operations a second: fused multiply-adds on registers alone, at the widest vectors.
    pub flops: f64,
    /// Bytes a second that are read from main memory.
    pub bytes_per_second: f64,
    /// The seconds that one thread waits for a read from a random place in main memory.
    pub latency_seconds: f64,
}

impl Peak {
    /// The peak on the configured threads, measured at the first call.
    pub fn get() -> &'static Self {
        static PEAK: OnceLock<Peak> = OnceLock::new();
        PEAK.get_or_init(|| Self::measure(config().threads))
    }

    /// Measures all three limits, which takes about a second and up to 1 GiB.
    pub fn measure(threads: usize) -> Self {
        let (threads, chain) = (threads.max(1), chain());
        let shares: Vec<_> = chain.chunks(chain.len().div_ceil(threads)).collect();
        let bytes_per_second = best_rate(shares.len(), &|thread| Arch::new().dispatch(Read(shares[thread])));
        let mut link = 0;
        let hop = |_| {
            let start = Instant::now();
            link = black_box((0..HOPS).fold(link, |link, _| chain[link * LINK_WORDS] as usize));
            start.elapsed().as_secs_f64() / HOPS as f64
        };
        let latency_seconds = (0..TRIALS).map(hop).fold(f64::INFINITY, f64::min);
        Self { threads, flops: Self::measure_flops(threads), bytes_per_second, latency_seconds }
    }

    /// Measures [`flops`](Self::flops) alone.
    pub fn measure_flops(threads: usize) -> f64 {
        best_rate(threads, &|_| Arch::new().dispatch(Chains))
    }
}

impl fmt::Display for Peak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (flops, bytes, latency) = (self.flops / 1e9, self.bytes_per_second / 1e9, self.latency_seconds * 1e9);
        write!(f, "f32 {flops:.0} GFLOP/s, memory {bytes:.1} GB/s, latency {latency:.0} ns, threads {}", self.threads)
    }
}

/// The most units a second that `threads` calls of `work` do together. Each returns its count.
fn best_rate(threads: usize, work: &(dyn Fn(usize) -> usize + Sync)) -> f64 {
    let trial = |_| {
        let start = Instant::now();
        let units: usize = std::thread::scope(|scope| {
            let running: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
            running.into_iter().map(|thread| thread.join().expect("a measurement does not panic")).sum()
        });
        units as f64 / start.elapsed().as_secs_f64()
    };
    (0..TRIALS).map(trial).fold(0.0, f64::max)
}

/// An array several times the last cache, whose links form one scattered cycle.
fn chain() -> Vec<u32> {
    let machine = HardwareDNA::get();
    let wanted = machine.caches.l3.map_or(0, |cache| 8 * cache.bytes as u64).clamp(128 << 20, 1 << 30);
    let bytes = wanted.min(machine.permitted_memory().unwrap_or(u64::MAX) / 4).max(1 << 20);
    let links = 1u32 << (bytes as usize / size_of::<u32>() / LINK_WORDS).ilog2();
    // Modulo a power of two, a multiplier of the form 4n + 1 and an odd step visit every value.
    let next = |link: u32| link.wrapping_mul(1_664_525).wrapping_add(1_013_904_223) & (links - 1);
    (0..links).flat_map(|link| [next(link); LINK_WORDS]).collect()
}

/// Independent chains of multiply-adds, enough to hide their latency. Returns the count of operations.
struct Chains;

impl WithSimd for Chains {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        let factor = black_box(simd.splat_f32s(1e-3));
        let mut sums = black_box([factor; CHAINS]);
        for _ in 0..ITERATIONS {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f32s(factor, factor, *sum);
            }
        }
        black_box(sums);
        2 * ITERATIONS * CHAINS * S::F32_LANES
    }
}

/// Reads every word, in four streams, which keeps more misses in flight than one. Returns the count of bytes.
struct Read<'a>(&'a [u32]);

impl WithSimd for Read<'_> {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        let (vectors, _) = S::as_simd_u32s(self.0);
        let (len, mut seen) = (vectors.len() / 4, [simd.splat_u32s(0); 4]);
        for index in 0..len {
            for (stream, seen) in seen.iter_mut().enumerate() {
                *seen = simd.xor_u32s(*seen, vectors[stream * len + index]);
            }
        }
        black_box(seen);
        size_of_val(&vectors[..4 * len])
    }
}
