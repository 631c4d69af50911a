//! Fragments: the operands of one multiply-accumulate.
//!
//! A fragment holds its matrix in row-major order, as the type of the sums. An input's values are
//! already rounded to its precision.

use std::marker::PhantomData;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use super::precision::{Rounding, check_input, sealed::Sealed};
use super::{Precision, PrecisionKind, Shape};
use crate::gemm::{Matrix, MatrixMut, Operand, Source, Start, Storage, Window, multiply_exactly};
use crate::packed::{Packed, fill_packed};
use crate::simd::Lane;
use crate::{AnyView, AnyViewMut, Error, Layout, Result, View, ViewMut, block, copy};

/// The place of a fragment in `D = A·B + C`.
pub trait Role: Sealed + Copy + std::fmt::Debug {
    /// Whether the values are rounded to the precision.
    const IS_INPUT: bool;

    /// The rows and columns of such a fragment.
    fn sizes(shape: Shape) -> [usize; 2];
}

macro_rules! roles {
    ($($(#[$doc:meta])* $name:ident: $rows:ident, $columns:ident, $is_input:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {}

        impl Sealed for $name {}

        impl Role for $name {
            const IS_INPUT: bool = $is_input;

            fn sizes(shape: Shape) -> [usize; 2] {
                [shape.$rows, shape.$columns]
            }
        }
    )*};
}

roles! {
    /// The left input, `[m, k]`.
    A: m, k, true;
    /// The right input, `[k, n]`.
    B: k, n, true;
    /// The sums, `[m, n]`: both C and D.
    Accumulator: m, n, false;
}

/// One operand of [`mma`].
#[derive(Clone, Debug, PartialEq)]
pub struct Fragment<R: Role, P: Precision> {
    shape: Shape,
    values: Vec<P::Sum>,
    role: PhantomData<R>,
}

impl<P: Precision> Fragment<Accumulator, P> {
    /// Sums that all start at `value`.
    pub fn filled(shape: Shape, value: P::Sum) -> Self {
        Self { shape, values: vec![value; shape.m * shape.n], role: PhantomData }
    }
}

impl<R: Role, P: Precision> Fragment<R, P> {
    /// Reads a matrix of the fragment's sizes, with any strides. An input may be f32, f16, bf16 or i8,
    /// and is rounded to `P`. An accumulator may be any dtype, and is converted as by `as`.
    pub fn load<'a>(shape: Shape, from: impl Into<AnyView<'a>>) -> Result<Self> {
        let (from, sizes) = (from.into(), R::sizes(shape));
        if from.shape() != sizes {
            return Err(Error::shapes(from.shape(), &sizes, "a fragment is loaded from a matrix of its sizes"));
        }
        let mut values = vec![P::Sum::zeroed(); sizes[0] * sizes[1]];
        if R::IS_INPUT {
            round(P::KIND, &from, cast_slice_mut(&mut values))?;
        } else {
            convert(&from, ViewMut::contiguous(&mut values, &sizes)?.into())?;
        }
        Ok(Self { shape, values, role: PhantomData })
    }

    /// Writes the values to a matrix of the fragment's sizes and any dtype, converted as by `as`.
    pub fn store<'a>(&self, to: impl Into<AnyViewMut<'a>>) -> Result<()> {
        convert(&View::contiguous(&self.values, &R::sizes(self.shape))?.into(), to.into())
    }

    /// The shape of the multiply-accumulate that the fragment is for.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The values, in row-major order.
    pub fn values(&self) -> &[P::Sum] {
        &self.values
    }
}

fn round(kind: PrecisionKind, view: &AnyView, out: &mut [u32]) -> Result<()> {
    fn fill<T: Lane>(source: &dyn Source<T>, layout: &Layout, out: &mut [u32]) {
        let window = Window::of(layout);
        let out = MatrixMut::row_major(cast_slice_mut(out), window.shape, window.shape[1]);
        Operand { storage: Storage::Source(source), window }.copy_to(out);
    }

    check_input(view.dtype())?;
    match kind {
        PrecisionKind::Int8 => fill::<i32>(&Rounding { view, kind }, view.layout(), out),
        _ => fill::<f32>(&Rounding { view, kind }, view.layout(), out),
    }
    Ok(())
}

/// Copies a matrix, which is not empty, to any layout and dtype.
fn convert(from: &AnyView, to: AnyViewMut) -> Result<()> {
    if from.dtype() == to.dtype() {
        return copy(from, to);
    }
    to.check(to.dtype(), from.shape())?;
    let (dtype, packed) = (to.dtype(), Packed::new(from, &[0, 1])?);
    fill_packed(to, &[0, 1], |out| block::cast(from.dtype(), dtype, out, &packed))
}

/// `D = A·B + C`, for fragments of one shape.
pub fn mma<P: Precision>(
    a: &Fragment<A, P>,
    b: &Fragment<B, P>,
    c: &Fragment<Accumulator, P>,
) -> Result<Fragment<Accumulator, P>> {
    if let Some(other) = [b.shape, c.shape].into_iter().find(|&other| other != a.shape) {
        return Err(Error::shapes(&a.shape.sides(), &other.sides(), "mma needs fragments of one shape"));
    }
    let mut d = c.clone();
    let (inputs, sums) = ([cast_slice(&a.values), cast_slice(&b.values)], cast_slice_mut(&mut d.values));
    accumulate(P::KIND, a.shape, inputs, sums);
    Ok(d)
}

fn accumulate(kind: PrecisionKind, shape: Shape, inputs: [&[u32]; 2], sums: &mut [u32]) {
    fn run<T: Lane>(Shape { m, n, k }: Shape, [a, b]: [&[u32]; 2], sums: &mut [u32]) {
        let (a, b) = (Matrix::<T>::row_major(cast_slice(a), [m, k], k), Matrix::row_major(cast_slice(b), [k, n], n));
        multiply_exactly(a.into(), b.into(), Start::Output, MatrixMut::row_major(cast_slice_mut(sums), [m, n], n));
    }

    if kind == PrecisionKind::Int8 { run::<i32>(shape, inputs, sums) } else { run::<f32>(shape, inputs, sums) }
}
