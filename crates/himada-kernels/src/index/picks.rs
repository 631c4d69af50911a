//! The loops that visit picked elements, whatever the form of indexing and the dtype.
//!
//! Three layouts of the picked shape move in step: the dense side (the output of a gather, the values of
//! a scatter), the table, which stands still along the indexed axes, and the indices.

use std::iter::repeat_n;

use super::{Indexing, indices};
use crate::memory::Buffer;
use crate::{AnyView, Axes, Axis, DType, Error, Layout, Offsets, Result, Strides, merge_axes, threads};

const DENSE: usize = 0;
const TABLE: usize = 1;
const INDICES: usize = 2;

/// The most offsets in a run. They live on the stack, between the pass that makes them and the one that uses them.
const RUN_LEN: usize = 128;
/// A line shorter than this does not pay for the calls that start a run.
const SHORT_LINE: usize = 8;
/// The fewest elements of each row that a task takes: a few cache lines.
const ROW_SHARE: usize = 64;

/// Some picks, each of a row of elements. All offsets and strides count elements.
pub(super) struct Run<'a> {
    /// Where each row starts in the table.
    pub table: &'a [isize],
    /// Where the first row starts on the dense side, and the step from row to row.
    pub dense: (isize, isize),
    /// The loop along a row: on the dense side, then in the table.
    pub row: Axis<2>,
}

/// Checked indices, and the loops over what they pick.
pub(super) struct Picks<'a> {
    /// The outer loops, then the line along which indices change, then the row along which they do not.
    axes: Axes<3>,
    origin: [usize; 3],
    indices: (&'a [u8], DType),
    /// Takes the place of `indices` when they are coordinates: the offsets that those add up to.
    summed: Option<Buffer<isize>>,
    scale: isize,
}

impl<'a> Picks<'a> {
    pub(super) fn new(table: &Layout, indexing: Indexing, indices: &AnyView<'a>, dense: &Layout) -> Result<Self> {
        let shape = indexing.picked_shape(table, indices.shape())?;
        if dense.shape() != &shape[..] {
            return Err(Error::shapes(dense.shape(), &shape, "values have the shape that the indices pick"));
        }
        // The indices' axes, from axis `first` on, replace the table's axes in `replaced`.
        let (mut source, mut summed, mut scale) = (indices.layout().clone(), None, 1);
        let (first, replaced, added) = match indexing {
            Indexing::Elements(axis) | Indexing::Slices(axis) => {
                indices::check(indices, table.shape()[axis])?;
                scale = table.strides()[axis];
                if let Indexing::Slices(_) = indexing {
                    (axis, axis..axis + 1, source.rank())
                } else {
                    (0, axis..axis + 1, 1)
                }
            }
            Indexing::Coordinates => {
                let (batch, count) = indices.shape().split_at(source.rank() - 1);
                source = Layout::contiguous(batch)?;
                summed = Some(sum_coordinates(table, indices, source.len())?);
                (0, 0..count[0], batch.len())
            }
        };
        let indexed = replaced.start..replaced.start + added;
        let (before, after) = (&table.strides()[..replaced.start], &table.strides()[replaced.end..]);
        let strides: Strides = before.iter().chain(repeat_n(&0, added)).chain(after).copied().collect();
        let table = Layout::new(&shape, &strides, table.offset())?;
        let strides = repeat_n(0, first).chain(source.strides().iter().copied()).chain(std::iter::repeat(0));
        let source = Layout::new(&shape, &strides.take(shape.len()).collect::<Strides>(), source.offset())?;

        // Follow the dense side through memory, but keep the indexed axes in their order.
        let (mut order, mut next) = (dense.natural_order(), indexed.clone());
        order.iter_mut().filter(|axis| indexed.contains(axis)).zip(&mut next).for_each(|(axis, next)| *axis = next);
        let axes = end_with_line_and_row(merge_axes([dense, &table, &source], order));
        let origin = [dense.offset(), table.offset(), source.offset()];
        Ok(Self { axes, origin, indices: (indices.bytes(), indices.dtype()), summed, scale })
    }

