//! Zeroed memory from the system, in huge pages where it has them.
//!
//! A training step walks through far more 4 KiB pages than the TLB holds, and few tensors fill a huge page by
//! themselves. So on Linux, large buffers are cut one after another from shared mappings, which makes a step up to
//! 5% faster.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::{Error, Result};

/// Owned bytes. They are no `Box`, as a queued launch may be writing them while they are moved.
pub(super) struct Bytes {
    pub all: NonNull<[u8]>,
    owner: Owner,
}

enum Owner {
    Allocator,
    Mapping(pages::Share),
    Slab(#[expect(dead_code, reason = "it keeps the bytes alive")] Arc<Bytes>),
}

// SAFETY: it owns its bytes, as a `Box` would.
unsafe impl Send for Bytes {}
// SAFETY: as above.
unsafe impl Sync for Bytes {}

impl Bytes {
    /// `len` zeros from the global allocator.
    pub fn allocated(len: usize) -> Result<Self> {
        Ok(Self { all: Box::leak(zeroed_vec(len)?.into_boxed_slice()).into(), owner: Owner::Allocator })
    }

    /// `len` zeros that share huge pages with others, if that is possible.
    pub fn mapped(len: usize) -> Option<Self> {
        pages::cut(len).map(|(all, mapping)| Self { all, owner: Owner::Mapping(mapping) })
    }

    /// `len` bytes of `slab` from `start` on.
    ///
    /// # Safety
    /// They must lie in it, and nothing else may use them.
    pub unsafe fn part_of(slab: Arc<Self>, start: usize, len: usize) -> Self {
        // SAFETY: the caller's promise.
        let first = unsafe { slab.all.cast::<u8>().add(start) };
        Self { all: NonNull::slice_from_raw_parts(first, len), owner: Owner::Slab(slab) }
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        // SAFETY: the bytes came from this mapping or from a leaked box, and nothing uses them any more.
        unsafe {
            match &self.owner {
                Owner::Allocator => drop(Box::from_raw(self.all.as_ptr())),
                Owner::Mapping(mapping) => pages::release(mapping, self.all),
                Owner::Slab(_) => {}
            }
        }
    }
}

/// A vector of `len` zeros, from the global allocator.
pub fn zeroed_vec<T: bytemuck::Pod>(len: usize) -> Result<Vec<T>> {
    let mut values =
        bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory(len.saturating_mul(size_of::<T>())))?;
    pages::prefer_huge(bytemuck::cast_slice_mut(&mut values));
    Ok(values)
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[path = "pages.rs"]
mod pages;

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
mod pages {
    use std::ptr::NonNull;

    pub enum Share {}

    pub fn cut(_: usize) -> Option<(NonNull<[u8]>, Share)> {
        None
    }

    pub unsafe fn release(share: &Share, _: NonNull<[u8]>) {
        match *share {}
    }

    pub fn prefer_huge(_: &mut [u8]) {}
}
