//! How each product is summed, and the constants behind those choices.
//!
//! What fixes the order of a sum ([`Method`], [`depth_parts`]) depends on the operands and the machine,
//! never on the thread count. Only the cut of the output into tasks ([`Grid`](super::grid::Grid)) does.

use std::ops::Range;

use himada_core::Precision;

use super::blocking::Blocking;
use super::code::SPAN;
use super::matrix::Window;
use super::source::{Operand, Values};
use super::thin::Thin;
use super::tile::{HEIGHT, TileShape};
use crate::DType;
use crate::simd::{Lane, SQUARE, group_size};
use crate::threads::share;

/// The rows that are copied, multiplied and finished together: whole tiles, and whole cache lines of f32.
pub(super) const ROW_BLOCK: usize = 48;
/// The vector multiply-adds beside which setting up a block of rows, at some 500 cycles, is small.
const BLOCK_STEPS: usize = 16 << 10;
/// The elements that an epilogue gets at once, so that setting it up is noise. They are still in L2.
pub(super) const FINISHED_LEN: usize = 32 << 10;
/// The most blocks of depth that are added one after another. Longer sums are halved.
pub(super) const RUN: usize = 64;
/// The depth of blocks whose cost lies in reading them: shallow blocks are wide, so a left operand is
/// transposed less often and a right one is read in longer runs. On Zen 3, 128 to 256 do equally well.
const SHALLOW_DEPTH: usize = 192;
/// The rows over which the next block of the right operand is fetched. With no more than these, both
/// blocks are in L2 all the time.
pub(super) const FETCHING_ROWS: usize = 384;
/// The elements that such a block should have. On Zen 3, half as many cost 2 to 7%, in copies of the left operand.
const FETCHED_LEN: usize = 64 << 10;
/// The depth of blocks for a single strip, so that a large right operand is read nearly in memory order.
const STREAMED_DEPTH: usize = 16;
/// The least rows, columns and depth for which grouping the operands saves more than it costs: it takes
/// about a third of a cycle for each element, and saves at least a 64th of a cycle for each product.
const GROUPED_SIDE: usize = 48;
/// The most elements in a right operand that surely stays in L1 without packing.
const SMALL_RIGHT: usize = 4096;
/// The least depth worth a task and a partial output of its own: adding that up then costs under 1%.
const PART_DEPTH: usize = 1024;
/// The most elements in all the partial outputs of a product.
const PARTS_LEN: usize = 1 << 17;

/// How the products are arranged in vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// Register tiles on blocks that stay in cache.
    Blocked,
    /// The same, with groups of this many narrow values in each lane.
    Grouped(usize),
    /// No tiles: a few rows, for which the right operand is read once.
    Thin(Thin),
    /// No tiles: a row at a time without its zeros, in the order of [`Blocked`](Self::Blocked).
    Sparse,
    /// [`Blocked`](Self::Blocked), without the zeros at the ends of the left operand's rows.
    Banded,
}

/// How one product is computed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Method {
    pub form: Form,
    pub tile: TileShape,
    pub depth_block: usize,
    pub column_block: usize,
    pub l1: usize,
}

/// The size of the fewest equal blocks of at most about `limit` that cover `len`, in whole `unit`s.
#[inline]
fn even_block(len: usize, limit: usize, unit: usize) -> usize {
    if len <= limit { limit } else { len.div_ceil(len.div_ceil(limit)).next_multiple_of(unit) }
}

impl Method {
    pub fn choose<T: Lane>(operands: [Operand<T>; 2], precision: Precision, blocking: Blocking) -> Self {
        let [left, right] = operands.map(|operand| operand.window);
        let (tile, [l1, l2]) = (TileShape::of::<T>(), blocking.caches().map(|bytes| bytes / size_of::<T>()));
        let (rows, [depth, columns]) = (left.shape[0], right.shape);
        let method = |form, depth_limit: usize, column_limit: &dyn Fn(usize) -> usize| {
            let depth_block = even_block(depth, depth_limit, depth_limit.min(SPAN));
            let column_limit = column_limit(depth_block.min(depth)).next_multiple_of(tile.width.max(SPAN));
            Self {
                form,
                tile,
                depth_block,
                column_block: even_block(
                    columns,
                    column_limit,
                    if rows <= HEIGHT { tile.width.max(SPAN) } else { tile.width },
                ),
                l1,
            }
        };
        if suits_dots(rows, right, tile) {
            method(Form::Thin(Thin::Dots), l1 / 2, &|_| l1 / 8)
        } else if rows <= 2 && right.strides[1] == 1 && columns >= SPAN {
            method(Form::Thin(Thin::Sums), 2 * STREAMED_DEPTH, &|_| l1 / 2)
        } else if rows <= HEIGHT && right.has_dense_rows() && right.len() > l1 && columns > 4 * tile.width {
            method(Form::Blocked, STREAMED_DEPTH, &|_| l1 / 2 / rows.max(1))
        } else if let group @ 2.. = group_for(operands, precision) {
            method(Form::Grouped(group), l1 * 3 / 8 / HEIGHT, &|depth| l2 / 2 * group / depth.max(64))
        } else if let Some(depth_limit) = depth_within_l1(left, right, l1) {
            method(Form::Blocked, depth_limit, &|_| columns.max(1))
        } else if rows <= FETCHING_ROWS && right.has_dense_rows() && right.len() > l2 / 2 {
            // This block and the next share half of L2, or all of a small one.
            method(Form::Blocked, SHALLOW_DEPTH, &|depth| (l2 / 4).max(FETCHED_LEN.min(l2 / 2)) / depth.max(64))
        } else {
            // A strip of the left operand takes three eighths of L1, and the panels half of L2.
            let depth_limit = if left.has_dense_rows() { l1 * 3 / 8 / HEIGHT } else { SHALLOW_DEPTH };
            method(Form::Blocked, depth_limit, &|depth| l2 / 2 / depth.max(64))
        }
    }

