//! Conversions between slices of f16 and of f32.
//!
//! The `half` crate has them, but asks for the CPU's features and makes a call for every eight elements.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::{F32s, Kernel, Tier, Widen, dispatch};

/// Converts exactly. The slices have one length.
pub(crate) fn widen_halves(input: &[f16], out: &mut [f32]) {
    struct Widening<'a>(&'a [f16], &'a mut [f32]);

    impl Kernel for Widening<'_> {
        type Output = ();

        #[inline(always)]
        fn run<S: Tier>(self, simd: S) {
            let (mut input, mut out) = (self.0.chunks_exact(S::F32_LANES), self.1.chunks_exact_mut(S::F32_LANES));
            for (input, out) in input.by_ref().zip(&mut out) {
                // SAFETY: the chunk is a vector long.
                F32s(simd, unsafe { f16::load(simd, input.as_ptr()) }).store(out);
            }
            out.into_remainder().iter_mut().zip(input.remainder()).for_each(|(out, value)| *out = value.widen());
        }
    }

    dispatch(Widening(input, out));
}

/// Rounds to nearest, ties to even. The slices have one length.
pub(crate) fn narrow_to_halves(input: &[f32], out: &mut [f16]) {
    #[cfg(target_arch = "x86_64")]
    match himada_core::config().isa {
        // SAFETY: the configured tier is one that the CPU has.
        himada_core::Isa::Avx512 => return unsafe { x86::by_sixteen(input, out) },
        // SAFETY: as above, and F16C is part of the check for this tier.
        himada_core::Isa::Avx2 => return unsafe { x86::by_eight(input, out) },
        _ => {}
    }
    out.convert_from_f32_slice(input);
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{_mm256_cvtps_ph, _mm512_cvtps_ph};

    use bytemuck::cast;

    use super::*;

    #[inline(always)]
    fn in_groups<const N: usize>(input: &[f32], out: &mut [f16], convert: impl Fn([f32; N]) -> [f16; N]) {
        let ((groups, rest), (out, out_rest)) = (input.as_chunks(), out.as_chunks_mut());
        out.iter_mut().zip(groups).for_each(|(out, &group)| *out = convert(group));
        out_rest.convert_from_f32_slice(rest);
    }

    #[target_feature(enable = "avx512f")]
    pub(super) fn by_sixteen(input: &[f32], out: &mut [f16]) {
        in_groups::<16>(input, out, |group| cast(_mm512_cvtps_ph::<0>(cast(group))));
    }

    #[target_feature(enable = "f16c")]
    pub(super) fn by_eight(input: &[f32], out: &mut [f16]) {
        in_groups::<8>(input, out, |group| cast(_mm256_cvtps_ph::<0>(cast(group))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_widens_exactly_and_narrows_back() {
        let halves: Vec<f16> = (1..=u16::MAX).map(f16::from_bits).collect();
        let (mut floats, mut back) = (vec![0.0; halves.len()], vec![f16::ZERO; halves.len()]);
        widen_halves(&halves, &mut floats);
        narrow_to_halves(&floats, &mut back);
        for ((half, float), back) in halves.into_iter().zip(floats).zip(back) {
            let is_same = float.to_bits() == half.to_f32().to_bits() && back.to_bits() == half.to_bits();
            assert!(if half.is_nan() { float.is_nan() && back.is_nan() } else { is_same }, "{half}");
        }
    }
}
