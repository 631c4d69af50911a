//! Many callers at once, and callers that are themselves a pool's workers.

use std::sync::Barrier;
use std::thread;

use burn::backend::Autodiff;
use rayon::prelude::*;

use crate::layers::{conv, linear, transformer};
use crate::support::*;

/// Losses of one of several models, each large enough for its ops to be shared among threads.
fn losses(user: usize) -> Vec<f32> {
    match user % 3 {
        0 => linear::<Autodiff<B>>(2000 + user, 6),
        1 => conv::<Autodiff<B>>(60 + user, 6),
        _ => transformer::<Autodiff<B>>(60 + user, 3),
    }
}

/// Calls `work` on eight threads that start together.
fn on_eight_threads<T: Send>(work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(8), &work);
    thread::scope(|scope| {
        let users: Vec<_> = (0..8).map(|user| scope.spawn(move || (start.wait(), work(user)).1)).collect();
        users.into_iter().map(|user| user.join().unwrap()).collect()
    })
}

#[test]
fn eight_threads_train_at_once_and_get_their_own_results() {
    isolated(&[("HIMADA_THREADS", "4")], || {
        assert_eq!(on_eight_threads(losses), (0..8).map(losses).collect::<Vec<_>>())
    });
}

#[test]
fn calls_from_inside_a_rayon_pool_finish() {
    isolated(&[("HIMADA_THREADS", "4")], || {
        let in_parallel = || (0..4).into_par_iter().map(losses).collect::<Vec<_>>();
        let mut results = vec![in_parallel()];
        for threads in [1, 3] {
            results.push(rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(in_parallel));
        }
        assert_eq!(results, vec![(0..4).map(losses).collect::<Vec<_>>(); 3]);
    });
}

#[test]
fn threads_may_share_tensors_that_are_still_pending() {
    for round in 0..50 {
        let first = counting([40_000]) + round;
        let (second, doubled) = (first.clone() + 1, first.clone() * 2);
        let results = on_eight_threads(|user| match user % 3 {
            0 => (doubled.clone() - second.clone() - first.clone()).max(),
            1 => (first.clone() - second.clone()).min(),
            _ => (doubled.clone() - second.clone() * 2).mean() + 1,
        });
        results.into_iter().for_each(|result| assert_values(result, &[-1.0]));
    }
}

#[test]
fn the_backend_works_after_a_panic_in_one_of_its_workers() {
    isolated(&[("HIMADA_THREADS", "4")], || {
        let (before, pending, caller) = (losses(0), counting([50_000]) * 2, thread::current().id());
        // Two tasks that wait for each other run on two threads, so at least one is not on the caller.
        let both = Barrier::new(2);
        assert_refused(&["in a worker"], || {
            himada_kernels::threads::run(2, 1 << 30, &|_| {
                both.wait();
                assert!(thread::current().id() == caller, "in a worker");
            })
        });
        assert_values(pending.max(), &[99_998.0]);
        assert_eq!(losses(0), before);
    });
}
