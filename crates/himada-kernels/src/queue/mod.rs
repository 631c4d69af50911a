//! Kernels that run after their call has returned, so that the caller's bookkeeping overlaps them.
//!
//! A training step spends up to half of its time in serial code: autodiff, recording and planning. [`launch`]
//! therefore puts a kernel in a queue, which a worker runs in order while the caller goes on. Whoever reads a
//! [`Storage`] waits for the kernel that writes it, and works on the queue meanwhile.
//!
//! The queue changes when a kernel runs and on which threads, never which kernels run, so it changes no bit.
//! One thread at a time has it. The others, and a thread that reads each result as it goes, run theirs at once.
//!
//! ```
//! use himada_kernels::queue::{Storage, launch};
//!
//! let (mut ones, mut twos) = (Storage::new(1 << 20), Storage::new(1 << 20));
//! launch(&[], &mut [&mut ones], |_, outputs| Ok(outputs[0].fill(1)))?;
//! launch(&[&ones], &mut [&mut twos], |inputs, outputs| {
//!     Ok(outputs[0].iter_mut().zip(inputs[0]).for_each(|(out, one)| *out = 2 * one))
//! })?;
//! assert_eq!(twos.read()?[7], 2);
//! # Ok::<(), himada_kernels::Error>(())
//! ```

mod batch;
mod failure;
pub(crate) mod line;
mod storage;

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::LazyLock;

use himada_core::{MemoryMode, config};
use smallvec::SmallVec;

use crate::Result;
use line::Ticket;
pub use storage::Storage;

/// The bytes that a kernel must touch to set the queue going. Below that, data would take longer to change cores
/// than to be computed.
const STARTING_BYTES: usize = 48 << 10;

/// A queue needs a second thread that may spin, and idle buffers to hand from one kernel to the next. Without
/// fusion, every op is promised to run at its call.
static IS_POSSIBLE: LazyLock<bool> = LazyLock::new(|| {
    let config = config();
    config.threads > 1 && !config.power.linger().is_zero() && config.memory != MemoryMode::Minimal && config.fusion
});

/// The bound on [`launch`]'s kernels, under a name.
trait Kernel: Fn(&[&[u8]], &mut [&mut [u8]]) -> Result<()> + Send + 'static {}

impl<K: Fn(&[&[u8]], &mut [&mut [u8]]) -> Result<()> + Send + 'static> Kernel for K {}

/// What a thread does with its next launch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    /// It has read something since its last large launch, and may well read the next one's result too.
    Reading,
    /// It has not, so a second large launch starts the queue.
    Launching,
    /// It has launches in the queue, and the next goes after them.
    Queueing,
    /// It runs each at once.
    Paused,
    /// The same, because it is working for the queue or for the crew.
    Serving,
}

thread_local! {
    static PACE: Cell<Pace> = const { Cell::new(Pace::Reading) };
    /// This thread's latest launch in the queue, and its latest at the last [`sync`].
    static LAST: Cell<Ticket> = const { Cell::new(0) };
    static SYNCED: Cell<Ticket> = const { Cell::new(0) };
    /// The latest launch, of any thread, that its next [`sync`] must wait for too.
    static EXPECTED: Cell<Ticket> = const { Cell::new(0) };
}

/// Runs `kernel` on the bytes of `inputs` and `outputs`, now or later. The error or panic of a later run goes to
/// whoever reads the outputs, or anything computed from them, so arguments should be checked beforehand.
///
/// The kernel must neither own nor read any [`Storage`] but through its arguments.
#[inline(always)]
pub fn launch<K>(inputs: &[&Storage], outputs: &mut [&mut Storage], kernel: K) -> Result<()>
where
    K: Fn(&[&[u8]], &mut [&mut [u8]]) -> Result<()> + Send + 'static,
{
    if !is_immediate(inputs.iter().copied().chain(outputs.iter().map(|output| &**output)))
        && let Some(intake) = admit()
    {
        return line::push(intake, inputs, outputs, kernel).map(|ticket| LAST.set(ticket));
    }
    let (mut read, mut written) = (SmallVec::<&[u8], 8>::new(), SmallVec::<&mut [u8], 4>::new());
    for input in inputs {
        read.push(input.read()?);
    }
    for output in outputs {
        written.push(output.write()?);
    }
    kernel(&read, &mut written)
}

/// Whether a kernel on these storages would not be queued, so that its caller may as well call it.
#[inline(always)]
pub fn is_immediate<'a>(mut storages: impl Iterator<Item = &'a Storage>) -> bool {
    // Arithmetic on known constants stays here, where the caller may want to look at them.
    if is_in_use() {
        storages.all(Storage::is_inline)
    } else {
        // A loop, as `sum` over a chain is not inlined, which shows in the cost of a short op.
        let mut bytes = 0;
        for storage in storages {
            bytes += storage.len();
        }
        bytes < STARTING_BYTES
    }
}

/// The way into the queue, if this thread's launch should take it.
fn admit() -> Option<line::Entrance> {
    let is_ready = match PACE.get() {
        Pace::Paused | Pace::Serving => return None,
        Pace::Reading => false,
        Pace::Launching | Pace::Queueing => *IS_POSSIBLE && !failure::any(),
    };
    let entrance = is_ready.then(|| line::enter(LAST.get())).flatten();
    PACE.set(if entrance.is_some() { Pace::Queueing } else { Pace::Launching });
    entrance
}

/// Notes that this thread has looked at a result. If it does so after each launch, nothing is queued.
#[inline]
pub fn note_read() {
    if PACE.get() == Pace::Launching || (PACE.get() == Pace::Queueing && line::is_done(LAST.get())) {
        PACE.set(Pace::Reading);
    }
}

/// Whether this thread's next launch is likely to be queued.
#[inline]
pub fn is_in_use() -> bool {
    PACE.get() == Pace::Queueing
}

/// Whether the kernel that this thread is running may be another thread's.
#[inline]
pub fn is_serving() -> bool {
    PACE.get() == Pace::Serving
}

/// Waits for this thread's launches, before it takes the workers for something else.
#[inline]
pub(crate) fn drain() {
    if is_in_use() {
        line::wait(LAST.get());
    }
}

/// Has this thread's next [`sync`] wait until `storage` is written, whichever thread has launched that.
#[inline]
pub fn expect(storage: &Storage) {
    EXPECTED.set(EXPECTED.get().max(storage.written()));
}

/// Waits for this thread's launches and for what it [expects](expect). Gives the first failure among its own since the last call.
#[inline]
pub fn sync() -> Result<()> {
    let (synced, last) = (SYNCED.replace(LAST.get()), LAST.get());
    if synced < last {
        line::settle(last);
    }
    line::wait(EXPECTED.get());
    note_read();
    failure::check(synced + 1..last + 1)
}

/// While this lives, its thread's launches run at their call.
#[must_use]
pub struct Pause(Pace, PhantomData<*const ()>);

impl Pause {
    /// Starts the pause, once the thread's earlier launches are done.
    pub fn start() -> Self {
        drain();
        Self(PACE.replace(Pace::Paused), PhantomData)
    }

    /// A pause for a thread that runs others' kernels or tasks. Those must never wait for launches of its own.
    pub(crate) fn to_serve() -> Self {
        Self(PACE.replace(Pace::Serving), PhantomData)
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        PACE.set(self.0);
    }
}
