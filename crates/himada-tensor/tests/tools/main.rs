//! The profiler and the graph API.

#[path = "../common/mod.rs"]
mod common;
mod graph;
mod profile;

fn kernels(profile: &himada_tensor::profile::Profile) -> Vec<String> {
    profile.launches().iter().map(|launch| launch.kernel()).collect()
}

/// Fusion is what most of these tests look at, so they have it whatever the variables say.
fn fuse() {
    himada_core::Config { fusion: true, ..himada_core::Config::from_env().unwrap() }.install().unwrap();
}
