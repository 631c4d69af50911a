//! The loop over the strips of one block, and the checks that make the tile safe to call.
//!
//! A strip of the left operand stays in L1 while the right operand's panels stream past it from L2.

use std::ops::Range;

use super::ahead::Ahead;
use super::matrix::{Matrix, MatrixMut, Window};
use super::pack::packed_len;
use super::tile::{HEIGHT, Series, Strip, TileShape, next_height};
use crate::simd::{Kernel, Lane, Tier, dispatch, has_groups};

/// The most columns for which one call of the tile takes a whole [`Series`], which saves up to an eighth of its time.
/// Wider panels would have to come from L2 again for the last strip.
const NARROW_COLUMNS: usize = 48;

/// A right operand as the tile reads it: groups of [`TileShape::width`] columns whose rows are dense,
/// and can be read in whole vectors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Panels<'a, T> {
    /// Starts at the first panel, and has its strides.
    first: Matrix<'a, T>,
    columns: usize,
    panel_stride: usize,
}

impl<'a, T: Lane> Panels<'a, T> {
    /// The matrix whose element `[k, j]` is `data[(j / width * depth + k) * width + j % width]`.
    pub fn packed(data: &'a [T], shape: [usize; 2]) -> Self {
        let tile = TileShape::of::<T>();
        Self::spaced(data, shape, tile, shape[0] * tile.width)
    }

    /// The same, with the panels `panel_stride` apart. `tile` must be the configured tier's.
    #[inline]
    pub fn spaced(data: &'a [T], [depth, columns]: [usize; 2], tile: TileShape, panel_stride: usize) -> Self {
        let last = columns.div_ceil(tile.width).checked_sub(1);
        assert!(last.is_none_or(|last| last * panel_stride + depth * tile.width <= data.len()));
        Self { first: Matrix::row_major(data, [depth, 0], tile.width), columns, panel_stride }
    }

    /// `matrix` where it lies, if its rows are dense and its slice has room for their last vectors.
    #[inline]
    pub fn in_place(matrix: Matrix<'a, T>, tile: TileShape) -> Option<Self> {
        let (window, [depth, columns]) = (matrix.window(), matrix.shape());
        let read =
            Window { shape: [depth, columns.next_multiple_of(tile.lanes)], strides: [window.strides[0], 1], ..window };
        let panels = Self { first: matrix, columns, panel_stride: tile.width };
        (window.has_dense_rows() && read.fits(matrix.data().len())).then_some(panels)
    }

    /// Whether the slice has panels like these so many elements further on, if their columns are whole vectors.
    #[inline]
    fn fits_moved(&self, by: usize, tile: TileShape) -> bool {
        let (window, last) = (self.first.window(), self.columns.saturating_sub(1) / tile.width);
        let panel = Window { shape: [window.shape[0], self.columns - last * tile.width], ..window };
        panel.moved(by + last * self.panel_stride).fits(self.first.data().len())
    }

    /// Some of the rows.
    #[inline]
    pub fn depths(self, depths: Range<usize>) -> Self {
        Self { first: self.first.block(depths, 0..self.first.shape()[1]), ..self }
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.first.shape()[0], self.columns]
    }
}

/// What a product is added to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Start<M> {
    /// Nothing: the output is not read.
    Zero,
    /// What the output holds.
    Output,
    /// A matrix of the output's shape.
    From(M),
}

/// `out = start + left · right`, with no blocking and no packing. A matrix in `start` must have dense rows.
pub(super) fn multiply_panels<T: Lane>(left: Matrix<T>, right: Panels<T>, start: Start<Matrix<T>>, out: MatrixMut<T>) {
    // SAFETY: every CPU has groups of one.
    unsafe { multiply_block::<T, 1>(left, right, start, out, &mut Chores::default()) };
}

/// [`multiply_panels`] for each of a `series` in turn, where `left`, `right` and the matrix at `window` of `out` are
/// the first. Each product has whole vectors, and is added to its output if `adds`.
pub(crate) fn multiply_series<T: Lane>(
    series: Series,
    (left, right): (Matrix<T>, Panels<T>),
    (out, window): (&mut [T], Window),
    adds: bool,
    ahead: &mut [Ahead; 2],
) {
    let (tile, [rows, columns]) = (TileShape::of::<T>(), window.shape);
    assert!(left.shape()[0] == rows && right.shape() == [left.shape()[1], columns] && columns % tile.lanes == 0);
    // No step is negative, so the products between the first and the last lie in the slices too.
    let [last_left, last_right, last_out] = series.steps.map(|step| (series.count - 1) * step);
    assert!(left.window().moved(last_left).fits(left.data().len()) && right.fits_moved(last_right, tile));
    assert!(window.fits(out.len()) && window.moved(last_out).fits(out.len()) && window.strides[0] >= columns as isize);
    let together = if columns <= tile.width.min(NARROW_COLUMNS) { series.count } else { 1 };
    for first in (0..series.count).step_by(together) {
        let [to_left, to_right, to_out] = series.steps.map(|step| first * step);
        dispatch(Block::<T, 1> {
            series: Series { count: together, ..series },
            left: left.moved(to_left),
            right: Panels { first: right.first.moved(to_right), ..right },
            start: if adds { Start::Output } else { Start::Zero },
            // SAFETY: its rows are apart, and lie in `out` as those of the later products do.
            out: unsafe { MatrixMut::from_raw(out.as_mut_ptr(), window.moved(to_out)) },
            ahead,
            pack_to: None,
        });
    }
}

