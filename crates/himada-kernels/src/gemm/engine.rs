//! A batch of products on all threads.
//!
//! A task computes one block of one output, over the whole depth or one part of it.
//! Tasks pack for themselves and never wait for each other.

use std::ops::Range;

use super::ahead::Ahead;
use super::batch::{BIAS, Batch, LEFT, OUT, RIGHT};
use super::blocking::Blocking;
use super::code::SPAN;
use super::grid::Grid;
use super::matrix::{Matrix, MatrixMut, Window, chunks};
use super::pack::{copy, pack, packed_len};
use super::plan::{Form, Method, ROW_BLOCK, depth_parts, is_small, prefers_transposed, share_units};
use super::serial::{Sequel, add};
use super::sink::{Epilogue, Sink};
use super::source::{Input, Operand, Storage, summed_in};
use super::strip::{Panels, Start, multiply_panels};
use super::tile::TileShape;
use super::{series, sparse};
use crate::memory::Buffer;
use crate::scratch::Scratch;
use crate::simd::Lane;
use crate::threads::{self, SharedSlice};
use crate::{AnyViewMut, DType, Error, Result};

/// The most rows of an output that are summed in scratch space before they are converted or transposed.
const STAGED_ROWS: usize = 8 * ROW_BLOCK;

/// `out = left · right + bias`, with the shape rules of [`matmul`](super::matmul). The output's dtype
/// is `T`, or one that is summed in it.
pub(crate) fn product<T: Lane>(
    left: Input<T>,
    right: Input<T>,
    bias: Option<Input<T>>,
    out: AnyViewMut,
    epilogue: Option<&dyn Epilogue>,
) -> Result<()> {
    product_blocked(Blocking::Planned, left, right, bias, out, epilogue)
}

pub(super) fn product_blocked<T: Lane>(
    blocking: Blocking,
    left: Input<T>,
    right: Input<T>,
    bias: Option<Input<T>>,
    out: AnyViewMut,
    epilogue: Option<&dyn Epilogue>,
) -> Result<()> {
    let dtype = out.dtype();
    if summed_in(dtype) != T::DTYPE {
        return Err(Error::DTypeMismatch(T::DTYPE, dtype));
    }
    let (bytes, layout) = out.into_parts();
    let batch = Batch::new(left.layout, right.layout, bias.map(|bias| bias.layout), &layout)?;
    if layout.is_empty() {
        return Ok(());
    }
    let sides = [left.storage, right.storage];
    let (bias, sink) = (bias.map(|bias| bias.storage), Sink { bytes: SharedSlice::new(bytes), dtype, epilogue });
    // SAFETY: the batch has the windows of a mutable view.
    unsafe { run_batch(blocking, batch, sides, bias, sink) }
}

/// Computes a batch that is not empty.
///
/// # Safety
/// The positions of its outputs must be distinct elements of the sink.
pub(super) unsafe fn run_batch<T: Lane>(
    blocking: Blocking,
    batch: Batch,
    sides: [Storage<T>; 2],
    bias: Option<Storage<T>>,
    sink: Sink,
) -> Result<()> {
    let [left, right, _, out] = batch.windows;
    if batch.axes.is_empty() && is_small(left, right, TileShape::of::<T>()) {
        return match multiply_small(sides, bias, &batch, &sink) {
            Some(()) => Ok(()),
            // One block gives the same bits, however the operands are stored.
            None => Engine { sides, bias, batch, method: Method::one_block::<T>(), sink }.run(1),
        };
    }
    let mut engine = Engine { sides, bias, batch, method: Method::one_block::<T>(), sink };
    if prefers_transposed(left, right, out, engine.method.tile) != (blocking == Blocking::Turned) {
        engine.transpose();
    }
    let (windows, count) = (&engine.batch.windows, engine.batch.len());
    engine.method = Method::choose(engine.operands(windows), himada_core::config().precision, blocking);
    // The order of the sums is fixed before any value is looked at.
    let parts = depth_parts(count, windows[OUT].shape[0], windows[RIGHT]);
    if const { matches!(T::DTYPE, DType::F32) }
        && let Some((method, is_turned)) =
            sparse::choose(&engine.method, engine.operands(windows), windows[OUT], count, bias.is_some())
    {
        engine.method = method;
        if is_turned {
            engine.transpose();
        }
    }
    engine.run(parts)
}

