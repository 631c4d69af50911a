//! Layers that write few channels, whose windows are multiplied where they lie.
//!
//! Gathering an element of a window costs as much as a multiply-add or two, and here it would serve only that many.
//! So the tile finds each element as the sum of two offsets, a pixel's and a tap's. Pixels come in groups that have
//! the same taps, which leaves out the padding and the zeros between a transposed layer's sources.

use super::job::{Correlation, Geometry, WeightGradient};
use crate::Result;
use crate::gemm::{self, Ahead, Start, TileShape};
use crate::scratch::Scratch;
use crate::simd::{Kernel, Real, Reals, Tier, copy_runs, dispatch};
use crate::window::{Line, PIXEL_BATCH, Slide, Sweep};

// These limits come from timings of layers with 3 to 64 channels on Zen 5.

/// The most channels that are written. With more, the engine's larger tile makes up for the gathering.
const MOST_WRITTEN: usize = 32;
/// The fewest channels that are written, unless those read are as few. Below it, the engine's dot products waste fewer lanes.
const LEAST_WRITTEN: usize = 8;
/// The most elements in the weight's gradient for one group of channels, and for all. Each batch of pixels adds to them
/// all, so these must stay in L1 and L2.
const MOST_SUMS: [usize; 2] = [8 << 10, 48 << 10];
/// The most products that are added one after another: about as many as in a block of the engine.
const MOST_STEPS: usize = 768;
/// The fewest pixels in an image for each tap. Its edges make about as many groups as there are taps, and even a group
/// of one pixel takes a whole tile.
const PIXELS_PER_TAP: usize = 16;

/// The rows of a full tile. It takes eight sums to hide the latency of a multiply-add.
const HEIGHT: usize = 8;

/// Whether a pass is better computed here than on the engine.
pub(super) fn suits(geometry: &Geometry, backward: bool) -> bool {
    let ([read, written], taps) = (geometry.channels(backward), geometry.taps());
    let at_once = |slide: &Slide| slide.taps.div_ceil(if backward && slide.dilation == 1 { slide.stride } else { 1 });
    written <= MOST_WRITTEN
        && (written >= LEAST_WRITTEN || read < LEAST_WRITTEN)
        && taps > 1
        && read * geometry.slides.iter().map(at_once).product::<usize>() <= MOST_STEPS
        && geometry.pixels() / geometry.batch >= PIXELS_PER_TAP * taps
}

/// The same for the weight gradient, which reads the target's gradient in whole vectors.
pub(super) fn suits_weight_gradient<T: Real>(geometry: &Geometry) -> bool {
    let Geometry { groups, sources, targets, .. } = *geometry;
    suits(geometry, false)
        && targets.is_multiple_of(TileShape::of::<T>().lanes)
        && targets * sources * geometry.taps() <= MOST_SUMS[0].min(MOST_SUMS[1] / groups)
}

/// A pixel's offsets in the source and in the target, or those of one channel of a tap in the source and in the weights.
type Offsets = [usize; 2];

/// The walk over the image that is written.
struct Walk {
    sweep: Sweep,
    groups: usize,
    /// The channels of one group that are read, and those that are written.
    channels: [usize; 2],
    /// The channels of one group in all the taps.
    depth: usize,
    /// The distance between the weights of one such channel and the next.
    stride: usize,
}

impl Walk {
    fn new(geometry: &Geometry, backward: bool, stride: usize) -> Self {
        let (groups, channels @ [read, written]) = (geometry.groups, geometry.channels(backward));
        let lines = geometry.slides.map(if backward { Line::transposed } else { Line::sliding });
        let sweep = Sweep::new(geometry.batch, [groups * read, groups * written, read * stride], lines).mixing(read);
        Self { sweep, groups, channels, depth: geometry.taps() * read, stride }
    }

