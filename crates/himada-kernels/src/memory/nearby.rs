//! The small buffers that a thread keeps at hand, which spares a short op the pool's lock.

use std::cell::RefCell;

use himada_core::{MemoryMode, config};

use super::pool::{Allocation, POOL};
use crate::queue::line::Ticket;

/// The size classes up to 16 KiB, the most that a short f32 op takes.
const CLASSES: usize = 48;
/// The most bytes at hand. A step of a tiny model frees and takes about a tenth of it.
const MOST_BYTES: usize = 512 << 10;

struct Nearby {
    classes: [Vec<(Allocation, Ticket)>; CLASSES],
    bytes: usize,
}

thread_local! {
    static NEARBY: RefCell<Nearby> = const { RefCell::new(Nearby { classes: [const { Vec::new() }; CLASSES], bytes: 0 }) };
}

impl Nearby {
    fn flush(&mut self) {
        let mut pool = POOL.lock();
        self.classes
            .iter_mut()
            .flat_map(|class| class.drain(..))
            .for_each(|(allocation, ticket)| pool.release(allocation, ticket));
        self.bytes = 0;
    }
}

impl Drop for Nearby {
    fn drop(&mut self) {
        self.flush();
    }
}

/// Lets `change` at this thread's buffers, unless the thread is shutting down.
#[inline(always)]
fn with<R>(change: impl FnOnce(&mut Nearby) -> Option<R>) -> Option<R> {
    NEARBY.try_with(|nearby| change(&mut nearby.borrow_mut())).ok().flatten()
}

/// The buffer of `class` that came back last, if its ticket `will_do`.
#[inline(always)]
pub(super) fn take(class: usize, will_do: impl Fn(Ticket) -> bool) -> Option<(Allocation, Ticket)> {
    with(|nearby| {
        let found = nearby.classes.get_mut(class)?.pop_if(|(_, ticket)| will_do(*ticket))?;
        nearby.bytes -= found.0.bytes.all.len();
        Some(found)
    })
}

/// Keeps a buffer at hand if there is room for it, and otherwise gives it to the pool.
pub(super) fn put(allocation: Allocation, ticket: Ticket) {
    let (class, len, mut left) = (allocation.class, allocation.bytes.all.len(), Some(allocation));
    with(|nearby| {
        if class < CLASSES && nearby.bytes + len <= MOST_BYTES && config().memory != MemoryMode::Minimal {
            nearby.classes[class].push((left.take()?, ticket));
            nearby.bytes += len;
        }
        Some(())
    });
    if let Some(allocation) = left {
        POOL.lock().release(allocation, ticket);
    }
}

/// Gives this thread's buffers to the pool.
pub(super) fn flush() {
    NEARBY.try_with(|nearby| nearby.borrow_mut().flush()).ok();
}
