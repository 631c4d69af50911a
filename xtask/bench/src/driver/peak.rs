//! The machine's peak f32 rate: fused multiply-adds on registers alone, at the widest vectors it has.

use std::hint::black_box;
use std::time::Instant;

use pulp::{Arch, Simd, WithSimd};

/// Trials are short and the best counts, because anything else that runs can only slow one down.
const TRIALS: usize = 12;
const ITERATIONS: usize = 1 << 23;

/// Operations a second on `threads` threads at once.
pub fn flops(threads: usize) -> f64 {
    let trial = |_| {
        let start = Instant::now();
        let operations: usize = std::thread::scope(|scope| {
            let running: Vec<_> = (0..threads).map(|_| scope.spawn(|| Arch::new().dispatch(Chains))).collect();
            running.into_iter().map(|thread| thread.join().expect("arithmetic does not panic")).sum()
        });
        operations as f64 / start.elapsed().as_secs_f64()
    };
    (0..TRIALS).map(trial).fold(0.0, f64::max)
}

/// Independent chains of multiply-adds, enough to hide their latency. Returns the count of operations.
struct Chains;

/// As many as fit the registers: x86 has two pipes and may have 16 registers, Arm up to four pipes and 32.
const CHAINS: usize = if cfg!(target_arch = "aarch64") { 24 } else { 12 };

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
