//! Convolution in which each channel has a kernel of its own. There is no matrix to multiply: a
//! vector of channels meets a vector of weights at each tap.

use super::job::{Correlation, Geometry, MOST_PARTS, WeightGradient, sum_of_parts};
use crate::gemm::{self, Matrix, MatrixMut, Scratch};
use crate::memory::Buffer;
use crate::simd::{Real, Reals, Tier};
use crate::window::{Line, Pixel, Stencil, Sweep, Tap, Windows, apply, fitting_tier};
use crate::{Result, threads};

/// Writes the transpose of a row-major matrix of `rows` rows.
fn transpose<T: Real>(from: &[T], rows: usize, to: &mut [T]) {
    let columns = from.len() / rows;
    gemm::copy(
        Matrix::row_major(from, [rows, columns], columns).transposed(),
        MatrixMut::row_major(to, [columns, rows], rows),
    );
}

pub(super) fn correlate<T: Real>(job: &Correlation<T>, out: &mut [T]) -> Result<()> {
    let Geometry { batch, groups: channels, slides, .. } = *job.geometry;
    let sweep = Sweep::new(batch, channels, slides.map(if job.backward { Line::transposed } else { Line::sliding }));
    let mut weights = Buffer::new(job.weight.len())?;
    transpose(job.weight, channels, &mut weights);
    let weights = &*weights;
    let (isa, _) = fitting_tier::<T>(channels);
    sweep.for_slabs(out, &|slab, target| {
        sweep.visit(slab, &mut |pixels, taps| {
            apply(isa, channels, Weighted { source: job.source, weights, bias: job.bias, target }, pixels, taps);
        });
        job.finish(sweep.elements(slab).start, target);
    });
    Ok(())
}

struct Weighted<'a, T> {
    source: &'a [T],
    weights: &'a [T],
    bias: Option<&'a [T]>,
    target: &'a mut [T],
}

impl<T: Real> Stencil for Weighted<'_, T> {
    type Element = T;

    #[inline(always)]
    fn tile<S: Tier, const P: usize, const V: usize>(
        &mut self,
        simd: S,
        pixels: &[Pixel; P],
        taps: &[Tap],
        channel: usize,
    ) {
        let windows = Windows::new(self.source, pixels, taps, channel, V * Reals::<T, S>::LANES);
        let mut sums = match self.bias {
            Some(bias) => [Reals::load_each::<V>(simd, &bias[channel..]); P],
            None => [[Reals::zero(simd); V]; P],
        };
        let weights = &self.weights[channel..];
        for tap in taps {
            let weights = Reals::load_each::<V>(simd, &weights[tap.weight..]);
            for (pixel, sums) in sums.iter_mut().enumerate() {
                let values = windows.load::<S, V>(simd, pixel, tap);
                for vector in 0..V {
                    sums[vector] = values[vector].mul_add(weights[vector], sums[vector]);
                }
            }
        }
        for (&sums, pixel) in sums.iter().zip(pixels) {
            Reals::store_each(sums, &mut self.target[pixel.target + channel..]);
        }
    }
}

pub(super) fn weight_gradient<T: Real>(job: &WeightGradient<T>, out: &mut [T]) -> Result<()> {
    let (Geometry { batch, groups: channels, slides, .. }, len) = (*job.geometry, out.len());
    let sweep = Sweep::new(batch, channels, slides.map(Line::sliding));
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
                        apply(isa, channels, Products { x: job.source, gradient, sums: &mut sums }, pixels, taps);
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

struct Products<'a, T> {
    x: &'a [T],
    gradient: &'a [T],
    /// Two `[taps, channels]` arrays. A last vector that was moved back sums into the second, so
    /// that it does not count the channels of the vector before it twice.
    sums: &'a mut [T],
}

impl<T: Real> Stencil for Products<'_, T> {
    type Element = T;

    #[inline(always)]
    fn tile<S: Tier, const P: usize, const V: usize>(
        &mut self,
        simd: S,
        pixels: &[Pixel; P],
        taps: &[Tap],
        channel: usize,
    ) {
        let lanes = Reals::<T, S>::LANES;
        let windows = Windows::new(self.x, pixels, taps, channel, V * lanes);
        let mut gradients = [[Reals::zero(simd); V]; P];
        for (gradients, pixel) in gradients.iter_mut().zip(pixels) {
            *gradients = Reals::load_each(simd, &self.gradient[pixel.target + channel..]);
        }
        let start = if channel.is_multiple_of(lanes) { channel } else { channel + self.sums.len() / 2 };
        let all_sums = &mut self.sums[start..];
        for tap in taps {
            let mut sums = Reals::load_each::<V>(simd, &all_sums[tap.weight..]);
            for (pixel, gradients) in gradients.iter().enumerate() {
                let values = windows.load::<S, V>(simd, pixel, tap);
                for vector in 0..V {
                    sums[vector] = values[vector].mul_add(gradients[vector], sums[vector]);
                }
            }
            Reals::store_each(sums, &mut all_sums[tap.weight..]);
        }
    }
}
