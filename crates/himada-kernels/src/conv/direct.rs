//! Convolution as matrix products on the engine, unless the layer is [narrow](super::narrow).
//!
//! The way back through a strided window falls into phases, one for each position modulo the
//! stride. Each is a convolution of stride 1 with some of the taps, so no zero is multiplied.

use smallvec::SmallVec;

use super::job::{Correlation, Geometry, WeightGradient};
use super::patches::{Patches, fill_rows};
use super::{Algorithm, narrow};
use crate::gemm::{self, Input, Matrix, MatrixMut, Operand, Source, Start, Storage, TileShape, Window, chunks};
use crate::memory::Buffer;
use crate::scratch::Scratch;
use crate::simd::{Real, vectorized};
use crate::threads::{self, SharedSlice};
use crate::window::Phase;
use crate::{Layout, Result, ViewMut};

/// The weights that are rearranged at a time, within L1.
const STAGED_WEIGHTS: usize = 4096;
/// The most pixels of a phase in one task: enough that packing the weights for each costs about 1%.
const PHASE_PIXELS: usize = 240;

/// Places in the whole window.
type Taps = SmallVec<usize, 16>;

/// A channels-last image as `[groups, pixels, channels]` matrices.
fn by_group(groups: usize, pixels: usize, channels: usize) -> Result<Layout> {
    Layout::dense(&[groups, pixels, channels], [1, 0, 2])
}

/// Writes the whole output from `[groups, pixels, depth]` and `[groups, depth, channels]` matrices.
fn product<T: Real>(job: &Correlation<T>, left: Input<T>, right: Input<T>, out: &mut [T]) -> Result<()> {
    let (groups, [_, written]) = (job.geometry.groups, job.channels());
    let bias_layout = Layout::contiguous(&[groups, 1, written])?;
    let bias = job.bias.map(|bias| Input { storage: Storage::Slice(bias), layout: &bias_layout });
    let out = ViewMut::new(out, by_group(groups, left.layout.shape()[1], written)?)?;
    gemm::product(left, right, bias, out.into(), job.epilogue)
}

pub(super) fn pointwise<T: Real>(job: &Correlation<T>, out: &mut [T]) -> Result<()> {
    let Geometry { groups, sources, targets, .. } = *job.geometry;
    let weight = Layout::contiguous(&[groups, targets, sources])?;
    let weight = if job.backward { weight } else { weight.swap(1, 2)? };
    let source = by_group(groups, job.geometry.pixels(), job.channels()[0])?;
    let left = Input { storage: Storage::Slice(job.source), layout: &source };
    product(job, left, Input { storage: Storage::Slice(job.weight), layout: &weight }, out)
}

/// The target pixels that one phase along each axis writes.
struct Part<'a, T> {
    phases: [Phase; 3],
    patches: Patches<'a, T>,
    /// Where its taps start among those of all parts.
    first_tap: usize,
}

/// The parts of a job, and the place of each of the window's taps when they are listed part by part.
fn parts<'a, T: Real>(job: &Correlation<'a, T>) -> (SmallVec<Part<'a, T>, 4>, Taps) {
    let (slides, [sources, targets]) = (job.geometry.slides, job.channels());
    let [depths, rows, columns] = slides.map(|slide| -> SmallVec<Phase, 2> {
        if job.backward { slide.transposed().collect() } else { [slide.whole()].into_iter().collect() }
    });
    let (mut parts, mut taps) = (SmallVec::new(), SmallVec::new());
    for (&depth, &row) in depths.iter().flat_map(|depth| rows.iter().map(move |row| (depth, row))) {
        for &column in &columns {
            let phases = [depth, row, column];
            let geometry = Geometry { sources, targets, slides: phases.map(|phase| phase.slide), ..*job.geometry };
            parts.push(Part { phases, patches: Patches::new(geometry, job.source), first_tap: taps.len() });
            for row in depth.taps().flat_map(|z| row.taps().map(move |y| z * slides[1].taps + y)) {
                taps.extend(column.taps().map(|x| row * slides[2].taps + x));
            }
        }
    }
    (parts, taps)
}

