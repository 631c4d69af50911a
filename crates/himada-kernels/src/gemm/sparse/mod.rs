//! Products whose left operand is about half zeros or more, as after a ReLU and in its gradient. If the zeros lie
//! together, [`band`] does better.
//!
//! A panel of the right operand stays in L1, and each row of the output adds up those of its rows that have a factor.
//! That takes a load for each multiply-add, which the tile does not, but cores have about as many of one as of the other.
//!
//! Each sum takes the tile's steps in the tile's order, so skipping changes no value. A zero times an infinity or a NaN
//! is not zero, so a panel that has one goes to the tile instead. A zero term can change the sign of a sum that has
//! underflowed, and which columns go to the tile depends on the cut into tasks, so a zero is always stored as +0.

mod band;
mod choice;
mod rows;

use std::ops::Range;

pub(super) use band::multiply_band;
pub(super) use choice::choose;

use self::rows::{DEPTH, MOST_VECTORS, Masks, Rows};
use super::ahead::Ahead;
use super::blocked::Blocked;
use super::matrix::{Matrix, MatrixMut, chunks};
use super::plan::{Method, share_units};
use super::serial::Sequel;
use super::source::Operand;
use crate::scratch::Scratch;
use crate::simd::{Lane, SQUARE, dispatch, vectorized};
use crate::threads::share;

/// The most rows that share the packing of a panel. Their factors take 64 KiB.
const BLOCK_ROWS: usize = 256;
/// The fewest vectors in a panel. Each sum waits for the one before it, so the tile is faster on fewer.
const LEAST_VECTORS: usize = 4;

/// The cut of a right operand's columns into nearly equal panels, which fill about three quarters of L1.
#[derive(Clone, Copy)]
struct Panels {
    columns: usize,
    lanes: usize,
    count: usize,
    /// The most columns in one, as whole vectors, and the most rows.
    width: usize,
    depth: usize,
}

impl Panels {
    /// `None` if there are too few columns.
    fn new(method: &Method, columns: usize) -> Option<Self> {
        let (lanes, room) = (method.tile.lanes, method.l1 * 3 / 4);
        // Eight sums keep the multipliers busy. With less room than that takes, a panel is shallower.
        let (vectors, most) = (columns.div_ceil(lanes), (room / DEPTH / lanes).clamp(2 * LEAST_VECTORS, MOST_VECTORS));
        let count = (vectors >= LEAST_VECTORS).then(|| vectors.div_ceil(most))?;
        let width = vectors.div_ceil(count) * lanes;
        Some(Self { columns, lanes, count, width, depth: (room / width / SQUARE * SQUARE).clamp(SQUARE, DEPTH) })
    }

    fn columns_of(&self, panel: usize) -> Range<usize> {
        share_units(self.columns, self.lanes, self.count, panel)
    }
}

/// Some rows and panels of the output, with their scratch space.
struct Patch<T> {
    cut: Panels,
    rows: Range<usize>,
    panels: Range<usize>,
    /// For each panel, the sums of a block of the depth that is under way.
    sums: Scratch<T>,
    /// The panels that are left to the tile in that block.
    spoiled: Vec<usize>,
    factors: Scratch<T>,
    packed: Scratch<T>,
}

