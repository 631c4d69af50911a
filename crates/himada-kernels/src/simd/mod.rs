//! The instruction-set tiers behind one trait. No module outside this one names an ISA.
//!
//! A kernel is a [`Kernel`]: one function, generic over the [`Tier`]. It is compiled with the tier's
//! instructions only where it is inlined into [`dispatch`], so every function and closure that it
//! calls on vectors must be `#[inline(always)]`. One that is not still gives right results, slowly.

mod groups;
mod halves;
mod lane;
mod real;
mod runs;
mod square;
mod transpose;
mod vector;
mod widen;

use himada_core::{Isa, config};
use pulp::Simd;

pub(crate) use groups::{add_groups, group_size, has_groups};
pub(crate) use halves::{narrow_to_halves, widen_halves};
pub(crate) use lane::Lane;
pub(crate) use real::{Real, Reals};
pub(crate) use runs::{copy_runs, piece_starts};
pub(crate) use transpose::{LINE, SQUARE, least_square, prefetch, prefetch_run, square_side, transpose_block};
pub(crate) use vector::{F32s, Mask, U32s};
pub(crate) use widen::{Widen, load_codes};

/// An instruction-set tier: pulp's operations, and those that pulp lacks.
pub trait Tier: Simd {
    /// The tier's run-time name.
    const ISA: Isa;

    /// A bit for each lane that is true, the first lane's lowest. A tier with more than four lanes has its own way.
    #[inline(always)]
    fn bits(self, mask: Self::m32s) -> u32 {
        const PLACES: [f32; 4] = [1.0, 2.0, 4.0, 8.0];
        self.reduce_sum_f32s(Mask(self, mask).select(F32s::load(self, &PLACES), F32s::splat(self, 0.0)).1) as u32
    }

    /// `bound` in the lanes where `value` is below it, and `value`, NaN or not, in the others.
    #[inline(always)]
    fn at_least(self, value: Self::f32s, bound: Self::f32s) -> Self::f32s {
        F32s(self, value).less(F32s(self, bound)).select(F32s(self, bound), F32s(self, value)).1
    }

    /// `bound` in the lanes where `value` is above it, and `value`, NaN or not, in the others.
    #[inline(always)]
    fn at_most(self, value: Self::f32s, bound: Self::f32s) -> Self::f32s {
        F32s(self, bound).less(F32s(self, value)).select(F32s(self, bound), F32s(self, value)).1
    }
}

impl Tier for pulp::Scalar {
    const ISA: Isa = Isa::Scalar;
}

#[cfg(target_arch = "x86_64")]
impl Tier for pulp::x86::V3 {
    const ISA: Isa = Isa::Avx2;

    #[inline(always)]
    fn bits(self, mask: Self::m32s) -> u32 {
        self.avx._mm256_movemask_ps(bytemuck::cast(mask)).cast_unsigned()
    }

    // x86's maximum and minimum return their second operand on a tie or a NaN.
    #[inline(always)]
    fn at_least(self, value: Self::f32s, bound: Self::f32s) -> Self::f32s {
        self.max_f32s(bound, value)
    }

    #[inline(always)]
    fn at_most(self, value: Self::f32s, bound: Self::f32s) -> Self::f32s {
        self.min_f32s(bound, value)
    }
}

#[cfg(target_arch = "x86_64")]
impl Tier for pulp::x86::V4 {
    const ISA: Isa = Isa::Avx512;

    #[inline(always)]
    fn bits(self, mask: Self::m32s) -> u32 {
        mask.0.into()
    }

    // x86's maximum and minimum return their second operand on a tie or a NaN.
    #[inline(always)]
    fn at_least(self, value: Self::f32s, bound: Self::f32s) -> Self::f32s {
        self.max_f32s(bound, value)
    }

    #[inline(always)]
    fn at_most(self, value: Self::f32s, bound: Self::f32s) -> Self::f32s {
        self.min_f32s(bound, value)
    }
}

#[cfg(target_arch = "aarch64")]
impl Tier for pulp::aarch64::Neon {
    const ISA: Isa = Isa::Neon;
}

/// A computation that is written once and compiled for every tier.
pub trait Kernel {
    /// What the computation returns.
    type Output;

    /// The computation. Implementations must be `#[inline(always)]`.
    fn run<S: Tier>(self, simd: S) -> Self::Output;
}

/// Runs `kernel` on the configured tier.
#[inline]
pub fn dispatch<K: Kernel>(kernel: K) -> K::Output {
    dispatch_on(config().isa, kernel)
}

/// Runs `kernel` on the given tier.
///
/// # Panics
/// If this CPU cannot run the tier.
#[inline]
pub fn dispatch_on<K: Kernel>(isa: Isa, kernel: K) -> K::Output {
    match isa {
        Isa::Scalar => enter(Some(pulp::Scalar), kernel),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => enter(pulp::x86::V3::try_new(), kernel),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => enter(pulp::x86::V4::try_new(), kernel),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => enter(pulp::aarch64::Neon::try_new(), kernel),
        _ => unavailable(isa),
    }
}

/// Runs `kernel` in a function of its own that has the instructions of the tier `simd`. A kernel can
/// call this to keep a hot loop's registers apart from those of the code around it.
#[inline(always)]
pub(crate) fn outline<S: Tier, K: Kernel>(simd: S, kernel: K) -> K::Output {
    struct Call<S, K>(S, K);

    impl<S: Tier, K: Kernel> pulp::WithSimd for Call<S, K> {
        type Output = K::Output;

        #[inline(always)]
        fn with_simd<T: Simd>(self, _: T) -> K::Output {
            self.1.run(self.0)
        }
    }

    #[inline(never)]
    fn call<S: Tier, K: Kernel>(simd: S, kernel: K) -> K::Output {
        simd.vectorize(Call(simd, kernel))
    }

    call(simd, kernel)
}

#[inline(always)]
fn enter<S: Tier, K: Kernel>(simd: Option<S>, kernel: K) -> K::Output {
    outline(simd.unwrap_or_else(|| unavailable(S::ISA)), kernel)
}

#[cold]
fn unavailable(isa: Isa) -> ! {
    panic!("this CPU cannot run the {} tier", isa.name())
}

/// Runs plain loops with the configured tier's instructions, for the compiler to vectorize.
/// The closure must be marked `#[inline(always)]`.
#[inline]
pub(crate) fn vectorized<R>(loops: impl FnOnce() -> R) -> R {
    vectorized_on(config().isa, loops)
}

/// [`vectorized`] on the given tier.
#[inline]
pub(crate) fn vectorized_on<R>(isa: Isa, loops: impl FnOnce() -> R) -> R {
    struct Loops<F>(F);

    impl<R, F: FnOnce() -> R> Kernel for Loops<F> {
        type Output = R;

        #[inline(always)]
        fn run<S: Tier>(self, _: S) -> R {
            self.0()
        }
    }

    dispatch_on(isa, Loops(loops))
}
