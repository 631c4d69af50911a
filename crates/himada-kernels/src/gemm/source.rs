//! Where the engine's operands come from: a slice that is read in place, or a [`Source`] that makes
//! each block when it is needed.

use std::ops::Range;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::matrix::{Matrix, MatrixMut, Window, chunks};
use super::pack::copy;
use super::scratch::Scratch;
use crate::simd::{Lane, vectorized};
use crate::view::cast_bytes;
use crate::{AnyView, DType, Element, Layout, with_element};

/// Stands in for a slice that is never stored as `T`: narrower elements, quantized weights, the patches of an image.
pub(crate) trait Source<T>: Sync {
    /// Writes the elements at `window` of the imagined slice to `out`, which has the window's shape.
    ///
    /// The window is a block of the last two axes of the operand's layout, turned so that its rows run
    /// along the axis with stride 1, if just one has.
    fn fill(&self, window: Window, out: MatrixMut<T>);
}

/// The storage that an operand's layout indexes.
#[derive(Clone, Copy)]
pub(crate) enum Storage<'a, T> {
    Slice(&'a [T]),
    Source(&'a dyn Source<T>),
}

/// A batch of matrices: the last two axes of `layout` are a matrix, and the others broadcast.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a, T> {
    pub storage: Storage<'a, T>,
    pub layout: &'a Layout,
}

impl<'a, T: Lane> Input<'a, T> {
    /// The elements of `view`, whose dtype is computed in `T`.
    pub fn of(view: &'a AnyView<'a>) -> Self {
        let in_place = view.dtype().size() == size_of::<T>();
        let storage = if in_place { Storage::Slice(cast_bytes(view.bytes())) } else { Storage::Source(view) };
        Self { storage, layout: view.layout() }
    }
}

/// One matrix of an input, or a block of one.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a, T> {
    pub storage: Storage<'a, T>,
    pub window: Window,
}

impl<'a, T: Copy> From<Matrix<'a, T>> for Operand<'a, T> {
    #[inline]
    fn from(matrix: Matrix<'a, T>) -> Self {
        Self { storage: Storage::Slice(matrix.data()), window: matrix.window() }
    }
}

/// A source fills about this many elements at a time for a copy, so that they are still in L1 when they are moved.
const STRIP: usize = 4096;

impl<'a, T: Lane> Operand<'a, T> {
    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        self.window.shape
    }

    #[inline]
    pub fn transposed(self) -> Self {
        Self { window: self.window.transposed(), ..self }
    }

    #[inline]
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self { window: self.window.block(rows, columns), ..self }
    }

    /// The matrix, if it can be read in place.
    #[inline]
    pub fn stored(&self) -> Option<Matrix<'a, T>> {
        match self.storage {
            Storage::Slice(data) => Some(Matrix::new(data, self.window)),
            Storage::Source(_) => None,
        }
    }

    /// Whether a source makes this matrix column by column.
    fn is_made_by_columns(&self) -> bool {
        let Window { shape, strides, .. } = self.window;
        strides[0] == 1 && (strides[1] != 1 || shape[0] > shape[1])
    }

    /// Calls `visit` with blocks that cover the matrix, and the row and column where each starts. Those
    /// columns are multiples of `column_step`.
    pub fn for_blocks(self, column_step: usize, visit: &mut dyn FnMut([usize; 2], Matrix<T>)) {
        let source = match self.storage {
            _ if self.window.len() == 0 => return,
            Storage::Slice(data) => return visit([0, 0], Matrix::new(data, self.window)),
            Storage::Source(source) => source,
        };
        let by_columns = self.is_made_by_columns();
        let (window, step) = if by_columns { (self.window.transposed(), column_step) } else { (self.window, 1) };
        let [lines, len] = window.shape;
        let strip = (STRIP / len).max(1).next_multiple_of(step.max(crate::simd::SQUARE)).min(lines);
        let mut scratch = Scratch::new(strip * len);
        for lines in chunks(lines, strip) {
            let (start, shape) = (lines.start, [lines.len(), len]);
            source.fill(window.block(lines, 0..len), MatrixMut::row_major(&mut scratch, shape, len));
            let block = Matrix::row_major(&scratch, shape, len);
            if by_columns { visit([0, start], block.transposed()) } else { visit([start, 0], block) }
        }
    }

    /// Writes the matrix to `out`, which has its shape.
    pub fn copy_to(self, mut out: MatrixMut<T>) {
        match self.storage {
            Storage::Source(source) if !self.is_made_by_columns() && self.window.len() > 0 => {
                source.fill(self.window, out)
            }
            _ => self.for_blocks(1, &mut |[row, column], block| {
                let [rows, columns] = block.shape();
                copy(block, out.block(row..row + rows, column..column + columns));
            }),
        }
    }

    /// The matrix with dense rows: in place, or copied to `scratch`.
    pub fn with_dense_rows<'b>(self, scratch: &'b mut Scratch<T>) -> Matrix<'b, T>
    where
        'a: 'b,
    {
        if let Some(matrix) = self.stored().filter(|_| self.window.has_dense_rows()) {
            return matrix;
        }
        // An odd number of cache lines spreads the rows over all the sets of a cache.
        let line = 64 / size_of::<T>();
        let (shape, stride) = (self.shape(), (self.shape()[1].div_ceil(line) | 1) * line);
        scratch.resize(shape[0] * stride);
        self.copy_to(MatrixMut::row_major(scratch, shape, stride));
        Matrix::row_major(scratch, shape, stride)
    }
}

