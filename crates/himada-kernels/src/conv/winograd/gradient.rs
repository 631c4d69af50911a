//! The weight gradient: at each point, the transformed input times the transformed output gradient,
//! summed over the tiles. Only that sum is transformed back.
//!
//! A task has a block of input channels, a block of output channels and a part of the tiles.

use std::ops::Range;

use super::squares::{Block, Convert, Gather, Spacing};
use super::{Scheme, knob, tiling};
use crate::Result;
use crate::conv::direct;
use crate::conv::job::{Geometry, MOST_PARTS, WeightGradient, sum_of_parts};
use crate::gemm::{self, Matrix, MatrixMut, Panels, Scratch, Start, TileShape, Window, chunks, multiply_panels};
use crate::simd::{Real, vectorized};
use crate::threads::{self, SharedSlice, share};

pub(in crate::conv) fn weight_gradient<T: Real>(
    scheme: &Scheme<T>,
    job: &WeightGradient<T>,
    out: &mut [T],
) -> Result<()> {
    let Geometry { batch, sources, targets, slides, .. } = *job.geometry;
    let (tiles, tile, len) = (tiling(batch, slides, scheme.side).len(), TileShape::of::<T>(), out.len());
    let even = |len: usize, most: usize| len.div_ceil(len.div_ceil(most)).next_multiple_of(tile.lanes.max(16));
    let sizes = [even(sources, knob("GC", 64)), even(targets, knob("GK", 64))];
    let grid = [sources.div_ceil(sizes[0]), targets.div_ceil(sizes[1])];
    let blocks = grid[0] * grid[1];
    let parts = (tiles / knob("GP", 256)).max((tiles / 32).min(4 / blocks)).min(MOST_PARTS / blocks).max(1);
    let parts = 1 << parts.ilog2();
    let cost = (tiles + 4) * scheme.points() * sources * targets / tile.lanes / 2;
    sum_of_parts(out, parts, &|partials| {
        let partials = SharedSlice::new(partials);
        threads::run(parts * blocks, cost, &|task| {
            let (part, position) = (task / blocks, [task % blocks / grid[1], task % grid[1]]);
            let range =
                |axis: usize, len: usize| position[axis] * sizes[axis]..len.min((position[axis] + 1) * sizes[axis]);
            let channels = [range(0, sources), range(1, targets)];
            let whole = Window { origin: part * len, ..Window::row_major([targets, sources * 9], sources * 9) };
            let window = whole.block(channels[1].clone(), channels[0].start * 9..channels[0].end * 9);
            // SAFETY: this block of this partial sum belongs to this task.
            let out = unsafe { MatrixMut::from_raw(partials.as_ptr(), window) };
            sum_block(scheme, job, share(tiles, parts, part), channels, out);
        });
    })?;
    let is_finite = vectorized(
        #[inline(always)]
        || out.iter().fold(true, |all, value| all & value.is_finite()),
    );
    if is_finite { Ok(()) } else { direct::weight_gradient(job, out) }
}

/// Writes the `[targets, sources * 9]` gradients that `tiles` add up to.
fn sum_block<T: Real>(
    scheme: &Scheme<T>,
    job: &WeightGradient<T>,
    tiles: Range<usize>,
    [sources, targets]: [Range<usize>; 2],
    mut out: MatrixMut<T>,
) {
    let (geometry, tile) = (job.geometry, TileShape::of::<T>());
    let ([_, rows, columns], tiling) = (geometry.slides, tiling(geometry.batch, geometry.slides, scheme.side));
    let (height, width) = (sources.len(), targets.len().next_multiple_of(tile.lanes));
    let depth = tiles.len().div_ceil(tiles.len().div_ceil(knob("GT", 48)));
    let [(input_spacing, mut inputs), (gradient_spacing, mut gradients), (sum_spacing, mut sums)] =
        [[depth, height], [depth, width], [height, width]].map(|[rows, stride]| {
            let (spacing, len) = scheme.matrices(rows, stride);
            (spacing, Scratch::<T>::new(len))
        });
    if width != targets.len() {
        gradients.fill(T::zero());
    }
    for chunk in chunks(tiles.len(), depth) {
        let tiles = tiles.start + chunk.start..tiles.start + chunk.end;
        let shape = [rows.sources, columns.sources, geometry.sources];
        let block = &Block { tiling, shape, tiles: tiles.clone(), channels: sources.clone() };
        let padding = [rows.padding, columns.padding];
        (scheme.input)(Gather { block, image: job.source, padding, points: (&mut inputs, input_spacing) });
        let block = &Block {
            tiling,
            shape: [rows.targets, columns.targets, geometry.targets],
            tiles,
            channels: targets.clone(),
        };
        let points = (&mut *gradients, gradient_spacing);
        (scheme.output_gradient)(Gather { block, image: job.gradient, padding: [0, 0], points });
        for point in 0..scheme.points() {
            let right = Matrix::row_major(&gradients[point * gradient_spacing.point..], [chunk.len(), width], width);
            multiply_panels(
                Matrix::row_major(&inputs[point * input_spacing.point..], [chunk.len(), height], height).transposed(),
                Panels::in_place(right, tile).expect("the rows are whole vectors"),
                if chunk.start == 0 { Start::Zero } else { Start::Output },
                MatrixMut::row_major(&mut sums[point * sum_spacing.point..], [height, width], width),
            );
        }
    }
    let mut staged = Scratch::new(8 * 9 * width);
    for rows in chunks(height, 8) {
        let (from, to) =
            ((&sums[rows.start * width..], sum_spacing), (&mut *staged, Spacing { square: 9 * width, point: width }));
        (scheme.kernel_gradient)(Convert { squares: rows.len(), channels: width, from, to, turned: false });
        let staged = Matrix::row_major(&staged, [rows.len() * 9, targets.len()], width);
        gemm::copy(staged.transposed(), out.block(0..targets.len(), rows.start * 9..rows.end * 9));
    }
}
