//! Copying between any two layouts of one shape.
//!
//! The two innermost loops form a plane, which is cut into tiles. When the two sides run along
//! different axes, those are the plane's axes, and a tile is transposed in registers.

use std::ops::Range;

use bytemuck::Pod;

use crate::simd::{SquareRow, transpose_square};
use crate::threads::{self, SharedSlice};
use crate::{AnyView, AnyViewMut, Axes, Axis, Error, Layout, Offsets, Result, merge_axes, with_width};

/// The bytes along each side of a transposed tile: whole cache lines, and both tiles fit in L1.
const TRANSPOSED_SIDE_BYTES: usize = 128;
/// The bytes in any other tile: enough to hide the cost of starting a `memcpy`.
const TILE_BYTES: usize = 16 << 10;
/// The bytes that a core copies in a cycle when they are in L2.
const BYTES_PER_CYCLE: usize = 12;

/// Copies each element of `from` to the same position of `to`. Shapes and dtypes must be equal.
pub fn copy(from: &AnyView, to: AnyViewMut) -> Result<()> {
    if from.dtype() != to.dtype() {
        return Err(Error::DTypeMismatch(from.dtype(), to.dtype()));
    }
    if from.shape() != to.shape() {
        return Err(Error::shapes(from.shape(), to.shape(), "a copy keeps the shape"));
    }
    if !to.layout().is_empty() {
        let plan = Plan::new(to.layout(), from.layout(), from.dtype().size());
        with_width!(from.dtype(), T => {
            let (to, layout) = to.typed::<T>().into_parts();
            let (to, origin) = (SharedSlice::new(to), [layout.offset(), from.layout().offset()]);
            let from = crate::view::cast_bytes::<T>(from.bytes());
            threads::for_ranges(plan.tiles(), plan.cost(), &|tiles| {
                // SAFETY: views lie within their slices, a mutable view's positions have elements of
                // their own, and no other task has these tiles.
                unsafe { plan.run(to.as_ptr(), from.as_ptr(), origin, tiles) }
            });
        });
    }
    Ok(())
}

/// The loops of a copy. Strides are those of the destination, then those of the source.
pub(crate) struct Plan {
    outer: Axes<2>,
    rows: Axis<2>,
    columns: Axis<2>,
    /// The rows and the columns in a tile.
    tile: [usize; 2],
    /// The tiles down and across the plane.
    grid: [usize; 2],
    width: usize,
}

impl Plan {
    /// The plan for two non-empty layouts of one shape, with elements of `width` bytes.
    pub(crate) fn new(to: &Layout, from: &Layout, width: usize) -> Self {
        const UNIT: Axis<2> = Axis { size: 1, strides: [1, 1] };
        let mut outer = merge_axes([to, from], to.physical_order());
        let columns = outer.pop().unwrap_or(UNIT);
        let source_run = outer.iter().rposition(|axis| axis.strides[1].unsigned_abs() == 1);
        let source_run = source_run.filter(|_| columns.strides[1].unsigned_abs() > 1);
        let rows = source_run.map(|axis| outer.remove(axis)).or_else(|| outer.pop()).unwrap_or(UNIT);

        let (area, side) = (TILE_BYTES / width, TRANSPOSED_SIDE_BYTES / width);
        let tile_columns = columns.size.min(if source_run.is_some() && rows.size >= side { side } else { area });
        let tile = [(area / tile_columns).min(rows.size), tile_columns];
        let grid = [rows.size.div_ceil(tile[0]), columns.size.div_ceil(tile[1])];
        Self { outer, rows, columns, tile, grid, width }
    }

    fn planes(&self) -> usize {
        self.outer.iter().map(|axis| axis.size).product()
    }

    /// The number of tiles, which can be copied independently.
    pub(crate) fn tiles(&self) -> usize {
        self.planes() * self.grid[0] * self.grid[1]
    }

    /// About the cycles that the whole copy takes.
    pub(crate) fn cost(&self) -> usize {
        let len = self.planes() * self.rows.size * self.columns.size;
        if matches!(self.columns.strides, [1, 0 | 1]) { len * self.width / BYTES_PER_CYCLE } else { len }
    }