    /// The method for a [small](is_small) product.
    pub fn one_block<T: Lane>() -> Self {
        let (tile, l1) = (TileShape::of::<T>(), SMALL_RIGHT);
        Self { form: Form::Blocked, tile, depth_block: SHALLOW_DEPTH, column_block: SHALLOW_DEPTH, l1 }
    }

    /// The rows to multiply at a time with a block of the right operand: more, if it is so small that the
    /// set-up would show and they need no copy.
    pub fn row_block<T: Lane>(&self, left: Operand<T>, [depth, columns]: [usize; 2]) -> usize {
        let steps = ROW_BLOCK * depth.max(4) * columns.div_ceil(self.tile.lanes);
        let is_in_place = left.stored().is_some() && left.window.has_dense_rows();
        ROW_BLOCK * if is_in_place { (BLOCK_STEPS / steps).max(1) } else { 1 }
    }

    /// Whether a block of the right operand is better not packed for so many rows.
    pub fn reads_right_in_place(&self, rows: usize, right: Window) -> bool {
        let span = right.shape[0].saturating_mul(right.strides[0].unsigned_abs());
        rows <= 2 * HEIGHT || span <= self.l1 || right.strides[0].unsigned_abs() <= self.tile.width
    }

    /// Whether a block of the right operand that is not in cache is better packed in storage order, before any tile runs.
    /// So few rows cannot hide a walk down its columns: on Zen 3, a recurrent network gains 2 to 6%.
    pub fn packs_right_by_rows(&self, rows: usize, right: Window) -> bool {
        2 * rows < 3 * ROW_BLOCK && right.has_dense_rows()
    }

    /// Whether a block that a source makes is better read as it is made, row after row, than packed.
    pub fn reads_right_as_made(&self, rows: usize, right: Window) -> bool {
        rows <= ROW_BLOCK && right.strides[1] == 1
    }

    /// Whether so many rows of the output are added to so often that they should be kept in scratch space.
    /// Anywhere near another task's output, each pass would trade cache lines with its prefetches.
    pub fn sums_apart(&self, rows: usize, depth: usize) -> bool {
        rows <= HEIGHT && depth > 4 * self.depth_block
    }

    /// Whether a block of the left operand is better not copied for so many columns, if its rows are not dense.
    pub fn reads_left_in_place(&self, left: Window, columns: usize) -> bool {
        let span = left.shape[1].saturating_mul(left.strides[1].unsigned_abs());
        columns <= self.tile.width || span <= 2 * self.l1
    }

    /// About the cycles that a product takes: two vector multiply-adds a cycle, and the operands' traffic.
    pub fn cost(&self, [rows, columns, depth]: [usize; 3]) -> usize {
        let arithmetic = (rows * columns.div_ceil(self.tile.lanes)).saturating_mul(depth) / 2;
        arithmetic.saturating_add((rows + columns).saturating_mul(depth) / 4).saturating_add(rows * columns / 4)
    }
}

/// The values that each lane multiplies at once.
fn group_for<T: Lane>([left, right]: [Operand<T>; 2], precision: Precision) -> usize {
    let narrow = |operand: Operand<T>| match operand.values() {
        Values::Within(dtype) => dtype,
        Values::Ordinary if T::DTYPE == DType::F32 && precision == Precision::Bf16 => DType::BF16,
        _ => T::DTYPE,
    };
    // With few rows, the right operand must be large enough for its smaller panels to make up for grouping it.
    let pays = left.shape().into_iter().chain(right.shape()).all(|size| size >= GROUPED_SIDE)
        && (left.shape()[0] >= 2 * GROUPED_SIDE || right.window.len() >= PARTS_LEN);
    if pays && narrow(left) == narrow(right) { group_size(narrow(left)) } else { 1 }
}

