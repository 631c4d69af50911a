//! The loops that visit picked elements, whatever the form of indexing and the dtype.
//!
//! Three layouts of the picked shape move in step: the dense side (the output of a gather, the values of
//! a scatter), the table, which stands still along the indexed axes, and the indices.

use std::ops::Range;

use super::runs::Mover;
use super::{Indexing, indices};
use crate::simd::vectorized;
use crate::threads::SharedSlice;
use crate::walk::nest;
use crate::{AnyView, Axes, Axis, DType, Layout, Offsets, Result, threads};

const DENSE: usize = 0;
const TABLE: usize = 1;
const INDICES: usize = 2;

/// The most offsets in a run. They live on the stack, between the pass that makes them and the one that uses them.
pub(super) const RUN_LEN: usize = 128;
/// A line shorter than this does not pay for the calls that start a run.
const SHORT_LINE: usize = 8;
/// Rows of at least this many elements are worth a thread's passing over those of the others.
const LONG_ROW: usize = 32;
/// The cycles that a lone pick takes to locate, most of them waiting for its index.
const SAMPLE_COST: usize = 400;

/// Some picks, each of a row of elements. All offsets and strides count elements.
pub(super) struct Run<'a> {
    /// Where each row starts in the table.
    pub table: &'a [isize],
    /// Where the first row starts on the dense side, and the step from row to row.
    pub dense: (isize, isize),
    /// The loop along a row: on the dense side, then in the table.
    pub row: Axis<2>,
    /// Rows of several elements that start outside this part of the table are another task's.
    pub owned: Range<isize>,
}

/// Checked indices, and the loops over what they pick.
pub(super) struct Picks<'a> {
    /// The outer loops, then the line along which indices change, then the row along which they do not.
    axes: Axes<3>,
    origin: [usize; 3],
    indices: &'a AnyView<'a>,
    /// The table's strides along the indexed axes.
    scales: &'a [isize],
    /// The step through the indices from one of a pick's coordinates to the next.
    coordinate_step: isize,
}

impl<'a> Picks<'a> {
    pub(super) fn new(table: &'a Layout, indexing: Indexing, indices: &'a AnyView<'a>, dense: &Layout) -> Result<Self> {
        super::check(table, indexing, indices, dense.shape())?;
        // The indices' axes, from axis `first` on, replace the table's axes in `replaced`.
        let (mut source, mut coordinate_step) = (indices.layout().strides(), 0);
        let (first, replaced, added) = match indexing {
            Indexing::Elements(axis) => (0, axis..axis + 1, 1),
            Indexing::Slices(axis) => (axis, axis..axis + 1, source.len()),
            Indexing::Coordinates => {
                let batch = source.len() - 1;
                (source, coordinate_step) = (&source[..batch], source[batch]);
                (0, 0..indices.shape()[batch], batch)
            }
        };
        let indexed = replaced.start..replaced.start + added;
        let strides = |axis: usize| {
            let in_table = match axis.checked_sub(indexed.end) {
                Some(after) => table.strides()[replaced.end + after],
                None if axis < indexed.start => table.strides()[axis],
                None => 0,
            };
            [dense.strides()[axis], in_table, source.get(axis.wrapping_sub(first)).copied().unwrap_or(0)]
        };

        // Follow the dense side through memory, but keep the indexed axes in their order.
        let (mut axes, mut next_indexed) = (Axes::new(), indexed.clone());
        for &axis in dense.natural_order().iter() {
            let axis = if indexed.contains(&axis) { next_indexed.next().unwrap_or(axis) } else { axis };
            nest(&mut axes, Axis { size: dense.shape()[axis], strides: strides(axis) });
        }
        end_with_line_and_row(&mut axes);
        let origin = [dense.offset(), table.offset(), indices.layout().offset()];
        Ok(Self { axes, origin, indices, scales: &table.strides()[replaced], coordinate_step })
    }

    /// The loop along each pick's row: on the dense side, then in the table.
    pub(super) fn row(&self) -> Axis<2> {
        row_of(&self.axes)
    }

    /// The most picks that one element of the table could get.
    pub(super) fn most_on_one_element(&self) -> usize {
        self.axes.iter().filter(|axis| axis.strides[TABLE] == 0).map(|axis| axis.size).product()
    }

    /// Where some picks lie in the table: from each `stretch` of them, the one that `choose` makes of its number.
    pub(super) fn sample(&self, stretch: usize, choose: impl Fn(usize) -> usize + Sync) -> Vec<isize> {
        let loops = &self.axes[..self.axes.len() - 1];
        let mut offsets = vec![0; loops.iter().map(|axis| axis.size).product::<usize>() / stretch];
        let cost = offsets.len() * SAMPLE_COST;
        threads::for_chunks(&mut offsets, 1, cost, &|indices, offsets| {
            for (index, offset) in indices.zip(offsets.chunks_mut(1)) {
                let start = Offsets::new(loops, self.origin, index * stretch + choose(index) % stretch).next();
                self.locate(start.expect("the pick is one of them"), &UNIT, offset);
            }
        });
        offsets
    }

