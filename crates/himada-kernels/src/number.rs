//! Scalar arithmetic on the types that kernels compute in, with Himada's rules: integers wrap and NaN propagates.

use std::ops::{Add, Mul};

use crate::Element;

/// An integer, f32 or f64.
pub(crate) trait Number: Element {
    fn plus(self, other: Self) -> Self;

    fn times(self, other: Self) -> Self;

    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        if (other < self) | other.partial_cmp(&other).is_none() { other } else { self }
    }

    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        if (other > self) | other.partial_cmp(&other).is_none() { other } else { self }
    }
}

macro_rules! numbers {
    ($plus:ident, $times:ident: $($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.$plus(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.$times(other)
            }
        }
    )*};
}

numbers!(add, mul: f64, f32);
numbers!(wrapping_add, wrapping_mul: i64, i32, i16, i8, u64, u32, u16, u8);

/// Evaluates `$body` with `$T` as the [`Number`] that stores `$dtype`, or returns an error for a half type.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::number::with_some!($dtype, $T => $body;
            F64: f64, F32: f32, I64: i64, I32: i32, I16: i16, I8: i8, U64: u64, U32: u32, U16: u16, U8 | Bool: u8)
    };
}

/// Evaluates `$body` with `$T` as f32 or f64, or returns an error for any other `$dtype`.
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::number::with_some!($dtype, $T => $body; F64: f64, F32: f32)
    };
}

macro_rules! with_some {
    ($dtype:expr, $T:ident => $body:expr; $($($variant:ident)|+: $type:ty),*) => {
        match $dtype {
            $($($crate::DType::$variant)|+ => {
                type $T = $type;
                $body
            })*
            other => return Err($crate::Error::Unsupported(other)),
        }
    };
}

pub(crate) use {with_number, with_real, with_some};
