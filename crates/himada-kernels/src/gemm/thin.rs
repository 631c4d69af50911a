//! Products with so few rows that the right operand is read once, at the speed of memory.
//!
//! It is read in the order in which it is stored, as lines, and decoded in registers.

use bytemuck::Zeroable;

use super::code::{Code, Plain, SPAN, span_vectors};
use super::matrix::{Matrix, MatrixMut, Window, chunks};
use super::source::Source;
use crate::scratch::Scratch;
use crate::simd::{Kernel, Lane, Tier, dispatch, prefetch_run};

/// What the right operand's lines are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Thin {
    /// Its columns: each output is a dot product.
    Dots,
    /// Its rows: the output is their weighted sum.
    Sums,
}

/// The lines that dot products read side by side.
const DOT_LINES: usize = 4;
/// The lines that are summed before the sum is added to the output.
const SUM_LINES: usize = 8;

/// Lines of fewer bytes than this are fetched by hand, which gains up to 2x on Zen 3. The hardware follows
/// longer ones by itself, and loses 10% to the help.
const LONG_LINE: usize = 4096;

/// `out += left · right`. The left operand and the `lines` of `code` have dense rows that are not empty,
/// and the code has spans there.
pub(super) fn add_decoded<T: Lane, C: Code<T>>(
    form: Thin,
    left: Matrix<T>,
    (code, lines): (C, Window),
    out: MatrixMut<T>,
) {
    let right = if form == Thin::Dots { lines.transposed() } else { lines };
    assert!(left.shape() == [out.shape()[0], right.shape[0]] && right.shape[1] == out.shape()[1]);
    assert!(
        left.window().has_dense_rows() && lines.has_dense_rows() && lines.fits(code.len()) && code.has_spans(lines)
    );
    dispatch(Product { form, left, code, lines, out });
}

/// The same, with the same bits, for a source that can only fill blocks.
pub(super) fn add_filled<T: Lane, S: Source<T> + ?Sized>(
    form: Thin,
    left: Matrix<T>,
    (source, lines): (&S, Window),
    mut out: MatrixMut<T>,
) {
    let ([count, len], rows) = (lines.shape, out.shape()[0]);
    let mut scratch = Scratch::new(SUM_LINES * len);
    for some in chunks(count, SUM_LINES) {
        let block = Window::row_major([some.len(), len], len);
        source.fill(lines.block(some.clone(), 0..len), MatrixMut::row_major(&mut scratch, block.shape, len));
        match form {
            Thin::Dots => add_decoded(form, left, (Plain(&scratch), block), out.block(0..rows, some)),
            Thin::Sums => add_decoded(form, left.block(0..rows, some), (Plain(&scratch), block), out.reborrow()),
        }
    }
}

struct Product<'a, T, C> {
    form: Thin,
    left: Matrix<'a, T>,
    code: C,
    lines: Window,
    out: MatrixMut<'a, T>,
}

