//! Two-dimensional views, cheap enough to make one for every block.
//!
//! Every position of a [`Matrix`] or a [`MatrixMut`] lies in memory that it borrows.

use std::marker::PhantomData;
use std::ops::Range;

use crate::Layout;

/// Where a matrix lies in some storage, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub origin: usize,
    pub shape: [usize; 2],
    pub strides: [isize; 2],
}

impl Window {
    /// The first matrix of a layout with at least two axes.
    #[inline]
    pub fn of(layout: &Layout) -> Self {
        let (shape, strides) = layout.shape().last_chunk().zip(layout.strides().last_chunk()).expect("it has two axes");
        Self { origin: layout.offset(), shape: *shape, strides: *strides }
    }

    /// Rows of consecutive elements, `stride` apart, from the start of the storage.
    #[inline]
    pub fn row_major(shape: [usize; 2], stride: usize) -> Self {
        Self { origin: 0, shape, strides: [stride as isize, 1] }
    }

    #[inline]
    pub fn transposed(self) -> Self {
        Self { origin: self.origin, shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]] }
    }

    #[inline]
    pub fn offset(&self, row: usize, column: usize) -> usize {
        let step = |index: usize, axis: usize| self.strides[axis].wrapping_mul(index as isize);
        self.origin.wrapping_add_signed(step(row, 0)).wrapping_add_signed(step(column, 1))
    }

    #[inline]
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.shape[0] && columns.end <= self.shape[1]);
        Self { origin: self.offset(rows.start, columns.start), shape: [rows.len(), columns.len()], ..self }
    }

    /// The same window, so many elements further on.
    #[inline]
    pub fn moved(self, by: usize) -> Self {
        Self { origin: self.origin + by, ..self }
    }

    /// Whether the elements of a row are consecutive.
    #[inline]
    pub fn has_dense_rows(&self) -> bool {
        self.strides[1] == 1 || self.shape[1] <= 1
    }

    /// Whether the elements of a column are consecutive.
    #[inline]
    pub fn has_dense_columns(&self) -> bool {
        self.transposed().has_dense_rows()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// Whether every position lies in a storage of `len` elements.
    #[inline]
    pub fn fits(&self, len: usize) -> bool {
        let reach = |axis: usize| self.shape[axis].wrapping_sub(1) as isize as i128 * self.strides[axis] as i128;
        let (origin, down, across) = (self.origin as i128, reach(0), reach(1));
        self.shape.contains(&0)
            || (origin + down.min(0) + across.min(0) >= 0 && origin + down.max(0) + across.max(0) < len as i128)
    }
}

/// A matrix with any strides.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix<'a, T> {
    data: &'a [T],
    window: Window,
}

impl<'a, T: Copy> Matrix<'a, T> {
    #[inline]
    pub fn new(data: &'a [T], window: Window) -> Self {
        assert!(window.fits(data.len()), "a matrix reaches outside its slice");
        Self { data, window }
    }

    /// The matrix whose rows start every `stride` elements of `data`.
    #[inline]
    pub fn row_major(data: &'a [T], shape: [usize; 2], stride: usize) -> Self {
        Self::new(data, Window::row_major(shape, stride))
    }

    #[inline]
    pub fn data(&self) -> &'a [T] {
        self.data
    }

    #[inline]
    pub fn window(&self) -> Window {
        self.window
    }

    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        self.window.shape
    }

    #[inline]
    pub fn transposed(self) -> Self {
        Self { window: self.window.transposed(), ..self }
    }

    #[inline]
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self { window: self.window.block(rows, columns), ..self }
    }

    /// The matrix that lies so many elements further on.
    #[inline]
    pub fn moved(self, by: usize) -> Self {
        Self::new(self.data, self.window.moved(by))
    }

    #[inline]
    pub fn get(&self, row: usize, column: usize) -> T {
        self.data[self.window.offset(row, column)]
    }

    /// One row of a matrix that has dense rows, and at least one column.
    #[inline]
    pub fn row(&self, row: usize) -> &'a [T] {
        &self.data[self.window.offset(row, 0)..][..self.window.shape[1]]
    }

    #[inline]
    pub fn pointer(&self, row: usize, column: usize) -> *const T {
        self.data.as_ptr().wrapping_add(self.window.offset(row, column))
    }
}

/// A matrix to write, whose rows are dense and do not overlap. It borrows nothing between its rows, so
/// tasks can hold blocks that lie side by side.
#[derive(Debug)]
pub(crate) struct MatrixMut<'a, T> {
    start: *mut T,
    shape: [usize; 2],
    stride: isize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T> MatrixMut<'a, T> {
    /// The matrix whose rows start every `stride` elements of `data`.
    #[inline]
    pub fn row_major(data: &'a mut [T], shape: [usize; 2], stride: usize) -> Self {
        assert!(Window::row_major(shape, stride).fits(data.len()) && (shape[1] <= stride || shape[0] <= 1));
        Self { start: data.as_mut_ptr(), shape, stride: stride as isize, borrow: PhantomData }
    }

    /// The matrix at `window` of the storage at `base`.
    ///
    /// # Safety
    /// The window's positions must be distinct elements of that storage, which nothing else uses during `'a`.
    #[inline]
    pub unsafe fn from_raw(base: *mut T, window: Window) -> Self {
        assert!(window.has_dense_rows());
        Self {
            start: base.wrapping_add(window.origin),
            shape: window.shape,
            stride: window.strides[0],
            borrow: PhantomData,
        }
    }

    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    #[inline]
    pub fn stride(&self) -> isize {
        self.stride
    }

    #[inline]
    pub fn pointer(&mut self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_offset(self.stride.wrapping_mul(row as isize)).wrapping_add(column)
    }

    #[inline]
    pub fn block(&mut self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_, T> {
        assert!(rows.end <= self.shape[0] && columns.end <= self.shape[1]);
        let start = self.pointer(rows.start, columns.start);
        MatrixMut { start, shape: [rows.len(), columns.len()], stride: self.stride, borrow: PhantomData }
    }

    #[inline]
    pub fn reborrow(&mut self) -> MatrixMut<'_, T> {
        MatrixMut { ..*self }
    }

    #[inline]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.shape[0]);
        if self.shape[1] == 0 {
            return &mut [];
        }
        // SAFETY: the row is one of ours, and stays borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(row, 0), self.shape[1]) }
    }
}

/// Covers `0..len` with ranges of `size`, of which the last may be shorter.
#[inline(always)]
pub(crate) fn chunks(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let range = start..len.min(start + size);
            start = range.end;
            (!range.is_empty()).then_some(range)
        },
    )
}
