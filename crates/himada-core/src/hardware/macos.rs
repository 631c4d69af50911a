//! The probe on macOS, from sysctl.

use sysctl::{Ctl, Sysctl};

use super::{Cache, HardwareDNA};

fn text(name: &str) -> Option<String> {
    Ctl::new(name).ok()?.value_string().ok()
}

fn number(name: &str) -> Option<usize> {
    text(name)?.parse().ok()
}

pub(super) fn complete(machine: &mut HardwareDNA) {
    machine.vendor = cfg!(target_arch = "aarch64").then(|| "Apple".to_owned());
    machine.model = text("machdep.cpu.brand_string");
    machine.memory_bytes = number("hw.memsize").map(|bytes| bytes as u64);
    machine.cores.sockets = number("hw.packages");
    machine.cores.physical = number("hw.physicalcpu");
    machine.cores.logical = number("hw.logicalcpu");
    // Level 0 is the fastest kind of core.
    machine.cores.efficiency =
        machine.cores.physical.zip(number("hw.perflevel0.physicalcpu")).map(|(all, fast)| all.saturating_sub(fast));
    let threads_per_core = machine.cores.logical.zip(machine.cores.physical).and_then(|(l, p)| l.checked_div(p));
    for (level, name) in [(1, "l1d"), (2, "l2"), (3, "l3")] {
        let bytes =
            number(&format!("hw.perflevel0.{name}cachesize")).or_else(|| number(&format!("hw.{name}cachesize")));
        let sharers = number(&format!("hw.perflevel0.cpusper{name}"));
        if let Some(entry) = machine.caches.level_mut(level) {
            *entry = bytes.filter(|&bytes| bytes > 0).map(|bytes| Cache {
                bytes,
                line_bytes: number("hw.cachelinesize"),
                shared_by: sharers.zip(threads_per_core).and_then(|(sharers, threads)| sharers.checked_div(threads)),
            });
        }
    }
}