impl<T: Lane, C: Code<T>> Kernel for Product<'_, T, C> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        let Self { form, left, code, lines, mut out } = self;
        let at_once = if form == Thin::Dots { DOT_LINES } else { SUM_LINES };
        let ahead = if lines.shape[1] * C::BITS / 8 < LONG_LINE { at_once } else { 0 };
        for some in chunks(lines.shape[0], at_once) {
            let lines = Lines { code, start: lines.offset(some.start, 0), stride: lines.strides[0], ahead };
            for row in 0..left.shape()[0] {
                let (left, out) = (left.row(row), out.row(row));
                // SAFETY: these lines lie in the window that `add_decoded` checked.
                unsafe {
                    match form {
                        Thin::Sums => lines.add_sum(simd, &left[some.clone()], out),
                        Thin::Dots if some.len() == DOT_LINES => {
                            lines.add_dots::<S, T, DOT_LINES>(simd, left, &mut out[some.clone()])
                        }
                        Thin::Dots => {
                            for (index, out) in out[some.clone()].chunks_mut(1).enumerate() {
                                Lines { start: lines.at(index, 0), ..lines }.add_dots::<S, T, 1>(simd, left, out);
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Evenly spaced lines of a code.
///
/// # Safety of the methods
/// The lines that they read must lie in the code, which must have spans there.
#[derive(Clone, Copy)]
struct Lines<C> {
    code: C,
    start: usize,
    stride: isize,
    /// How many lines ahead to fetch.
    ahead: usize,
}

impl<C> Lines<C> {
    #[inline(always)]
    fn at(&self, line: usize, position: usize) -> usize {
        self.start.wrapping_add_signed(self.stride.wrapping_mul(line as isize)).wrapping_add(position)
    }

    /// Asks for a span of a line that will be read after these.
    #[inline(always)]
    fn fetch<T: Lane>(&self, line: usize, position: usize, len: usize)
    where
        C: Code<T>,
    {
        let address = self.code.address(self.at(line + self.ahead, position));
        prefetch_run(address, (len * C::BITS).div_ceil(8));
    }

    /// Adds to each of the `N` outputs the dot product of `left` and one line.
    #[inline(always)]
    unsafe fn add_dots<S: Tier, T: Lane, const N: usize>(&self, simd: S, left: &[T], out: &mut [T])
    where
        C: Code<T>,
    {
        let (lanes, vectors) = (T::lanes::<S>(), span_vectors::<S, T>());
        let (span, whole) = (vectors * lanes, left.len() - left.len() % (vectors * lanes));
        // Four sums in all: a single line takes turns among them.
        let mut sums = [T::Vector::<S>::zeroed(); DOT_LINES];
        for start in (0..whole).step_by(span) {
            (0..N).for_each(|line| self.fetch(line, start, span));
            for index in 0..vectors {
                // SAFETY: the vector ends within `left`, and the lines are as long.
                unsafe { self.add_products::<S, T, N>(simd, left, [start, index], &mut sums) };
            }
        }
        for index in 0..vectors {
            if whole + (index + 1) * lanes <= left.len() {
                // SAFETY: the vector ends within `left`, and the lines are as long.
                unsafe { self.add_products::<S, T, N>(simd, left, [whole, index], &mut sums) };
            }
        }
        if N == 1 {
            sums[0] = T::add(simd, T::add(simd, sums[0], sums[1]), T::add(simd, sums[2], sums[3]));
        }
        for line in 0..N {
            out[line] = out[line].plus(T::total(simd, sums[line]));
        }
        if let (done, rest @ [_, ..]) = left.split_at(left.len() - left.len() % lanes) {
            for (line, out) in out.iter_mut().enumerate() {
                let values = &mut [T::default(); SPAN][..rest.len()];
                self.code.decode(self.at(line, done.len()), values);
                *out = out.plus(rest.iter().zip(values).fold(T::default(), |sum, (a, b)| sum.plus(a.times(*b))));
            }
        }
    }

    /// Adds the products of one vector of `left` with the same one of `N` lines.
    #[inline(always)]
    unsafe fn add_products<S: Tier, T: Lane, const N: usize>(
        &self,
        simd: S,
        left: &[T],
        [span, index]: [usize; 2],
        sums: &mut [T::Vector<S>; DOT_LINES],
    ) where
        C: Code<T>,
    {
        for line in 0..N {
            let sum = &mut sums[(index * N + line) % DOT_LINES];
            // SAFETY: the caller's promise.
            let (a, b) =
                unsafe { (Plain(left).vector(simd, span, index), self.code.vector(simd, self.at(line, span), index)) };
            *sum = T::mul_add(simd, a, b, *sum);
        }
    }

    /// Adds to `out` the sum of a line for each of `weights`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn add_sum<S: Tier, T: Lane>(&self, simd: S, weights: &[T], out: &mut [T])
    where
        C: Code<T>,
    {
        let (vectors, span) = (span_vectors::<S, T>(), span_vectors::<S, T>() * T::lanes::<S>());
        let (mut start, mut spans) = (0, out.chunks_exact_mut(span));
        for out in &mut spans {
            let mut sums = [T::Vector::<S>::zeroed(); 4];
            // SAFETY: every vector ends within the output, and the lines are as long.
            unsafe {
                for (line, weight) in weights.iter().enumerate() {
                    self.fetch(line, start, span);
                    for index in 0..vectors {
                        let values = self.code.vector(simd, self.at(line, start), index);
                        sums[index] = T::mul_add(simd, weight.splat(simd), values, sums[index]);
                    }
                }
                for index in 0..vectors {
                    let target = out.as_mut_ptr().cast::<T::Vector<S>>().add(index);
                    target.write_unaligned(T::add(simd, target.read_unaligned(), sums[index]));
                }
            }
            start += span;
        }
        if let rest @ [_, ..] = spans.into_remainder() {
            let (mut sums, mut values) = ([T::default(); SPAN], [T::default(); SPAN]);
            for (line, weight) in weights.iter().enumerate() {
                self.code.decode(self.at(line, start), &mut values[..rest.len()]);
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.plus(weight.times(value)));
            }
            rest.iter_mut().zip(sums).for_each(|(out, sum)| *out = out.plus(sum));
        }
    }
}