/// Writes the weight as `[group, tap, read channel, written channel]`, with the given taps and rows `stride` apart.
fn arrange<T: Real>(job: &Correlation<T>, taps: &[usize], stride: usize, arranged: &mut [T]) {
    let (groups, all_taps, [read, written]) = (job.geometry.groups, job.geometry.taps(), job.channels());
    if stride > written {
        arranged.fill(T::zero());
    }
    let width = written.min(64);
    let height = (STAGED_WEIGHTS / (all_taps * width)).next_multiple_of(8).max(8).min(read);
    let (blocks, cost, shared) = (read.div_ceil(height), arranged.len(), SharedSlice::new(arranged));
    threads::for_ranges(groups * blocks, cost, &|tasks| {
        let mut staged = Scratch::new(height * all_taps * width);
        for (group, first) in tasks.map(|task| (task / blocks, task % blocks * height)) {
            let rows = first..read.min(first + height);
            for columns in chunks(written, width) {
                job.stage(group, [rows.clone(), columns.clone()], &mut staged, width);
                for (place, &tap) in taps.iter().enumerate() {
                    let shape = [rows.len(), columns.len()];
                    let origin = ((group * taps.len() + place) * read + first) * stride + columns.start;
                    // SAFETY: these channels of this group belong to this task.
                    let out = unsafe {
                        MatrixMut::from_raw(shared.as_ptr(), Window { origin, ..Window::row_major(shape, stride) })
                    };
                    gemm::copy(Matrix::row_major(&staged[tap * width..], shape, all_taps * width), out);
                }
            }
        }
    });
}

/// Calls `multiply` with what [`arrange`] writes, which is kept from an earlier call if it can be.
fn with_arranged<T: Real, R>(
    job: &Correlation<T>,
    taps: &[usize],
    stride: usize,
    multiply: impl FnOnce(&[T]) -> R,
) -> Result<R> {
    let (len, fill) = (job.geometry.groups * taps.len() * job.channels()[0] * stride, |out: &mut [T]| {
        arrange(job, taps, stride, out)
    });
    if let Some(form) = job.kept(Algorithm::Direct, taps.iter().copied().chain([stride]), len, &fill) {
        return Ok(multiply(&form.elements));
    }
    let mut made = Buffer::new(len)?;
    fill(&mut made);
    Ok(multiply(&made))
}

/// Whether the windows have far fewer elements than the weight, and so are the cheaper side to rearrange.
fn has_few_pixels(geometry: &Geometry) -> bool {
    2 * geometry.pixels() < geometry.targets && geometry.taps() > 1
}

/// All the windows, as `[groups, pixels, depth]` matrices whose depth has the weight's order: taps innermost.
fn in_weight_order<T: Real>(patches: &Patches<T>) -> Result<(Buffer<T>, Layout)> {
    let (Geometry { groups, sources, .. }, taps) = (patches.geometry, patches.geometry.taps());
    let pixels = patches.geometry.pixels();
    let stride = pixels.next_multiple_of(TileShape::of::<T>().lanes);
    let mut windows = Buffer::new(groups * sources * taps * stride)?;
    let (cost, shared) = (windows.len(), SharedSlice::new(&mut windows));
    threads::for_ranges(groups * taps, cost, &|tasks| {
        let mut block = Scratch::new(pixels * sources);
        for (group, tap) in tasks.map(|task| (task / taps, task % taps)) {
            let window = patches.window(group).block(0..pixels, tap * sources..(tap + 1) * sources);
            patches.fill(window, MatrixMut::row_major(&mut block, window.shape, sources));
            let origin = (group * sources * taps + tap) * stride;
            let rows = Window { origin, ..Window::row_major([sources, pixels], taps * stride) };
            // SAFETY: the rows of this tap and group belong to this task.
            let out = unsafe { MatrixMut::from_raw(shared.as_ptr(), rows) };
            gemm::copy(Matrix::row_major(&block, window.shape, sources).transposed(), out);
        }
    });
    Ok((windows, Layout::contiguous(&[groups, sources * taps, stride])?.narrow(2, 0, pixels)?.swap(1, 2)?))
}

pub(super) fn correlate<T: Real>(job: &Correlation<T>, out: &mut [T]) -> Result<()> {
    let (groups, [read, written]) = (job.geometry.groups, job.channels());
    if !job.backward && has_few_pixels(job.geometry) {
        let (patches, layout) = in_weight_order(&Patches::new(*job.geometry, job.source))?;
        let weight = Layout::contiguous(&[groups, written, job.geometry.taps() * read])?.swap(1, 2)?;
        let left = Input { storage: Storage::Slice(&patches), layout: &layout };
        return product(job, left, Input { storage: Storage::Slice(job.weight), layout: &weight }, out);
    }
    if narrow::suits(job.geometry, job.backward) {
        let (taps, stride) =
            (Taps::from_iter(0..job.geometry.taps()), written.next_multiple_of(TileShape::of::<T>().lanes));
        return with_arranged(job, &taps, stride, |weights| narrow::correlate(job, weights, stride, out));
    }
    let (parts, taps) = parts(job);
    with_arranged(job, &taps, written, |weights| match &*parts {
        [part] if !taps.is_empty() => {
            let left = Input { storage: Storage::Source(&part.patches), layout: &part.patches.layout()? };
            let layout = &Layout::contiguous(&[groups, taps.len() * read, written])?;
            product(job, left, Input { storage: Storage::Slice(weights), layout }, out)
        }
        _ => {
            multiply_parts(job, &parts, (weights, taps.len()), out);
            // A part's pixels lie apart, and starting an epilogue for each would take longer than this pass.
            if job.epilogue.is_some() {
                threads::for_chunks(out, written, out.len(), &|rows, out| job.finish(rows.start * written, out));
            }
            Ok(())
        }
    })?
}

