//! The loop that every function shares, and the tools for writing one.
//!
//! A function is a branch-free vector formula that covers its usual inputs. The loop notes whether
//! it met any other input, and only then goes back and recomputes those lanes in f64.

use std::marker::PhantomData;

use himada_core::Isa;

use crate::simd::{F32s, Kernel, Mask, Tier, dispatch_on};
use crate::{Error, Result};

/// The lanes of the widest tier.
const MAX_LANES: usize = 16;

/// Adding this to a value under 2^22 rounds it to an integer, which the sum's low bits then hold.
pub(super) const ROUNDER: f32 = (3 << 22) as f32;
/// The same in f64, for a value under 2^51.
pub(super) const WIDE_ROUNDER: f64 = (3u64 << 51) as f64;

/// One elementary function.
pub(super) trait Formula {
    /// The lanes for which [`vector`](Self::vector) is right.
    fn covers<S: Tier>(x: F32s<S>) -> Mask<S>;

    /// The function in the covered lanes, and anything in the others.
    fn vector<S: Tier>(x: F32s<S>) -> F32s<S>;

    /// The function for any input. It serves f64 tensors too.
    fn exact(x: f64) -> f64;
}

/// Shorthands that keep the constants of a formula plain numbers.
pub(super) trait Terms<S: Tier>: Copy {
    /// `value` in every lane.
    fn constant(self, value: f32) -> F32s<S>;

    /// The polynomial in `self` with these coefficients, the constant one first.
    fn polynomial<const N: usize>(self, coefficients: [f32; N]) -> F32s<S>;

    /// Where `self < bound`.
    fn below(self, bound: f32) -> Mask<S>;

    /// Where `self > bound`.
    fn above(self, bound: f32) -> Mask<S>;

    /// `self - count * unit`, where `unit` is the sum of its parts, the largest first.
    fn reduce<const N: usize>(self, count: F32s<S>, unit: [f32; N]) -> F32s<S>;
}

impl<S: Tier> Terms<S> for F32s<S> {
    #[inline(always)]
    fn constant(self, value: f32) -> Self {
        Self::splat(self.0, value)
    }

    #[inline(always)]
    fn polynomial<const N: usize>(self, coefficients: [f32; N]) -> Self {
        let mut sum = self.constant(coefficients[N - 1]);
        for power in (0..N - 1).rev() {
            sum = sum.mul_add(self, self.constant(coefficients[power]));
        }
        sum
    }

    #[inline(always)]
    fn below(self, bound: f32) -> Mask<S> {
        self.less(self.constant(bound))
    }

    #[inline(always)]
    fn above(self, bound: f32) -> Mask<S> {
        self.constant(bound).less(self)
    }

    #[inline(always)]
    fn reduce<const N: usize>(mut self, count: Self, unit: [f32; N]) -> Self {
        for part in unit {
            self = count.mul_add(self.constant(-part), self);
        }
        self
    }
}

#[inline]
pub(super) fn check_lengths(input: &[f32], output: &[f32]) -> Result<()> {
    if input.len() != output.len() {
        return Err(Error::shapes(&[input.len()], &[output.len()], "input and output must have the same length"));
    }
    Ok(())
}

/// Writes `F` of each input, on the tier `isa`.
#[inline]
pub(super) fn map<F: Formula>(isa: Isa, input: &[f32], output: &mut [f32]) -> Result<()> {
    check_lengths(input, output)?;
    dispatch_on(isa, Map::<F> { input, output, formula: PhantomData });
    Ok(())
}

struct Map<'a, F> {
    input: &'a [f32],
    output: &'a mut [f32],
    formula: PhantomData<F>,
}

impl<F: Formula> Kernel for Map<'_, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        let whole = self.input.len() - self.input.len() % S::F32_LANES;
        let (input, input_tail) = self.input.split_at(whole);
        let (output, output_tail) = self.output.split_at_mut(whole);
        whole_vectors::<S, F>(simd, input, output);
        if let Some(&first) = input_tail.first() {
            let (mut padded, mut results) = ([first; MAX_LANES], [0.0; MAX_LANES]);
            padded[..input_tail.len()].copy_from_slice(input_tail);
            whole_vectors::<S, F>(simd, &padded[..S::F32_LANES], &mut results[..S::F32_LANES]);
            output_tail.copy_from_slice(&results[..input_tail.len()]);
        }
    }
}

#[inline(always)]
fn whole_vectors<S: Tier, F: Formula>(simd: S, input: &[f32], output: &mut [f32]) {
    let mut covered = F32s::splat(simd, 0.0).below(1.0);
    for (input, output) in input.chunks_exact(S::F32_LANES).zip(output.chunks_exact_mut(S::F32_LANES)) {
        let x = F32s::load(simd, input);
        covered = covered & F::covers(x);
        F::vector(x).store(output);
    }
    if covered.all() {
        return;
    }
    for (input, output) in input.chunks_exact(S::F32_LANES).zip(output.chunks_exact_mut(S::F32_LANES)) {
        if !F::covers(F32s::load(simd, input)).all() {
            recompute_uncovered::<F>(input, output);
        }
    }
}

#[cold]
fn recompute_uncovered<F: Formula>(input: &[f32], output: &mut [f32]) {
    for (&x, result) in input.iter().zip(output) {
        if !F::covers(F32s::splat(pulp::Scalar, x)).all() {
            *result = F::exact(x.into()) as f32;
        }
    }
}