/// Hands a single small product straight to the tile, if its operands are stored as they are summed.
/// Planning would take longer than its arithmetic.
#[inline]
fn multiply_small<T: Lane>(sides: [Storage<T>; 2], bias: Option<Storage<T>>, batch: &Batch, sink: &Sink) -> Option<()> {
    let (windows, tile) = (&batch.windows, TileShape::of::<T>());
    let stored = |storage, index: usize| Operand { storage, window: windows[index] }.stored();
    let (left, right) = (stored(sides[LEFT], LEFT)?, stored(sides[RIGHT], RIGHT)?);
    let start = match bias {
        Some(bias) => Start::From(stored(bias, BIAS).filter(|_| windows[BIAS].has_dense_rows())?),
        None => Start::Zero,
    };
    // SAFETY: the only block of the only output.
    let (out, mut packed) = (unsafe { sink.in_place(windows[OUT]) }?, Scratch::default());
    let panels = Panels::in_place(right, tile).unwrap_or_else(|| {
        packed.resize(packed_len::<T>(right.shape()));
        pack(right.into(), &mut packed);
        Panels::packed(&packed, right.shape())
    });
    multiply_panels(left, panels, start, out);
    // SAFETY: as above.
    unsafe { sink.finish(windows[OUT]) };
    Some(())
}

struct Engine<'a, T: Lane> {
    sides: [Storage<'a, T>; 2],
    bias: Option<Storage<'a, T>>,
    batch: Batch,
    method: Method,
    sink: Sink<'a>,
}

