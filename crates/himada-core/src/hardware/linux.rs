//! The probe on Linux, from /sys and /proc.
//!
//! Files come through a function, so that tests can replay other machines. A read takes about ten
//! microseconds, so each list of siblings is read once for the whole group, not once for each CPU.

use std::collections::BTreeSet;
use std::path::Path;
use std::str::FromStr;

use super::{Cache, Caches, Cores, HardwareDNA, Limits};

const CPU: &str = "/sys/devices/system/cpu";

/// No hybrid processor has more cores, and ranking them takes a read or two each.
const MAX_HYBRID_CORES: usize = 64;

/// A core rated below this share of the best is of a slower kind. Bins of one kind differ by a few
/// percent, and kinds by a quarter or more.
const SLOWER_KIND: f64 = 0.85;

/// There is often one cooling device for each CPU, and they act together.
const COOLING_DEVICES_READ: usize = 16;

type Cpus = BTreeSet<usize>;

struct Files<'a>(&'a dyn Fn(&str) -> Option<String>);

/// The machine that `read` shows. The process can run `threads` threads at most.
pub(super) fn probe(read: &dyn Fn(&str) -> Option<String>, threads: usize) -> HardwareDNA {
    let files = Files(read);
    let online = files.cpus(&format!("{CPU}/online"));
    let cores = online.as_ref().and_then(|online| files.groups(online, "thread_siblings_list"));
    let affinity = files.field("/proc/self/status", "Cpus_allowed_list").and_then(|list| parse_cpus(&list));
    let allowed = match (affinity, &online) {
        (Some(affinity), Some(online)) => Some(&affinity & online).filter(|allowed| !allowed.is_empty()),
        (affinity, online) => affinity.or(online.clone()),
    };
    let first = allowed.as_ref().and_then(|allowed| allowed.first().copied()).unwrap_or(0);

    let limits = files.limits();
    let quota = limits.cpus.map(|cpus| (cpus as usize).max(1));
    let permitted_threads = [allowed.as_ref().map(Cpus::len), quota].into_iter().flatten().fold(threads, usize::min);
    let allowed_cores = cores.as_ref().zip(allowed.as_ref()).map(|(cores, allowed)| count_meeting(cores, allowed));
    let (vendor, model) = files.arm_identity(first).unzip();
    HardwareDNA {
        vendor,
        model,
        caches: files.caches(first, cores.as_deref()),
        cores: Cores {
            sockets: online.as_ref().and_then(|online| Some(files.groups(online, "core_siblings_list")?.len())),
            numa_nodes: files.cpus("/sys/devices/system/node/online").map(|nodes| nodes.len()),
            physical: cores.as_ref().map(Vec::len),
            logical: online.as_ref().map(Cpus::len),
            efficiency: cores.as_ref().and_then(|cores| files.efficiency_cores(cores)),
        },
        permitted_threads,
        permitted_cores: allowed_cores.map_or(permitted_threads, |cores| cores.clamp(1, permitted_threads)),
        memory_bytes: files.field("/proc/meminfo", "MemTotal").and_then(|size| parse_kibibytes(&size)),
        limits,
        throttled: files.throttled(),
        ..HardwareDNA::default()
    }
}

/// A list such as `0-3,8`, if it names anything.
fn parse_cpus(list: &str) -> Option<Cpus> {
    let mut cpus = Cpus::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(usize::from));
    }
    Some(cpus).filter(|cpus| !cpus.is_empty())
}

/// A size such as `48K` or `1024 kB`, in bytes.
fn parse_kibibytes(size: &str) -> Option<u64> {
    let count = size.strip_suffix('K').or(size.strip_suffix(" kB"))?;
    count.parse::<u64>().ok()?.checked_mul(1024).filter(|&bytes| bytes > 0)
}

/// How many of `cores` have a thread among `cpus`.
fn count_meeting(cores: &[Cpus], cpus: &Cpus) -> usize {
    cores.iter().filter(|core| !core.is_disjoint(cpus)).count()
}

