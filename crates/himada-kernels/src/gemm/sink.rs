//! Where finished sums go: into the output, in its dtype, and then through the caller's epilogue.

use super::matrix::{Matrix, MatrixMut, Window};
use super::pack::copy;
use crate::scratch::Scratch;
use crate::simd::Lane;
use crate::threads::SharedSlice;
use crate::{DType, block};

/// Work that is done to a kernel's output while it is still in cache.
pub trait Epilogue: Sync {
    /// Rewrites one finished block in place. Each item is the offset, in elements, of a run of
    /// consecutive elements in the output's storage, and their bytes. Over all calls, which come from
    /// several threads, every element of the output is given exactly once.
    fn apply(&self, runs: &mut dyn Iterator<Item = (usize, &mut [u8])>);
}

/// An output's storage, shared among tasks.
///
/// # Safety of the methods
/// The window's positions must be distinct elements of the storage, which no other task touches.
pub(super) struct Sink<'a> {
    pub bytes: SharedSlice<'a, u8>,
    pub dtype: DType,
    pub epilogue: Option<&'a dyn Epilogue>,
}

impl Sink<'_> {
    /// The block itself, if sums in `T` can be kept there.
    #[inline]
    pub unsafe fn in_place<T: Lane>(&self, window: Window) -> Option<MatrixMut<'_, T>> {
        // SAFETY: the caller's promise, and the elements are as wide as `T`.
        (self.dtype.size() == size_of::<T>() && window.has_dense_rows())
            .then(|| unsafe { MatrixMut::from_raw(self.bytes.as_ptr().cast(), window) })
    }

    /// Writes the block from `sums`, which has dense rows, and finishes it.
    pub unsafe fn store<T: Lane>(&self, window: Window, sums: Matrix<T>) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(out) = self.in_place(window) {
                copy(sums, out);
            } else if let Some(out) = self.in_place(window.transposed()) {
                copy(sums.transposed(), out);
            } else {
                self.scatter(window, sums);
            }
            self.finish(window);
        }
    }

    unsafe fn scatter<T: Lane>(&self, window: Window, sums: Matrix<T>) {
        let ([rows, columns], size) = (window.shape, self.dtype.size());
        let convert =
            |row: usize, out: &mut [u8]| block::cast(T::DTYPE, self.dtype, out, bytemuck::cast_slice(sums.row(row)));
        let mut converted = Scratch::<u8>::default();
        for row in 0..rows {
            // SAFETY: the caller's promise.
            let run = |column, len| unsafe { self.run(window.offset(row, column), len) };
            if window.has_dense_rows() {
                convert(row, run(0, columns));
            } else {
                converted.resize(columns * size);
                convert(row, &mut converted);
                converted.chunks(size).enumerate().for_each(|(column, bytes)| run(column, 1).copy_from_slice(bytes));
            }
        }
    }

    /// Hands the block to the epilogue, in runs as long as its strides allow.
    #[inline]
    pub unsafe fn finish(&self, window: Window) {
        let Some(epilogue) = self.epilogue else { return };
        let turn = window.shape[1] == 1 || (window.has_dense_columns() && !window.has_dense_rows());
        let window = if turn { window.transposed() } else { window };
        let [rows, columns] = window.shape;
        let (rows, runs_in_row, len) = match (window.has_dense_rows(), window.strides[0] == columns as isize) {
            (true, true) => (1, 1, rows * columns),
            (true, false) => (rows, 1, columns),
            (false, _) => (rows, columns, 1),
        };
        let offsets = (0..rows).flat_map(|row| (0..runs_in_row).map(move |column| window.offset(row, column)));
        // SAFETY: the caller's promise, and the runs do not overlap.
        epilogue.apply(&mut offsets.map(|offset| (offset, unsafe { self.run(offset, len) })));
    }

    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the caller vouches for exclusive access")]
    unsafe fn run(&self, offset: usize, len: usize) -> &mut [u8] {
        let size = self.dtype.size();
        // SAFETY: the caller's promise.
        unsafe { self.bytes.slice_mut(offset * size..(offset + len) * size) }
    }
}
