//! Loading stored elements straight into vectors of the type that they are summed in.

use bytemuck::{Pod, Zeroable};
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

use super::{Lane, Tier};

/// An element that converts exactly to a [`Lane`].
pub(crate) trait Widen: Pod + Sync {
    type Wide: Lane;

    fn widen(self) -> Self::Wide;

    /// The vector of the elements at `from`.
    ///
    /// # Safety
    /// A vector's worth of elements must be readable.
    #[inline(always)]
    unsafe fn load<S: Tier>(_: S, from: *const Self) -> <Self::Wide as Lane>::Vector<S> {
        // SAFETY: the caller's promise.
        unsafe { load_each::<S, Self>(from) }
    }
}

/// The vector whose lanes are `lane` of their index. The compiler vectorizes simple formulas.
#[inline(always)]
fn vector_of<S: Tier, T: Lane>(lane: impl Fn(usize) -> T) -> T::Vector<S> {
    let mut vector = [T::Vector::<S>::zeroed()];
    for (index, value) in bytemuck::cast_slice_mut(&mut vector).iter_mut().enumerate() {
        *value = lane(index);
    }
    vector[0]
}

#[inline(always)]
unsafe fn load_each<S: Tier, E: Widen>(from: *const E) -> <E::Wide as Lane>::Vector<S> {
    vector_of::<S, E::Wide>(
        #[inline(always)]
        // SAFETY: as for `Widen::load`.
        |index| unsafe { *from.add(index) }.widen(),
    )
}

macro_rules! widen {
    ($($type:ty => $wide:ty: |$value:ident| $formula:expr;)*) => {$(
        impl Widen for $type {
            type Wide = $wide;

            #[inline(always)]
            fn widen(self) -> $wide {
                let $value = self;
                $formula
            }
        }
    )*};
}

widen! {
    i8 => i32: |value| value.into();
    i16 => i32: |value| value.into();
    bf16 => f32: |value| f32::from_bits(u32::from(value.to_bits()) << 16);
    F8E5M2 => f32: |value| small_float::<5, 2>(value.to_bits().into(), 0x7c);
    F8E4M3 => f32: |value| small_float::<4, 3>(value.to_bits().into(), 0x7f);
}

/// The value of a float with the given field widths, without a branch or a denormal operand.
/// Magnitudes from `special` up are infinite if their fraction is zero, and otherwise NaN.
#[inline(always)]
fn small_float<const EXPONENT: u32, const FRACTION: u32>(bits: u32, special: u32) -> f32 {
    let (magnitude, sign) = (bits & ((1 << (EXPONENT + FRACTION)) - 1), bits >> (EXPONENT + FRACTION) << 31);
    let rebias = (128 - (1 << (EXPONENT - 1))) << 23;
    let normal = (magnitude << (23 - FRACTION)) + rebias;
    let subnormal = magnitude as i32 as f32 * f32::from_bits(rebias - ((FRACTION - 1) << 23));
    let finite = if magnitude < 1 << FRACTION { subnormal.to_bits() } else { normal };
    f32::from_bits(sign | finite | if magnitude >= special { f32::INFINITY.to_bits() } else { 0 })
}

impl Widen for f16 {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        small_float::<5, 10>(self.to_bits().into(), 0x7c00)
    }

    #[inline(always)]
    unsafe fn load<S: Tier>(_: S, from: *const Self) -> S::f32s {
        // SAFETY: the caller vouches for the elements, and a value of `S` for the instructions.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            match S::ISA {
                himada_core::Isa::Avx512 => {
                    use std::arch::x86_64::{_mm256_loadu_si256, _mm512_cvtph_ps};
                    return bytemuck::cast(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
                }
                himada_core::Isa::Avx2 => return bytemuck::cast(eight_halves(from.cast::<[f16; 8]>().read())),
                _ => (),
            }
            load_each::<S, Self>(from)
        }
    }
}

/// F16C is part of x86-64-v3 and of our check for that tier, but pulp does not enable it, so its
/// intrinsic would be a call.
///
/// # Safety
/// The CPU must have F16C.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
#[inline]
unsafe fn eight_halves(halves: [f16; 8]) -> std::arch::x86_64::__m256 {
    let halves: std::arch::x86_64::__m128i = bytemuck::cast(halves);
    let floats;
    // SAFETY: the caller's promise, and only registers are touched.
    unsafe {
        std::arch::asm!("vcvtph2ps {}, {}", lateout(ymm_reg) floats, in(xmm_reg) halves, options(pure, nomem, nostack))
    };
    floats
}

/// The signed codes of `BITS` bits (8 or 4) from number `first` of `codes` on, as a vector of f32.
///
/// # Safety
/// The bytes of those codes must be readable. With several lanes, `first` must start a byte.
#[inline(always)]
pub(crate) unsafe fn load_codes<S: Tier, const BITS: usize>(_: S, codes: *const u8, first: usize) -> S::f32s {
    // SAFETY: the caller vouches for the bytes, and a value of `S` for the instructions.
    unsafe {
        let from = codes.add(first / (8 / BITS));
        #[cfg(target_arch = "x86_64")]
        {
            use himada_core::Isa::{Avx2, Avx512};
            use std::arch::x86_64::*;
            // Each lane moves its own nibble to the top of a copy of the word, and then down with its sign.
            let places = [28, 24, 20, 16, 12, 8, 4, 0];
            let word = |index: usize| _mm256_set1_epi32(from.cast::<i32>().add(index).read_unaligned());
            match (S::ISA, BITS) {
                (Avx2, 8) => {
                    return bytemuck::cast(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))));
                }
                (Avx512, 8) => {
                    return bytemuck::cast(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))));
                }
                (Avx2, _) => {
                    let tops = _mm256_sllv_epi32(word(0), bytemuck::cast(places));
                    return bytemuck::cast(_mm256_cvtepi32_ps(_mm256_srai_epi32::<28>(tops)));
                }
                (Avx512, _) => {
                    let words = _mm512_inserti64x4::<1>(_mm512_castsi256_si512(word(0)), word(1));
                    let tops = _mm512_sllv_epi32(words, bytemuck::cast([places; 2]));
                    return bytemuck::cast(_mm512_cvtepi32_ps(_mm512_srai_epi32::<28>(tops)));
                }
                _ => (),
            }
        }
        let skipped = if S::IS_SCALAR { first % (8 / BITS) } else { 0 };
        vector_of::<S, f32>(
            #[inline(always)]
            |lane| {
                let bit = (skipped + lane) * BITS;
                f32::from((*from.add(bit / 8) << (8 - BITS - bit % 8)) as i8 >> (8 - BITS))
            },
        )
    }
}
