//! What the processor says about itself, on any operating system.

use super::HardwareDNA;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! detected {
    ($detect:ident: $($feature:tt),*) => {
        [$(($feature, std::arch::$detect!($feature))),*]
            .into_iter()
            .filter_map(|(name, present)| present.then(|| name.to_owned()))
            .collect()
    };
}

/// Adds the features, and whatever else the operating system left unknown.
#[cfg(target_arch = "x86_64")]
pub(super) fn complete(machine: &mut HardwareDNA) {
    use raw_cpuid::{CacheType, CpuId};

    machine.features = detected!(is_x86_feature_detected:
        "sse4.2", "avx", "avx2", "fma", "f16c", "avxvnni",
        "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni", "avx512bf16", "avx512fp16");
    let cpuid = CpuId::new();
    machine.vendor = cpuid.get_vendor_info().map(|vendor| vendor.as_str().to_owned());
    machine.model = cpuid.get_processor_brand_string().map(|brand| brand.as_str().trim().to_owned());
    for cache in cpuid.get_cache_parameters().into_iter().flatten() {
        if matches!(cache.cache_type(), CacheType::Data | CacheType::Unified)
            && let Some(entry) = machine.caches.level_mut(cache.level().into())
        {
            let line = cache.coherency_line_size();
            let bytes = cache.associativity() * cache.physical_line_partitions() * cache.sets() * line;
            // CPUID gives only an upper bound on the sharers.
            entry.get_or_insert(super::Cache { bytes, line_bytes: Some(line), shared_by: None });
        }
    }
}

#[cfg(target_arch = "aarch64")]
pub(super) fn complete(machine: &mut HardwareDNA) {
    machine.features = detected!(is_aarch64_feature_detected: "neon", "fp16", "bf16", "dotprod", "i8mm", "sve", "sve2");
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) fn complete(_: &mut HardwareDNA) {}