impl Files<'_> {
    fn value<T: FromStr>(&self, path: &str) -> Option<T> {
        self.0(path)?.trim().parse().ok()
    }

    fn text(&self, path: &str) -> Option<String> {
        self.value(path)
    }

    fn cpus(&self, path: &str) -> Option<Cpus> {
        parse_cpus(&self.0(path)?)
    }

    /// The value of a `name: value` line.
    fn field(&self, path: &str, name: &str) -> Option<String> {
        self.0(path)?.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
    }

    /// The online CPUs, split into the groups that each one's topology file `siblings` lists.
    fn groups(&self, online: &Cpus, siblings: &str) -> Option<Vec<Cpus>> {
        let (mut left, mut groups) = (online.clone(), Vec::new());
        while let Some(cpu) = left.pop_first() {
            let group = self.cpus(&format!("{CPU}/cpu{cpu}/topology/{siblings}"))?;
            for sibling in &group {
                left.remove(sibling);
            }
            groups.push(group);
        }
        Some(groups)
    }

    fn caches(&self, cpu: usize, cores: Option<&[Cpus]>) -> Caches {
        let mut caches = Caches::default();
        for index in 0.. {
            let path = |file: &str| format!("{CPU}/cpu{cpu}/cache/index{index}/{file}");
            let Some(level) = self.value(&path("level")) else { break };
            if matches!(self.text(&path("type")).as_deref(), Some("Data" | "Unified"))
                && let Some(entry) = caches.level_mut(level)
                && let Some(bytes) = self.text(&path("size")).and_then(|size| parse_kibibytes(&size))
            {
                let sharers = self.cpus(&path("shared_cpu_list"));
                *entry = Some(Cache {
                    bytes: bytes as usize,
                    line_bytes: self.value(&path("coherency_line_size")),
                    shared_by: cores.zip(sharers).map(|(cores, sharers)| count_meeting(cores, &sharers)),
                });
            }
        }
        caches
    }

    fn efficiency_cores(&self, cores: &[Cpus]) -> Option<usize> {
        if let Some(atoms) = self.cpus("/sys/devices/cpu_atom/cpus") {
            return Some(count_meeting(cores, &atoms));
        }
        if cores.len() > MAX_HYBRID_CORES {
            return None;
        }
        let slower_by = |rating: &str| {
            let rate = |core: &Cpus| self.value(&format!("{CPU}/cpu{}/{rating}", core.first()?));
            let ratings: Vec<f64> = cores.iter().map(rate).collect::<Option<_>>()?;
            let best = ratings.iter().copied().fold(0.0, f64::max);
            Some(ratings.iter().filter(|&&rating| rating < best * SLOWER_KIND).count())
        };
        slower_by("cpu_capacity").max(slower_by("cpufreq/base_frequency"))
    }

    /// The maker and the part number in an Arm core's identification register.
    fn arm_identity(&self, cpu: usize) -> Option<(String, String)> {
        let register = self.text(&format!("{CPU}/cpu{cpu}/regs/identification/midr_el1"))?;
        let register = u64::from_str_radix(register.strip_prefix("0x")?, 16).ok()?;
        let vendor = match register >> 24 & 0xff {
            0x41 => "Arm".into(),
            0x48 => "HiSilicon".into(),
            0x4e => "NVIDIA".into(),
            0x51 => "Qualcomm".into(),
            0x61 => "Apple".into(),
            0xc0 => "Ampere".into(),
            other => format!("implementer {other:#x}"),
        };
        Some((vendor, format!("part {:#x}", register >> 4 & 0xfff)))
    }

    /// The tightest limits of this process's control groups and their ancestors, in either version.
    fn limits(&self) -> Limits {
        let (mut cpus, mut memory) = (Vec::new(), Vec::new());
        for line in self.0("/proc/self/cgroup").unwrap_or_default().lines() {
            let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            let controls = |name| controllers.split(',').any(|controller| controller == name);
            for group in Path::new(group).ancestors().filter_map(Path::to_str) {
                let path =
                    |mount: &str, file: &str| format!("/sys/fs/cgroup{mount}{}/{file}", group.trim_end_matches('/'));
                if controllers.is_empty() {
                    memory.extend(self.value::<u64>(&path("", "memory.max")));
                    cpus.extend(self.text(&path("", "cpu.max")).and_then(|text| {
                        let (quota, period) = text.split_once(' ')?;
                        Some(quota.parse::<f64>().ok()? / period.parse::<f64>().ok()?)
                    }));
                }
                if controls("memory") {
                    memory.extend(self.value::<u64>(&path("/memory", "memory.limit_in_bytes")));
                }
                if controls("cpu") {
                    let micros = |name| self.value::<f64>(&path("/cpu", &format!("cpu.cfs_{name}_us")));
                    cpus.extend(micros("quota").zip(micros("period")).map(|(quota, period)| quota / period));
                }
            }
        }
        // Version 1 spells "no limit" as a quota of -1, and as a size near 2^63.
        Limits {
            cpus: cpus.into_iter().filter(|&cpus| cpus > 0.0).reduce(f64::min),
            memory_bytes: memory.into_iter().filter(|&bytes| bytes < 1 << 62).min(),
        }
    }

    /// Whether a cooling device that slows the processor, as opposed to a fan, is active.
    fn throttled(&self) -> Option<bool> {
        let path = |device: usize, file: &str| format!("/sys/class/thermal/cooling_device{device}/{file}");
        (0..COOLING_DEVICES_READ)
            .map_while(|device| Some((device, self.text(&path(device, "type"))?)))
            .filter(|(_, kind)| kind == "Processor" || kind.contains("cpufreq") || kind == "intel_powerclamp")
            .filter_map(|(device, _)| self.value::<i64>(&path(device, "cur_state")))
            .map(|state| state > 0)
            .max()
    }
}
