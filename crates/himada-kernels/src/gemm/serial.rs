//! One product on one thread: how its sums start, and how a long depth is halved.
//!
//! A [`Method`] fixes the order of every sum, whichever block of the output it is given.

use std::ops::Range;

use himada_core::{Precision, config};

use super::ahead::Ahead;
use super::blocked::Blocked;
use super::blocking::Blocking;
use super::matrix::{Matrix, MatrixMut, chunks};
use super::plan::{Form, Method, RUN};
use super::source::Operand;
use super::strip::Start;
use super::thin::Thin;
use crate::DType;
use crate::scratch::Scratch;
use crate::simd::{Lane, vectorized};

/// `out = start + left · right` on the calling thread, for kernels that cut their own tasks.
pub(crate) fn multiply<T: Lane>(left: Operand<T>, right: Operand<T>, start: Start<Operand<T>>, out: MatrixMut<T>) {
    multiply_at(config().precision, [left, right], start, out);
}

/// [`multiply`], whatever precision is configured.
pub(crate) fn multiply_exactly<T: Lane>(
    left: Operand<T>,
    right: Operand<T>,
    start: Start<Operand<T>>,
    out: MatrixMut<T>,
) {
    multiply_at(Precision::Exact, [left, right], start, out);
}

fn multiply_at<T: Lane>(precision: Precision, operands: [Operand<T>; 2], start: Start<Operand<T>>, out: MatrixMut<T>) {
    let method = Method::choose(operands, precision, Blocking::Planned);
    method.multiply(operands[0], operands[1], start, out, Sequel::default());
}

/// What follows a product.
#[derive(Default)]
pub(super) struct Sequel<'a> {
    /// Is told the rows and columns of each block of the output that has its final values.
    pub finished: Option<&'a dyn Fn([Range<usize>; 2])>,
    /// The left and the right operand of the next product.
    pub operands: [Ahead; 2],
}

impl Sequel<'_> {
    pub fn finish(&self, rows: Range<usize>, columns: Range<usize>) {
        self.finished.inspect(|finished| finished([rows, columns]));
    }
}

impl Method {
    /// `out = start + left · right`.
    pub(super) fn multiply<T: Lane>(
        &self,
        left: Operand<T>,
        right: Operand<T>,
        start: Start<Operand<T>>,
        mut out: MatrixMut<T>,
        sequel: Sequel,
    ) {
        let ([rows, columns], depth) = (out.shape(), left.shape()[1]);
        if depth <= RUN * self.depth_block {
            return self.multiply_run(left, right, start, out, sequel);
        }
        // Halving makes the error grow with the logarithm of the depth.
        let half = (depth / 2).next_multiple_of(self.depth_block);
        let mut scratch = Scratch::new(rows * columns);
        let later = MatrixMut::row_major(&mut scratch, [rows, columns], columns);
        for (depths, start, out) in [(0..half, start, out.reborrow()), (half..depth, Start::Zero, later)] {
            let (left, right) = (left.block(0..rows, depths.clone()), right.block(depths, 0..columns));
            self.multiply(left, right, start, out, Sequel::default());
        }
        (0..rows).for_each(|row| add(out.row(row), &scratch[row * columns..][..columns]));
        sequel.finish(0..rows, 0..columns);
    }

    /// The same, with the depth's blocks added one after another.
    fn multiply_run<T: Lane>(
        &self,
        left: Operand<T>,
        right: Operand<T>,
        start: Start<Operand<T>>,
        mut out: MatrixMut<T>,
        sequel: Sequel,
    ) {
        let ([rows, columns], depth) = (out.shape(), left.shape()[1]);
        let is_tiled = !matches!(self.form, Form::Thin(_)) && depth > 0;
        let mut zeros = Scratch::default();
        let start = match start {
            Start::From(addend) => match addend.stored().filter(|_| is_tiled && addend.window.has_dense_rows()) {
                Some(addend) => Start::From(addend),
                None => {
                    addend.copy_to(out.reborrow());
                    Start::Output
                }
            },
            // Which zeros are skipped depends on the cut into tasks, and they can change the sign of a sum that has underflowed.
            // Added to +0, it is +0 either way.
            Start::Zero if self.form == Form::Banded => {
                zeros.resize(columns);
                zeros.fill(T::default());
                Start::From(Matrix::row_major(&zeros, [rows, columns], 0))
            }
            Start::Zero if is_tiled => Start::Zero,
            Start::Zero => {
                (0..rows).for_each(|row| out.row(row).fill(T::default()));
                Start::Output
            }
            Start::Output => Start::Output,
        };
        if is_tiled {
            let blocked = Blocked { method: self, left, right, start, out, sequel };
            match self.form {
                Form::Sparse if const { matches!(T::DTYPE, DType::F32) } => blocked.run_sparse(),
                _ => blocked.run(),
            }
        } else {
            if let Form::Thin(form) = self.form {
                self.add_thin(form, left, right, out);
            }
            sequel.finish(0..rows, 0..columns);
        }
    }

    fn add_thin<T: Lane>(&self, form: Thin, left: Operand<T>, right: Operand<T>, mut out: MatrixMut<T>) {
        let ([rows, columns], mut left_copy) = (out.shape(), Scratch::default());
        for columns in chunks(columns, self.column_block) {
            for depths in chunks(left.shape()[1], self.depth_block) {
                let left = left.block(0..rows, depths.clone()).with_dense_rows(&mut left_copy);
                right.block(depths, columns.clone()).add_thin(form, left, out.block(0..rows, columns.clone()));
            }
        }
    }
}

/// `sums += terms`.
pub(crate) fn add<T: Lane>(sums: &mut [T], terms: &[T]) {
    vectorized(
        #[inline(always)]
        || sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.plus(term)),
    );
}
