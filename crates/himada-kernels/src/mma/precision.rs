//! How inputs are rounded. It happens block by block, as the engine reads them.

use std::fmt;

use crate::gemm::{Input, MatrixMut, Operand, Rounded, Source, Storage, Values, Window, product};
use crate::number::Number;
use crate::scratch::Scratch;
use crate::simd::Lane;
use crate::view::cast_bytes;
use crate::{AnyView, AnyViewMut, DType, Element, Error, Result};

/// A [`Precision`], at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the variants are the types of the same name")]
pub enum PrecisionKind {
    F16,
    Bf16,
    Tf32,
    Int8,
    F32,
}

impl fmt::Display for PrecisionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F16 => "f16→f32",
            Self::Bf16 => "bf16→f32",
            Self::Tf32 => "tf32→f32",
            Self::Int8 => "int8→int32",
            Self::F32 => "f32",
        })
    }
}

/// What inputs are rounded to, and what their products are summed in.
pub trait Precision: sealed::Sealed + Copy + fmt::Debug {
    /// The type of the sums.
    type Sum: Element;
    /// The run-time name.
    const KIND: PrecisionKind;

    /// `alpha · sum`, plus the product of a pair if there is one.
    #[doc(hidden)]
    fn scaled(alpha: Self::Sum, sum: Self::Sum, pair: Option<[Self::Sum; 2]>) -> Self::Sum;
}

pub(super) mod sealed {
    pub trait Sealed {}
}

macro_rules! precisions {
    ($($(#[$doc:meta])* $name:ident: $sum:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {}

        impl sealed::Sealed for $name {}

        impl Precision for $name {
            type Sum = $sum;
            const KIND: PrecisionKind = PrecisionKind::$name;

            #[inline]
            fn scaled(alpha: $sum, sum: $sum, pair: Option<[$sum; 2]>) -> $sum {
                pair.map_or(alpha.times(sum), |[beta, old]| alpha.times(sum).plus(beta.times(old)))
            }
        }
    )*};
}

precisions! {
    /// Inputs rounded to the nearest f16, and sums in f32.
    F16: f32;
    /// Inputs rounded to the nearest bf16, and sums in f32.
    Bf16: f32;
    /// Inputs rounded to 10 bits of fraction, ties away from zero, and sums in f32.
    Tf32: f32;
    /// Inputs rounded to the nearest i8 (ties to even, saturating, NaN to 0), and wrapping sums in i32.
    Int8: i32;
    /// Inputs and sums in f32, whatever the configured precision.
    F32: f32;
}

pub(super) fn check_input(dtype: DType) -> Result<()> {
    if matches!(dtype, DType::F32 | DType::F16 | DType::BF16 | DType::I8) {
        Ok(())
    } else {
        Err(Error::Unsupported(dtype))
    }
}

/// `out = a · b`, with `a` and `b` rounded.
pub(super) fn multiply(kind: PrecisionKind, inputs: [&AnyView; 2], out: AnyViewMut) -> Result<()> {
    fn run<T: Lane>(sources: [&dyn Source<T>; 2], inputs: [&AnyView; 2], out: AnyViewMut) -> Result<()> {
        let [a, b] =
            [0, 1].map(|side| Input { storage: Storage::Source(sources[side]), layout: inputs[side].layout() });
        product(a, b, None, out, None)
    }

    inputs.iter().try_for_each(|input| check_input(input.dtype()))?;
    let [a, b] = inputs.map(|view| Rounding { view, kind });
    match kind {
        PrecisionKind::Int8 => run::<i32>([&a, &b], inputs, out),
        _ => run::<f32>([&a, &b], inputs, out),
    }
}

/// A view of one of the input dtypes, rounded to a precision.
pub(super) struct Rounding<'a> {
    pub view: &'a AnyView<'a>,
    pub kind: PrecisionKind,
}

impl Source<f32> for Rounding<'_> {
    fn fill(&self, window: Window, mut out: MatrixMut<f32>) {
        let exact = &Rounding { kind: PrecisionKind::F32, ..*self };
        match (self.kind, self.view.dtype()) {
            (_, DType::I8) => {
                // Every precision holds every i8.
                let bytes = cast_bytes::<i8>(self.view.bytes());
                crate::gemm::fill_by_runs(window, out, &|start, out| {
                    out.iter_mut().zip(&bytes[start..]).for_each(|(out, &value)| *out = value.into());
                });
            }
            (PrecisionKind::F16, DType::F32 | DType::BF16) => {
                Rounded { source: exact, dtype: DType::F16 }.fill(window, out)
            }
            (PrecisionKind::Bf16, DType::F32 | DType::F16) => {
                Rounded { source: exact, dtype: DType::BF16 }.fill(window, out)
            }
            (PrecisionKind::Tf32, DType::F32) => {
                exact.fill(window, out.reborrow());
                (0..window.shape[0]).for_each(|row| out.row(row).iter_mut().for_each(|value| *value = to_tf32(*value)));
            }
            _ => Operand { storage: Input::of(self.view).storage, window }.copy_to(out),
        }
    }

    fn values(&self) -> Values {
        if self.kind == PrecisionKind::Bf16 { Values::Within(DType::BF16) } else { Values::Exact }
    }
}

#[inline]
fn to_tf32(value: f32) -> f32 {
    const DROPPED: u32 = (1 << 13) - 1;
    if value.is_nan() { f32::NAN } else { f32::from_bits((value.to_bits() + DROPPED / 2 + 1) & !DROPPED) }
}

impl Source<i32> for Rounding<'_> {
    fn fill(&self, window: Window, mut out: MatrixMut<i32>) {
        if self.view.dtype() == DType::I8 {
            return self.view.fill(window, out);
        }
        let ([rows, columns], mut floats) = (window.shape, Scratch::<f32>::new(window.shape[1]));
        for row in 0..rows {
            let line = window.block(row..row + 1, 0..columns);
            Source::<f32>::fill(self, line, MatrixMut::row_major(&mut floats, line.shape, columns));
            out.row(row)
                .iter_mut()
                .zip(floats.iter())
                .for_each(|(out, value)| *out = (value.round_ties_even() as i8).into());
        }
    }

    fn values(&self) -> Values {
        Values::Within(DType::I8)
    }
}
