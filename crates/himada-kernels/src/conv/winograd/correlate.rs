//! The forward pass, which is also the input gradient when the kernels are turned.
//!
//! One transformed operand is shared, and the other is made by the task that multiplies it. With many
//! tiles the kernels are shared and tasks take blocks of tiles. With few tiles, or with kernels that
//! would not stay in cache, the tiles are shared and tasks take blocks of output channels.

use std::ops::Range;

use parking_lot::Mutex;

use super::squares::{Block, Convert, Gather, Scatter, Spacing, Tiling};
use super::{Scheme, knob, tiling};
use crate::Result;
use crate::conv::direct;
use crate::conv::job::Correlation;
use crate::gemm::{Matrix, MatrixMut, Panels, Scratch, Start, TileShape, chunks, multiply_panels};
use crate::memory::Buffer;
use crate::simd::Real;
use crate::threads::{self, SharedSlice, share};
use crate::window::Slide;

pub(in crate::conv) fn correlate<T: Real>(scheme: &Scheme<T>, job: &Correlation<T>, out: &mut [T]) -> Result<()> {
    let slides = job.geometry.slides.map(|slide| match job.backward {
        true => slide.transposed().next().expect("a slide of stride 1 has one phase").slide,
        false => slide,
    });
    let (len, [read, written], tile) = (out.len(), job.channels(), TileShape::of::<T>());
    let tiling = tiling(job.geometry.batch, slides, scheme.side);
    let (out, failed) = (SharedSlice::new(out), Mutex::default());
    let pass = Pass { scheme, job, slides, tiling, tile, out, failed };

    let kernels = scheme.points() * read * written;
    if tiling.len() <= knob("FEW", 64) || kernels * size_of::<T>() > knob("UMAX", 3 << 20) {
        pass.sharing_tiles()?;
    } else {
        pass.sharing_kernels()?;
    }

    let failed = std::mem::take(&mut *pass.failed.lock());
    if !failed.is_empty() {
        let mut exact = Buffer::new(len)?;
        direct::correlate(&Correlation { epilogue: None, ..*job }, &mut exact)?;
        for block in &failed {
            // SAFETY: every task has ended, and the blocks are disjoint.
            let runs = || unsafe { pass.runs(block) };
            runs().for_each(|(offset, run)| run.copy_from_slice(&exact[offset..][..run.len()]));
            job.finish_runs(runs());
        }
    }
    Ok(())
}

struct Pass<'a, T> {
    scheme: &'a Scheme<T>,
    job: &'a Correlation<'a, T>,
    slides: [Slide; 3],
    tiling: Tiling,
    tile: TileShape,
    out: SharedSlice<'a, T>,
    /// The blocks of the output that are not finite, and so not finished.
    failed: Mutex<Vec<Block>>,
}