/// A view of a dtype narrower than `T` is widened as it is read.
impl<T: Lane> Source<T> for AnyView<'_> {
    fn fill(&self, window: Window, mut out: MatrixMut<T>) {
        with_element!(self.dtype(), E => if const { is_widened::<E, T>() } {
            let matrix = Matrix::<E>::new(cast_bytes(self.bytes()), window);
            for row in 0..window.shape[0] {
                if window.has_dense_rows() {
                    convert(matrix.row(row), out.row(row));
                } else {
                    (0..).zip(out.row(row)).for_each(|(column, value)| *value = matrix.get(row, column).cast());
                }
            }
        } else {
            unreachable!("{} is not widened to {}", self.dtype(), T::DTYPE)
        })
    }
}

/// The type that products of `dtype` are summed in. Wrapping makes signedness irrelevant.
pub(super) const fn summed_in(dtype: DType) -> DType {
    match dtype {
        DType::F64 => DType::F64,
        DType::I64 | DType::U64 => DType::I64,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I32,
    }
}

/// Whether `E` is narrower than `T`, and summed in it.
pub(super) const fn is_widened<E: Element, T: Lane>() -> bool {
    size_of::<E>() < size_of::<T>() && summed_in(E::DTYPE) as u8 == T::DTYPE as u8
}

/// Converts between a narrow type and the type that it is summed in, either way.
pub(super) fn convert<A: Element, B: Element>(from: &[A], to: &mut [B]) {
    use bytemuck::{cast_slice, cast_slice_mut};
    match (A::DTYPE, B::DTYPE) {
        (DType::F16, DType::F32) => cast_slice::<A, f16>(from).convert_to_f32_slice(cast_slice_mut(to)),
        (DType::F32, DType::F16) => cast_slice_mut::<B, f16>(to).convert_from_f32_slice(cast_slice(from)),
        _ => vectorized(
            #[inline(always)]
            || {
                for (to, &from) in to.iter_mut().zip(from) {
                    *to = match (A::DTYPE, B::DTYPE) {
                        (DType::BF16, DType::F32) => bytemuck::cast(u32::from(bytemuck::cast::<A, u16>(from)) << 16),
                        (DType::F32, DType::BF16) => bytemuck::cast(bf16::from_f32(bytemuck::cast(from))),
                        _ => from.cast(),
                    };
                }
            },
        ),
    }
}
