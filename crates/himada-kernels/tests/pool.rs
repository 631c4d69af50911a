//! The pool is one for the process, so its test has a process to itself.

use himada_kernels::memory::{Buffer, stats};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

#[test]
fn steps_whose_shapes_vary_settle_on_a_bounded_set_of_buffers() {
    // The activations of a transformer: some grow with the length of its sequences, and some with the square.
    let step = |len: usize| {
        let sizes = [8192 * len, 8192 * len, 32_768 * len, 128 * len * len].into_iter().cycle().take(24);
        sizes
            .map(|size| Buffer::<u8>::new(size).unwrap())
            .collect::<Vec<_>>()
            .iter()
            .map(|buffer| buffer.len())
            .sum::<usize>()
    };
    let mut rng = StdRng::seed_from_u64(0);
    let mut steps = |count: usize| (0..count).map(|_| step(rng.random_range(32..=256))).collect::<Vec<_>>();
    steps(100);
    let (before, sizes) = (stats().system_bytes, steps(400));
    let (fresh, held) = ((stats().system_bytes - before) as usize, stats().idle_bytes);
    assert!(fresh < sizes.iter().sum::<usize>() / 100, "{fresh} bytes came from the system");
    assert!(held < 2 * sizes.iter().max().unwrap(), "{held} bytes are held");
}
