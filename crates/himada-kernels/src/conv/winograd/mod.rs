//! Winograd's convolution for 3x3 kernels: forward, and both gradients.
//!
//! Tiles of the image and the kernels are transformed to squares of points. At each point the
//! channels are then mixed by one matrix product, and the sums are transformed back. All three steps
//! run on one block of tiles at a time, so the transformed image never exists whole.
//!
//! The transforms subtract neighbours, which turns an infinity into NaNs all over its tile. So a
//! result that is not finite is thrown away and computed by the direct method.

mod correlate;
mod gradient;
mod lines;
mod squares;
mod tiling;
mod transform;

pub(super) use correlate::correlate;
pub(super) use gradient::weight_gradient;

use std::ops::Range;

use self::squares::{Convert, Gather, Scatter, convert, gather, scatter};
use self::tiling::Tiling;
use self::transform::{Input, Kernel, KernelGradient, Output, OutputGradient, Transform};
use super::job::Geometry;
use crate::gemm::{Ahead, Chores, TileShape};
use crate::simd::Real;
use crate::window::Slide;

/// One tile size, with its loops. Everything above them is compiled once for both sizes.
pub(super) struct Scheme<T> {
    side: usize,
    input: fn(Gather<T>),
    kernel: fn(Convert<T>),
    output: unsafe fn(Scatter<T>) -> bool,
    output_gradient: fn(Gather<T>),
    kernel_gradient: fn(Convert<T>),
}

impl<T: Real> Scheme<T> {
    /// The scheme for tiles of side 2 or 4.
    pub fn with_side(side: usize) -> Self {
        if side == 2 { Self::new::<2, 4>() } else { Self::new::<4, 6>() }
    }

    fn new<const M: usize, const N: usize>() -> Self
    where
        Input: Transform<N, N>,
        Kernel: Transform<3, N>,
        Output: Transform<N, M>,
        OutputGradient: Transform<M, N>,
        KernelGradient: Transform<N, 3>,
    {
        Self {
            side: M,
            input: gather::<T, Input, N, N>,
            kernel: convert::<T, Kernel, 3, N>,
            output: scatter::<T, Output, N, M>,
            output_gradient: gather::<T, OutputGradient, M, N>,
            kernel_gradient: convert::<T, KernelGradient, N, 3>,
        }
    }

    fn points(&self) -> usize {
        (self.side + 2) * (self.side + 2)
    }
}

/// The `index`th of the ranges of `size` that cover `0..len`.
fn part(len: usize, size: usize, index: usize) -> Range<usize> {
    index * size..len.min((index + 1) * size)
}

/// Chores that fetch `lines` in the course of `products` products with these rows, columns and depth.
fn fetching<'a, T: Real>(
    lines: [Ahead; 2],
    products: usize,
    [rows, columns, depth]: [usize; 3],
    tile: TileShape,
) -> Chores<'a, T> {
    let tiles = products * tile.count::<T>([rows, columns]);
    Chores { ahead: lines.map(|lines| lines.over(tiles, depth)), pack_to: None }
}

fn tiling(batch: usize, [depth, rows, columns]: [Slide; 3], side: usize) -> Tiling {
    Tiling { images: batch * depth.targets, grid: [rows, columns].map(|slide| slide.targets.div_ceil(side)), side }
}

/// The tiles of `side` that cover the target.
pub(super) fn tile_count(geometry: &Geometry, side: usize) -> usize {
    tiling(geometry.batch, geometry.slides, side).len()
}
