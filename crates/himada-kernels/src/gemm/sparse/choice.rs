//! Whether a product has enough zeros to skip them, judged from a sample.

use super::band::{GROUP_ROWS, extent};
use super::{BLOCK_ROWS, Panels};
use crate::gemm::plan::{Form, Method, copy_price, dense_cost};
use crate::gemm::{MatrixMut, Operand, Window};
use crate::scratch::Scratch;
use crate::simd::Lane;

/// The fewest multiply-adds beside which looking for zeros costs under 2%.
const LEAST_PRODUCTS: usize = 1 << 21;
/// No sample is taken if skipping would not pay even with this share of factors.
const LEAST_DENSITY: f32 = 0.25;
/// The runs that are sampled, their length, and the runs after which an operand with no zero so far is left alone.
const RUNS: usize = 32;
const RUN_LEN: usize = 8;
const FIRST_RUNS: usize = 4;
/// The groups of rows that are trimmed on trial.
const BAND_GROUPS: usize = 3;
/// The columns of the output that are added to together: with the most rows, 1 MiB.
const BLOCK_COLUMNS: usize = 1024;

/// `tiled` without the zeros, if that is faster for `count` products like this one, and whether it is for their transposes.
///
/// A product with a bias is never [banded](Form::Banded): beside a bias of -0, the sign of a zero would depend on the threads.
pub(in crate::gemm) fn choose<T: Lane>(
    tiled: &Method,
    [left, right]: [Operand<T>; 2],
    out: Window,
    count: usize,
    has_bias: bool,
) -> Option<(Method, bool)> {
    let products = out.len().saturating_mul(left.shape()[1]).saturating_mul(count);
    if tiled.form != Form::Blocked || products < LEAST_PRODUCTS {
        return None;
    }
    let method = Method { form: Form::Sparse, column_block: BLOCK_COLUMNS, ..*tiled };
    let (mut best, mut least) = (None, dense_cost(left.window, right.window, out, tiled.tile));
    for ([left, right], out, is_turned) in
        [([left, right], out, false), ([right, left].map(Operand::transposed), out.transposed(), true)]
    {
        let windows = [left.window, right.window, out];
        if !has_bias
            && let Some(cost) = band_width(left, right).map(|width| band_cost(tiled, windows, width))
            && cost < least
        {
            (best, least) = (Some((Method { form: Form::Banded, ..*tiled }, is_turned)), cost);
        }
        let Some(cut) = Panels::new(&method, out.shape[1]) else { continue };
        let cost = |density| cost(&method, cut, windows, density);
        if cost(LEAST_DENSITY) < least
            && let Some(cost) = density(left).map(cost).filter(|&cost| cost < least)
        {
            (best, least) = (Some((method, is_turned)), cost);
        }
    }
    best
}

/// About the cycles that `method` takes, if this share of the left operand is not zero. The prices are from Zen 3 and Zen 5.
fn cost(method: &Method, cut: Panels, [left, right, out]: [Window; 3], density: f32) -> f32 {
    let [rows, columns, depth] = [out.shape[0], out.shape[1], left.shape[1]].map(|size| size as f32);
    let block = method.depth_block.min(left.shape[1]);
    let (vectors, layers) = ((cut.width / cut.lanes) as f32, left.shape[1].div_ceil(block) * block.div_ceil(cut.depth));
    // Two loads a cycle, unless the sums wait for each other. A row's last step is never foreseen.
    let row = density * depth * (vectors.max(7.0) + 1.0) * 0.55 + layers as f32 * (2.0 * vectors + 20.0);
    let copies = [out.shape[1].div_ceil(method.column_block), out.shape[0].div_ceil(BLOCK_ROWS)];
    rows * cut.count as f32 * row
        + rows * depth * copies[0] as f32 * copy_price(left, 0.4)
        + depth * columns * copies[1] as f32 * copy_price(right, 0.3)
        + rows * columns * 10.0 * copy_price(out, 0.0)
}

/// About the cycles that a product takes, if trimming leaves this share of the left operand.
fn band_cost(method: &Method, [left, right, out]: [Window; 3], width: f32) -> f32 {
    let [rows, depth] = left.shape.map(|size| size as f32);
    let skipped = (1.0 - width) * depth;
    let vectors = out.shape[1].div_ceil(method.tile.lanes) as f32;
    // Zeros are still read, each group of rows has its set-up, and the right operand is checked.
    dense_cost(left, right, out, method.tile) - rows * (skipped * (vectors / 2.0 - 0.2) - 45.0)
        + right.len() as f32 * 0.2
}

