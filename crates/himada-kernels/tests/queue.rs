//! Queued launches behave as if each had run at its call.

#[path = "common/gate.rs"]
mod gate;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use gate::{LARGE, close_gate, filled, incremented, turn};
use himada_kernels::memory::{self, Buffer};
use himada_kernels::queue::{self, Storage, launch};
use himada_kernels::threads;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

#[track_caller]
fn assert_all(storage: &Storage, value: u8) {
    assert!(storage.read().unwrap().iter().all(|&byte| byte == value));
}

#[test]
fn an_input_that_is_dropped_keeps_its_bytes_until_they_are_read() {
    let _turn = turn();
    for len in [3, 100, LARGE] {
        let gate = close_gate();
        let results = [filled(len, 7), Storage::adopt(Box::new(vec![7; len]))].map(|input| incremented(&input));
        let scribbles: Vec<_> = (0..8).map(|_| (Buffer::<u8>::zeroed(len), filled(len, 0), vec![0u8; len])).collect();
        drop(gate);
        results.iter().for_each(|result| assert_all(result, 8));
        drop(scribbles);
        queue::sync().unwrap();
    }
}

#[test]
fn a_change_waits_for_the_launches_that_read_the_old_bytes() {
    let _turn = turn();
    let (mut input, gate) = (filled(LARGE, 1), close_gate());
    let result = incremented(&input);
    thread::scope(|scope| {
        scope.spawn(|| input.write().unwrap().fill(9));
        thread::sleep(Duration::from_millis(20));
        drop(gate);
    });
    assert_all(&result, 2);
    assert_all(&input, 9);
}

#[test]
fn running_ahead_reuses_buffers() {
    let _turn = turn();
    let (gate, before) = (close_gate(), memory::stats().system_bytes);
    let last = (0..100).fold(filled(LARGE, 0), |input, _| incremented(&input));
    assert!(memory::stats().system_bytes - before <= 3 * LARGE as u64);
    drop(gate);
    assert_all(&last, 100);
}

#[test]
fn fresh_inputs_do_not_pile_up_behind_slow_kernels() {
    let _turn = turn();
    for adopts in [false, true] {
        let (alive, mut most) = (Arc::new(()), 0);
        memory::trim();
        for _ in 0..100 {
            let input = if adopts {
                Storage::adopt(Box::new(Counted(vec![0; 4 * LARGE], alive.clone())))
            } else {
                filled(4 * LARGE, 0)
            };
            let slow = |_: &[&[u8]], _: &mut [&mut [u8]]| {
                thread::sleep(Duration::from_millis(5));
                Ok(())
            };
            launch(&[&input], &mut [], slow).unwrap();
            most = most.max(memory::stats().idle_bytes + 4 * LARGE * Arc::strong_count(&alive));
        }
        queue::sync().unwrap();
        assert!(most < 100 * LARGE, "{most} bytes were held");
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}

/// Bytes whose handle shows that they are alive.
struct Counted(Vec<u8>, #[expect(dead_code, reason = "only its count matters")] Arc<()>);

impl Deref for Counted {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Counted {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[test]
fn what_a_thread_leaves_in_the_queue_is_there_for_others() {
    let _turn = turn();
    let leave = || {
        drop(close_gate());
        incremented(&filled(100, 4))
    };
    assert_all(&incremented(&thread::spawn(leave).join().unwrap()), 6);
}

#[test]
fn a_chain_longer_than_the_queue_finishes() {
    let _turn = turn();
    drop(close_gate());
    assert_all(&(0..10_000).fold(filled(100, 0), |input, _| incremented(&input)), (10_000 % 256) as u8);
}

#[test]
fn threads_that_mix_launches_reads_and_drops_get_what_they_would_in_order() {
    let _turn = turn();
    let shared = Arc::new(incremented(&incremented(&filled(70_000, 0))));
    let user = |seed: u64| {
        let (mut rng, len) = (StdRng::seed_from_u64(seed), shared.len());
        let mut values: Vec<_> = (0..6).map(|value| (filled(len, value), value)).collect();
        for _ in 0..400 {
            let [from, to] = [0; 2].map(|_| rng.random_range(0..values.len()));
            match rng.random_range(0..20) {
                0 => assert_all(&values[from].0, values[from].1),
                1 => values[to] = (Storage::adopt(Box::new(vec![3; len])), 3),
                2..10 => values[to] = (incremented(&values[from].0), values[from].1.wrapping_add(1)),
                _ => {
                    values[to].1 = values[to].1.wrapping_add(2);
                    let add = |inputs: &[&[u8]], outputs: &mut [&mut [u8]]| {
                        threads::for_chunks(outputs[0], 1, 1 << 20, &|range, out| {
                            out.iter_mut().zip(&inputs[0][range]).for_each(|(out, two)| *out = out.wrapping_add(*two));
                        });
                        Ok(())
                    };
                    launch(&[&shared], &mut [&mut values[to].0], add).unwrap();
                }
            }
        }
        values.iter().for_each(|(storage, value)| assert_all(storage, *value));
        queue::sync().unwrap();
    };
    user(0);
    thread::scope(|scope| (1..5).for_each(|seed| drop(scope.spawn(move || user(seed)))));
}
