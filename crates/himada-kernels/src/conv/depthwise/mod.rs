//! Convolution in which each channel has a kernel of its own. There is no matrix to multiply: a
//! vector of channels meets a vector of weights at each tap.

mod rows;
mod taps;

use self::rows::Rows;
use self::taps::{Products, Weighted};
use super::job::{Correlation, Geometry, MOST_PARTS, WeightGradient, sum_of_parts};
use crate::gemm::{self, Matrix, MatrixMut, Scratch};
use crate::memory::Buffer;
use crate::simd::Real;
use crate::window::{Line, Slide, Sweep, apply, fitting_tier};
use crate::{Result, threads};

/// Writes the transpose of a row-major matrix of `rows` rows.
fn transpose<T: Real>(from: &[T], rows: usize, to: &mut [T]) {
    let columns = from.len() / rows;
    gemm::copy(
        Matrix::row_major(from, [rows, columns], columns).transposed(),
        MatrixMut::row_major(to, [columns, rows], rows),
    );
}

/// The walk over the image that is written: over its rows, if they can be computed whole, or else over its pixels.
fn sweep<T: Real>(geometry: &Geometry, backward: bool) -> (Sweep, Option<Rows>) {
    let (rows, line) = (Rows::new::<T>(geometry, backward), if backward { Line::transposed } else { Line::sliding });
    let Geometry { batch, groups: channels, slides: [planes, height, width], .. } = *geometry;
    let sweep = match rows {
        Some(rows) => Sweep::new(batch, rows.lengths(), [Slide::UNIT, planes, height].map(line)),
        None => Sweep::new(batch, [channels; 3], [planes, height, width].map(line)),
    };
    (sweep, rows)
}

pub(super) fn correlate<T: Real>(job: &Correlation<T>, out: &mut [T]) -> Result<()> {
    let (channels, (sweep, rows)) = (job.geometry.groups, sweep::<T>(job.geometry, job.backward));
    let mut weights = Buffer::new(job.weight.len())?;
    transpose(job.weight, channels, &mut weights);
    let (weights, (isa, _)) = (&*weights, fitting_tier::<T>(channels));
    sweep.for_slabs(out, &|slab, target| {
        sweep.visit(slab, &mut |pixels, taps| {
            let weighted = Weighted { source: job.source, weights, bias: job.bias, target };
            match rows {
                Some(rows) => rows.apply(isa, weighted, pixels, taps),
                None => apply(isa, channels, weighted, pixels, taps),
            }
        });
        job.finish(sweep.elements(slab).start, target);
    });
    Ok(())
}

pub(super) fn weight_gradient<T: Real>(job: &WeightGradient<T>, out: &mut [T]) -> Result<()> {
    let (channels, len, (sweep, rows)) = (job.geometry.groups, out.len(), sweep::<T>(job.geometry, false));
    let (isa, lanes) = fitting_tier::<T>(channels);
    let (parts, whole) = (sweep.slabs().min(MOST_PARTS), channels / lanes * lanes);
    let mut by_tap = Buffer::new(len)?;
    sum_of_parts(&mut by_tap, parts, &|partials| {
        threads::for_chunks(partials, len, sweep.cost(), &|range, partials| {
            let mut sums = Scratch::<T>::new(if whole == channels { len } else { 2 * len });
            for (part, total) in range.zip(partials.chunks_mut(len)) {
                total.fill(T::zero());
                for slab in threads::share(sweep.slabs(), parts, part) {
                    sums.fill(T::zero());
                    let gradient = &job.gradient[sweep.elements(slab)];
                    sweep.visit(slab, &mut |pixels, taps| {
                        let products = Products { x: job.source, gradient, sums: &mut sums };
                        match rows {
                            Some(rows) => rows.apply(isa, products, pixels, taps),
                            None => apply(isa, channels, products, pixels, taps),
                        }
                    });
                    let (aligned, moved_back) = sums.split_at_mut(len);
                    for (aligned, moved_back) in aligned.chunks_mut(channels).zip(moved_back.chunks(channels)) {
                        aligned[whole..].copy_from_slice(&moved_back[whole..]);
                    }
                    gemm::add(total, aligned);
                }
            }
        });
    })?;
    transpose(&by_tap, len / channels, out);
    Ok(())
}