impl<T: Real> Pass<'_, T> {
    /// About the cycles that `tiles` take.
    fn cost(&self, tiles: usize) -> usize {
        let [read, written] = self.job.channels();
        tiles * self.scheme.points() * (read * written / 2 + 2 * (read + written)) / self.tile.lanes
    }

    fn sharing_kernels(&self) -> Result<()> {
        let ([read, written], width) = (self.job.channels(), self.tile.width);
        let columns = knob("KB", 64).next_multiple_of(width).min(written.next_multiple_of(width));
        let (spacing, block_len) = self.scheme.matrices(read, columns);
        let mut kernels = Buffer::new(written.div_ceil(columns) * block_len)?;
        let (cost, shared) = (kernels.len() / 2, SharedSlice::new(&mut kernels));
        threads::for_ranges(written.div_ceil(width), cost, &|panels| {
            for first in panels.map(|panel| panel * width) {
                let start = first / columns * block_len + first % columns * read;
                let mut panel = Scratch::new(self.scheme.matrices(read, width).1);
                let local = self.transform_kernels([0..read, first..written.min(first + width)], &mut panel);
                for point in 0..self.scheme.points() {
                    let start = start + point * spacing.point;
                    // SAFETY: this panel of each point belongs to this task.
                    unsafe { shared.slice_mut(start..start + read * width) }
                        .copy_from_slice(&panel[point * local.point..][..read * width]);
                }
            }
        });

        let per_block = knob("TB", 48);
        let strips = self.tiling.len().div_ceil(6);
        let blocks = strips.div_ceil(per_block / 6).next_multiple_of(2).min(strips);
        threads::for_ranges(blocks, self.cost(self.tiling.len()), &|range| {
            let (inputs_spacing, inputs_len) = self.scheme.matrices(per_block, read);
            let (sums_spacing, sums_len) = self.scheme.matrices(per_block, columns);
            let (mut inputs, mut sums) = (Scratch::new(inputs_len), Scratch::new(sums_len));
            for strips in range.map(|block| share(strips, blocks, block)) {
                let tiles = strips.start * 6..self.tiling.len().min(strips.end * 6);
                self.transform_input(tiles.clone(), (&mut inputs, inputs_spacing));
                for (channels, kernels) in chunks(written, columns).zip(kernels.chunks(block_len)) {
                    let shape = [tiles.len(), channels.len(), read];
                    self.multiply(
                        shape,
                        (&inputs, inputs_spacing),
                        (kernels, spacing),
                        Start::Zero,
                        (&mut sums, sums_spacing),
                    );
                    // SAFETY: these tiles belong to this task.
                    unsafe { self.write(tiles.clone(), channels, (&sums, sums_spacing)) };
                }
            }
        });
        Ok(())
    }

    fn sharing_tiles(&self) -> Result<()> {
        let ([read, written], width) = (self.job.channels(), self.tile.width);
        let rounds = self.tiling.len().div_ceil(knob("ROUND", 144));
        let most = self.tiling.len().div_ceil(rounds);
        let depth = read.div_ceil(read.div_ceil(knob("DB", 64))).next_multiple_of(self.tile.lanes).min(read);
        let (inputs_spacing, inputs_len) = self.scheme.matrices(most, depth);
        let mut inputs = Buffer::new(read.div_ceil(depth) * inputs_len)?;
        for tiles in (0..rounds).map(|round| share(self.tiling.len(), rounds, round)) {
            let cost = inputs.len() / 2;
            threads::for_chunks(&mut inputs, inputs_len, cost, &|blocks, inputs| {
                for (block, inputs) in blocks.zip(inputs.chunks_mut(inputs_len)) {
                    self.transform_channels(
                        tiles.clone(),
                        block * depth..read.min((block + 1) * depth),
                        (inputs, inputs_spacing),
                    );
                }
            });
            threads::for_ranges(written.div_ceil(width), self.cost(tiles.len() + 4), &|panels| {
                let (sums_spacing, sums_len) = self.scheme.matrices(tiles.len(), width);
                let (mut sums, mut kernels) =
                    (Scratch::new(sums_len), Scratch::new(self.scheme.matrices(depth, width).1));
                for channels in panels.map(|panel| panel * width..written.min((panel + 1) * width)) {
                    for (depths, inputs) in chunks(read, depth).zip(inputs.chunks(inputs_len)) {
                        let spacing = self.transform_kernels([depths.clone(), channels.clone()], &mut kernels);
                        let (shape, start) = (
                            [tiles.len(), channels.len(), depths.len()],
                            if depths.start == 0 { Start::Zero } else { Start::Output },
                        );
                        self.multiply(
                            shape,
                            (inputs, inputs_spacing),
                            (&kernels, spacing),
                            start,
                            (&mut sums, sums_spacing),
                        );
                    }
                    // SAFETY: these channels belong to this task.
                    unsafe { self.write(tiles.clone(), channels, (&sums, sums_spacing)) };
                }
            });
        }
        Ok(())
    }

    fn transform_input(&self, tiles: Range<usize>, points: (&mut [T], Spacing)) {
        self.transform_channels(tiles, 0..self.job.channels()[0], points);
    }

    fn transform_channels(&self, tiles: Range<usize>, channels: Range<usize>, points: (&mut [T], Spacing)) {
        let [_, rows, columns] = self.slides;
        let block = &Block {
            tiling: self.tiling,
            shape: [rows.sources, columns.sources, self.job.channels()[0]],
            tiles,
            channels,
        };
        (self.scheme.input)(Gather { block, image: self.job.source, padding: [rows.padding, columns.padding], points });
    }

    /// Writes one panel for each point, from the kernels between some channels.
    fn transform_kernels(&self, [read, written]: [Range<usize>; 2], out: &mut [T]) -> Spacing {
        let (width, channels) = (self.tile.width, written.len().next_multiple_of(self.tile.lanes));
        let (spacing, rows) = (self.scheme.matrices(read.len(), width).0, 512 / width);
        let mut staged = Scratch::new(rows * 9 * width);
        if channels != written.len() {
            staged.fill(T::zero());
        }
        for rows in chunks(read.len(), rows) {
            self.job.stage(0, [read.start + rows.start..read.start + rows.end, written.clone()], &mut staged, width);
            let (from, to) =
                ((&*staged, Spacing { square: 9 * width, point: width }), (&mut out[rows.start * width..], spacing));
            (self.scheme.kernel)(Convert { squares: rows.len(), channels, from, to, turned: self.job.backward });
        }
        spacing
    }

    /// The product at each point, in whole vectors.
    fn multiply(
        &self,
        [rows, columns, depth]: [usize; 3],
        inputs: (&[T], Spacing),
        kernels: (&[T], Spacing),
        start: Start<Matrix<T>>,
        sums: (&mut [T], Spacing),
    ) {
        let columns = columns.next_multiple_of(self.tile.lanes);
        for point in 0..self.scheme.points() {
            multiply_panels(
                Matrix::row_major(&inputs.0[point * inputs.1.point..], [rows, depth], inputs.1.square),
                Panels::packed(&kernels.0[point * kernels.1.point..], [depth, columns]),
                start,
                MatrixMut::row_major(&mut sums.0[point * sums.1.point..], [rows, columns], sums.1.square),
            );
        }
    }

    /// Writes a block of the output from its points, and finishes it.
    ///
    /// # Safety
    /// No other task may have the block.
    unsafe fn write(&self, tiles: Range<usize>, channels: Range<usize>, points: (&[T], Spacing)) {
        let ([_, rows, columns], bias) = (self.slides, self.job.bias.map(|bias| &bias[channels.clone()]));
        let block = Block {
            tiling: self.tiling,
            shape: [rows.targets, columns.targets, self.job.channels()[1]],
            tiles,
            channels,
        };
        // SAFETY: the output has this shape, and the rest is the caller's promise.
        unsafe {
            if (self.scheme.output)(Scatter { block: &block, points, bias, image: &self.out }) {
                self.job.finish_runs(self.runs(&block));
            } else {
                self.failed.lock().push(block);
            }
        }
    }

    /// The runs of consecutive elements that a block of the output is made of, each with its offset.
    ///
    /// # Safety
    /// Nothing else may touch the block while they live.
    unsafe fn runs<'a>(&'a self, block: &'a Block) -> impl Iterator<Item = (usize, &'a mut [T])> {
        let ([height, width, stride], side) = (block.shape, self.tiling.side);
        let rows = self.tiling.strips(block.tiles.clone(), usize::MAX).flat_map(move |strip| {
            let ([y, x], first_row) = (strip.corner, strip.image * height);
            (y..height.min(y + side)).map(move |y| ((first_row + y) * width + x, (width - x).min(strip.len * side)))
        });
        rows.flat_map(move |(first, pixels)| {
            let (runs, len) =
                if block.channels.len() == stride { (1, pixels * stride) } else { (pixels, block.channels.len()) };
            let offsets = (first..first + runs).map(move |pixel| pixel * stride + block.channels.start);
            // SAFETY: the runs are disjoint parts of the block.
            offsets.map(move |offset| (offset, unsafe { self.out.slice_mut(offset..offset + len) }))
        })
    }
}
