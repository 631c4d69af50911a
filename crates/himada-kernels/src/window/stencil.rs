//! Covers a group of pixels with register tiles, vectorized over the channels.
//!
//! Channels that do not fill a last vector are covered by one that is moved back to end with them,
//! and channels that do not fill even one run on a narrower tier. So no load or store is partial.

use himada_core::{Isa, config};

use super::{Pixel, Tap};
use crate::simd::{self, Kernel, Real, Reals, Tier};

/// The pixels in a tile. With two vectors each, their sums hide the latency of two FMA units.
const PIXELS: usize = 4;

/// The widest tier, up to the configured one, whose vectors of `T` fit in `channels`; and its lanes.
pub(crate) fn fitting_tier<T: Real>(channels: usize) -> (Isa, usize) {
    struct Lanes<T>(std::marker::PhantomData<T>);

    impl<T: Real> Kernel for Lanes<T> {
        type Output = usize;

        #[inline(always)]
        fn run<S: Tier>(self, _: S) -> usize {
            Reals::<T, S>::LANES
        }
    }

    let narrower = if config().isa == Isa::Avx512 { Isa::Avx2 } else { Isa::Scalar };
    let tiers = [config().isa, narrower].map(|isa| (isa, simd::dispatch_on(isa, Lanes::<T>(Default::default()))));
    tiers.into_iter().find(|&(_, lanes)| lanes <= channels).unwrap_or((Isa::Scalar, 1))
}

/// What is computed from the taps of each pixel.
pub(crate) trait Stencil {
    type Element: Real;

    /// Computes `V` vectors of `pixels` from `channel` on. A `channel` that is not a multiple of the
    /// lanes is that of the last vector, which has some channels of the one before.
    /// Implementations must be `#[inline(always)]`.
    fn tile<S: Tier, const P: usize, const V: usize>(
        &mut self,
        simd: S,
        pixels: &[Pixel; P],
        taps: &[Tap],
        channel: usize,
    );
}

/// Runs `stencil` on every channel of `pixels`. The tier must be that of [`fitting_tier`].
pub(crate) fn apply<F: Stencil>(isa: Isa, channels: usize, stencil: &mut F, pixels: &[Pixel], taps: &[Tap]) {
    simd::dispatch_on(isa, Tiles { stencil, channels, pixels, taps });
}

struct Tiles<'a, F> {
    stencil: &'a mut F,
    channels: usize,
    pixels: &'a [Pixel],
    taps: &'a [Tap],
}

impl<F: Stencil> Tiles<'_, F> {
    #[inline(always)]
    fn across<S: Tier, const P: usize>(&mut self, simd: S, pixels: &[Pixel; P]) {
        let lanes = Reals::<F::Element, S>::LANES;
        let mut channel = 0;
        while channel + 2 * lanes <= self.channels {
            self.stencil.tile::<S, P, 2>(simd, pixels, self.taps, channel);
            channel += 2 * lanes;
        }
        while channel < self.channels {
            self.stencil.tile::<S, P, 1>(simd, pixels, self.taps, channel.min(self.channels - lanes));
            channel += lanes;
        }
    }
}

impl<F: Stencil> Kernel for Tiles<'_, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(mut self, simd: S) {
        let (groups, rest) = self.pixels.as_chunks::<PIXELS>();
        for pixels in groups {
            self.across(simd, pixels);
        }
        for pixel in rest {
            self.across(simd, std::array::from_ref(pixel));
        }
    }
}

/// The source of `P` pixels from some channel on, cut to one length so that one bounds check serves all.
pub(crate) struct Windows<'a, T, const P: usize>([&'a [T]; P]);

impl<'a, T: Real, const P: usize> Windows<'a, T, P> {
    /// The windows for reading `width` channels at each of `taps`.
    #[inline(always)]
    pub(crate) fn new(source: &'a [T], pixels: &[Pixel; P], taps: &[Tap], channel: usize, width: usize) -> Self {
        let mut windows = [source; P];
        let (channel, len) = taps.last().map_or((0, 0), |last| (channel, last.source + width));
        for (window, pixel) in windows.iter_mut().zip(pixels) {
            *window = &source[pixel.source + channel..][..len];
        }
        Self(windows)
    }

    /// The vectors that `tap` of the `pixel`th pixel reads.
    #[inline(always)]
    pub(crate) fn load<S: Tier, const V: usize>(&self, simd: S, pixel: usize, tap: &Tap) -> [Reals<T, S>; V] {
        Reals::load_each(simd, &self.0[pixel][tap.source..])
    }
}
