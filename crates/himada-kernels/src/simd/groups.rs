//! Instructions that add the products of several narrow values to each 32-bit lane: BF16 pairs into
//! f32, and i16 pairs or byte quads into i32.

use super::{Lane, Tier};
use crate::DType;

/// Whether the tier has code for groups of `size` in lanes of `T`.
pub(crate) const fn has_groups<S: Tier, T: Lane>(size: usize) -> bool {
    use himada_core::Isa::{Avx2, Avx512};
    matches!((S::ISA, T::DTYPE, size), (Avx512, DType::F32, 2) | (Avx2 | Avx512, DType::I32, 2 | 4))
}

/// The most values of `dtype` that one lane can multiply at once on the configured tier, and gain by it.
pub(crate) fn group_size(dtype: DType) -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        use himada_core::Isa::{Avx2, Avx512};
        use std::arch::is_x86_feature_detected as has;
        // By published instruction tables, Intel's BF16 product is no faster than two f32 ones.
        let is_amd = || himada_core::HardwareDNA::get().vendor.as_deref() == Some("AuthenticAMD");
        match (himada_core::config().isa, dtype) {
            (Avx512, DType::BF16) if has!("avx512bf16") && is_amd() => return 2,
            (Avx512, DType::I8) if has!("avx512vnni") => return 4,
            (Avx2, DType::I8) if has!("avxvnni") => return 4,
            (Avx2 | Avx512, DType::I8 | DType::I16) => return 2,
            _ => (),
        }
    }
    let _ = dtype;
    1
}

/// Adds to each lane of `sum` the `GROUP` products of the values in that lane of `a` and `b`. In a
/// quad, the bytes of `a` are unsigned and those of `b` signed. Integers wrap.
///
/// # Safety
/// [`group_size`] must have offered the group.
#[inline(always)]
pub(crate) unsafe fn add_groups<S: Tier, T: Lane, const GROUP: usize>(
    simd: S,
    a: T::Vector<S>,
    b: T::Vector<S>,
    sum: T::Vector<S>,
) -> T::Vector<S> {
    #[cfg(target_arch = "x86_64")]
    if const { has_groups::<S, T>(GROUP) } {
        use bytemuck::cast;
        use std::arch::x86_64::{_mm256_madd_epi16, _mm512_madd_epi16};
        let is_wide = matches!(S::ISA, himada_core::Isa::Avx512);
        // SAFETY: the caller vouches for the extension, and a value of `S` for the rest.
        return unsafe {
            match (T::DTYPE, GROUP, is_wide) {
                (DType::F32, ..) => cast(x86::bf16_pairs(cast(sum), cast(a), cast(b))),
                (_, 2, true) => T::add(simd, sum, cast(_mm512_madd_epi16(cast(a), cast(b)))),
                (_, 2, false) => T::add(simd, sum, cast(_mm256_madd_epi16(cast(a), cast(b)))),
                (_, _, true) => cast(x86::wide_quads(cast(sum), cast(a), cast(b))),
                (_, _, false) => cast(x86::quads(cast(sum), cast(a), cast(b))),
            }
        };
    }
    assert!(GROUP == 1);
    T::mul_add(simd, a, b, sum)
}

/// An intrinsic is inlined only into code that is compiled for its extension, which would take a tier
/// for each. One instruction in assembly needs only the registers.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__m256i, __m512i};

    macro_rules! accumulating {
        ($($name:ident: $feature:literal, $vector:ty, $register:ident, $instruction:literal;)*) => {$(
            #[target_feature(enable = $feature)]
            #[inline]
            pub(super) unsafe fn $name(mut sum: $vector, a: $vector, b: $vector) -> $vector {
                // SAFETY: the caller vouches for the extension, and only registers are touched.
                unsafe {
                    std::arch::asm!(
                        concat!($instruction, " {}, {}, {}"),
                        inout($register) sum, in($register) a, in($register) b,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
                sum
            }
        )*};
    }

    accumulating! {
        bf16_pairs: "avx512f", __m512i, zmm_reg, "vdpbf16ps";
        wide_quads: "avx512f", __m512i, zmm_reg, "vpdpbusd";
        quads: "avx", __m256i, ymm_reg, "{{vex}} vpdpbusd";
    }
}
