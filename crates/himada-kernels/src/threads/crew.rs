//! The workers behind [`run`](super::run).
//!
//! Waking a sleeping rayon worker takes tens of microseconds, longer than most ops of a training
//! step. So a woken worker lingers, watching one job slot, and goes back to rayon (and to sleep)
//! only when no job has come for a while. The power mode says how long; in the low one nothing spins.
//!
//! The caller works too, and waits only for tasks that a worker has already started. It therefore
//! finishes whether or not any worker shows up, and a caller that finds the slot taken (by another
//! user thread, or by the job that it is a task of) simply runs its tasks alone.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{LazyLock, atomic};
use std::time::{Duration, Instant};

use himada_core::config;
use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;

/// Spins between offers to give the core away, which keep a busy machine fair.
const SPINS_PER_YIELD: u32 = 64;

/// Keeps a value on cache lines of its own (two, as x86 prefetches them in pairs).
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    /// For each thread, the next task of its range and the range's end.
    ranges: SmallVec<[Padded<(AtomicUsize, usize)>; 4]>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    /// Runs the tasks of `thread`'s own range, then what the others have left.
    fn work(&self, thread: usize) {
        let (before, from_own) = self.ranges.split_at(thread);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for Padded((next, end)) in from_own.iter().chain(before) {
                while let index = next.fetch_add(1, Relaxed)
                    && index < *end
                {
                    (self.task)(index);
                }
            }
        }));
        if let Err(payload) = outcome {
            self.panic.lock().get_or_insert(payload);
        }
    }
}

#[derive(Default)]
struct Slot {
    /// The open job, or null.
    job: AtomicPtr<Job<'static>>,
    /// Counts jobs, so that a worker visits each once.
    epoch: AtomicUsize,
    /// The workers that may be looking at `job`. Its owner keeps it alive until there are none.
    visitors: AtomicUsize,
}

struct Crew {
    pool: rayon::ThreadPool,
    /// Whether each worker is lingering, or on its way.
    awake: Box<[Padded<AtomicBool>]>,
    taken: Padded<AtomicBool>,
    slot: Padded<Slot>,
    /// How long a worker waits for the next job.
    linger: Duration,
    /// Where a job's owner sleeps until its visitors have left, if it may not spin.
    departure: (Mutex<()>, Condvar),
}

static CREW: LazyLock<Crew> = LazyLock::new(|| {
    let workers = config().threads - 1;
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(workers).thread_name(|index| format!("himada-{index}")).build();
    Crew {
        pool: pool.unwrap_or_else(|error| panic!("cannot start {workers} worker threads: {error}")),
        awake: (0..workers).map(|_| Padded::default()).collect(),
        taken: Padded::default(),
        slot: Padded::default(),
        linger: config().power.linger(),
        departure: Default::default(),
    }
});

/// Waits until `done`, or until `give_up`, which is asked far less often. Returns whether `done` held.
fn wait(done: impl Fn() -> bool, give_up: impl Fn() -> bool) -> bool {
    loop {
        for _ in 0..SPINS_PER_YIELD {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if give_up() {
            return false;
        }
        std::thread::yield_now();
    }
}

fn linger(worker: usize) {
    let slot = &CREW.slot.0;
    loop {
        let epoch = slot.epoch.load(SeqCst);
        slot.visitors.fetch_add(1, SeqCst);
        // SAFETY: the owner clears the pointer and then waits for `visitors` to reach zero. We were
        // counted before this load, so a job that we see outlives our visit.
        if let Some(job) = unsafe { slot.job.load(SeqCst).as_ref() }
            && worker + 1 < job.ranges.len()
        {
            job.work(worker + 1);
        }
        slot.visitors.fetch_sub(1, SeqCst);

        let (since, has_next) = (Instant::now(), || slot.epoch.load(Relaxed) != epoch);
        let stays = if CREW.linger.is_zero() {
            // Taking the lock puts this after the owner's check, or before it.
            drop(CREW.departure.0.lock());
            CREW.departure.1.notify_one();
            has_next()
        } else {
            wait(has_next, || since.elapsed() > CREW.linger)
        };
        if !stays {
            // A job posted just now goes without this worker, and the next one wakes it.
            CREW.awake[worker].0.store(false, SeqCst);
            return;
        }
    }
}

/// Runs `tasks` on the caller and up to `threads - 1` workers.
pub(super) fn run(threads: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let crew = &*CREW;
    if crew.taken.0.swap(true, atomic::Ordering::Acquire) {
        return (0..tasks).for_each(task);
    }
    let ranges = (0..threads).map(|thread| super::share(tasks, threads, thread));
    let job = Job {
        task,
        ranges: ranges.map(|range| Padded((range.start.into(), range.end))).collect(),
        panic: Mutex::new(None),
    };

    let slot = &crew.slot.0;
    slot.job.store((&raw const job).cast_mut().cast(), SeqCst);
    slot.epoch.fetch_add(1, SeqCst);
    for (worker, Padded(awake)) in crew.awake[..threads - 1].iter().enumerate() {
        if !awake.load(Relaxed) {
            awake.store(true, SeqCst);
            crew.pool.spawn(move || linger(worker));
        }
    }
    job.work(0);
    slot.job.store(std::ptr::null_mut(), SeqCst);
    let is_deserted = || slot.visitors.load(SeqCst) == 0;
    if crew.linger.is_zero() {
        crew.departure.1.wait_while(&mut crew.departure.0.lock(), |()| !is_deserted());
    } else {
        wait(is_deserted, || false);
    }
    crew.taken.0.store(false, atomic::Ordering::Release);

    if let Some(payload) = job.panic.into_inner() {
        resume_unwind(payload);
    }
}
