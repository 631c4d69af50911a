//! Stored formats that decode in registers: narrow elements, and quantized weights.
//!
//! A [`Code`] gives exactly the values that converting or dequantizing would, so a product has the
//! same terms however its operand is stored.

use bytemuck::cast;
use half::{bf16, f16};

use super::ahead::Ahead;
use super::matrix::{Matrix, MatrixMut, Window};
use super::source::{Source, Values};
use super::thin::{Thin, add_decoded, add_filled};
use crate::quant::{Quantized, Width};
use crate::simd::{Kernel, Lane, Tier, Widen, dispatch, load_codes};
use crate::view::cast_bytes;
use crate::{AnyView, DType};

/// Every span that [`Code::vector`] is asked for divides this many elements.
pub(super) const SPAN: usize = 32;

/// The vectors in a span: enough to share the cost of looking up a scale.
#[inline(always)]
pub(super) fn span_vectors<S: Tier, T: Lane>() -> usize {
    (SPAN / T::lanes::<S>()).min(4)
}

/// A slice of values of `T`, in some stored format.
pub(super) trait Code<T: Lane>: Copy + Sync {
    /// The bits of one value.
    const BITS: usize;

    fn len(&self) -> usize;

    /// Writes the values from number `start` on.
    fn decode(&self, start: usize, out: &mut [T]);

    /// Whether [`vector`](Self::vector) can read the spans that start at each row of `window`, and those after.
    #[inline(always)]
    fn has_spans(&self, _: Window) -> bool {
        true
    }

    /// The `index`th vector of the span that starts at `span`.
    ///
    /// # Safety
    /// The vector must lie in the slice, in one of the spans that [`has_spans`](Self::has_spans) vouched for.
    unsafe fn vector<S: Tier>(&self, simd: S, span: usize, index: usize) -> T::Vector<S>;

    /// Where a value lies, or would.
    fn address(&self, index: usize) -> *const u8;

    #[inline]
    fn ahead(&self, window: Window) -> Ahead {
        Ahead::new(self.address(window.origin), Self::BITS, window)
    }
}

/// Values that are stored as they are.
#[derive(Clone, Copy)]
pub(super) struct Plain<'a, T>(pub &'a [T]);

impl<T: Lane> Code<T> for Plain<'_, T> {
    const BITS: usize = 8 * size_of::<T>();

    fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn decode(&self, start: usize, out: &mut [T]) {
        out.copy_from_slice(&self.0[start..][..out.len()]);
    }

    #[inline(always)]
    unsafe fn vector<S: Tier>(&self, _: S, span: usize, index: usize) -> T::Vector<S> {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ptr().add(span).cast::<T::Vector<S>>().add(index).read_unaligned() }
    }

    #[inline(always)]
    fn address(&self, index: usize) -> *const u8 {
        self.0.as_ptr().wrapping_add(index).cast()
    }
}

/// Elements that widen to `T`.
#[derive(Clone, Copy)]
pub(super) struct Narrow<'a, E>(pub &'a [E]);

impl<T: Lane, E: Widen> Code<T> for Narrow<'_, E> {
    const BITS: usize = 8 * size_of::<E>();

    fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn decode(&self, start: usize, out: &mut [T]) {
        let values = &self.0[start..][..out.len()];
        out.iter_mut().zip(values).for_each(|(out, value)| *out = cast(value.widen()));
    }

    #[inline(always)]
    unsafe fn vector<S: Tier>(&self, simd: S, span: usize, index: usize) -> T::Vector<S> {
        // SAFETY: the caller's promise.
        cast(unsafe { E::load(simd, self.0.as_ptr().add(span + index * T::lanes::<S>())) })
    }

    #[inline(always)]
    fn address(&self, index: usize) -> *const u8 {
        self.0.as_ptr().wrapping_add(index).cast()
    }
}

/// Quantized values whose codes have `BITS` bits.
#[derive(Clone, Copy)]
struct Scaled<'a, const BITS: usize> {
    values: Quantized<'a>,
    /// 2^64 over the length of a block, rounded up: a division would take longer than a span's arithmetic.
    reciprocal: u64,
}

impl<'a, const BITS: usize> Scaled<'a, BITS> {
    fn new(values: Quantized<'a>) -> Self {
        let reciprocal = if values.scales.len() > 1 { (u64::MAX / values.block_len.max(2) as u64) + 1 } else { 0 };
        Self { values, reciprocal }
    }
}

impl<const BITS: usize> Code<f32> for Scaled<'_, BITS> {
    const BITS: usize = BITS;

    fn len(&self) -> usize {
        self.values.len()
    }

    fn decode(&self, start: usize, out: &mut [f32]) {
        self.values.dequantize(start, out);
    }

    fn has_spans(&self, window: Window) -> bool {
        let row_stride = if window.shape[0] > 1 { window.strides[0].unsigned_abs() } else { 0 };
        match self.values.scales.len() {
            1 => (window.origin | row_stride).is_multiple_of(8 / BITS),
            // The reciprocal is exact for 32-bit operands.
            _ => {
                (window.origin | row_stride | self.values.block_len).is_multiple_of(SPAN)
                    && u32::try_from(self.len()).is_ok()
            }
        }
    }

    #[inline(always)]
    unsafe fn vector<S: Tier>(&self, simd: S, span: usize, index: usize) -> S::f32s {
        let block = ((span as u128 * u128::from(self.reciprocal)) >> 64) as usize;
        // SAFETY: the span lies in the values, starts a byte, and is within one block.
        unsafe {
            let codes = load_codes::<S, BITS>(simd, self.address(span), index * S::F32_LANES);
            simd.mul_f32s(codes, simd.splat_f32s(*self.values.scales.get_unchecked(block)))
        }
    }

    #[inline(always)]
    fn address(&self, index: usize) -> *const u8 {
        self.values.codes.as_ptr().wrapping_add(index / (8 / BITS))
    }
}