    /// The lines that the slab after this one needs of `source`, and of the target in which this one has `own`, to be
    /// fetched in the course of about so many tiles. The edges are walked first, which no prefetcher would follow.
    fn ahead<T>(&self, slab: usize, source: &[T], own: &[T], tiles: usize) -> [Ahead; 2] {
        let (end, all) = (self.sweep.elements(slab).end, self.sweep.elements(self.sweep.slabs() - 1).end);
        let len = own.len().min(all - end);
        // Windows use up the source at an even rate.
        let [start, source_len] =
            [end, len].map(|targets| (targets as f64 / all as f64 * source.len() as f64) as usize);
        [(source.as_ptr().wrapping_add(start), source_len), (own.as_ptr_range().end, len)]
            .map(|(first, len)| Ahead::runs(first, [1, len], 0).over(tiles, 1))
    }

    /// Calls `visit` with pixels of `slab`, the elements of their windows, and where a group of channels starts in the
    /// source, in the target and in the weights.
    fn visit(&self, slab: usize, mut visit: impl FnMut(&[Offsets], &[Offsets], [usize; 3])) {
        let [read, written] = self.channels;
        let (mut places, mut elements) = ([[0; 2]; PIXEL_BATCH], Scratch::<Offsets>::new(self.depth));
        self.sweep.visit(slab, &mut |pixels, taps| {
            let (places, elements) = (&mut places[..pixels.len()], &mut elements[..taps.len() * read]);
            places.iter_mut().zip(pixels).for_each(|(place, pixel)| *place = [pixel.source, pixel.target]);
            for (elements, tap) in elements.chunks_mut(read).zip(taps) {
                for (channel, element) in elements.iter_mut().enumerate() {
                    *element = [tap.source + channel, tap.weight + channel * self.stride];
                }
            }
            for group in 0..self.groups {
                visit(places, elements, [read, written, self.depth * self.stride].map(|len| group * len));
            }
        });
    }
}

/// `weights` is `[group, tap, read channel, written channel]`, with rows `stride` apart that are whole vectors.
pub(super) fn correlate<T: Real>(job: &Correlation<T>, weights: &[T], stride: usize, out: &mut [T]) {
    let walk = Walk::new(job.geometry, job.backward, stride);
    let bias = job.bias.map(|bias| [bias, &vec![T::zero(); stride]].concat());
    walk.sweep.for_slabs(out, &|slab, out| {
        let ahead = &mut walk.ahead(slab, job.source, out, out.len() / walk.channels[1] / HEIGHT);
        walk.visit(slab, |pixels, elements, [source, target, weight]| {
            dispatch(Product {
                left: &job.source[source..],
                right: &weights[weight..],
                start: bias.as_ref().map_or(Start::Zero, |bias| Start::From(&bias[target..])),
                out: &mut out[target..],
                rows: pixels,
                steps: elements,
                columns: walk.channels[1],
                ahead,
            });
        });
        job.finish(walk.sweep.elements(slab).start, out);
    });
}

/// The same product as the forward pass, with pixels and elements in each other's roles.
pub(super) fn weight_gradient<T: Real>(job: &WeightGradient<T>, out: &mut [T]) -> Result<()> {
    let targets = job.geometry.targets;
    let walk = Walk::new(job.geometry, false, targets);
    let add = |slab: usize, gradient: &[T], sums: &mut [T]| {
        let tiles = (gradient.len() / targets).div_ceil(PIXEL_BATCH) * walk.depth.div_ceil(HEIGHT);
        let ahead = &mut walk.ahead(slab, job.source, gradient, tiles);
        walk.visit(slab, |pixels, elements, [source, target, weight]| {
            dispatch(Product {
                left: &job.source[source..],
                right: &gradient[target..],
                start: Start::Output,
                out: &mut sums[weight..],
                rows: elements,
                steps: pixels,
                columns: targets,
                ahead,
            });
        });
    };
    job.reordered([0, 3, 2, 1], out, |by_tap| {
        job.sum_slabs(&walk.sweep, by_tap.len(), &add, &|sums, total| gemm::add(total, sums), by_tap)
    })
}

/// For each of `rows`, `out[row[1]..]` is the start plus the sum over `steps` of `left[row[0] + step[0]]` times
/// `right[step[1]..]`. Runs have `columns` elements, and all that are read must reach to the end of their last vector.
struct Product<'a, T> {
    left: &'a [T],
    right: &'a [T],
    start: Start<&'a [T]>,
    out: &'a mut [T],
    rows: &'a [Offsets],
    steps: &'a [Offsets],
    columns: usize,
    ahead: &'a mut [Ahead; 2],
}

