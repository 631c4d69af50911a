//! An output slice that several tasks write at once, each its own elements.

use std::marker::PhantomData;
use std::ops::Range;

/// A mutable slice shared among tasks, for outputs that [`for_chunks`](super::for_chunks) cannot cut.
#[derive(Debug)]
pub(crate) struct SharedSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: this is a `&mut [T]` whose users promise to touch disjoint elements.
unsafe impl<T: Send> Send for SharedSlice<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    /// Shares `slice`.
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// The address of the first element.
    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        self.start
    }

    /// The elements in `range`, which is checked against the slice's bounds.
    ///
    /// # Safety
    /// Nothing else may read or write those elements while the result lives.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the caller vouches for exclusive access")]
    pub unsafe fn slice_mut(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and the caller has it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.end - range.start) }
    }
}
