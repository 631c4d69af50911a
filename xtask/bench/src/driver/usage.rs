//! What a process uses, from Linux's `/proc`. Elsewhere, nothing is known.

use std::fs::read_to_string;

/// Other programs disturb a turn if they run for more than this share of the worker's own processor time.
/// A peer whose threads meet at a barrier after each op slows by much more than the share that it loses.
const DISTURBING_SHARE: f64 = 0.1;

/// The counters are rounded to whole ticks, so they can be this far apart on an idle machine.
const ROUNDING_TICKS: f64 = 2.0;

pub fn resident_bytes(process: u32) -> Option<u64> {
    status_bytes(process, "VmRSS:")
}

pub fn peak_resident_bytes(process: u32) -> Option<u64> {
    status_bytes(process, "VmHWM:")
}

fn status_bytes(process: u32, field: &str) -> Option<u64> {
    let status = read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}

/// Returns what `work` does, and whether programs other than `process` were seen to run meanwhile.
pub fn watch<T>(process: u32, work: impl FnOnce() -> T) -> (T, bool) {
    let before = Ticks::now(process);
    let result = work();
    (result, before.zip(Ticks::now(process)).is_some_and(|(before, after)| after.others_ran_since(before)))
}

/// The processor time used so far by one process, and by all.
struct Ticks {
    own: f64,
    all: f64,
}

impl Ticks {
    fn now(process: u32) -> Option<Self> {
        let sum = |text: &str, skip, take| -> Option<f64> {
            text.split_whitespace().skip(skip).take(take).map(|field| field.parse::<f64>().ok()).sum()
        };
        // After the program's name, which may hold spaces, the 12th and 13th fields are user and system time.
        let own = sum(read_to_string(format!("/proc/{process}/stat")).ok()?.rsplit_once(')')?.1, 11, 2)?;
        // The file opens with "cpu", then user, low-priority and system time.
        Some(Self { own, all: sum(&read_to_string("/proc/stat").ok()?, 1, 3)? })
    }

    fn others_ran_since(self, earlier: Self) -> bool {
        let own = self.own - earlier.own;
        self.all - earlier.all - own > DISTURBING_SHARE * own + ROUNDING_TICKS
    }
}
