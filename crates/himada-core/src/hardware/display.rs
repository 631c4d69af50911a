//! The probe as a table for people.

use std::fmt::{self, Display};

use super::{Cache, HardwareDNA};

fn known(value: Option<impl Display>) -> String {
    value.map_or("unknown".into(), |value| value.to_string())
}

fn yes_or_no(answer: Option<bool>) -> String {
    known(answer.map(|answer| if answer { "yes" } else { "no" }))
}

fn size(bytes: u64) -> String {
    let (shift, unit) = match bytes {
        ..0x10_0000 => (10, "KiB"),
        0x10_0000..0x4000_0000 => (20, "MiB"),
        _ => (30, "GiB"),
    };
    format!("{} {unit}", (bytes as f64 / f64::from(1 << shift) * 100.0).round() / 100.0)
}

impl Display for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", size(self.bytes as u64))?;
        if let Some(line) = self.line_bytes {
            write!(f, ", {line}-byte lines")?;
        }
        match self.shared_by {
            Some(1) => write!(f, ", one per core"),
            Some(cores) => write!(f, ", shared by {cores} cores"),
            None => Ok(()),
        }
    }
}

impl Display for HardwareDNA {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = |limit: Option<String>| limit.unwrap_or("none found".into());
        let rows = [
            ("Vendor", known(self.vendor.as_ref())),
            ("Model", known(self.model.as_ref())),
            ("Features", self.features.join(" ")),
            ("Tiers", self.tiers.iter().map(|tier| tier.name()).collect::<Vec<_>>().join(" ")),
            ("Sockets", known(self.cores.sockets)),
            ("NUMA nodes", known(self.cores.numa_nodes)),
            ("Physical cores", known(self.cores.physical)),
            ("Efficiency cores", known(self.cores.efficiency)),
            ("Logical cores", known(self.cores.logical)),
            ("SMT", yes_or_no(self.cores.smt())),
            ("Permitted cores", format!("{} physical, {} logical", self.permitted_cores, self.permitted_threads)),
            ("L1 data cache", known(self.caches.l1d)),
            ("L2 cache", known(self.caches.l2)),
            ("L3 cache", known(self.caches.l3)),
            ("Memory", known(self.memory_bytes.map(size))),
            ("CPU limit", limit(self.limits.cpus.map(|cpus| format!("{cpus:.2} CPUs")))),
            ("Memory limit", limit(self.limits.memory_bytes.map(size))),
            ("Throttled", yes_or_no(self.throttled)),
        ];
        f.write_str(&rows.map(|(name, value)| format!("{name:<18}{value}")).join("\n"))
    }
}