/// A code as a source.
pub(super) struct Decoded<C>(pub C);

impl<T: Lane, C: Code<T>> Source<T> for Decoded<C> {
    fn fill(&self, window: Window, out: MatrixMut<T>) {
        assert!(window.fits(self.0.len()) && window.shape == out.shape());
        if window.has_dense_rows() && self.0.has_spans(window) {
            dispatch(Fill { code: self.0, window, out });
        } else {
            fill_by_runs(window, out, &|start, out| self.0.decode(start, out));
        }
    }

    fn values(&self) -> Values {
        Values::Exact
    }

    fn ahead(&self, window: Window) -> Ahead {
        self.0.ahead(window)
    }

    fn add_thin(&self, form: Thin, left: Matrix<T>, lines: Window, out: MatrixMut<T>) {
        if self.0.has_spans(lines) {
            add_decoded(form, left, (self.0, lines), out);
        } else {
            add_filled(form, left, (self, lines), out);
        }
    }
}

/// Fills a block with one call of `decode` for each run of consecutive values.
pub(crate) fn fill_by_runs<T>(window: Window, mut out: MatrixMut<T>, decode: &dyn Fn(usize, &mut [T])) {
    let run = if window.has_dense_rows() { window.shape[1].max(1) } else { 1 };
    for row in 0..window.shape[0] {
        for (index, out) in out.row(row).chunks_mut(run).enumerate() {
            decode(window.offset(row, index * run), out);
        }
    }
}

struct Fill<'a, T, C> {
    code: C,
    window: Window,
    out: MatrixMut<'a, T>,
}

impl<T: Lane, C: Code<T>> Kernel for Fill<'_, T, C> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(mut self, simd: S) {
        let (lanes, vectors) = (T::lanes::<S>(), span_vectors::<S, T>());
        for row in 0..self.window.shape[0] {
            let (mut start, mut spans) =
                (self.window.offset(row, 0), self.out.row(row).chunks_exact_mut(vectors * lanes));
            for span in &mut spans {
                for index in 0..vectors {
                    // SAFETY: the window fits the code and has spans, and the vector lies in `span`.
                    unsafe {
                        let vector = self.code.vector(simd, start, index);
                        span.as_mut_ptr().cast::<T::Vector<S>>().add(index).write_unaligned(vector);
                    }
                }
                start += vectors * lanes;
            }
            if let rest @ [_, ..] = spans.into_remainder() {
                self.code.decode(start, rest);
            }
        }
    }
}

/// Lends the source of a view whose dtype is narrower than `T`. Unsigned integers are read as signed
/// ones, which changes nothing in a result that wraps to their width.
fn with_source<T: Lane, R>(view: &AnyView, lend: impl FnOnce(&dyn Source<T>) -> R) -> R {
    let bytes = view.bytes();
    let source: &dyn Source<T> = match view.dtype().size() {
        _ if const { size_of::<T>() != 4 } => unreachable!("only 32-bit sums have narrower operands"),
        _ if const { T::DTYPE.is_float() } => match view.dtype() {
            DType::F16 => &Decoded(Narrow::<f16>(cast_bytes(bytes))),
            _ => &Decoded(Narrow::<bf16>(cast_bytes(bytes))),
        },
        1 => &Decoded(Narrow::<i8>(cast_bytes(bytes))),
        _ => &Decoded(Narrow::<i16>(cast_bytes(bytes))),
    };
    lend(source)
}

impl<T: Lane> Source<T> for AnyView<'_> {
    fn fill(&self, window: Window, out: MatrixMut<T>) {
        with_source(self, |source| source.fill(window, out));
    }

    fn values(&self) -> Values {
        match self.dtype() {
            DType::I8 | DType::U8 => Values::Within(DType::I8),
            DType::I16 | DType::U16 => Values::Within(DType::I16),
            DType::BF16 => Values::Within(DType::BF16),
            _ => Values::Exact,
        }
    }

    fn ahead(&self, window: Window) -> Ahead {
        with_source::<T, _>(self, |source| source.ahead(window))
    }

    fn add_thin(&self, form: Thin, left: Matrix<T>, lines: Window, out: MatrixMut<T>) {
        with_source(self, |source| source.add_thin(form, left, lines, out));
    }
}

impl Source<f32> for Quantized<'_> {
    fn fill(&self, window: Window, out: MatrixMut<f32>) {
        match self.width {
            Width::Eight => Decoded(Scaled::<8>::new(*self)).fill(window, out),
            Width::Four => Decoded(Scaled::<4>::new(*self)).fill(window, out),
            Width::Two => fill_by_runs(window, out, &|start, out| self.dequantize(start, out)),
        }
    }

    fn ahead(&self, window: Window) -> Ahead {
        let bits = self.width as usize;
        Ahead::new(self.codes.as_ptr().wrapping_add(window.origin.wrapping_mul(bits) / 8), bits, window)
    }

    fn add_thin(&self, form: Thin, left: Matrix<f32>, lines: Window, out: MatrixMut<f32>) {
        match self.width {
            Width::Eight => Decoded(Scaled::<8>::new(*self)).add_thin(form, left, lines, out),
            Width::Four => Decoded(Scaled::<4>::new(*self)).add_thin(form, left, lines, out),
            Width::Two => add_filled(form, left, (self, lines), out),
        }
    }
}
