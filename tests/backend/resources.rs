//! Memory and CPU time stay bounded, and sizes beyond 32 bits work.

use burn::tensor::{DType, s};

use crate::support::*;

#[test]
fn a_million_unread_ops_overflow_no_stack() {
    isolated(&[], || {
        let chain = |len| (0..500_000).fold(counting([len]), |x, _| (x + 1).abs());
        #[cfg(target_os = "linux")]
        let before = linux::resident();
        let (read, dropped) = (chain(3), chain(5000));
        #[cfg(target_os = "linux")]
        linux::assert_flat_since(before);
        drop(dropped);
        assert_values(read, &[500_000.0, 500_001.0, 500_002.0]);
    });
}

#[test]
#[cfg(target_pointer_width = "64")]
fn more_than_two_billion_elements_give_right_sums_and_indices() {
    const LEN: usize = (1 << 31) + 10;
    let x = Ints::<1>::zeros([LEN], (&Default::default(), DType::U8)).slice_fill(s![LEN - 3], 9).slice_fill(s![5], 4);
    assert_values(x.clone().sum(), &[13.0]);
    assert_values(x.clone().argmax(0), &[(LEN - 3) as f64]);
    assert_values(x.clone().select(0, tensor(&[LEN as i64 - 3, 5, LEN as i64 - 1], [3])), &[9.0, 4.0, 0.0]);
    assert_values(x.flip([0]).slice(s![..3]), &[0.0, 0.0, 9.0]);

    let (rows, columns) = ((1 << 15) + 1, 1 << 16);
    assert_values(ones([1, columns], DType::F32).expand([rows, columns]).sum(), &[(rows * columns) as f64]);
}

/// These read the kernel's accounts of the process.
#[cfg(target_os = "linux")]
mod linux {
    use std::time::Duration;

    use burn::backend::Autodiff;

    use crate::layers::{linear, watched_linear};
    use crate::support::*;

    /// The growth that the allocator's own bookkeeping may cause.
    const SLACK_KIB: usize = 8 << 10;

    pub fn resident() -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    }

    #[track_caller]
    pub fn assert_flat_since(before: usize) {
        let now = resident();
        assert!(now < before + SLACK_KIB, "resident memory grew from {before} to {now} KiB");
    }

    #[test]
    fn memory_is_flat_over_ten_thousand_steps() {
        isolated(&[], || {
            let (mut step, mut warm) = (0, 0);
            watched_linear::<Autodiff<B>>(16, 10_000, &mut || {
                step += 1;
                match step {
                    100 => warm = resident(),
                    10_000 => assert_flat_since(warm),
                    _ => {}
                }
            });
            assert_eq!(step, 10_000);
        });
    }

    #[test]
    fn memory_is_flat_over_a_thousand_shapes() {
        isolated(&[], || {
            // Every number of rows up to 1,100, in an order that meets the whole range early.
            let train = |shape: usize| drop(linear::<Autodiff<B>>(1 + shape * 463 % 1100, 1));
            (0..100).for_each(train);
            let warm = resident();
            (100..1100).for_each(train);
            assert_flat_since(warm);
        });
    }

    /// User and system time of all threads, in clock ticks.
    fn ticks() -> u64 {
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
        stat.rsplit(')')
            .next()
            .unwrap()
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(|field| field.parse::<u64>().unwrap())
            .sum()
    }

    #[test]
    fn an_idle_process_uses_no_cpu() {
        isolated(&[("HIMADA_THREADS", "4")], || {
            linear::<Autodiff<B>>(4000, 2);
            std::thread::sleep(Duration::from_millis(500));
            let before = ticks();
            std::thread::sleep(Duration::from_secs(1));
            // Each of the two counts may round up once. One spinning thread would add a hundred.
            assert!(ticks() <= before + 2);
        });
    }
}