/// Writes the pixels of each part, from arranged weights that have so many taps.
fn multiply_parts<T: Real>(job: &Correlation<T>, parts: &[Part<T>], (weights, taps): (&[T], usize), out: &mut [T]) {
    let (groups, [read, written]) = (job.geometry.groups, job.channels());
    // A task takes the same share of each part, so that they find each other's sources in cache.
    let cost = (out.len() / parts.len()).saturating_mul(taps * read) / TileShape::of::<T>().lanes / 2 + out.len() / 4;
    let shares = parts[0].patches.geometry.pixels().div_ceil(PHASE_PIXELS).next_power_of_two();
    let out = SharedSlice::new(out);
    threads::for_ranges(shares * parts.len(), cost, &|tasks| {
        for task in tasks {
            let part = &parts[task % parts.len()];
            let pixels = threads::share(part.patches.geometry.pixels(), shares, task / parts.len());
            let mut sums = Scratch::new(pixels.len() * groups * written);
            let depth = part.patches.window(0).shape[1];
            if depth == 0 || job.bias.is_some() {
                job.start_from_bias(&mut sums);
            }
            for group in (0..groups).filter(|_| depth > 0 && !pixels.is_empty()) {
                let window = part.patches.window(group).block(pixels.clone(), 0..depth);
                let weights = &weights[(group * taps + part.first_tap) * read * written..];
                gemm::multiply(
                    Operand { storage: Storage::Source(&part.patches), window },
                    Matrix::row_major(weights, [depth, written], written).into(),
                    if job.bias.is_some() { Start::Output } else { Start::Zero },
                    MatrixMut::row_major(&mut sums[group * written..], [pixels.len(), written], groups * written),
                );
            }
            let ([planes, rows, line], [depth, row, column], channels) =
                (job.geometry.slides, part.phases, groups * written);
            let rows = || {
                part.patches.geometry.runs(pixels.clone()).map(move |run| {
                    let row =
                        (run.image * planes.sources + depth.target(run.plane)) * rows.sources + row.target(run.row);
                    let origin = (row * line.sources + column.target(run.columns.start)) * channels;
                    (
                        run.index,
                        Window { origin, ..Window::row_major([run.columns.len(), channels], line.stride * channels) },
                    )
                })
            };
            vectorized(
                #[inline(always)]
                || {
                    for (index, window) in rows() {
                        // SAFETY: parts have pixels of their own, and these of this part belong to this task.
                        fill_rows(&sums[index * channels..], channels, unsafe {
                            MatrixMut::from_raw(out.as_ptr(), window)
                        });
                    }
                },
            );
        }
    });
}

pub(super) fn weight_gradient<T: Real>(job: &WeightGradient<T>, out: &mut [T]) -> Result<()> {
    if narrow::suits_weight_gradient::<T>(job.geometry) {
        return narrow::weight_gradient(job, out);
    }
    let (Geometry { groups, sources, targets, .. }, taps) = (*job.geometry, job.geometry.taps());
    let (pixels, patches) = (job.geometry.pixels(), Patches::new(*job.geometry, job.source));
    let (storage, layout) = match job.geometry.is_pointwise() {
        true => (Storage::Slice(job.source), by_group(groups, pixels, sources)?),
        false => (Storage::Source(&patches), patches.layout()?),
    };
    let multiply = |out: &mut [T]| {
        let left =
            Input { storage: Storage::Slice(job.gradient), layout: &by_group(groups, pixels, targets)?.swap(1, 2)? };
        let out = ViewMut::contiguous(out, &[groups, targets, taps * sources])?;
        gemm::product(left, Input { storage, layout: &layout }, None, out.into(), None)
    };
    if taps == 1 || sources == 1 { multiply(out) } else { job.reordered([0, 1, 3, 2], out, multiply) }
}