impl<T: Lane> Engine<'_, T> {
    /// Turns each product into `rightᵀ · leftᵀ`.
    fn transpose(&mut self) {
        self.batch.transpose();
        self.sides.reverse();
    }

    /// Computes every product, with its depth cut into `parts`.
    fn run(&self, parts: usize) -> Result<()> {
        let (shape, depth) = (self.batch.windows[OUT].shape, self.batch.windows[LEFT].shape[1]);
        let (products, len) = (self.batch.len(), shape[0] * shape[1]);
        let cost = self.method.cost([shape[0], shape[1], depth]).saturating_mul(products);
        let threads = threads::count_for(cost);
        if threads == 1 && products * parts == 1 {
            // SAFETY: the only block of the only output.
            unsafe { self.compute(&self.batch.windows, shape.map(|size| 0..size), Default::default()) };
            return Ok(());
        }
        if let ([Storage::Slice(left), Storage::Slice(right)], None, Form::Blocked) =
            (self.sides, self.bias, self.method.form)
            && parts == 1
            && depth <= self.method.depth_block
            && series::suits(&self.batch, self.method.tile)
        {
            // SAFETY: a mutable view's positions are distinct.
            unsafe { series::run(&self.batch, [left, right], &self.sink, cost) };
            return Ok(());
        }
        let grid = Grid::new(&self.method, shape, depth / parts, products * parts, threads);
        if parts == 1 {
            let row_step = self.batch.windows[OUT].strides[0].unsigned_abs();
            let beside = self.batch.axes.last().filter(|axis| axis.strides[OUT].unsigned_abs() < row_step);
            grid.interleaving(beside.map_or(1, |axis| axis.size)).run(products, cost, &|product, block| {
                let next = (grid.len() == 1 && product + 1 < products).then(|| self.batch.windows(product + 1));
                let next = next.map_or_default(|next| self.operands(&next).map(|operand| operand.ahead()));
                // SAFETY: each task has one block of one output, and a mutable view's positions are distinct.
                unsafe { self.compute(&self.batch.windows(product), block, next) };
            });
            return Ok(());
        }

        let mut partials = Buffer::<T>::new(products * parts * len)?;
        let shared = SharedSlice::new(&mut partials);
        grid.run(products * parts, cost, &|partial, [rows, columns]| {
            let window = Window { origin: partial * len, ..Window::row_major(shape, shape[1]) };
            // SAFETY: each task has one block of one partial output.
            let out = unsafe { MatrixMut::from_raw(shared.as_ptr(), window.block(rows.clone(), columns.clone())) };
            let depths = share_units(depth, SPAN, parts, partial % parts);
            self.multiply(&self.batch.windows(partial / parts), [rows, columns, depths], out, Sequel::default());
        });
        for product in 0..products {
            threads::for_ranges(shape[0], parts * len, &|rows| {
                let elements = |part: usize| {
                    let start = (product * parts + part) * len;
                    // SAFETY: these rows of every part are this task's, and no part is borrowed twice at once.
                    unsafe { shared.slice_mut(start + rows.start * shape[1]..start + rows.end * shape[1]) }
                };
                for gap in (0..parts.ilog2()).map(|level| 1 << level) {
                    (0..parts).step_by(2 * gap).for_each(|part| add(elements(part), elements(part + gap)));
                }
                let window = self.batch.windows(product)[OUT].block(rows.clone(), 0..shape[1]);
                // SAFETY: these rows of the output are this task's.
                unsafe { self.sink.store(window, Matrix::row_major(elements(0), window.shape, shape[1])) };
            });
        }
        Ok(())
    }

    fn operands(&self, windows: &[Window; 4]) -> [Operand<'_, T>; 2] {
        [LEFT, RIGHT].map(|side| Operand { storage: self.sides[side], window: windows[side] })
    }

    /// Computes, stores and finishes one block of one output, and fetches the `next` operands meanwhile.
    ///
    /// # Safety
    /// The windows must be those of a product of the batch, and no other task may have the block.
    unsafe fn compute(&self, windows: &[Window; 4], [rows, columns]: [Range<usize>; 2], next: [Ahead; 2]) {
        let (window, depth) = (windows[OUT].block(rows.clone(), columns.clone()), windows[LEFT].shape[1]);
        // SAFETY: the caller's promise.
        if let Some(out) = unsafe { self.sink.in_place(window) } {
            // SAFETY: as above, and the engine is done with a block when it reports it.
            let finished =
                &|[rows, columns]: [Range<usize>; 2]| unsafe { self.sink.finish(window.block(rows, columns)) };
            return self.multiply(
                windows,
                [rows, columns, 0..depth],
                out,
                Sequel { finished: Some(finished), operands: next },
            );
        }
        let mut staged = Scratch::default();
        for part_columns in chunks(columns.len(), self.method.column_block) {
            for part_rows in chunks(rows.len(), STAGED_ROWS) {
                let shift = |part: &Range<usize>, by: usize| part.start + by..part.end + by;
                let ranges = [shift(&part_rows, rows.start), shift(&part_columns, columns.start), 0..depth];
                let window = window.block(part_rows, part_columns.clone());
                let (shape, stride) = (window.shape, window.shape[1]);
                staged.resize(window.len());
                self.multiply(windows, ranges, MatrixMut::row_major(&mut staged, shape, stride), Sequel::default());
                // SAFETY: the caller's promise.
                unsafe { self.sink.store(window, Matrix::row_major(&staged, shape, stride)) };
            }
        }
    }

    /// Sums the given rows, columns and depths of one product. The bias goes with the first depths.
    #[inline]
    fn multiply(&self, windows: &[Window; 4], ranges: [Range<usize>; 3], out: MatrixMut<T>, sequel: Sequel) {
        let [rows, columns, depths] = ranges;
        let start = match self.bias.filter(|_| depths.start == 0) {
            Some(storage) => {
                Start::From(Operand { storage, window: windows[BIAS].block(rows.clone(), columns.clone()) })
            }
            None => Start::Zero,
        };
        let [left, right] = self.operands(windows);
        let (left, right) = (left.block(rows, depths.clone()), right.block(depths, columns));
        if self.method.sums_apart(out.shape()[0], left.shape()[1]) {
            let (shape, mut sums) = (out.shape(), Scratch::new(out.shape()[0] * out.shape()[1]));
            self.method.multiply(
                left,
                right,
                start,
                MatrixMut::row_major(&mut sums, shape, shape[1]),
                Sequel::default(),
            );
            copy(Matrix::row_major(&sums, shape, shape[1]), out);
            sequel.finish(0..shape[0], 0..shape[1]);
        } else {
            self.method.multiply(left, right, start, out, sequel);
        }
    }
}
