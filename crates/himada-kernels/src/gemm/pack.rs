//! Copies that put operands in the order in which the tile reads them.

use super::matrix::{Matrix, MatrixMut, chunks};
use super::source::Operand;
use super::tile::TileShape;
use crate::simd::{Kernel, Lane, SQUARE, Tier, dispatch, transpose_block};

/// Copies `from` to `to`, which has its shape.
pub(crate) fn copy<T: Lane>(from: Matrix<T>, to: MatrixMut<T>) {
    struct Copy<'a, T>(Matrix<'a, T>, MatrixMut<'a, T>);

    impl<T: Lane> Kernel for Copy<'_, T> {
        type Output = ();

        #[inline(always)]
        fn run<S: Tier>(self, simd: S) {
            let Self(from, mut to) = self;
            let (window, [rows, columns]) = (from.window(), from.shape());
            if window.has_dense_rows() && columns > 0 {
                (0..rows).for_each(|row| copy_run(from.row(row), to.row(row)));
            } else if window.has_dense_columns() && rows >= SQUARE && columns >= SQUARE {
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

/// A short run is two moves that overlap, which costs less than a call of `memcpy`.
#[inline(always)]
pub(super) fn copy_run<T: Copy>(from: &[T], to: &mut [T]) {
    #[inline(always)]
    fn ends<T: Copy, const N: usize>(from: &[T], to: &mut [T]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..][..N].copy_from_slice(&from[last..][..N]);
    }

    match from.len() {
        2..4 => ends::<T, 2>(from, to),
        4..8 => ends::<T, 4>(from, to),
        8..16 => ends::<T, 8>(from, to),
        16..=32 => ends::<T, 16>(from, to),
        _ => to.copy_from_slice(from),
    }
}

/// Copies a matrix with dense columns, and no side shorter than a square. The last squares overlap
/// their neighbours, so that no edge is left over.
#[inline(always)]
fn transpose<S: Tier, T: Lane>(simd: S, from: Matrix<T>, mut to: MatrixMut<T>) {
    let [rows, columns] = from.shape();
    for columns in chunks(columns, SQUARE) {
        for rows in chunks(rows, SQUARE) {
            let (row, column) = (rows.end - SQUARE, columns.end - SQUARE);
            let (source, target) = (from.pointer(row, column), to.pointer(row, column));
            // SAFETY: the square lies in both matrices.
            unsafe { transpose_block(simd, source, from.window().strides[1], target, to.stride()) };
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
    if columns % lanes != 0 {
        // Stale values in the spare lanes would do no harm to results, but denormals are slow on some CPUs.
        dispatch(Clear(
            &mut buffer[columns / width * width * depth..][..width * depth],
            columns % width / lanes * lanes,
        ));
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

/// Zeroes the vector at one column of a panel.
struct Clear<'a, T>(&'a mut [T], usize);

impl<T: Lane> Kernel for Clear<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, _: S) {
        let TileShape { lanes, width } = TileShape::on::<S, T>();
        self.0.chunks_exact_mut(width).for_each(|row| row[self.1..][..lanes].fill(T::default()));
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
