//! Batches of products so small that setting one up takes longer than its arithmetic, such as 3x3 transforms.
//!
//! Neighbours in the batch go to the tile as one [`Series`]. Its sums are whole vectors wide and stay in L1, from
//! where they are stored together. Each product gets the bits that it would get alone.

use super::batch::{Batch, LEFT, OUT, RIGHT};
use super::matrix::{Matrix, MatrixMut, Window};
use super::pack::copy;
use super::sink::Sink;
use super::strip::{Panels, multiply_series};
use super::tile::{Series, TileShape};
use crate::scratch::Scratch;
use crate::simd::Lane;
use crate::threads;

/// The most vector multiply-adds in one product. Beyond it, storing the sums twice costs more than the set-up.
const MOST_STEPS: usize = 4096;
/// The most elements in the sums of a series, and in its right operands.
const SERIES_LEN: usize = 2048;

/// Whether [`run`] takes this batch, if each product is one block.
pub(super) fn suits(batch: &Batch, tile: TileShape) -> bool {
    let ([rows, depth], columns) = (batch.windows[LEFT].shape, batch.windows[OUT].shape[1]);
    batch.axes.last().is_some_and(|axis| axis.strides[LEFT] >= 0 && axis.strides[RIGHT] >= 0)
        && (1..=MOST_STEPS).contains(&(rows * depth).saturating_mul(columns.div_ceil(tile.lanes)))
        && rows * columns <= SERIES_LEN
}

/// Covers `count` matrices like `first`, which are `step` apart, with windows that each have some of them one
/// below another: all, if their rows are evenly spaced, and otherwise one. Each comes with its first row among all.
fn stacks(first: Window, step: isize, count: usize) -> impl Iterator<Item = (usize, Window)> {
    let Window { shape: [rows, columns], strides: [down, across], .. } = first;
    let down = if rows == 1 { step } else { down };
    let together = if step == down.wrapping_mul(rows as isize) { count } else { 1 };
    (0..count).step_by(together).map(move |index| {
        let origin = first.origin.wrapping_add_signed(step * index as isize);
        (index * rows, Window { origin, shape: [together * rows, columns], strides: [down, across] })
    })
}

/// Computes a batch that [`suits`], from operands that are stored as they are summed.
///
/// # Safety
/// The positions of its outputs must be distinct elements of the sink.
pub(super) unsafe fn run<T: Lane>(batch: &Batch, [left, right]: [&[T]; 2], sink: &Sink, cost: usize) {
    let (axis, tile) = (batch.axes.last().expect("there is a batch"), TileShape::of::<T>());
    let ([rows, depth], columns) = (batch.windows[LEFT].shape, batch.windows[OUT].shape[1]);
    let width = columns.next_multiple_of(tile.lanes);
    let most = (SERIES_LEN / (rows.max(depth) * width)).clamp(1, axis.size);
    let cuts = axis.size.div_ceil(most);
    threads::for_ranges(batch.len() / axis.size * cuts, cost, &|tasks| {
        // The copies of right operands lie side by side, and the last is read to the end of its vector.
        let stride = most * columns + tile.lanes;
        let (mut copies, mut sums) = (Scratch::new(depth * stride), Scratch::new(most * rows * width));
        copies.fill(T::default());
        for task in tasks {
            let some = threads::share(axis.size, cuts, task % cuts);
            let (first, count) = (batch.windows(task / cuts * axis.size + some.start), some.len());
            let [left_step, mut right_step] = [LEFT, RIGHT].map(|side| axis.strides[side].cast_unsigned());
            let read = Window { shape: [depth, width], strides: [first[RIGHT].strides[0], 1], ..first[RIGHT] };
            let factors = if first[RIGHT].has_dense_rows() && read.moved((count - 1) * right_step).fits(right.len()) {
                Matrix::new(right, read)
            } else {
                for (column, window) in stacks(first[RIGHT].transposed(), axis.strides[RIGHT], count) {
                    let to = MatrixMut::row_major(&mut copies[column..], [depth, window.shape[0]], stride);
                    copy(Matrix::new(right, window.transposed()), to);
                }
                right_step = columns;
                Matrix::row_major(&copies, [depth, width], stride)
            };
            multiply_series(
                Series { count, steps: [left_step, right_step, rows * width] },
                (Matrix::new(left, first[LEFT]), Panels::in_place(factors, tile).expect("its rows are whole vectors")),
                (&mut sums, Window::row_major([rows, width], width)),
                false,
                &mut Default::default(),
            );
            for (row, window) in stacks(first[OUT], axis.strides[OUT], count) {
                // SAFETY: these are the outputs of this task's products.
                unsafe { sink.store(window, Matrix::row_major(&sums[row * width..], window.shape, width)) };
            }
        }
    });
}