    /// Calls `task` for runs that cover each picked position once. If `ordered`, all the picks of one element
    /// of the table come on one thread, in row-major order.
    pub(super) fn for_runs(&self, ordered: bool, task: &(dyn Fn(&Run) + Sync)) {
        let row = self.axes.len() - 1;
        let len: usize = self.axes.iter().map(|axis| axis.size).product();
        let cost = len / 2 + len / self.axes[row].size.max(1) * 3;
        let threads = threads::count_for(cost);
        let shares = |at: usize| match self.axes[at] {
            axis if ordered && axis.strides[TABLE] == 0 => 1,
            axis if at == row => axis.size.div_ceil(ROW_SHARE).min(threads),
            axis => axis.size.min(4 * threads),
        };
        if threads == 1 {
            return if len > 0 {
                self.visit(&self.axes, self.origin, task)
            };
        }
        let cut = (0..=row).rev().max_by_key(|&at| shares(at)).unwrap_or(row);
        threads::run(shares(cut), cost, &|index| {
            let (mut axes, share) = (self.axes.clone(), threads::share(self.axes[cut].size, shares(cut), index));
            axes[cut].size = share.len();
            self.visit(&axes, advance(self.origin, &axes[cut], share.start), task);
        });
    }

    fn visit(&self, axes: &[Axis<3>], origin: [usize; 3], task: &dyn Fn(&Run)) {
        let [outer @ .., line, row] = axes else { unreachable!("the loops end with a line and a row") };
        let row = Axis { size: row.size, strides: [row.strides[DENSE], row.strides[TABLE]] };
        let summed = self.summed.as_deref().map(|offsets| (bytemuck::cast_slice(offsets), OFFSET_DTYPE));
        let (indices, mut offsets) = (summed.unwrap_or(self.indices), [0; RUN_LEN]);
        for origin in Offsets::new(outer, origin, 0) {
            for skip in (0..line.size).step_by(RUN_LEN) {
                let (start, table) = (advance(origin, line, skip), &mut offsets[..RUN_LEN.min(line.size - skip)]);
                let mut next = start[TABLE] as isize;
                for offset in table.iter_mut() {
                    (*offset, next) = (next, next.wrapping_add(line.strides[TABLE]));
                }
                indices::add_scaled(indices, start[INDICES], line.strides[INDICES], self.scale, table);
                task(&Run { table, dense: (start[DENSE] as isize, line.strides[DENSE]), row });
            }
        }
    }
}

const OFFSET_DTYPE: DType = if isize::BITS == 64 { DType::I64 } else { DType::I32 };

fn advance(origin: [usize; 3], axis: &Axis<3>, steps: usize) -> [usize; 3] {
    std::array::from_fn(|side| origin[side].wrapping_add_signed(axis.strides[side] * steps as isize))
}

/// Only loops that move through the table change places, so the picks of one element stay in order.
fn end_with_line_and_row(mut axes: Axes<3>) -> Axes<3> {
    const UNIT: Axis<3> = Axis { size: 1, strides: [0; 3] };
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
    axes.extend([line, row]);
    axes
}

/// Checks each coordinate, and gives the offsets in `table` of all `count` tuples of them.
fn sum_coordinates(table: &Layout, indices: &AnyView, count: usize) -> Result<Buffer<isize>> {
    let (last, mut offsets) = (indices.layout().rank() - 1, Buffer::zeroed(count)?);
    for axis in 0..indices.shape()[last] {
        let coordinate = indices.clone().edit(|layout| layout.narrow(last, axis, 1))?;
        indices::check(&coordinate, table.shape()[axis])?;
        let mut outer = merge_axes([coordinate.layout()], 0..last);
        let Axis { size, strides: [stride] } = outer.pop().unwrap_or(Axis { size: 1, strides: [0] });
        let starts = Offsets::new(&outer, [coordinate.layout().offset()], 0);
        for (line, [start]) in offsets.chunks_mut(size.max(1)).zip(starts) {
            indices::add_scaled((indices.bytes(), indices.dtype()), start, stride, table.strides()[axis], line);
        }
    }
    Ok(offsets)
}