    /// Has `mover` take `values` to a table of `dtype`.
    ///
    /// # Safety
    /// The picks must have been made for these values and for a layout within `table`, whose types `mover` takes.
    pub(super) unsafe fn write(&self, mover: Mover, table: &mut [u8], dtype: DType, values: &AnyView) {
        let (len, table) = (table.len() / dtype.size(), SharedSlice::new(table));
        // SAFETY: the caller's promise. The indices were checked, and runs on different threads share no element.
        self.for_runs(Some(len), &|run| unsafe { mover(table.as_ptr(), values.bytes().as_ptr(), run) });
    }

    /// Calls `task` for runs that cover each picked position once, on this thread.
    pub(super) fn for_runs_in_order(&self, task: &mut dyn FnMut(&Run)) {
        if self.axes.iter().all(|axis| axis.size > 0) {
            self.visit(&self.axes, self.origin, EVERYWHERE, task);
        }
    }

    /// Calls `task` for runs that cover each picked position once. If the table is written, which takes the
    /// length of its storage, all the picks of one element come on one thread, in row-major order.
    pub(super) fn for_runs(&self, written: Option<usize>, task: &(dyn Fn(&Run) + Sync)) {
        let row = self.axes.len() - 1;
        let len: usize = self.axes.iter().map(|axis| axis.size).product();
        let cost = len / 2 + len / self.axes[row].size.max(1) * 3;
        let threads = threads::count_for(cost);
        let shares = |at: usize| match self.axes[at] {
            axis if written.is_some() && axis.strides[TABLE] == 0 => 1,
            axis if at == row => (axis.size * size_of::<f32>() / threads::WRITTEN_RUN_BYTES).clamp(1, threads),
            axis => axis.size.min(4 * threads),
        };
        if threads == 1 {
            return self.for_runs_in_order(&mut &*task);
        }
        if let Some(table_len) = written.filter(|_| self.axes[row].size >= LONG_ROW) {
            return threads::run(threads, cost, &|index| {
                let owned = threads::share(table_len, threads, index);
                self.visit(&self.axes, self.origin, owned.start as isize..owned.end as isize, &mut &*task);
            });
        }
        let cut = (0..=row).rev().max_by_key(|&at| shares(at)).unwrap_or(row);
        threads::run(shares(cut), cost, &|index| {
            let (mut axes, share) = (self.axes.clone(), threads::share(self.axes[cut].size, shares(cut), index));
            axes[cut].size = share.len();
            self.visit(&axes, advance(self.origin, &axes[cut], share.start), EVERYWHERE, &mut &*task);
        });
    }

    fn visit(&self, axes: &[Axis<3>], origin: [usize; 3], owned: Range<isize>, task: &mut dyn FnMut(&Run)) {
        let [outer @ .., line, _] = axes else { unreachable!("the loops end with a line and a row") };
        let (row, mut offsets) = (row_of(axes), [0; RUN_LEN]);
        for origin in Offsets::new(outer, origin, 0) {
            for skip in (0..line.size).step_by(RUN_LEN) {
                let (start, table) = (advance(origin, line, skip), &mut offsets[..RUN_LEN.min(line.size - skip)]);
                vectorized(
                    #[inline(always)]
                    || self.locate(start, line, table),
                );
                task(&Run { table, dense: (start[DENSE] as isize, line.strides[DENSE]), row, owned: owned.clone() });
            }
        }
    }

    /// Writes where the picks along `line` from `start` on lie in the table.
    #[inline(always)]
    fn locate(&self, start: [usize; 3], line: &Axis<3>, offsets: &mut [isize]) {
        let (mut next, [_, step, stride]) = (start[TABLE] as isize, line.strides);
        for offset in offsets.iter_mut() {
            (*offset, next) = (next, next.wrapping_add(step));
        }
        for (coordinate, &scale) in (0..).zip(self.scales) {
            let first = start[INDICES].wrapping_add_signed(coordinate * self.coordinate_step);
            indices::add_scaled(self.indices, first, stride, scale, offsets);
        }
    }
}

const EVERYWHERE: Range<isize> = 0..isize::MAX;
const UNIT: Axis<3> = Axis { size: 1, strides: [0; 3] };

#[inline]
fn row_of(axes: &[Axis<3>]) -> Axis<2> {
    let Axis { size, strides } = axes[axes.len() - 1];
    Axis { size, strides: [strides[DENSE], strides[TABLE]] }
}

fn advance(origin: [usize; 3], axis: &Axis<3>, steps: usize) -> [usize; 3] {
    std::array::from_fn(|side| origin[side].wrapping_add_signed(axis.strides[side] * steps as isize))
}

/// Only loops that move through the table change places, so the picks of one element stay in order.
fn end_with_line_and_row(axes: &mut Axes<3>) {
    let is_row = |axis: &Axis<3>| axis.strides[INDICES] == 0 && axis.strides[TABLE] != 0;
    let row = if axes.last().is_some_and(is_row) { axes.pop().unwrap_or(UNIT) } else { UNIT };
    let mut line = axes.iter().rposition(|axis| !is_row(axis)).map_or(UNIT, |at| axes.remove(at));
    if let Some(outer) = axes.last_mut()
        && line.size * row.size < SHORT_LINE
        && outer.size > line.size
        && outer.strides[TABLE] != 0
    {
        std::mem::swap(outer, &mut line);
    }
    axes.push(line);
    axes.push(row);
}
