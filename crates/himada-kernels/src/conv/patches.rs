//! The matrix of a convolution's windows, as a source for the matrix engine.
//!
//! It has a row for each target pixel and a column for each tap and channel, channels innermost.
//! Only the block that the engine is about to multiply ever exists.

use std::ops::Range;

use smallvec::SmallVec;

use super::job::Geometry;
use crate::gemm::{MatrixMut, Source, Window};
use crate::simd::{Real, vectorized};
use crate::{Layout, Result};

pub(super) struct Patches<'a, T> {
    pub geometry: Geometry,
    pub source: &'a [T],
}

/// Columns that come from consecutive elements of the source.
#[derive(Clone, Copy)]
struct Piece {
    column: usize,
    len: usize,
    /// How far they are from the window's first element.
    offset: usize,
    /// How far their first tap is from the window's first, along each axis.
    distance: [usize; 3],
}

impl<T> Patches<'_, T> {
    fn depth(&self) -> usize {
        self.geometry.taps() * self.geometry.sources
    }

    /// The distance between rows. It is never 1, so that the engine always asks for whole rows.
    fn stride(&self) -> usize {
        self.depth() + 1
    }

    /// The `[groups, pixels, depth]` matrices.
    pub fn layout(&self) -> Result<Layout> {
        let shape = [self.geometry.groups, self.geometry.pixels(), self.stride()];
        Layout::contiguous(&shape)?.narrow(2, 0, self.depth())
    }

    /// The matrix of one group.
    pub fn window(&self, group: usize) -> Window {
        let pixels = self.geometry.pixels();
        Window { origin: group * pixels * self.stride(), ..Window::row_major([pixels, self.depth()], self.stride()) }
    }

    /// One piece for each tap that `columns` has some of.
    fn pieces(&self, columns: Range<usize>) -> SmallVec<[Piece; 16]> {
        let Geometry { groups, sources, slides: [depth, rows, line], .. } = self.geometry;
        let piece = |tap: usize| {
            let (start, end) = (columns.start.max(tap * sources), columns.end.min((tap + 1) * sources));
            let (row, x) = (tap / line.taps, tap % line.taps);
            let [z, y, x] = [row / rows.taps * depth.dilation, row % rows.taps * rows.dilation, x * line.dilation];
            let pixel = z.wrapping_mul(rows.sources).wrapping_add(y).wrapping_mul(line.sources).wrapping_add(x);
            let offset = pixel.wrapping_mul(groups * sources).wrapping_add(start - tap * sources);
            Piece { column: start - columns.start, len: end - start, offset, distance: [z, y, x] }
        };
        (columns.start / sources..columns.end.div_ceil(sources)).map(piece).collect()
    }
}

/// The same columns in the fewest pieces, for a window that has no tap in the padding.
fn joined(pieces: &[Piece]) -> SmallVec<[Piece; 16]> {
    let mut joined = SmallVec::<[Piece; 16]>::new();
    for &piece in pieces {
        match joined.last_mut() {
            Some(last) if last.offset.wrapping_add(last.len) == piece.offset => last.len += piece.len,
            _ => joined.push(piece),
        }
    }
    joined
}

impl<T: Real> Source<T> for Patches<'_, T> {
    fn fill(&self, window: Window, mut out: MatrixMut<T>) {
        let Geometry { groups, sources, slides, .. } = self.geometry;
        let (row, column) = (window.origin / self.stride(), window.origin % self.stride());
        let (group, pixel) = (row / self.geometry.pixels(), row % self.geometry.pixels());
        let pieces = self.pieces(column..column + window.shape[1]);
        let (pieces, joined) = (&*pieces, &*joined(&pieces));
        let (sizes, spans) = (slides.map(|slide| slide.sources), slides.map(|slide| slide.span()));
        vectorized(
            #[inline(always)]
            || {
                for (row, (image, position)) in self.geometry.positions(pixel).take(window.shape[0]).enumerate() {
                    let out = out.row(row);
                    // A position in the padding before the source wraps around, and so compares as past its end.
                    let (mut starts, mut pixel, mut is_inside) = ([0; 3], image, true);
                    for axis in 0..3 {
                        starts[axis] = slides[axis].start(position[axis]) as usize;
                        pixel = pixel.wrapping_mul(sizes[axis]).wrapping_add(starts[axis]);
                        is_inside &= starts[axis] < (sizes[axis] + 1).saturating_sub(spans[axis]);
                    }
                    let first = pixel.wrapping_mul(groups * sources).wrapping_add(group * sources);
                    for piece in if is_inside { joined } else { pieces } {
                        let out = &mut out[piece.column..][..piece.len];
                        if is_inside || (0..3).all(|axis| starts[axis].wrapping_add(piece.distance[axis]) < sizes[axis])
                        {
                            copy_run(&self.source[first.wrapping_add(piece.offset)..][..piece.len], out);
                        } else {
                            out.fill(T::zero());
                        }
                    }
                }
            },
        );
    }
}

/// `copy_from_slice` without a call for short runs, which layers with few channels are made of.
#[inline(always)]
fn copy_run<T: Copy>(from: &[T], to: &mut [T]) {
    #[inline(always)]
    fn both_ends<T: Copy, const N: usize>(from: &[T], to: &mut [T]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..][..N].copy_from_slice(&from[last..]);
    }

    match from.len() {
        33.. => to.copy_from_slice(from),
        16.. => both_ends::<T, 16>(from, to),
        8.. => both_ends::<T, 8>(from, to),
        4.. => both_ends::<T, 4>(from, to),
        2.. => both_ends::<T, 2>(from, to),
        _ => to[0] = from[0],
    }
}
