//! The buffers that wait to be reused, by size class, and the limits on how many do.
//!
//! A buffer may come back while [queued](crate::queue) launches have yet to use it. Until they have, it is lent
//! only to later launches, so running ahead takes no more memory than running in step.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use himada_core::{MemoryMode, config};
use parking_lot::Mutex;

use super::slab::Slabs;
use super::system::Bytes;
use crate::Result;
use crate::queue::line::{Ticket, is_done};
use crate::simd::LINE;

/// Size classes between one power of two and the next: at most an eighth of a buffer is waste.
const CLASSES_PER_DOUBLING: usize = 8;
/// The classes, from its own up, that a request may be served from. With twice as many, long-lived gradients sit in
/// the buffers of larger activations, and a transformer takes a fifth more memory.
const REUSED_CLASSES: usize = 4;
/// The same once the pool is at its bound: up to sixteen times the size.
const REUSED_WHEN_FULL: usize = 4 * CLASSES_PER_DOUBLING + 1;
/// Idle buffers never hold more than this.
static IDLE_CAP: LazyLock<usize> = LazyLock::new(|| config().idle_memory_cap());
/// A buffer of this size shares huge pages with others, once so many bytes are in use that one more page is little.
/// A smaller one shares a slab.
const SHARING_BYTES: usize = 64 << 10;
const SHARING_TOTAL: usize = 4 << 20;
/// Idle memory that is tolerated whatever the program's size.
const IDLE_ALLOWANCE: usize = 8 << 20;

/// Whether the pool has outgrown its bound, because queued launches hold buffers that it would have freed or reused.
static IS_CROWDED: AtomicBool = AtomicBool::new(false);

/// Whether the queue should be emptied for the pool's sake. It says so once.
#[inline]
pub(crate) fn wants_drain() -> bool {
    IS_CROWDED.load(Relaxed) && IS_CROWDED.swap(false, Relaxed)
}

/// The index and the capacity of the smallest size class that holds `bytes`.
#[inline]
pub(super) fn size_class(bytes: usize) -> (usize, usize) {
    let last_line = bytes.saturating_sub(1) / LINE;
    let shift = (last_line / CLASSES_PER_DOUBLING).checked_ilog2().unwrap_or(0) as usize;
    let steps = last_line >> shift;
    (shift * CLASSES_PER_DOUBLING + steps, ((steps + 1) << shift) * LINE)
}

/// One allocation from the system, with room to align it.
pub(super) struct Allocation {
    pub bytes: Bytes,
    pub class: usize,
}

/// What the pool holds and has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolStats {
    /// Bytes in buffers that are in use, or among the few small ones that each thread keeps at hand.
    pub live_bytes: usize,
    /// The most that `live_bytes` has been since the last [`trim`].
    pub peak_bytes: usize,
    /// Bytes in buffers that wait to be reused.
    pub idle_bytes: usize,
    /// Bytes ever requested from the system.
    pub system_bytes: u64,
}

struct Idle {
    allocation: Allocation,
    /// The time of its release.
    since: u64,
    /// The last launch that uses it.
    ticket: Ticket,
}

pub(super) struct Pool {
    /// By size class, oldest first.
    idle: Vec<VecDeque<Idle>>,
    slabs: Slabs,
    clock: u64,
    /// The bytes that have been freed to make room for others, since the last [`trim`].
    displaced_bytes: usize,
    stats: PoolStats,
}

pub(super) static POOL: Mutex<Pool> = Mutex::new(Pool {
    idle: Vec::new(),
    slabs: Slabs::new(),
    clock: 0,
    displaced_bytes: 0,
    stats: PoolStats { live_bytes: 0, peak_bytes: 0, idle_bytes: 0, system_bytes: 0 },
});

impl Pool {
    /// A buffer of `class`, which has this capacity, and its ticket, which `will_do`.
    #[inline(never)]
    pub fn take(
        &mut self,
        class: usize,
        capacity: usize,
        will_do: impl Fn(Ticket) -> bool,
    ) -> Result<(Allocation, Ticket)> {
        if let Some(found) = self.reuse(class, REUSED_CLASSES, &will_do) {
            return Ok(found);
        }
        // Once shapes have proved to vary, a buffer that is too large beats freeing it to make one that fits.
        let is_churning = self.displaced_bytes > self.stats.peak_bytes && self.stats.idle_bytes > self.room(capacity);
        let found = is_churning.then(|| self.reuse(class, REUSED_WHEN_FULL, &will_do)).flatten();
        found.map_or_else(|| Ok((self.grow(class, capacity)?, 0)), Ok)
    }

