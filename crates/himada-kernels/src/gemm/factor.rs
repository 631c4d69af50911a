//! What can be multiplied: the fourteen element types, and quantized values.

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

use super::code::{Decoded, Narrow};
use super::engine::product;
use super::matmul_fused;
use super::matrix::{MatrixMut, Window};
use super::source::{Input, Source, Storage, Values};
use crate::memory::Buffer;
use crate::quant::Quantized;
use crate::simd::Widen;
use crate::{AnyView, DType, Layout, Result, View, ViewMut, block, copy, threads};

/// An element type of [`matmul`](super::matmul) and [`dot`](super::dot): `f64`, `f32`, [`struct@f16`], [`bf16`],
/// [`F8E4M3`], [`F8E5M2`], and the signed and unsigned integers of 8 to 64 bits.
pub trait Multiplicand: bytemuck::Pod + sealed::Multiply {}

pub(super) mod sealed {
    use crate::{Result, View, ViewMut};

    pub trait Multiply: Sized {
        fn multiply(left: View<Self>, right: View<Self>, out: ViewMut<Self>) -> Result<()>;
    }
}

macro_rules! multiplicands {
    ($($($type:ty),+: |$left:ident, $right:ident, $out:ident| $product:expr;)*) => {$($(
        impl Multiplicand for $type {}

        impl sealed::Multiply for $type {
            fn multiply($left: View<Self>, $right: View<Self>, $out: ViewMut<Self>) -> Result<()> {
                $product
            }
        }
    )+)*};
}

multiplicands! {
    f64, f32, f16, bf16, i64, i32, i16, i8, u64, u32, u16, u8:
        |left, right, out| matmul_fused(&left.into(), &right.into(), None, out.into(), None);
    F8E4M3, F8E5M2: |left, right, out| multiply_bytes(left, right, out, Self::from_f32);
}

/// No tensor has these types, so the engine's sink does not know them: the sums are rounded afterwards.
fn multiply_bytes<E: Widen + Send>(left: View<E>, right: View<E>, out: ViewMut<E>, round: fn(f32) -> E) -> Result<()> {
    let layout = Layout::dense(out.shape(), out.layout().physical_order())?;
    let (mut sums, mut rounded) = (Buffer::<f32>::new(layout.len())?, Buffer::<E>::new(layout.len())?);
    let sources = [&left, &right].map(|view| Decoded(Narrow(view.data())));
    let input = |source, layout| Input::<f32> { storage: Storage::Source(source), layout };
    let (left, right) = (input(&sources[0], left.layout()), input(&sources[1], right.layout()));
    product(left, right, None, ViewMut::new(&mut sums, layout.clone())?.into(), None)?;
    // Rounding is scalar code, of about ten cycles.
    threads::for_chunks(&mut rounded, 1, 10 * sums.len(), &|range, rounded| {
        rounded.iter_mut().zip(&sums[range]).for_each(|(out, &sum)| *out = round(sum));
    });
    let (bytes, strided) = out.into_parts();
    let from = View::<u8>::new(bytemuck::cast_slice(&rounded), layout)?;
    copy(&from.into(), ViewMut::<u8>::new(bytemuck::cast_slice_mut(bytes), strided)?.into())
}

/// One side of [`matmul_factors`](super::matmul_factors).
#[derive(Clone, Debug)]
pub enum Factor<'a> {
    /// Elements of the output's dtype.
    Plain(AnyView<'a>),
    /// The dequantized values that the layout indexes, rounded to the output's dtype.
    Quantized(Quantized<'a>, Layout),
}

/// The values of a source, rounded to a half type.
pub(crate) struct Rounded<'a> {
    pub source: &'a dyn Source<f32>,
    pub dtype: DType,
}

impl Source<f32> for Rounded<'_> {
    fn fill(&self, window: Window, mut out: MatrixMut<f32>) {
        self.source.fill(window, out.reborrow());
        let mut halves = [0u16; 256];
        for row in 0..window.shape[0] {
            for values in out.row(row).chunks_mut(halves.len()) {
                let halves = bytemuck::cast_slice_mut(&mut halves[..values.len()]);
                block::cast(DType::F32, self.dtype, halves, bytemuck::cast_slice(values));
                block::cast(self.dtype, DType::F32, bytemuck::cast_slice_mut(values), halves);
            }
        }
    }

    fn values(&self) -> Values {
        if self.dtype == DType::BF16 { Values::Within(DType::BF16) } else { Values::Exact }
    }
}