impl<T: Lane> Blocked<'_, T> {
    /// [`run`](Self::run) for f32, without the products of zeros.
    pub(super) fn run_sparse(mut self) {
        let ([rows, columns], method) = (self.out.shape(), self.method);
        let Some(cut) = Panels::new(method, columns) else {
            self.add_in_full(0..rows, [0..self.left.shape()[1], 0..columns]);
            return self.sequel.finish(0..rows, 0..columns);
        };
        let [down, across] = [rows.div_ceil(BLOCK_ROWS), columns.div_ceil(method.column_block).min(cut.count)];
        let [height, width] = [rows.div_ceil(down), cut.count.div_ceil(across) * cut.width];
        // Fields are dropped in their order, so they are taken in the reverse, and each comes back for the same job.
        let [packed, factors, sums] = [cut.depth * cut.width, height * DEPTH, height * width].map(Scratch::new);
        let patch = &mut Patch { cut, rows: 0..0, panels: 0..0, sums, spoiled: Vec::new(), factors, packed };
        for index in 0..down * across {
            (patch.rows, patch.panels) = (share(rows, down, index % down), share(cut.count, across, index / down));
            chunks(self.left.shape()[1], method.depth_block).for_each(|block| self.add_sparse_block(patch, block));
            let columns = cut.columns_of(patch.panels.start).start..cut.columns_of(patch.panels.end - 1).end;
            self.sequel.finish(patch.rows.clone(), columns);
        }
    }

    /// Adds the products of one block of the depth.
    fn add_sparse_block(&mut self, patch: &mut Patch<T>, block: Range<usize>) {
        let layers = block.len().div_ceil(patch.cut.depth);
        for layer in (0..layers).map(|layer| share_units(block.len(), SQUARE, layers, layer)) {
            self.add_layer(patch, &block, block.start + layer.start..block.start + layer.end);
        }
        for panel in patch.spoiled.drain(..) {
            self.add_in_full(patch.rows.clone(), [block.clone(), patch.cut.columns_of(panel)]);
        }
    }

    /// Has the tile add the products of `rows` and a block of the right operand.
    fn add_in_full(&mut self, rows: Range<usize>, block: [Range<usize>; 2]) {
        let (start, [depths, columns]) = (self.start_of(rows.clone(), &block), block);
        let (left, right) = (self.left.block(rows.clone(), depths.clone()), self.right.block(depths, columns.clone()));
        let mut out = self.out.block(rows, columns);
        Blocked { method: self.method, left, right, start, out: out.reborrow(), sequel: Sequel::default() }.run();
        for row in 0..out.shape()[0] {
            out.row(row).iter_mut().for_each(|sum| *sum = sum.plus(T::default()));
        }
    }

    /// Carries the sums of `block` through some of its `depths`, and after its last adds them to the output.
    fn add_layer(&mut self, patch: &mut Patch<T>, block: &Range<usize>, depths: Range<usize>) {
        let Patch { cut, rows, panels, sums, spoiled, factors, packed } = patch;
        let (shape, masks) = ([rows.len(), depths.len()], &mut [0; BLOCK_ROWS][..rows.len()]);
        self.left.block(rows.clone(), depths.clone()).copy_to(MatrixMut::row_major(factors, shape, DEPTH));
        dispatch(Masks { factors: bytemuck::cast_slice(factors), depth: depths.len(), masks });

        let (right, later) = (self.right, depths.end..self.left.shape()[1].min(depths.end + cut.depth));
        let panel_of = |depths: &Range<usize>, panel| right.block(depths.clone(), cut.columns_of(panel));
        let [later_left, later_right] = match later.is_empty() {
            true => self.sequel.operands,
            false => [self.left.block(rows.clone(), later.clone()).ahead(), panel_of(&later, panels.start).ahead()],
        };
        let ahead = &mut [later_left.over(panels.len() * rows.len(), 1), Ahead::default()];
        for (index, sums) in panels.clone().zip(sums.chunks_mut(rows.len() * cut.width)) {
            if spoiled.contains(&index) {
                continue;
            }
            let Some(panel) = pack(panel_of(&depths, index), cut.lanes, packed) else {
                spoiled.push(index);
                continue;
            };
            let next = if index + 1 < panels.end { panel_of(&depths, index + 1).ahead() } else { later_right };
            ahead[1] = next.over(rows.len(), 1);
            let columns = cut.columns_of(index);
            let start = self.start_of(rows.clone(), &[block.clone(), columns.clone()]);
            let (is_first, end) = (depths.start == block.start, (depths.end == block.end).then_some(start));
            let out = self.out.block(rows.clone(), columns);
            dispatch(Rows { factors, masks, panel, sums, is_first, end, out, ahead });
        }
    }
}

/// Copies `right` to rows of whole vectors, of which the last is moved back to end with the row. `None` if a zero
/// times any of it is not zero.
fn pack<'a, T: Lane>(right: Operand<T>, lanes: usize, buffer: &'a mut [T]) -> Option<&'a [T]> {
    let [depth, columns] = right.shape();
    let (whole, width) = (columns / lanes * lanes, columns.next_multiple_of(lanes));
    let panel = &mut buffer[..depth * width];
    let mut copy = |from: Range<usize>, to: usize| {
        right.block(0..depth, from.clone()).copy_to(MatrixMut::row_major(&mut panel[to..], [depth, from.len()], width));
    };
    copy(0..whole, 0);
    if whole < columns {
        copy(columns - lanes..columns, whole);
    }
    is_finite(Matrix::row_major(panel, [depth, width], width)).then_some(panel)
}

/// Whether a zero times any element is zero. `false` too for a matrix that has neither dense rows nor dense columns.
pub(super) fn is_finite<T: Lane>(matrix: Matrix<T>) -> bool {
    let matrix = if matrix.window().has_dense_rows() { matrix } else { matrix.transposed() };
    let (window, zero) = (matrix.window(), T::default());
    let [runs, len] = if window.strides[0] == window.shape[1] as isize { [1, window.len()] } else { window.shape };
    window.has_dense_rows()
        && vectorized(
            #[inline(always)]
            || {
                let mut all = true;
                for run in 0..runs {
                    let values = &matrix.data()[window.offset(run, 0)..][..len];
                    all = values.iter().fold(all, |all, value| all & (value.times(zero) == zero));
                }
                all
            },
        )
}
