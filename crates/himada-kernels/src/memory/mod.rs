//! Pooled, cache-line-aligned buffers, for tensors and for kernels' scratch space alike.
//!
//! Touching fresh memory costs a page fault every 4 KiB, many times what filling it does, so freed
//! buffers wait for the next request. A buffer's bytes are always initialized, but hold whatever its last user left.

mod nearby;
mod pool;
mod slab;
mod system;

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::queue::line::{Ticket, is_done};
use crate::simd::LINE;
use crate::{Error, Result};
use pool::{Allocation, POOL, size_class};
pub use pool::{PoolStats, stats, trim};
pub(crate) use pool::{enforce_cap, wants_drain};
#[doc(hidden)]
pub use system::zeroed_vec;

/// A slice of `T` on loan from the pool, aligned to 64 bytes.
pub struct Buffer<T = u8> {
    allocation: ManuallyDrop<Allocation>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// A buffer of `len` elements with arbitrary values.
    #[inline]
    pub fn new(len: usize) -> Result<Self> {
        Self::borrow(len, is_done).map(|(buffer, _)| buffer)
    }

    /// [`new`](Self::new), with the ticket of the last launch that uses the buffer.
    ///
    /// # Safety
    /// Until that is done, only later launches may touch it, and it must be [released after](Self::release_after) it.
    #[inline]
    pub(crate) unsafe fn after_queue(len: usize) -> Result<(Self, Ticket)> {
        Self::borrow(len, |_| true)
    }

    #[inline]
    fn borrow(len: usize, will_do: impl Fn(Ticket) -> bool) -> Result<(Self, Ticket)> {
        let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok());
        let (class, capacity) = size_class(bytes.ok_or_else(|| Error::TooLarge(vec![len]))?);
        let (allocation, ticket) = match nearby::take(class, &will_do) {
            Some(found) => found,
            None => POOL.lock().take(class, capacity, will_do)?,
        };
        Ok((Self { allocation: ManuallyDrop::new(allocation), len, element: PhantomData }, ticket))
    }

    /// Where the elements start.
    #[inline]
    pub(crate) fn address(&self) -> NonNull<T> {
        const { assert!(align_of::<T>() <= LINE) };
        let start = self.allocation.bytes.all.cast::<u8>();
        // SAFETY: an allocation has this much room to spare.
        unsafe { start.add(start.addr().get().wrapping_neg() % LINE) }.cast()
    }

    /// Gives the buffer back while the launches up to `ticket` may still use it.
    #[inline]
    pub(crate) fn release_after(self, ticket: Ticket) {
        // SAFETY: the buffer is not dropped, so its allocation is taken only here.
        let allocation = unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).allocation) };
        nearby::put(allocation, ticket);
    }

    /// A buffer of `len` zeros.
    pub fn zeroed(len: usize) -> Result<Self> {
        let mut buffer = Self::new(len)?;
        bytemuck::fill_zeroes(&mut buffer);
        Ok(buffer)
    }

    /// Working space for a kernel that is already under way, whose size is bounded by the cache sizes.
    ///
    /// # Panics
    /// If the system has no memory left.
    pub(crate) fn scratch(len: usize) -> Self {
        Self::new(len).unwrap_or_else(|error| panic!("{error}"))
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the elements are aligned, within the allocation and initialized, and any bits are a `T`.
        unsafe { std::slice::from_raw_parts(self.address().as_ptr(), self.len) }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.address().as_ptr(), self.len) }
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        // SAFETY: nothing uses the buffer after this.
        nearby::put(unsafe { ManuallyDrop::take(&mut self.allocation) }, 0);
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn buffers_are_aligned_to_cache_lines() {
        for len in [0, 1, 17, 5000] {
            let buffer = Buffer::<f32>::new(len).unwrap();
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % 64), (len, 0));
        }
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert_matches!(Buffer::<f32>::new(usize::MAX / 2).err(), Some(Error::TooLarge(_)));
        assert_matches!(Buffer::<u8>::new(usize::MAX / 4).err(), Some(Error::OutOfMemory(_)));
    }
}