impl<T: Real> Kernel for Product<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(mut self, simd: S) {
        let lanes = Reals::<T, S>::LANES;
        let [row, step] = [self.rows, self.steps].map(
            #[inline(always)]
            |all| all.iter().fold([0; 2], |most, offsets| [most[0].max(offsets[0]), most[1].max(offsets[1])]),
        );
        let width = self.columns.next_multiple_of(lanes);
        assert!(self.steps.is_empty() || row[0] + step[0] < self.left.len() && step[1] + width <= self.right.len());
        // A vector that is moved back would add again to the lanes that an earlier tile has stored.
        assert!(width == self.columns || !matches!(self.start, Start::Output));
        for column in (0..width).step_by(2 * lanes) {
            let mut rows = self.rows;
            while !rows.is_empty() {
                self.ahead.iter_mut().for_each(Ahead::step);
                // SAFETY: the farthest elements were checked above, and these vectors are within the width.
                rows = unsafe {
                    match rows.len() {
                        _ if column + lanes == width => self.tile::<S, HEIGHT, 1>(simd, rows, column),
                        5.. if const { S::REGISTER_COUNT >= 32 } => self.tile::<S, HEIGHT, 2>(simd, rows, column),
                        5.. => self.tile::<S, { gemm::HEIGHT }, 2>(simd, rows, column),
                        _ => self.tile::<S, 4, 2>(simd, rows, column),
                    }
                };
            }
        }
    }
}

impl<T: Real> Product<'_, T> {
    /// Computes `V` vectors from `column` on, in up to `H` of `rows`, and returns the other rows.
    ///
    /// # Safety
    /// Every step must lie within the operands for these rows and vectors.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn tile<'a, S: Tier, const H: usize, const V: usize>(
        &mut self,
        simd: S,
        rows: &'a [Offsets],
        column: usize,
    ) -> &'a [Offsets] {
        let (lanes, (rows, rest)) = (Reals::<T, S>::LANES, rows.split_at(H.min(rows.len())));
        // A tile that is short of rows repeats its last, which then gets the same sums again.
        let padded = &mut [[0; 2]; H];
        let full = rows.first_chunk::<H>().unwrap_or_else(|| {
            *padded = std::array::from_fn(|i| rows[i.min(rows.len() - 1)]);
            padded
        });
        let row = |i: usize| full[i];
        let mut left = [self.left.as_ptr(); H];
        for i in 0..H {
            left[i] = left[i].wrapping_add(row(i)[0]);
        }
        // Hidden from the optimizer, which would otherwise add the offsets anew for each product.
        let (left, right) = (std::hint::black_box(left), self.right.as_ptr());
        // The last vector is moved back to end with the run, if that has room for one.
        let at: [usize; V] = std::array::from_fn(|j| (column + j * lanes).min(self.columns.saturating_sub(lanes)));
        let mut sums = [[Reals::zero(simd); V]; H];
        for &[in_left, in_right] in self.steps {
            for i in 0..H {
                for j in 0..V {
                    // SAFETY: the caller's promise.
                    let (a, b) = unsafe { (*left[i].add(in_left), Reals::read(simd, right.add(at[j]).add(in_right))) };
                    sums[i][j] = Reals::splat(simd, a).mul_add(b, sums[i][j]);
                }
            }
        }
        for i in 0..H {
            let start = match self.start {
                Start::Zero => break,
                Start::Output => &self.out[row(i)[1]..],
                Start::From(bias) => bias,
            };
            for j in 0..V {
                sums[i][j] = Reals::load(simd, &start[at[j]..]) + sums[i][j];
            }
        }
        for i in 0..H {
            let out = &mut self.out[row(i)[1]..][..self.columns];
            if V > 1 || lanes <= out.len() {
                for j in 0..V {
                    sums[i][j].store(&mut out[at[j]..]);
                }
            } else {
                let vector = sums[i][0].1;
                // SAFETY: the vector is longer than the run.
                unsafe { copy_runs(((&raw const vector).cast(), 0), (out.as_mut_ptr(), 0), [1, out.len()]) };
            }
        }
        rest
    }
}