/// About the share of the left operand that trimming would leave, unless the operands rule that out.
fn band_width<T: Lane>(left: Operand<T>, right: Operand<T>) -> Option<f32> {
    let (matrix, [rows, depth]) = (left.stored()?, left.shape());
    let is_checkable = right.stored().is_some() && (right.window.has_dense_rows() || right.window.has_dense_columns());
    let [last_row, last_column] = [rows.checked_sub(GROUP_ROWS)?, depth.checked_sub(GROUP_ROWS)?];
    // Most operands are ruled out by the diagonals of their corners.
    let is_empty =
        |row: usize, column: usize| (0..GROUP_ROWS).all(|at| matrix.get(row + at, column + at) == T::default());
    if !is_checkable || rows < BAND_GROUPS * GROUP_ROWS || !(is_empty(0, last_column) || is_empty(last_row, 0)) {
        return None;
    }
    let mut copy = Scratch::default();
    let width_of = |group: usize| {
        let first = (2 * group + 1) * last_row / (2 * BAND_GROUPS);
        extent(left.block(first..first + GROUP_ROWS, 0..depth).with_dense_rows(&mut copy)).len()
    };
    Some((0..BAND_GROUPS).map(width_of).sum::<usize>() as f32 / (BAND_GROUPS * depth) as f32)
}

/// About the share of the elements that are not zero. `None` if the first samples have no zero at all.
fn density<T: Lane>(operand: Operand<T>) -> Option<f32> {
    let operand = if operand.window.has_dense_rows() { operand } else { operand.transposed() };
    let ([rows, columns], mut run, mut zeros) = (operand.shape(), [T::default(); RUN_LEN], 0);
    let starts = columns.checked_sub(RUN_LEN)? + 1;
    for index in 1..=RUNS {
        // Steps of the plastic ratio spread evenly over a rectangle, and so over both triangles of a causal mask.
        let at = |step: f64, len: usize| ((index as f64 * step).fract() * len as f64) as usize;
        let (row, column) = (at(0.754_877_666_246_693, rows), at(0.569_840_290_998_053, starts));
        operand.block(row..row + 1, column..column + RUN_LEN).copy_to(MatrixMut::row_major(
            &mut run,
            [1, RUN_LEN],
            RUN_LEN,
        ));
        zeros += run.iter().filter(|&&value| value == T::default()).count();
        if (index, zeros) == (FIRST_RUNS, 0) {
            return None;
        }
    }
    Some(1.0 - zeros as f32 / (RUNS * RUN_LEN) as f32)
}

#[cfg(test)]
mod tests {
    use himada_core::Precision;

    use super::*;
    use crate::gemm::{Blocking, Matrix};

    /// The form that is chosen, if any, and whether it is turned, for square operands that are zero where these functions hold.
    fn choice(is_zero: [fn(usize, usize) -> bool; 2]) -> Option<(Form, bool)> {
        choice_beside(is_zero, false)
    }

    fn choice_beside(is_zero: [fn(usize, usize) -> bool; 2], has_bias: bool) -> Option<(Form, bool)> {
        const SIDE: usize = 384;
        let values = is_zero
            .map(|is_zero| (0..SIDE * SIDE).map(|at| f32::from(!is_zero(at / SIDE, at % SIDE))).collect::<Vec<_>>());
        let operands = values.each_ref().map(|values| Matrix::row_major(values, [SIDE; 2], SIDE).into());
        let tiled = Method::choose::<f32>(operands, Precision::Exact, Blocking::Planned);
        choose(&tiled, operands, Window::row_major([SIDE; 2], SIDE), 1, has_bias)
            .map(|(method, is_turned)| (method.form, is_turned))
    }

    #[test]
    fn the_operand_with_many_zeros_goes_on_the_left() {
        let (none, most) = (|_, _| false, |row, column| (row + column) % 4 > 0);
        assert_eq!(choice([most, none]), Some((Form::Sparse, false)));
        assert_eq!(choice([none, most]), Some((Form::Sparse, true)));
        assert_eq!(choice([|row, column| (row + column) % 4 != 1, none]), Some((Form::Sparse, false)));
        assert_eq!(choice([|row, column| (3 * row + column) % 41 != 7, none]), Some((Form::Sparse, false)));
    }

    #[test]
    fn zeros_at_the_ends_of_rows_are_trimmed() {
        let (none, causal) = (|_, _| false, |row, column| column > row);
        assert_eq!(choice([causal, none]), Some((Form::Banded, false)));
        assert_eq!(choice([none, causal]), Some((Form::Banded, true)));
        assert_eq!(choice([|row, column| row.abs_diff(column) > 40, none]), Some((Form::Banded, false)));
        assert_eq!(choice_beside([causal, none], true), Some((Form::Sparse, false)));
    }

    #[test]
    fn few_zeros_are_multiplied() {
        assert_eq!(choice([|_, _| false; 2]), None);
        assert_eq!(choice([|row, column| (row + column) % 8 == 0; 2]), None);
    }
}
