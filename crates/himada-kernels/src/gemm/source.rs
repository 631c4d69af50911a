//! Where the engine's operands come from: a slice that is read in place, or a [`Source`] that makes
//! each block when it is needed.

use std::ops::Range;

use super::ahead::Ahead;
use super::code::{Code, Plain};
use super::matrix::{Matrix, MatrixMut, Window, chunks};
use super::pack::copy;
use super::thin::{Thin, add_decoded, add_filled};
use crate::scratch::Scratch;
use crate::simd::{LINE, Lane};
use crate::view::cast_bytes;
use crate::{AnyView, DType, Layout};

/// Stands in for a slice that is never stored as `T`: narrower elements, quantized weights, the patches of an image.
pub(crate) trait Source<T: Lane>: Sync {
    /// Writes the elements at `window` of the imagined slice to `out`, which has the window's shape.
    ///
    /// The window is a block of the last two axes of the operand's layout, turned so that its rows run
    /// along the axis with stride 1, if just one has.
    fn fill(&self, window: Window, out: MatrixMut<T>);

    /// What the engine may assume of the values.
    fn values(&self) -> Values {
        Values::Ordinary
    }

    /// The memory that filling `window` will read, if the source cares to say.
    fn ahead(&self, _: Window) -> Ahead {
        Ahead::default()
    }

    /// `out += left · right`, where the rows of `lines`, which are dense, are the right operand's lines.
    /// A source that can decode in registers does better than this.
    fn add_thin(&self, form: Thin, left: Matrix<T>, lines: Window, out: MatrixMut<T>) {
        add_filled(form, left, (self, lines), out);
    }
}

/// What decides whether an operand can go through the tiles for narrow values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Values {
    /// They may be rounded as the configured precision allows.
    Ordinary,
    /// They must not be rounded.
    Exact,
    /// Each is a value of this narrower type.
    Within(DType),
}

/// The storage that an operand's layout indexes.
#[derive(Clone, Copy)]
pub(crate) enum Storage<'a, T: Lane> {
    Slice(&'a [T]),
    Source(&'a dyn Source<T>),
}

/// A batch of matrices: the last two axes of `layout` are a matrix, and the others broadcast.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a, T: Lane> {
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
pub(crate) struct Operand<'a, T: Lane> {
    pub storage: Storage<'a, T>,
    pub window: Window,
}

impl<'a, T: Lane> From<Matrix<'a, T>> for Operand<'a, T> {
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

    #[inline]
    pub fn values(&self) -> Values {
        match self.storage {
            Storage::Slice(_) => Values::Ordinary,
            Storage::Source(source) => source.values(),
        }
    }

    /// The memory that reading the matrix will touch.
    #[inline]
    pub fn ahead(&self) -> Ahead {
        match self.storage {
            Storage::Slice(data) => Plain(data).ahead(self.window),
            Storage::Source(source) => source.ahead(self.window),
        }
    }

    /// `out += left · self`, for a matrix whose lines in that form are dense.
    pub fn add_thin(self, form: Thin, left: Matrix<T>, out: MatrixMut<T>) {
        let lines = if form == Thin::Dots { self.window.transposed() } else { self.window };
        match self.storage {
            Storage::Slice(data) => add_decoded(form, left, (Plain(data), lines), out),
            Storage::Source(source) => source.add_thin(form, left, lines, out),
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
        let line = LINE / size_of::<T>();
        let (shape, stride) = (self.shape(), (self.shape()[1].div_ceil(line) | 1) * line);
        scratch.resize(shape[0] * stride);
        self.copy_to(MatrixMut::row_major(scratch, shape, stride));
        Matrix::row_major(scratch, shape, stride)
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
