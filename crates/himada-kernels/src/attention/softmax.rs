//! A softmax that takes its scores a block at a time.

use num_traits::Float;

use crate::math;
use crate::simd::Lane;

/// The partial results of a row's maximum or sum, which let it vectorize.
const PARTS: usize = 16;

/// One query's softmax over the keys so far, whose weights are relative to the largest score.
#[derive(Clone, Copy)]
pub(super) struct Softmax<T> {
    largest: T,
    total: T,
}

impl<T: Score> Softmax<T> {
    /// The softmax over no key.
    pub(super) fn new() -> Self {
        Self { largest: T::neg_infinity(), total: T::zero() }
    }

    /// Divides `sums` by the total weight. They are zero if there is none.
    pub(super) fn normalize(self, sums: &mut [T]) {
        sums.iter_mut().for_each(|sum| *sum = if self.total.is_zero() { T::zero() } else { *sum / self.total });
    }

    /// Turns more `scores` into weights, and rescales the `sums` of the earlier ones to match.
    #[inline(always)]
    pub(super) fn extend(&mut self, scores: &mut [T], spare: &mut [T], sums: &mut [T]) {
        // This passes over NaN, which reaches the total through its own weight.
        let largest = fold(scores, self.largest, |largest, score| if score > largest { score } else { largest });
        let shift = if largest == T::neg_infinity() { T::zero() } else { largest };
        for (spare, &score) in spare.iter_mut().zip(&*scores) {
            *spare = if score - shift < T::VANISHES { T::neg_infinity() } else { score - shift };
        }
        T::exp_of(spare, scores);
        if largest > self.largest && !self.total.is_zero() {
            let fade = (self.largest - largest).exp();
            sums.iter_mut().for_each(|sum| *sum = *sum * fade);
            self.total = self.total * fade;
        }
        *self = Self { largest, total: self.total + fold(scores, T::zero(), |sum, weight| sum + weight) };
    }
}

/// Folds `values` in [`PARTS`] interleaved parts, each from `start`.
#[inline(always)]
fn fold<T: Copy>(values: &[T], start: T, combine: impl Fn(T, T) -> T) -> T {
    let ((blocks, rest), mut parts) = (values.as_chunks::<PARTS>(), [start; PARTS]);
    for block in blocks {
        for part in 0..PARTS {
            parts[part] = combine(parts[part], block[part]);
        }
    }
    for half in [8, 4, 2, 1] {
        for part in 0..half {
            parts[part] = combine(parts[part], parts[part + half]);
        }
    }
    rest.iter().fold(parts[0], |all, &value| combine(all, value))
}

/// A type that scores are computed in. The functions take slices of one length.
pub(super) trait Score: Lane + Float {
    /// The exponential of anything less is a denormal, which is slow and too small to count beside a weight of 1.
    const VANISHES: Self;

    fn exp_of(input: &[Self], out: &mut [Self]) {
        out.iter_mut().zip(input).for_each(|(out, x)| *out = x.exp());
    }

    fn tanh_of(input: &[Self], out: &mut [Self]) {
        out.iter_mut().zip(input).for_each(|(out, x)| *out = x.tanh());
    }
}

impl Score for f64 {
    const VANISHES: f64 = -708.0;
}

impl Score for f32 {
    const VANISHES: f32 = -86.0;

    fn exp_of(input: &[f32], out: &mut [f32]) {
        math::exp(input, out).expect("the lengths are equal");
    }

    fn tanh_of(input: &[f32], out: &mut [f32]) {
        math::tanh(input, out).expect("the lengths are equal");
    }
}