/// Data movement that the tiles do on the side, while their multipliers are busy.
#[derive(Default)]
pub(super) struct Chores<'a, T> {
    /// The tiles take steps of each as they go.
    pub ahead: [Ahead; 2],
    /// Where to pack the right operand as it is read. The block must be one strip of full height.
    pub pack_to: Option<&'a mut [T]>,
}

/// [`multiply_panels`] with chores, for operands whose elements are groups of `GROUP` values.
///
/// # Safety
/// [`group_size`](crate::simd::group_size) must have offered the group.
pub(super) unsafe fn multiply_block<T: Lane, const GROUP: usize>(
    left: Matrix<T>,
    right: Panels<T>,
    start: Start<Matrix<T>>,
    out: MatrixMut<T>,
    chores: &mut Chores<T>,
) {
    let [rows, columns] = out.shape();
    let pack_to = chores.pack_to.take().map(|buffer| {
        assert!(rows == HEIGHT && buffer.len() >= packed_len::<T>(right.shape()));
        buffer.as_mut_ptr()
    });
    assert!(left.shape()[0] == rows && right.shape() == [left.shape()[1], columns]);
    if let Start::From(addend) = start {
        assert!(addend.shape() == out.shape() && addend.window().has_dense_rows());
    }
    dispatch(Block::<T, GROUP> { series: Series::ONE, left, right, start, out, ahead: &mut chores.ahead, pack_to });
}

struct Block<'a, T, const GROUP: usize> {
    series: Series,
    left: Matrix<'a, T>,
    right: Panels<'a, T>,
    start: Start<Matrix<'a, T>>,
    out: MatrixMut<'a, T>,
    ahead: &'a mut [Ahead; 2],
    pack_to: Option<*mut T>,
}

impl<T: Lane, const GROUP: usize> Kernel for Block<'_, T, GROUP> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(mut self, simd: S) {
        if const { GROUP > 1 && !has_groups::<S, T>(GROUP) } {
            unreachable!("this tier has no such groups");
        }
        let (width, columns) = (TileShape::on::<S, T>().width, self.out.shape()[1]);
        let (whole, rest) = (columns / width, columns % width);
        for (panels, columns) in [(0..whole, width), (whole..columns.div_ceil(width), rest)] {
            if !panels.is_empty() {
                self.run_panels(simd, panels, columns);
            }
        }
    }
}

impl<T: Lane, const GROUP: usize> Block<'_, T, GROUP> {
    /// Runs every row of `panels`, each of which has so many `columns`.
    #[inline(always)]
    fn run_panels<S: Tier>(&mut self, simd: S, panels: Range<usize>, columns: usize) {
        let (TileShape { lanes, width }, [rows, depth]) = (TileShape::on::<S, T>(), self.left.shape());
        let (first, vectors, panel_stride, mut row) =
            (panels.start * width, columns.div_ceil(lanes), self.right.panel_stride, 0);
        while row < rows {
            let height = next_height::<T, GROUP>(rows - row, vectors);
            // One call takes all the full strips, as its set-up would rival a shallow tile. A last row or two join the
            // strip before them.
            let full_strips = if height >= HEIGHT { (rows - row) / height } else { 1 };
            let strips = full_strips - usize::from(full_strips > 1 && matches!((rows - row) % height, 1 | 2));
            let (right, out) = (self.right.first, (self.out.pointer(row, first), self.out.stride()));
            let mut strip = Strip::<T, GROUP> {
                depth,
                left: (self.left.pointer(row, 0), self.left.window().strides),
                right: (right.pointer(0, 0).wrapping_add(panels.start * panel_stride), right.window().strides[0]),
                panel_stride,
                panels: panels.len(),
                strips,
                series: self.series,
                back: vectors * lanes - columns,
                addend: match self.start {
                    Start::Zero => None,
                    Start::Output => Some((out.0.cast_const(), out.1)),
                    Start::From(addend) => Some((addend.pointer(row, first), addend.window().strides[0])),
                },
                out,
                ahead: self.ahead,
                pack_to: self.pack_to.map(|start| start.wrapping_add(first * depth)),
            };
            // SAFETY: the shapes agree, so these tiles lie in all four matrices, and panels can be read up to the end
            // of their last vector.
            unsafe {
                if columns >= lanes {
                    strip.run(simd, height, vectors);
                } else {
                    strip.run_ragged(simd, height, columns);
                }
            }
            row += strips * height;
        }
    }
}
