//! Conversions between slices of f16 and of f32.
//!
//! The `half` crate has them, but asks for the CPU's features and makes a call for every eight elements.

use half::f16;
use half::slice::HalfFloatSliceExt;

/// Defines a conversion whose whole groups of eight go through `$convert` where the tier has F16C.
macro_rules! conversion {
    ($(#[$doc:meta])* $name:ident: $from:ty => $to:ty, $convert:expr, |$input:ident, $out:ident| $rest:expr) => {
        $(#[$doc])*
        pub(crate) fn $name($input: &[$from], $out: &mut [$to]) {
            #[cfg(target_arch = "x86_64")]
            if himada_core::config().isa != himada_core::Isa::Scalar {
                #[target_feature(enable = "f16c")]
                fn groups(input: &[[$from; 8]], out: &mut [[$to; 8]]) {
                    for (out, &input) in out.iter_mut().zip(input) {
                        *out = bytemuck::cast($convert(bytemuck::cast(input)));
                    }
                }

                let ((input, $input), (out, $out)) = ($input.as_chunks(), $out.as_chunks_mut());
                // SAFETY: F16C is part of the check for both vector tiers.
                unsafe { groups(input, out) };
                return $rest;
            }
            $rest
        }
    };
}

conversion! {
    /// Converts exactly. The slices have one length.
    widen_halves: f16 => f32, std::arch::x86_64::_mm256_cvtph_ps, |input, out| input.convert_to_f32_slice(out)
}

conversion! {
    /// Rounds to nearest, ties to even. The slices have one length.
    narrow_to_halves: f32 => f16, std::arch::x86_64::_mm256_cvtps_ph::<0>, |input, out| out.convert_from_f32_slice(input)
}
