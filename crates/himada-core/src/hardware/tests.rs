//! The Linux probe on recorded machines, and the live probe against the standard library.

use std::collections::HashMap;

use super::{Cache, Cores, HardwareDNA, Limits, linux};

const HYBRID: &str = include_str!("recorded/core-i7-1370p.txt");
const ARM: &str = include_str!("recorded/dgx-gb10.txt");
const FOUR_SOCKETS: &str = include_str!("recorded/opteron-four-sockets.txt");
const TWO_SOCKETS: &str = include_str!("recorded/xeon-4108-two-sockets.txt");

/// Probes a recording, in which `changes` add or replace files.
fn replay(recording: &str, changes: &[(&str, &str)]) -> HardwareDNA {
    let recorded = recording.lines().filter_map(|line| line.split_once('\t'));
    let files: HashMap<_, _> = recorded.chain(changes.iter().copied()).collect();
    linux::probe(&|path| files.get(path).map(|text| format!("{text}\n")), 1000)
}

fn cache(kibibytes: usize, shared_by: usize) -> Option<Cache> {
    Some(Cache { bytes: kibibytes << 10, line_bytes: Some(64), shared_by: Some(shared_by) })
}

fn counts(machine: &HardwareDNA) -> [Option<usize>; 4] {
    let Cores { sockets, numa_nodes, physical, logical, .. } = machine.cores;
    [sockets, numa_nodes, physical, logical]
}

fn permitted(machine: &HardwareDNA) -> (usize, usize) {
    (machine.permitted_cores, machine.permitted_threads)
}

#[test]
fn a_hybrid_laptop_has_two_kinds_of_core() {
    let machine = replay(HYBRID, &[]);
    assert_eq!(counts(&machine), [1, 1, 14, 20].map(Some));
    assert_eq!((machine.cores.efficiency, machine.cores.smt()), (Some(8), Some(true)));
    assert_eq!(
        [machine.caches.l1d, machine.caches.l2, machine.caches.l3],
        [cache(48, 1), cache(1280, 1), cache(24 << 10, 14)]
    );
    assert_eq!(permitted(&machine), (14, 20));
    assert_eq!(replay(HYBRID, &[("/sys/devices/cpu_atom/cpus", "16-19")]).cores.efficiency, Some(4));
}

#[test]
fn affinity_picks_the_cores_and_their_caches() {
    let pinned = |list| replay(HYBRID, &[("/proc/self/status", &format!("Name:\ttrain\nCpus_allowed_list:\t{list}"))]);
    assert_eq!(permitted(&pinned("0-3")), (2, 4));
    assert_eq!(permitted(&pinned("0,2,19-63")), (3, 3));
    let caches = pinned("12-19").caches;
    assert_eq!((caches.l2, caches.l2_or_typical()), (cache(2048, 4), 512 << 10));
}

#[test]
fn arm_cores_are_ranked_by_capacity() {
    let machine = replay(ARM, &[]);
    assert_eq!((machine.vendor.as_deref(), machine.model.as_deref()), (Some("Arm"), Some("part 0xd87")));
    assert_eq!((machine.cores.physical, machine.cores.efficiency), (Some(20), Some(10)));
    assert_eq!(machine.cores.smt(), Some(false));
}

#[test]
fn servers_count_sockets_and_nodes() {
    assert_eq!(counts(&replay(FOUR_SOCKETS, &[])), [4, 8, 32, 32].map(Some));
    let xeon = replay(TWO_SOCKETS, &[]);
    assert_eq!(counts(&xeon), [2, 2, 16, 32].map(Some));
    assert_eq!((xeon.caches.l3, permitted(&xeon)), (cache(11 << 10, 8), (16, 32)));
}

#[test]
fn the_tightest_container_limit_holds() {
    let machine = replay(
        TWO_SOCKETS,
        &[
            ("/proc/self/cgroup", "0::/pod/job"),
            ("/sys/fs/cgroup/pod/job/cpu.max", "max 100000"),
            ("/sys/fs/cgroup/pod/cpu.max", "250000 100000"),
            ("/sys/fs/cgroup/pod/job/memory.max", "1073741824"),
            ("/sys/fs/cgroup/memory.max", "2147483648"),
        ],
    );
    assert_eq!(machine.limits, Limits { cpus: Some(2.5), memory_bytes: Some(1 << 30) });
    assert_eq!((permitted(&machine), machine.permitted_memory()), ((2, 2), Some(1 << 30)));

    let version_1 = |quota, memory| {
        let files = [
            ("/proc/self/cgroup", "8:memory:/docker/a\n2:cpuacct,cpu:/docker/a"),
            ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota),
            ("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", memory),
        ];
        replay(TWO_SOCKETS, &files)
    };
    assert_eq!(version_1("50000", "4096").limits, Limits { cpus: Some(0.5), memory_bytes: Some(4096) });
    assert_eq!(permitted(&version_1("50000", "4096")), (1, 1));
    assert_eq!(version_1("-1", "9223372036854771712").limits, Limits::default());
}

#[test]
fn a_running_fan_is_not_throttling() {
    let cooled = |state| {
        let files = [
            ("/sys/class/thermal/cooling_device0/type", "Fan"),
            ("/sys/class/thermal/cooling_device0/cur_state", "1"),
            ("/sys/class/thermal/cooling_device1/type", "Processor"),
            ("/sys/class/thermal/cooling_device1/cur_state", state),
        ];
        replay(HYBRID, &files).throttled
    };
    assert_eq!([cooled("0"), cooled("2")], [Some(false), Some(true)]);
}

#[test]
fn what_is_missing_or_garbled_stays_unknown() {
    let unknown = HardwareDNA { permitted_cores: 3, permitted_threads: 3, ..HardwareDNA::default() };
    for text in [None, Some(""), Some("9-2"), Some("0-99999999999"), Some("?:?:?")] {
        assert_eq!(linux::probe(&|_| text.map(String::from), 3), unknown, "{text:?}");
    }
    assert!(unknown.to_string().contains("L2 cache          unknown"));
}

#[test]
fn this_machine_is_plausible_and_serializes() {
    let machine = HardwareDNA::get();
    println!("{machine}");
    assert!((1..=machine.permitted_threads).contains(&machine.permitted_cores));
    assert!(machine.permitted_threads <= std::thread::available_parallelism().unwrap().get());
    assert_eq!(serde_json::from_str::<HardwareDNA>(&serde_json::to_string(machine).unwrap()).unwrap(), *machine);
}