    /// The most recently used buffer (the likeliest to be in cache) of the nearest class, among those whose ticket `will_do`.
    #[inline]
    fn reuse(
        &mut self,
        class: usize,
        classes: usize,
        will_do: impl Fn(Ticket) -> bool,
    ) -> Option<(Allocation, Ticket)> {
        let mut classes = self.idle.iter_mut().skip(class).take(classes);
        let Idle { allocation, ticket, .. } = classes.find_map(|idle| match idle.back()? {
            last if will_do(last.ticket) => idle.pop_back(),
            _ => idle.remove(idle.iter().rposition(|idle| will_do(idle.ticket))?),
        })?;
        self.stats.idle_bytes -= allocation.bytes.all.len();
        self.lend(&allocation);
        Some((allocation, ticket))
    }

    #[cold]
    fn grow(&mut self, class: usize, capacity: usize) -> Result<Allocation> {
        // An invalid setting must panic here, and not in a drop.
        LazyLock::force(&IDLE_CAP);
        // The addresses of a mapping or a slab are used once, so buffers that are freed at every step do better with the allocator.
        let is_kept = matches!(config().memory, MemoryMode::Balanced | MemoryMode::High);
        let shared = match capacity {
            _ if !is_kept => None,
            ..SHARING_BYTES => self.slabs.cut(capacity + LINE),
            _ if self.stats.live_bytes.saturating_add(capacity) >= SHARING_TOTAL => Bytes::mapped(capacity + LINE),
            _ => None,
        };
        let allocation = Allocation { bytes: shared.map_or_else(|| Bytes::allocated(capacity + LINE), Ok)?, class };
        self.make_room(capacity);
        self.stats.system_bytes += capacity as u64;
        self.lend(&allocation);
        Ok(allocation)
    }

    fn lend(&mut self, allocation: &Allocation) {
        self.stats.live_bytes += allocation.bytes.all.len();
        self.stats.peak_bytes = self.stats.peak_bytes.max(self.stats.live_bytes);
    }

    pub fn release(&mut self, allocation: Allocation, ticket: Ticket) {
        self.stats.live_bytes -= allocation.bytes.all.len();
        self.stats.idle_bytes += allocation.bytes.all.len();
        if self.idle.len() <= allocation.class {
            self.idle.resize_with(allocation.class + 1, VecDeque::new);
        }
        self.clock += 1;
        self.idle[allocation.class].push_back(Idle { allocation, since: self.clock, ticket });
        if self.stats.idle_bytes > *IDLE_CAP {
            self.evict_down_to(*IDLE_CAP);
        }
    }

    /// The idle bytes that may stay if the pool grows by `bytes`. That keeps its total near the most that was ever in
    /// use at once, so that a program whose shapes keep changing does not collect buffers of every size.
    fn room(&self, bytes: usize) -> usize {
        let live = self.stats.live_bytes.saturating_add(bytes);
        let peak = self.stats.peak_bytes.max(live);
        (peak - live).saturating_add(peak / 2 + IDLE_ALLOWANCE)
    }

    fn make_room(&mut self, bytes: usize) {
        let (room, idle) = (self.room(bytes), self.stats.idle_bytes);
        self.evict_down_to(room);
        self.displaced_bytes = self.displaced_bytes.saturating_add(idle - self.stats.idle_bytes);
        if self.stats.idle_bytes > room {
            IS_CROWDED.store(true, Relaxed);
        }
    }

    /// Frees the oldest idle buffers, as far as the queue is done with them.
    fn evict_down_to(&mut self, idle_bytes: usize) {
        while self.stats.idle_bytes > idle_bytes {
            let free = self.idle.iter_mut().filter(|class| class.front().is_some_and(|idle| is_done(idle.ticket)));
            let Some(oldest) = free.min_by_key(|class| class[0].since).and_then(VecDeque::pop_front) else { return };
            self.stats.idle_bytes -= oldest.allocation.bytes.all.len();
        }
    }
}

/// The pool's current figures.
pub fn stats() -> PoolStats {
    POOL.lock().stats
}

/// Returns every idle buffer to the system.
pub fn trim() {
    crate::queue::drain();
    crate::queue::line::tidy();
    super::nearby::flush();
    let mut pool = POOL.lock();
    pool.evict_down_to(0);
    (pool.stats.peak_bytes, pool.displaced_bytes) = (pool.stats.live_bytes, 0);
}

/// Frees what the queue had kept above the cap on idle memory.
pub(crate) fn enforce_cap() {
    POOL.lock().evict_down_to(*IDLE_CAP);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_classes_are_ordered_and_tight() {
        let mut last = size_class(0);
        for bytes in 1..300_000 {
            let (class, capacity) = size_class(bytes);
            assert!(capacity >= bytes && capacity <= bytes + bytes / 8 + LINE, "{bytes} gets {capacity}");
            assert!((class, capacity) == last || (class == last.0 + 1 && capacity > last.1));
            last = (class, capacity);
        }
    }
}
