//! The one way to use several cores: run these tasks, of about this cost.
//!
//! Callers cut work by its size alone, or so that no sum depends on the cut: results must be the
//! same bits with any number of threads.
//!
//! Cost is in **core cycles**, roughly. An f32 matrix product does about 16 multiply-adds a cycle,
//! and a simple pass over memory takes about half a cycle an element.

mod balance;
pub(crate) mod crew;
mod shared;

use std::ops::Range;

pub(crate) use balance::run_balanced;
pub(crate) use shared::SharedSlice;

/// Keeps a value on cache lines of its own (two, as x86 prefetches them in pairs).
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub T);

/// Work below this many cycles stays on the caller. Handing work to a lingering thread and collecting it
/// takes up to 2 µs between cores that share no cache, and the data that it touches has to change caches.
const PARALLEL_COST: usize = 32_000;
/// The least cost that is worth a thread. [`for_ranges`] aims at twice this for a task, so that setting it up is noise.
const TASK_COST: usize = PARALLEL_COST / 2;
/// The tasks for each thread that are enough to even out a slow core. [`for_ranges`] makes no more.
pub(crate) const TASKS_PER_THREAD: usize = 8;

/// The shortest runs that threads should write side by side. A prefetcher reads on into the neighbour's
/// lines: on Zen 3, a scan whose two threads took 512 bytes of each row ran several times slower than one thread would.
pub(crate) const WRITTEN_RUN_BYTES: usize = 2048;

/// How many threads would share work of `cost` cycles.
#[inline]
pub(crate) fn count_for(cost: usize) -> usize {
    if cost < PARALLEL_COST { 1 } else { crew::seats().len().min(cost / TASK_COST) }
}

/// Calls `task` once for each index in `0..tasks`, where all calls together take about `cost` cycles.
///
/// Thread `t` of `n` starts on the `t`th of `n` equal index ranges, so an op that cuts its data in
/// order finds it in the cache where the op before left it. Nested and concurrent calls are fine.
/// A panic in a task reaches the caller once every running task has ended.
pub fn run(tasks: usize, cost: usize, task: &(dyn Fn(usize) + Sync)) {
    run_workers(tasks, cost, &|tasks| tasks.for_each(task));
}

/// One thread's part in a job. It must do all the tasks that it is handed.
pub(crate) type Worker<'a, T = usize> = dyn Fn(&mut dyn Iterator<Item = T>) + Sync + 'a;

/// [`run`], with one call of `worker` on each thread that gets any task, so that its tasks share their set-up.
#[inline]
pub(crate) fn run_workers(tasks: usize, cost: usize, worker: &Worker) {
    match count_for(cost).min(tasks) {
        0 => {}
        1 => worker(&mut (0..tasks)),
        threads => {
            crate::queue::drain();
            crew::run(threads, tasks, worker);
        }
    }
}

/// Covers `0..items` with ranges and calls `task` for each. The cut depends on the thread count, so
/// items must be independent.
pub(crate) fn for_ranges(items: usize, cost: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
    share_ranges(items, cost, &|ranges| ranges.for_each(task));
}

/// [`for_ranges`] in the manner of [`run_workers`].
pub(crate) fn share_ranges(items: usize, cost: usize, worker: &Worker<Range<usize>>) {
    let threads = count_for(cost);
    let rounds = if threads == 1 { 1 } else { (cost / (2 * TASK_COST) / threads).clamp(1, TASKS_PER_THREAD) };
    let tasks = items.min(threads * rounds);
    run_workers(tasks, cost, &|indices| worker(&mut indices.map(|index| share(items, tasks, index))));
}

/// Cuts `out` into items of `item_len` elements (the last may be shorter) and calls `task` with ranges
/// of item indices and their elements. The cut depends on the thread count, so items must be independent.
pub fn for_chunks<T: Send>(
    out: &mut [T],
    item_len: usize,
    cost: usize,
    task: &(dyn Fn(Range<usize>, &mut [T]) + Sync),
) {
    let len = out.len();
    if len == 0 {
        return;
    }
    let out = SharedSlice::new(out);
    for_ranges(len.div_ceil(item_len), cost, &|items| {
        let elements = items.start * item_len..len.min(items.end * item_len);
        // SAFETY: `for_ranges` hands out disjoint ranges of items.
        task(items, unsafe { out.slice_mut(elements) });
    });
}

/// The `index`th of `parts` nearly equal ranges that cover `0..items`. The longer ones are spread evenly, so a
/// thread's ranges together are the same share of the items however many there are.
#[inline]
pub(crate) fn share(items: usize, parts: usize, index: usize) -> Range<usize> {
    let (size, larger) = (items / parts, items % parts);
    let start = |index: usize| index * size + index * larger / parts;
    start(index)..start(index + 1)
}
