//! The matrix engine: [`matmul`] and [`dot`], and the parts that convolution and attention are built from.
//!
//! Sources supply blocks of the operands, one generic tile multiplies them, and a sink stores the
//! sums and runs the caller's [`Epilogue`] while they are in cache. The same call gives the same
//! bits with any number of threads.
//!
//! Within the crate there are three ways in: `product` (batched and threaded, from slices or from
//! any `Source`), `multiply` (one product on the calling thread), and `pack` with `multiply_panels`
//! (the tile itself, for a right operand that is used many times).

#![allow(dead_code, reason = "the ways in for other kernels")]

mod ahead;
mod batch;
mod blocked;
mod engine;
mod matrix;
mod pack;
mod plan;
mod scratch;
mod serial;
mod sink;
mod source;
mod thin;
mod tile;

pub use batch::matmul_shape;
pub use sink::Epilogue;
#[allow(unused_imports, reason = "the ways in for other kernels")]
pub(crate) use {
    engine::product,
    matrix::{Matrix, MatrixMut, Window, chunks},
    pack::{copy, pack, packed_len},
    scratch::Scratch,
    serial::{add, multiply},
    source::{Input, Operand, Source, Storage},
    tile::{HEIGHT, Panels, Start, TileShape, multiply_panels},
};

use crate::simd::Lane;
use crate::{AnyView, AnyViewMut, DType, Element, Error, Result, View, ViewMut};

/// `out = left · right`, for shapes `[.., m, k]`, `[.., k, n]` and `[.., m, n]` with any strides.
///
/// The leading axes of the operands broadcast. All three have one dtype, which may be any but bool:
/// narrow floats are summed in f32 and rounded once, and integers wrap.
///
/// ```
/// use himada_kernels::{View, ViewMut, gemm::matmul};
///
/// let (left, right, mut out) = ([1.0f32, 2.0, 3.0, 4.0], [5.0f32, 6.0], [0.0f32; 2]);
/// matmul(
///     View::contiguous(&left, &[2, 2])?,
///     View::contiguous(&right, &[2, 1])?,
///     ViewMut::contiguous(&mut out, &[2, 1])?,
/// )?;
/// assert_eq!(out, [17.0, 39.0]);
/// # Ok::<(), himada_kernels::Error>(())
/// ```
pub fn matmul<'a>(
    left: impl Into<AnyView<'a>>,
    right: impl Into<AnyView<'a>>,
    out: impl Into<AnyViewMut<'a>>,
) -> Result<()> {
    matmul_fused(&left.into(), &right.into(), None, out.into(), None)
}

/// [`matmul`], plus a `bias` that broadcasts to the output's shape, followed by an `epilogue`.
pub fn matmul_fused(
    left: &AnyView,
    right: &AnyView,
    bias: Option<&AnyView>,
    out: AnyViewMut,
    epilogue: Option<&dyn Epilogue>,
) -> Result<()> {
    fn summing_in<T: Lane>(
        [left, right]: [&AnyView; 2],
        bias: Option<&AnyView>,
        out: AnyViewMut,
        epilogue: Option<&dyn Epilogue>,
    ) -> Result<()> {
        product::<T>(Input::of(left), Input::of(right), bias.map(|bias| Input::of(bias)), out, epilogue)
    }

    let dtype = left.dtype();
    let others = [right.dtype(), out.dtype(), bias.map_or(dtype, AnyView::dtype)];
    if let Some(other) = others.into_iter().find(|&other| other != dtype) {
        return Err(Error::DTypeMismatch(dtype, other));
    }
    let run = match source::summed_in(dtype) {
        _ if dtype == DType::Bool => return Err(Error::Unsupported(dtype)),
        DType::F32 => summing_in::<f32>,
        DType::F64 => summing_in::<f64>,
        DType::I64 => summing_in::<i64>,
        _ => summing_in::<i32>,
    };
    run([left, right], bias, out, epilogue)
}

/// The sum of the products of two slices of one length, with the arithmetic of [`matmul`].
///
/// ```
/// assert_eq!(himada_kernels::gemm::dot(&[1.0f32, 2.0, 3.0], &[4.0, 5.0, 6.0]), Ok(32.0));
/// ```
pub fn dot<T: Element>(left: &[T], right: &[T]) -> Result<T> {
    if left.len() != right.len() {
        return Err(Error::shapes(&[left.len()], &[right.len()], "dot needs slices of one length"));
    }
    let mut sum = [T::zeroed()];
    matmul(
        View::contiguous(left, &[1, left.len()])?,
        View::contiguous(right, &[right.len(), 1])?,
        ViewMut::contiguous(&mut sum, &[1, 1])?,
    )?;
    Ok(sum[0])
}
