//! Conversions between element types, over one block.

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::loops::{each, is_common, over};
use crate::simd::vectorized;
use crate::{DType, Element, with_element};

fn convert<T: Element, U: Element>(out: &mut [u8], input: &[u8]) {
    let (out, input) = (cast_slice_mut(out), cast_slice(input));
    // Masks go back and forth between bytes and floats.
    if const { is_common(U::DTYPE) && (is_common(T::DTYPE) || matches!(T::DTYPE, DType::U8)) } {
        vectorized(
            #[inline(always)]
            || each(out, input, T::cast::<U>),
        );
    } else {
        each(out, input, T::cast::<U>);
    }
}

fn to_bool<T: Element>(out: &mut [u8], input: &[u8]) {
    over::<T>(
        #[inline(always)]
        || each(out, cast_slice(input), |x: T| u8::from(x != T::zeroed())),
    );
}

/// Converts the elements in `input` to those in `out`.
pub(crate) fn cast(from: DType, to: DType, out: &mut [u8], input: &[u8]) {
    match (from, to) {
        (_, DType::Bool) => with_element!(from, T => to_bool::<T>(out, input)),
        (DType::F16, DType::F32) => cast_slice::<u8, f16>(input).convert_to_f32_slice(cast_slice_mut(out)),
        (DType::F32, DType::F16) => cast_slice_mut::<u8, f16>(out).convert_from_f32_slice(cast_slice(input)),
        (DType::BF16, DType::F32) => vectorized(
            #[inline(always)]
            || each(cast_slice_mut(out), cast_slice(input), bf16::to_f32),
        ),
        (DType::F32, DType::BF16) => vectorized(
            #[inline(always)]
            || each(cast_slice_mut(out), cast_slice(input), bf16::from_f32),
        ),
        _ => with_element!(from, T => with_element!(to, U => convert::<T, U>(out, input))),
    }
}
