//! The arithmetic of one axis of a sliding window, and of its transpose.

use std::ops::Range;

use crate::{Error, Result};

/// Strides, dilations, paddings and window spans are refused beyond this, so that positions cannot overflow.
const LARGEST_STEP: usize = isize::MAX as usize / 8;

/// The number of spatial axes of a `[batch, channels, spatial..]` shape, which must be that of each list of options.
pub(crate) fn spatial_rank(shape: &[usize], options: &[&[usize]]) -> Result<usize> {
    if !(3..=5).contains(&shape.len()) {
        return Err(Error::Invalid(format!("shape {shape:?} is not a batch, channels and 1 to 3 spatial axes")));
    }
    match options.iter().find(|option| option.len() != shape.len() - 2) {
        Some(option) => Err(Error::shapes(shape, option, "an option has one value for each spatial axis")),
        None => Ok(shape.len() - 2),
    }
}

/// `items` at the end of three, after as many of `unit` as that takes.
pub(crate) fn three_axes<T: Clone>(items: &[T], unit: T) -> [T; 3] {
    std::array::from_fn(|axis| (axis + items.len()).checked_sub(3).map_or(&unit, |axis| &items[axis]).clone())
}

/// Tap `k` of target `t` reads source `t * stride + k * dilation - padding`, if there is such a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slide {
    pub sources: usize,
    pub targets: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: isize,
}

/// The part of a transposed slide that writes every `stride`th position. It is a slide of stride 1
/// over some of the taps, last to first, so that it multiplies none of the zeros between the sources.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Phase {
    pub slide: Slide,
    /// The first target and the step between targets, in the whole axis.
    pub targets: (usize, usize),
    /// The first tap and the step between taps, in the whole window.
    pub taps: (usize, isize),
}

impl Phase {
    /// Where the phase's `index`th target is in the whole axis.
    #[inline]
    pub(crate) fn target(&self, index: usize) -> usize {
        self.targets.0 + index * self.targets.1
    }

    /// Where the phase's `index`th tap is in the whole window.
    pub(crate) fn tap(&self, index: usize) -> usize {
        self.taps.0.wrapping_add_signed(index as isize * self.taps.1)
    }

    /// Where each of its taps is.
    pub(crate) fn taps(self) -> impl Iterator<Item = usize> {
        (0..self.slide.taps).map(move |index| self.tap(index))
    }
}

impl Slide {
    pub(crate) const UNIT: Self = Self { sources: 1, targets: 1, taps: 1, stride: 1, dilation: 1, padding: 0 };

    /// A slide between axes of the given sizes.
    pub(crate) fn new(
        [sources, targets]: [usize; 2],
        taps: usize,
        stride: usize,
        dilation: usize,
        padding: usize,
    ) -> Result<Self> {
        if [taps, stride, dilation].contains(&0) {
            return Err(Error::Invalid(format!(
                "kernel size {taps}, stride {stride} and dilation {dilation} must be positive"
            )));
        }
        if taps.saturating_mul(dilation).max(targets.max(1).saturating_mul(stride)).max(padding) > LARGEST_STEP {
            return Err(Error::TooLarge(vec![taps, stride, dilation, padding]));
        }
        Ok(Self { sources, targets, taps, stride, dilation, padding: padding as isize })
    }

    /// The same windows over a source that includes the padding, with `end` positions of it after.
    pub(crate) fn padded(self, end: usize) -> Result<Self> {
        if end > LARGEST_STEP {
            return Err(Error::TooLarge(vec![end]));
        }
        Ok(Self { sources: self.sources + self.padding as usize + end, padding: 0, ..self })
    }

    /// The distance from the first tap to just past the last.
    pub(crate) fn span(&self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// The position of the first tap of `target`, which may lie in the padding.
    #[inline]
    pub(crate) fn start(&self, target: usize) -> isize {
        (target * self.stride) as isize - self.padding
    }

    /// The taps of `target` that lie inside the source.
    #[inline]
    pub(crate) fn taps_inside(&self, target: usize) -> Range<usize> {
        let before = |position: isize| {
            let distance = (position - self.start(target)).max(0) as usize;
            self.taps.min(if self.dilation == 1 { distance } else { distance.div_ceil(self.dilation) })
        };
        before(0)..before(self.sources as isize)
    }

    /// The first target whose `tap` is at `position` or past it.
    pub(crate) fn first_reaching(&self, tap: usize, position: usize) -> usize {
        let distance = position as isize - (self.start(0) + (tap * self.dilation) as isize);
        (distance.max(0) as usize).div_ceil(self.stride).min(self.targets)
    }

    /// The slide itself, as its only phase.
    pub(crate) fn whole(self) -> Phase {
        Phase { slide: self, targets: (0, 1), taps: (0, 1) }
    }

    /// The transpose, which writes this slide's sources from its targets. A phase may have no taps.
    pub(crate) fn transposed(self) -> impl Iterator<Item = Phase> + Clone {
        let (stride, dilation) = (self.stride as isize, self.dilation as isize);
        let period = (1..self.taps).find(|steps| (steps * self.dilation).is_multiple_of(self.stride));
        let period = period.unwrap_or(self.taps);
        (0..self.stride.min(self.sources)).map(move |first| {
            let distance = |tap: usize| first as isize + self.padding - tap as isize * dilation;
            let last = (0..self.taps).rfind(|&tap| distance(tap) % stride == 0);
            let slide = Self {
                sources: self.targets,
                targets: (self.sources - first).div_ceil(self.stride),
                taps: last.map_or(0, |last| last / period + 1),
                stride: 1,
                dilation: (period * self.dilation / self.stride).max(1),
                padding: last.map_or(0, |last| -distance(last) / stride),
            };
            Phase { slide, targets: (first, self.stride), taps: (last.unwrap_or(0), -(period as isize)) }
        })
    }
}
