//! Memory-to-memory loops over one block, for every op that the accumulator machine does not run.

use bytemuck::Pod;
use num_traits::{One, Zero};

use super::{CompareOp, Op, cast, float, integer};
use crate::simd::vectorized;
use crate::view::cast_bytes;
use crate::{DType, Element, with_element, with_width};

/// Evaluates `$float` or `$int` with `$T` as the Rust type of `$dtype`, which is not a half type.
macro_rules! by_kind {
    ($dtype:expr, $T:ident => float: $float:expr, int: $int:expr) => {
        match $dtype {
            DType::F32 => {
                type $T = f32;
                $float
            }
            DType::F64 => {
                type $T = f64;
                $float
            }
            DType::I64 => by_kind!(@as i64, $T, $int),
            DType::I32 => by_kind!(@as i32, $T, $int),
            DType::I16 => by_kind!(@as i16, $T, $int),
            DType::I8 => by_kind!(@as i8, $T, $int),
            DType::U64 => by_kind!(@as u64, $T, $int),
            DType::U32 => by_kind!(@as u32, $T, $int),
            DType::U16 => by_kind!(@as u16, $T, $int),
            DType::U8 | DType::Bool => by_kind!(@as u8, $T, $int),
            DType::F16 | DType::BF16 => unreachable!("half types compute in f32"),
        }
    };
    ($dtype:expr, $T:ident => $body:expr) => {
        by_kind!($dtype, $T => float: $body, int: $body)
    };
    (@as $type:ty, $T:ident, $body:expr) => {{
        type $T = $type;
        $body
    }};
}
pub(super) use by_kind;

/// Whether loops over `dtype` are compiled for every tier. The rest get by with the target's
/// baseline vectors, which keeps two thirds of their loops out of the build.
pub(super) const fn is_common(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64 | DType::I32)
}

/// Runs plain loops over `T`, with the configured tier's instructions if `T` is common.
#[inline(always)]
pub(super) fn over<T: Element>(loops: impl FnOnce()) {
    if const { is_common(T::DTYPE) } { vectorized(loops) } else { loops() }
}

/// `out[i] = f(a[i])`, for an `f` that does not vectorize.
#[inline(always)]
pub(super) fn each<T: Pod, U: Pod>(out: &mut [U], a: &[T], f: impl Fn(T) -> U) {
    for (out, &a) in out.iter_mut().zip(a) {
        *out = f(a);
    }
}

/// `out[i] = f(a[i], b[i])`, for an `f` that does not vectorize.
#[inline(always)]
pub(super) fn each_pair<T: Pod>(out: &mut [T], a: &[T], b: &[T], f: impl Fn(T, T) -> T) {
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = f(a, b);
    }
}

/// `out[i] = f(a[i])`, vectorized.
#[inline(always)]
pub(super) fn map<T: Element>(out: &mut [T], a: &[T], f: impl Fn(T) -> T) {
    over::<T>(
        #[inline(always)]
        || each(out, a, f),
    );
}

/// `out[i] = f(a[i], b[i])`, vectorized.
#[inline(always)]
pub(super) fn zip<T: Element>(out: &mut [T], a: &[T], b: &[T], f: impl Fn(T, T) -> T) {
    over::<T>(
        #[inline(always)]
        || each_pair(out, a, b, f),
    );
}

fn compare<T: Element + Zero + One>(op: CompareOp, out: &mut [T], a: &[T], b: &[T]) {
    let truth = |holds| if holds { T::one() } else { T::zero() };
    match op {
        CompareOp::Equal => zip(out, a, b, |a, b| truth(a == b)),
        CompareOp::NotEqual => zip(out, a, b, |a, b| truth(a != b)),
        CompareOp::Less => zip(out, a, b, |a, b| truth(a < b)),
        CompareOp::LessEqual => zip(out, a, b, |a, b| truth(a <= b)),
        CompareOp::Greater | CompareOp::GreaterEqual => compare(op.mirrored(), out, b, a),
    }
}

fn select<T: Element + Zero>(out: &mut [T], [yes, no, condition]: [&[T]; 3]) {
    over::<T>(
        #[inline(always)]
        || {
            for (((out, &yes), &no), condition) in out.iter_mut().zip(yes).zip(no).zip(condition) {
                *out = if condition.is_zero() { no } else { yes };
            }
        },
    );
}

/// Applies `op` to operands of type `from`, giving `to`. Operands past the op's arity are ignored.
pub(super) fn apply(op: Op, from: DType, to: DType, out: &mut [u8], operands: [&[u8]; 3]) {
    #[inline(always)]
    fn typed<'a, T: Pod>(out: &'a mut [u8], operands: [&'a [u8]; 3]) -> (&'a mut [T], [&'a [T]; 3]) {
        (bytemuck::cast_slice_mut(out), operands.map(cast_bytes))
    }

    match op {
        Op::Cast => cast::cast(from, to, out, operands[0]),
        Op::Unary(op) => by_kind!(to, T => float: {
            let (out, [a, ..]) = typed::<T>(out, operands);
            float::unary(op, out, a);
        }, int: {
            let (out, [a, ..]) = typed::<T>(out, operands);
            integer::unary(op, out, a);
        }),
        Op::Binary(op) => by_kind!(to, T => float: {
            let (out, [a, b, _]) = typed::<T>(out, operands);
            float::binary(op, out, a, b);
        }, int: {
            let (out, [a, b, _]) = typed::<T>(out, operands);
            integer::binary(op, out, a, b);
        }),
        Op::Compare(op) => by_kind!(to, T => {
            let (out, [a, b, _]) = typed::<T>(out, operands);
            compare(op, out, a, b);
        }),
        Op::Select => by_kind!(to, T => {
            let (out, operands) = typed::<T>(out, operands);
            select(out, operands);
        }),
    }
}

/// Sets every element of `out`, of type `dtype`, to `value`.
pub(super) fn fill(dtype: DType, out: &mut [u8], value: crate::Scalar) {
    let mut bits = 0u64;
    let element = &mut bytemuck::bytes_of_mut(&mut bits)[..dtype.size()];
    with_element!(dtype, T => element.copy_from_slice(bytemuck::bytes_of(&T::from_scalar(value))));
    with_width!(dtype, T => {
        let (out, element) = (bytemuck::cast_slice_mut::<u8, T>(out), *bytemuck::from_bytes(element));
        vectorized(#[inline(always)] || out.fill(element));
    });
}
