//! Copies that put operands in the order in which the tile reads them.

use super::matrix::{Matrix, MatrixMut, chunks};
use super::source::Operand;
use super::tile::TileShape;
use crate::simd::{
    Kernel, LINE, Lane, Tier, copy_runs, dispatch, least_square, piece_starts, square_side, transpose_block,
};

/// Copies `from` to `to`, which has its shape.
pub(crate) fn copy<T: Lane>(from: Matrix<T>, to: MatrixMut<T>) {
    struct Copy<'a, T>(Matrix<'a, T>, MatrixMut<'a, T>);

    impl<T: Lane> Kernel for Copy<'_, T> {
        type Output = ();

        #[inline(always)]
        fn run<S: Tier>(self, simd: S) {
            let Self(from, mut to) = self;
            let (window, [rows, columns]) = (from.window(), from.shape());
            if window.has_dense_rows() {
                // SAFETY: these are the rows of both matrices.
                unsafe {
                    copy_runs((from.pointer(0, 0), window.strides[0]), (to.pointer(0, 0), to.stride()), window.shape)
                };
            } else if window.has_dense_columns() && rows.min(columns) >= least_square::<T>() {
                transpose(simd, from, to);
            } else {
                for row in 0..rows {
                    (0..).zip(to.row(row)).for_each(|(column, value)| *value = from.get(row, column));
                }
            }
        }
    }

    assert_eq!(from.shape(), to.shape());
    dispatch(Copy(from, to));
}

/// Copies a matrix with dense columns and room for a square.
#[inline(always)]
fn transpose<S: Tier, T: Lane>(simd: S, from: Matrix<T>, mut to: MatrixMut<T>) {
    let ([rows, columns], side) = (from.shape(), square_side::<S, T>(from.shape()));
    // Squares go in groups that are whole cache lines both ways, as a line may be gone by the time that the walk comes back to it.
    // The walk follows the rows that are written: on Zen 3, a weight's gradient is 1 to 2% slower the other way.
    let group = (LINE / size_of::<T>()).next_multiple_of(side).min(rows);
    for first in piece_starts(rows, group) {
        for column in piece_starts(columns, side) {
            for row in piece_starts(group, side).map(|row| first + row) {
                let source = (from.pointer(row, column), from.window().strides[1]);
                // SAFETY: the square lies in both matrices.
                unsafe { transpose_block(simd, side, source, (to.pointer(row, column), to.stride())) };
            }
        }
    }
}

/// The elements that the panels of a `[depth, columns]` matrix take.
pub(super) fn packed_len<T: Lane>([depth, columns]: [usize; 2]) -> usize {
    depth * columns.next_multiple_of(TileShape::of::<T>().width)
}

/// Packs a right operand into `buffer`, of at least [`packed_len`] elements.
pub(super) fn pack<T: Lane>(right: Operand<T>, buffer: &mut [T]) {
    let ([depth, columns], TileShape { lanes, width }) = (right.shape(), TileShape::of::<T>());
    // Only a panel that is narrower than a vector is read past its columns. Stale values there would do no harm
    // to results, but denormals are slow on some CPUs.
    if (1..lanes).contains(&(columns % width)) {
        dispatch(Clear(&mut buffer[columns / width * width * depth..][..width * depth]));
    }
    right.for_blocks(width, &mut |[row, column], block| {
        let panels = &mut buffer[column * depth + row * width..];
        let [rows, columns] = block.shape();
        let mut done = 0;
        if block.window().has_dense_rows() {
            done = dispatch(Deal { block, panels, panel_len: depth * width });
        }
        for start in (done..columns).step_by(width) {
            let panel = block.block(0..rows, start..columns.min(start + width));
            copy(panel, MatrixMut::row_major(&mut panels[start * depth..], panel.shape(), width));
        }
    });
}

/// Zeroes the first vector in each row of a panel.
struct Clear<'a, T>(&'a mut [T]);

impl<T: Lane> Kernel for Clear<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, _: S) {
        let TileShape { lanes, width } = TileShape::on::<S, T>();
        self.0.chunks_exact_mut(width).for_each(|row| row[..lanes].fill(T::default()));
    }
}

/// Rows that are dealt at once: enough to write whole runs of lines, few enough for the prefetcher to follow.
const DEALT_ROWS: usize = 8;

/// Deals dense rows out to all the whole panels, and returns the columns that they cover.
struct Deal<'a, T> {
    block: Matrix<'a, T>,
    panels: &'a mut [T],
    panel_len: usize,
}

impl<T: Lane> Kernel for Deal<'_, T> {
    type Output = usize;

    #[inline(always)]
    fn run<S: Tier>(self, _: S) -> usize {
        let ([rows, columns], width) = (self.block.shape(), TileShape::on::<S, T>().width);
        for rows in chunks(rows, DEALT_ROWS) {
            for panel in 0..columns / width {
                let target = &mut self.panels[panel * self.panel_len..][rows.start * width..rows.end * width];
                for (row, target) in rows.clone().zip(target.chunks_exact_mut(width)) {
                    // SAFETY: the block has dense rows, and these columns lie in it.
                    let source =
                        unsafe { std::slice::from_raw_parts(self.block.pointer(row, 0).add(panel * width), width) };
                    target.copy_from_slice(source);
                }
            }
        }
        columns / width * width
    }
}
