//! The matrix engine: [`matmul`] and [`dot`], and the parts that convolution and attention are built from.
//!
//! Sources supply blocks of the operands, one generic tile multiplies them, and a sink stores the
//! sums and runs the caller's [`Epilogue`] while they are in cache. The same call gives the same
//! bits with any number of threads.
//!
//! Within the crate there are three ways in: `product` (batched and threaded, from slices or from
//! any `Source`), `multiply` (one product on the calling thread), and `multiply_series`
//! (the tile itself, for many small products whose operands are laid out for it).

mod ahead;
mod batch;
mod blocked;
mod blocking;
mod code;
mod engine;
mod factor;
mod grid;
mod grouped;
mod matrix;
mod pack;
mod plain;
mod plan;
mod serial;
mod series;
mod sink;
mod source;
mod sparse;
mod strip;
mod sum;
mod thin;
mod tile;

pub(crate) use ahead::Ahead;
pub use batch::matmul_shape;
pub use blocking::Blocking;
pub(crate) use code::fill_by_runs;
pub(crate) use engine::product;
pub(crate) use factor::Rounded;
pub use factor::{Factor, Multiplicand};
pub use float8::{F8E4M3, F8E5M2};
pub(crate) use matrix::{Matrix, MatrixMut, Window, chunks};
pub(crate) use pack::copy;
#[doc(hidden)] // For `himada-tensor`.
pub use plain::PlainProduct;
pub(crate) use serial::{add, multiply, multiply_exactly};
pub use sink::Epilogue;
pub(crate) use source::{Input, Operand, Source, Storage, Values};
pub(crate) use strip::{Panels, Start, multiply_series};
#[doc(hidden)] // For `himada-tensor`.
pub use sum::{add_products, gains_in_sum};
pub(crate) use tile::{HEIGHT, Series, TileShape};

use crate::simd::Lane;
use crate::{AnyView, AnyViewMut, DType, Error, Result, View, ViewMut};

/// `out = left · right`, for shapes `[.., m, k]`, `[.., k, n]` and `[.., m, n]` with any strides.
///
/// The leading axes of the operands broadcast. Narrow floats are summed in f32 and rounded once, and integers wrap.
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
pub fn matmul<T: Multiplicand>(left: View<T>, right: View<T>, out: ViewMut<T>) -> Result<()> {
    T::multiply(left, right, out)
}

/// [`matmul`] of any one dtype but bool, plus a `bias` that broadcasts to the output's shape, followed by an `epilogue`.
pub fn matmul_fused(
    left: &AnyView,
    right: &AnyView,
    bias: Option<&AnyView>,
    out: AnyViewMut,
    epilogue: Option<&dyn Epilogue>,
) -> Result<()> {
    matmul_blocked(Blocking::Planned, left, right, bias, out, epilogue)
}

/// [`matmul_fused`] with a variation on the plan.
pub fn matmul_blocked(
    blocking: Blocking,
    left: &AnyView,
    right: &AnyView,
    bias: Option<&AnyView>,
    out: AnyViewMut,
    epilogue: Option<&dyn Epilogue>,
) -> Result<()> {
    fn summing_in<T: Lane>(
        blocking: Blocking,
        [left, right]: [&AnyView; 2],
        bias: Option<&AnyView>,
        out: AnyViewMut,
        epilogue: Option<&dyn Epilogue>,
    ) -> Result<()> {
        engine::product_blocked::<T>(
            blocking,
            Input::of(left),
            Input::of(right),
            bias.map(|bias| Input::of(bias)),
            out,
            epilogue,
        )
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
    run(blocking, [left, right], bias, out, epilogue)
}

/// [`matmul_fused`] for operands that may be quantized. Those are read in their packed form, a block at a
/// time, and need an output of f32 or a half type.
pub fn matmul_factors(
    left: &Factor,
    right: &Factor,
    bias: Option<&AnyView>,
    out: AnyViewMut,
    epilogue: Option<&dyn Epilogue>,
) -> Result<()> {
    fn input<'a>(factor: &'a Factor, dtype: DType, rounded: &'a mut Option<Rounded<'a>>) -> Result<Input<'a, f32>> {
        match factor {
            Factor::Plain(view) if view.dtype() == dtype => Ok(Input::of(view)),
            Factor::Plain(view) => Err(Error::DTypeMismatch(view.dtype(), dtype)),
            Factor::Quantized(values, layout) => {
                layout.check_bounds(values.len())?;
                let source: &dyn Source<f32> =
                    if dtype == DType::F32 { values } else { rounded.insert(Rounded { source: values, dtype }) };
                Ok(Input { storage: Storage::Source(source), layout })
            }
        }
    }

    let dtype = out.dtype();
    if let (Factor::Plain(left), Factor::Plain(right)) = (left, right) {
        return matmul_fused(left, right, bias, out, epilogue);
    }
    if dtype.compute() != DType::F32 {
        return Err(Error::Unsupported(dtype));
    }
    let bias = bias.cloned().map(Factor::Plain);
    let [a, b, c] = &mut [None, None, None];
    let bias = bias.as_ref().map(|bias| input(bias, dtype, c)).transpose()?;
    product(input(left, dtype, a)?, input(right, dtype, b)?, bias, out, epilogue)
}

/// The sum of the products of two slices of one length, with the arithmetic of [`matmul`].
///
/// ```
/// assert_eq!(himada_kernels::gemm::dot(&[1.0f32, 2.0, 3.0], &[4.0, 5.0, 6.0]), Ok(32.0));
/// ```
pub fn dot<T: Multiplicand>(left: &[T], right: &[T]) -> Result<T> {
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
