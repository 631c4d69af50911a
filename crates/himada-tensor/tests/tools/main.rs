//! The profiler and the graph API.

mod graph;
mod profile;

use himada_tensor::Tensor;

/// Small whole numbers, so that every sum is exact in any order.
fn values(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index * 5 % 7) as f32 - 3.0).collect()
}

fn ramp(shape: &[usize]) -> Tensor {
    Tensor::from_slice(&values(shape.iter().product()), shape).unwrap()
}

fn kernels(profile: &himada_tensor::profile::Profile) -> Vec<String> {
    profile.launches().iter().map(|launch| launch.kernel()).collect()
}

/// Fusion is what most of these tests look at, so they have it whatever the variables say.
fn fuse() {
    himada_core::Config { fusion: true, ..himada_core::Config::from_env().unwrap() }.install().unwrap();
}
