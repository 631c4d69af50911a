//! Linux's side of [`system`](super): mappings that buffers are cut from.
//!
//! Addresses are used once. A freed buffer's pages go back at once, and a mapping goes with its last buffer.
//! Advice that the system refuses is ignored: it changes speed and nothing else.

use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use memmap2::{MmapOptions, MmapRaw};
use parking_lot::Mutex;

const HUGE_PAGE: usize = 2 << 20;
/// A multiple of the page size of any Linux.
const LARGEST_PAGE: usize = 64 << 10;
/// The least size of a mapping. Only what is touched takes memory, and only its last huge page can be part empty.
const MAPPING: usize = 256 << 20;

pub struct Mapping {
    map: MmapRaw,
    /// The offset of the first byte that has not been given out.
    used: AtomicUsize,
}

pub type Share = Arc<Mapping>;

static CURRENT: Mutex<Weak<Mapping>> = Mutex::new(Weak::new());

/// Gives `advice` for the whole `unit`s among these bytes.
///
/// # Safety
/// The bytes must be the caller's, and it must not mind what the advice does to them.
unsafe fn advise(start: *mut u8, len: usize, unit: usize, advice: libc::c_int) {
    let skip = start.addr().wrapping_neg() % unit;
    if let len @ 1.. = len.saturating_sub(skip) / unit * unit {
        // SAFETY: the caller's promise.
        unsafe { libc::madvise(start.add(skip).cast(), len, advice) };
    }
}

pub fn prefer_huge(bytes: &mut [u8]) {
    // SAFETY: this advice leaves the contents alone.
    unsafe { advise(bytes.as_mut_ptr(), bytes.len(), HUGE_PAGE, libc::MADV_HUGEPAGE) };
}

impl Mapping {
    fn new(len: usize) -> Option<Share> {
        let map = MmapRaw::from(MmapOptions::new().len(len.checked_add(2 * HUGE_PAGE)?.max(MAPPING)).map_anon().ok()?);
        // SAFETY: this advice leaves the contents alone.
        unsafe { advise(map.as_mut_ptr(), map.len(), HUGE_PAGE, libc::MADV_HUGEPAGE) };
        let used = (map.as_ptr().addr().wrapping_neg() % HUGE_PAGE).into();
        Some(Arc::new(Self { map, used }))
    }
}

/// `len` zeros that follow the last that were cut, if the system grants the addresses.
pub fn cut(len: usize) -> Option<(NonNull<[u8]>, Share)> {
    // In whole pages, so that none is left between two neighbours that have been freed.
    let (mut current, len) = (CURRENT.lock(), len.next_multiple_of(page_size()));
    let has_room = |mapping: &Share| len <= mapping.map.len() - mapping.used.load(Relaxed);
    let mapping = current.upgrade().filter(has_room).or_else(|| Mapping::new(len))?;
    *current = Arc::downgrade(&mapping);
    let start = NonNull::new(mapping.map.as_mut_ptr().wrapping_add(mapping.used.fetch_add(len, Relaxed)))?;
    Some((NonNull::slice_from_raw_parts(start, len), mapping))
}

/// Gives the pages of `bytes` back.
///
/// # Safety
/// They must have been cut from `mapping`, and must not be used again.
pub unsafe fn release(mapping: &Share, bytes: NonNull<[u8]>) {
    // SAFETY: the first advice leaves the contents alone, and keeps the system from filling the hole to make a huge
    // page again. The second drops only pages that lie wholly within `bytes`.
    unsafe {
        advise(mapping.map.as_mut_ptr(), mapping.used.load(Relaxed), HUGE_PAGE, libc::MADV_NOHUGEPAGE);
        advise(bytes.as_ptr().cast(), bytes.len(), page_size(), libc::MADV_DONTNEED);
    }
}

fn page_size() -> usize {
    // SAFETY: it only reads a setting.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(LARGEST_PAGE)
}
