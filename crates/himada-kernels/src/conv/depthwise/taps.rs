//! Depthwise kernels of any shape: a few pixels stay in registers while the taps go by.

use crate::simd::{Real, Reals, Tier};
use crate::window::{Pixel, Stencil, Tap, Windows};

/// The output, from `[taps, channels]` weights.
pub(super) struct Weighted<'a, T> {
    pub source: &'a [T],
    pub weights: &'a [T],
    pub bias: Option<&'a [T]>,
    pub target: &'a mut [T],
}

impl<T: Real> Weighted<'_, T> {
    /// What the sums of the vector at `channel` start from.
    #[inline(always)]
    pub fn start<S: Tier>(&self, simd: S, channel: usize) -> Reals<T, S> {
        match self.bias {
            Some(bias) => Reals::load(simd, &bias[channel..]),
            None => Reals::zero(simd),
        }
    }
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

/// Adds to the weights' gradient.
pub(super) struct Products<'a, T> {
    pub x: &'a [T],
    pub gradient: &'a [T],
    /// Two `[taps, channels]` arrays. A last vector that was moved back sums into the second, so
    /// that it does not count the channels of the vector before it twice.
    pub sums: &'a mut [T],
}

impl<T> Products<'_, T> {
    /// The sums that the vector at `channel` adds to, from that channel on.
    #[inline(always)]
    pub fn sums_from(&mut self, channel: usize, lanes: usize) -> &mut [T] {
        let start = if channel.is_multiple_of(lanes) { channel } else { channel + self.sums.len() / 2 };
        &mut self.sums[start..]
    }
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
        let all_sums = self.sums_from(channel, lanes);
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