    /// Copies `tiles`, with the first position at the offsets `origin`.
    ///
    /// # Safety
    /// Every position of the planned layouts, moved to `origin`, must be valid in `to` and `from`, and
    /// nothing else may touch the destination of these tiles meanwhile.
    pub(crate) unsafe fn run<T: Pod>(&self, to: *mut T, from: *const T, origin: [usize; 2], tiles: Range<usize>) {
        let per_plane = self.grid[0] * self.grid[1];
        let mut planes = Offsets::new(&self.outer, origin, tiles.start / per_plane);
        let (mut down, mut across) = (tiles.start % per_plane / self.grid[1], tiles.start % self.grid[1]);
        let mut plane = planes.next().unwrap_or(origin);
        for _ in tiles {
            let (row, column) = (down * self.tile[0], across * self.tile[1]);
            let whole = Tile {
                to: to.wrapping_add(plane[0]),
                from: from.wrapping_add(plane[1]),
                rows: self.rows,
                columns: self.columns,
            };
            let mut tile = whole.at(row, column);
            tile.rows.size = self.tile[0].min(self.rows.size - row);
            tile.columns.size = self.tile[1].min(self.columns.size - column);
            // SAFETY: the tile is part of the plane, for which the caller vouches.
            unsafe { tile.copy() };
            across += 1;
            if across == self.grid[1] {
                (down, across) = (down + 1, 0);
            }
            if down == self.grid[0] {
                (down, plane) = (0, planes.next().unwrap_or(origin));
            }
        }
    }
}

/// A rectangle of positions. Its unsafe methods need each to be valid on both sides, and exclusive in `to`.
#[derive(Clone, Copy)]
struct Tile<T> {
    to: *mut T,
    from: *const T,
    rows: Axis<2>,
    columns: Axis<2>,
}

impl<T: Pod> Tile<T> {
    const SIDE: usize = size_of::<SquareRow>() / size_of::<T>();

    /// The same loops, started at another position.
    #[inline(always)]
    fn at(self, row: usize, column: usize) -> Self {
        let step = |side: usize| row as isize * self.rows.strides[side] + column as isize * self.columns.strides[side];
        Self { to: self.to.wrapping_offset(step(0)), from: self.from.wrapping_offset(step(1)), ..self }
    }

    unsafe fn copy(self) {
        let (rows, columns) = (self.rows, self.columns);
        let transposes = columns.strides[0] == 1 && rows.strides[1] == 1 && columns.strides[1].unsigned_abs() > 1;
        // SAFETY: each arm visits exactly the tile's positions.
        unsafe {
            if transposes && rows.size.min(columns.size) >= Self::SIDE {
                self.transpose();
            } else if columns.size < Self::SIDE && rows.size > columns.size {
                Self { rows: columns, columns: rows, ..self }.copy_rows();
            } else {
                self.copy_rows();
            }
        }
    }

    unsafe fn copy_rows(self) {
        let len = self.columns.size;
        for row in 0..self.rows.size {
            let Self { to, from, .. } = self.at(row, 0);
            // SAFETY: each arm visits the `len` positions of this row. The literal strides let the loops vectorize.
            unsafe {
                let strided = |to_step: isize, from_step: isize| {
                    (0..len as isize).for_each(|at| *to.offset(at * to_step) = *from.offset(at * from_step));
                };
                match self.columns.strides {
                    [1, 1] => to.copy_from_nonoverlapping(from, len),
                    [1, 0] => std::slice::from_raw_parts_mut(to, len).fill(*from),
                    [1, -1] => strided(1, -1),
                    [1, 2] => strided(1, 2),
                    [to_step, from_step] => strided(to_step, from_step),
                }
            }
        }
    }

    /// Needs unit strides along the destination's rows and the source's columns, and room for one square.
    unsafe fn transpose(self) {
        // The last square is moved back to fit, which copies a few elements twice.
        let starts =
            |size: usize| (0..size.div_ceil(Self::SIDE)).map(move |at| (at * Self::SIDE).min(size - Self::SIDE));
        for row in starts(self.rows.size) {
            for column in starts(self.columns.size) {
                let square = self.at(row, column);
                // SAFETY: the square lies within the tile, and each run of it is consecutive.
                unsafe {
                    transpose_square::<T>(
                        |index| square.at(0, index).from.cast::<SquareRow>().read(),
                        |index, run| square.at(index, 0).to.cast::<SquareRow>().write(run),
                    );
                }
            }
        }
    }
}
