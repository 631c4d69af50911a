//! One product on one thread: the loops over cache blocks, and the choice of what to pack.
//!
//! A [`Method`] fixes the order of every sum. All that is decided here only moves data.

use std::ops::Range;

use super::matrix::{Matrix, MatrixMut, chunks};
use super::pack::{pack, packed_len};
use super::plan::{Form, Method, ROW_BLOCK, RUN};
use super::scratch::Scratch;
use super::source::Operand;
use super::thin::add_dots;
use super::tile::{Panels, Start, multiply_panels};
use crate::simd::{Lane, vectorized};

/// `out = start + left · right` on the calling thread, for kernels that cut their own tasks.
pub(crate) fn multiply<T: Lane>(left: Operand<T>, right: Operand<T>, start: Start<Operand<T>>, out: MatrixMut<T>) {
    Method::choose::<T>(left.window, right.window).multiply(left, right, start, out, &mut |_, _| ());
}

/// Is told the rows and columns of each block of the output that has its final values.
pub(super) type Finished<'a> = &'a mut dyn FnMut(Range<usize>, Range<usize>);

impl Method {
    /// `out = start + left · right`.
    pub(super) fn multiply<T: Lane>(
        &self,
        left: Operand<T>,
        right: Operand<T>,
        start: Start<Operand<T>>,
        mut out: MatrixMut<T>,
        finished: Finished,
    ) {
        let ([rows, columns], depth) = (out.shape(), left.shape()[1]);
        if depth <= RUN * self.depth_block {
            return self.multiply_run(left, right, start, out, finished);
        }
        // Halving makes the error grow with the logarithm of the depth.
        let half = (depth / 2).next_multiple_of(self.depth_block);
        let mut scratch = Scratch::new(rows * columns);
        let later = MatrixMut::row_major(&mut scratch, [rows, columns], columns);
        for (depths, start, out) in [(0..half, start, out.reborrow()), (half..depth, Start::Zero, later)] {
            let (left, right) = (left.block(0..rows, depths.clone()), right.block(depths, 0..columns));
            self.multiply(left, right, start, out, &mut |_, _| ());
        }
        (0..rows).for_each(|row| add(out.row(row), &scratch[row * columns..][..columns]));
        finished(0..rows, 0..columns);
    }

    /// The same, with the depth's blocks added one after another.
    fn multiply_run<T: Lane>(
        &self,
        left: Operand<T>,
        right: Operand<T>,
        start: Start<Operand<T>>,
        mut out: MatrixMut<T>,
        finished: Finished,
    ) {
        let ([rows, columns], depth) = (out.shape(), left.shape()[1]);
        let is_tiled = self.form != Form::Dots && depth > 0;
        let start = match start {
            Start::From(addend) => match addend.stored().filter(|_| is_tiled && addend.window.has_dense_rows()) {
                Some(addend) => Start::From(addend),
                None => {
                    addend.copy_to(out.reborrow());
                    Start::Output
                }
            },
            Start::Zero if is_tiled => Start::Zero,
            Start::Zero => {
                (0..rows).for_each(|row| out.row(row).fill(T::default()));
                Start::Output
            }
            Start::Output => Start::Output,
        };
        if is_tiled {
            self.add_tiles(left, right, start, out, finished);
        } else {
            self.add_dots(left, right, out);
            finished(0..rows, 0..columns);
        }
    }

    fn add_dots<T: Lane>(&self, left: Operand<T>, right: Operand<T>, mut out: MatrixMut<T>) {
        let ([rows, columns], mut left_copy) = (out.shape(), Scratch::default());
        for depths in chunks(left.shape()[1], self.depth_block) {
            let left = left.block(0..rows, depths.clone()).with_dense_rows(&mut left_copy);
            let mut right_copy = Scratch::default();
            for columns in chunks(columns, self.column_block) {
                let right = right.block(depths.clone(), columns.clone()).transposed().with_dense_rows(&mut right_copy);
                add_dots(left, right, out.block(0..rows, columns));
            }
        }
    }

    fn add_tiles<T: Lane>(
        &self,
        left: Operand<T>,
        right: Operand<T>,
        start: Start<Matrix<T>>,
        mut out: MatrixMut<T>,
        finished: Finished,
    ) {
        let ([rows, columns], depth) = (out.shape(), left.shape()[1]);
        // Dropped in the reverse of the order in which they are first used, to keep their places.
        let mut right_copy = Scratch::default();
        let mut left_copy = Scratch::default();
        for columns in chunks(columns, self.column_block) {
            for depths in chunks(depth, self.depth_block) {
                let right = right.block(depths.clone(), columns.clone());
                let in_place = right.stored().filter(|_| self.reads_right_in_place::<T>(rows, right.window));
                let panels = in_place.and_then(|right| Panels::in_place(right, self.tile)).unwrap_or_else(|| {
                    right_copy.resize(packed_len::<T>(right.shape()));
                    pack(right, &mut right_copy)
                });
                for rows in row_blocks(rows) {
                    let left = left.block(rows.clone(), depths.clone());
                    let in_place = left.stored().filter(|_| self.reads_left_in_place::<T>(left.window, columns.len()));
                    let left = in_place.unwrap_or_else(|| left.with_dense_rows(&mut left_copy));
                    let start = match start {
                        _ if depths.start > 0 => Start::Output,
                        Start::From(addend) => Start::From(addend.block(rows.clone(), columns.clone())),
                        other => other,
                    };
                    multiply_panels(left, panels, start, out.block(rows.clone(), columns.clone()));
                    if depths.end == depth {
                        finished(rows, columns.clone());
                    }
                }
            }
        }
    }
}

/// Blocks of [`ROW_BLOCK`] rows. The last takes up a remainder that would make a poor block.
fn row_blocks(rows: usize) -> impl Iterator<Item = Range<usize>> {
    let count = ((rows + ROW_BLOCK / 2) / ROW_BLOCK).max(1);
    (0..count).map(move |index| index * ROW_BLOCK..if index + 1 == count { rows } else { (index + 1) * ROW_BLOCK })
}

/// `sums += terms`.
pub(crate) fn add<T: Lane>(sums: &mut [T], terms: &[T]) {
    vectorized(
        #[inline(always)]
        || sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.plus(term)),
    );
}