/// The depth at which blocks of both operands fill three quarters of L1, if the product is the weight gradient of a narrow
/// layer. Each element is then used only briefly, and on Zen 3 reading it from L2 costs 10 to 20%.
fn depth_within_l1(left: Window, right: Window, l1: usize) -> Option<usize> {
    let ([rows, depth], columns) = (left.shape, right.shape[1]);
    let is_gradient =
        depth >= PART_DEPTH && !left.has_dense_rows() && left.has_dense_columns() && right.has_dense_rows();
    let fitting = is_gradient.then(|| l1 * 3 / 4 / (rows + columns) / SQUARE * SQUARE)?;
    (fitting >= 3 * SQUARE).then_some(fitting.min(SHALLOW_DEPTH))
}

fn suits_dots(rows: usize, right: Window, tile: TileShape) -> bool {
    rows <= (tile.lanes / 2).max(1)
        && right.strides[0] == 1
        && right.shape[0] >= 2 * tile.lanes
        && (right.shape[1] < tile.lanes || !right.has_dense_rows())
}

/// Whether the tiles of a product are done before the lines that they write could come from memory, so that the
/// output has to be fetched a block ahead. A 1x1 convolution that widens an image gains up to a third.
#[inline]
pub(super) fn outruns_memory([rows, columns]: [usize; 2], depth: usize) -> bool {
    depth <= 64 && rows * columns >= FINISHED_LEN
}

/// Whether a product is one block for one thread, and so brief that no other [`Method`] could make up for its planning.
#[inline]
pub(super) fn is_small(left: Window, right: Window, tile: TileShape) -> bool {
    let ([rows, depth], columns) = (left.shape, right.shape[1]);
    let steps = rows * depth * columns.div_ceil(tile.lanes);
    rows <= 2 * ROW_BLOCK
        && (1..=SHALLOW_DEPTH).contains(&depth)
        && columns <= SHALLOW_DEPTH
        && right.len() <= SMALL_RIGHT
        && steps <= if columns < tile.lanes { SMALL_RIGHT } else { 16 * SMALL_RIGHT }
}

/// The cycles that an element of `window` takes to be copied to dense rows, if that takes `dense` from dense rows.
/// The prices are rounded from profiles on Zen 3.
pub(super) fn copy_price(window: Window, dense: f32) -> f32 {
    match (window.has_dense_rows(), window.has_dense_columns()) {
        (true, _) => dense,
        (_, true) if window.shape[0].min(window.shape[1]) >= SQUARE => dense + 0.3,
        _ => dense + 1.0,
    }
}

/// About the cycles that a product takes, if no zero is skipped.
pub(super) fn dense_cost(left: Window, right: Window, out: Window, tile: TileShape) -> f32 {
    let [rows, columns, depth] = [out.shape[0], out.shape[1], left.shape[1]].map(|size| size as f32);
    let staging = rows * columns * 2.0 * copy_price(out, 0.0);
    if suits_dots(out.shape[0], right, tile) {
        return staging + rows * columns * (depth / tile.lanes as f32 + 4.0) + rows * depth * copy_price(left, 0.0);
    }
    // A tile with few sums waits for the latency of each.
    let vectors = out.shape[1].div_ceil(tile.lanes) as f32;
    let arithmetic = depth * (rows * vectors / 2.0).max(rows * 0.7).max(2.0);
    let left_copies = (columns / 512.0).max(1.0);
    staging
        + arithmetic
        + depth * columns * copy_price(right, 0.15)
        + rows * depth * left_copies * copy_price(left, 0.0)
}

/// Whether the product is cheaper as `rightᵀ · leftᵀ`.
pub(super) fn prefers_transposed(left: Window, right: Window, out: Window, tile: TileShape) -> bool {
    dense_cost(right.transposed(), left.transposed(), out.transposed(), tile) < dense_cost(left, right, out, tile)
}

/// The parts, a power of two, that the depth is cut into.
pub(super) fn depth_parts(products: usize, rows: usize, right: Window) -> usize {
    let ([depth, columns], mut parts) = (right.shape, 1);
    let outputs = products * rows * columns;
    if depth >= 2 * PART_DEPTH {
        // Small outputs cannot be shared otherwise. Even the least needs some thousands of cycles in a part.
        parts = (depth / PART_DEPTH.max((1 << 15) / outputs)).min(PARTS_LEN / outputs).clamp(1, 64);
    }
    // The halves of a right operand that outweighs the output stay with the cores that have them from
    // the op before. Cores that share no cache gain up to 10%, and one core loses under 1%.
    let outweighs = depth >= (2 * rows).max(256) && right.len() >= PARTS_LEN / 2 && outputs <= 8 * PARTS_LEN;
    1 << parts.max(if products == 1 && right.has_dense_rows() && outweighs { 2 } else { 1 }).ilog2()
}

/// The `index`th of `parts` nearly equal ranges that cover `0..len` and start at multiples of `unit`.
pub(super) fn share_units(len: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    let units = share(len.div_ceil(unit), parts, index);
    len.min(units.start * unit)..len.min(units.end * unit)
}
