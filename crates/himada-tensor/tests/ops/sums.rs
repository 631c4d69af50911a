//! Long reductions, which take paths of their own: rows in several vectors, and sums with their scalings taken out.

use himada_tensor::BinaryOp::{Add, Div, Mul, Sub};
use himada_tensor::{DType, ReduceOp, Result, Tensor, UnaryOp};

const ROWS: usize = 3000;
const COLUMNS: usize = 7;

fn matrix(rows: usize, columns: usize, value: impl Fn(usize, usize) -> f32) -> Result<Tensor> {
    let values: Vec<f32> = (0..rows * columns).map(|at| value(at / columns, at % columns)).collect();
    Tensor::from_slice(&values, &[rows, columns])
}

fn column_sums(terms: Tensor) -> Result<Tensor> {
    terms.reduce(ReduceOp::Sum, &[0])
}

#[test]
fn rows_of_any_length_count_each_element_once_and_keep_a_nan() -> Result<()> {
    for len in 1..150 {
        let ramps = matrix(len, len, |row, column| ((row + column) % len) as f32 - 200.0)?;
        let total = (len * (len - 1) / 2) as f32 - 200.0 * len as f32;
        let poisoned = matrix(len, len, |row, column| if row == column { f32::NAN } else { 1.0 })?;
        for (op, expected) in [(ReduceOp::Sum, total), (ReduceOp::Min, -200.0), (ReduceOp::Max, len as f32 - 201.0)] {
            assert_eq!(ramps.clone().reduce(op, &[1])?.to_vec::<f32>()?, vec![expected; len], "{op:?} of {len}");
            assert!(poisoned.clone().reduce(op, &[1])?.to_vec::<f32>()?.iter().all(|x| x.is_nan()), "{op:?} of {len}");
        }
    }
    Ok(())
}

#[test]
fn rows_that_are_cut_into_pieces_count_each_element_once() -> Result<()> {
    for len in [8193, 12_289, 70_001] {
        let rows = matrix(3, len, |row, column| (column % 5 + row) as f32 + f32::from(column + 1 == len) * 9.0)?;
        let expected = [0, 1, 2].map(|row| (0..len).map(|column| column % 5 + row).sum::<usize>() as f32 + 9.0);
        assert_eq!(rows.clone().reduce(ReduceOp::Sum, &[1])?.to_vec::<f32>()?, expected);
        let last = [0, 1, 2].map(|row| ((len - 1) % 5 + row + 9) as f32);
        assert_eq!(rows.reduce(ReduceOp::Max, &[1])?.to_vec::<f32>()?, last);
    }
    Ok(())
}

#[test]
fn sibling_sums_that_differ_in_their_scalings_are_each_right() -> Result<()> {
    let wave = |row: usize, column: usize, rate: f32| (rate * (row * COLUMNS + column) as f32).sin() + 0.5;
    let scale = |column: usize| column as f32 - 2.0;
    let (x, g) = (matrix(ROWS, COLUMNS, |r, c| wave(r, c, 0.7))?, matrix(ROWS, COLUMNS, |r, c| wave(r, c, 0.3))?);
    let [gain, deviation] = [matrix(1, COLUMNS, |_, c| scale(c))?, matrix(1, COLUMNS, |_, c| scale(c) + 2.5)?];
    let (centered, scaled) = (x.binary(Sub, gain.clone())?, g.clone().binary(Mul, gain)?);
    let terms = [
        g.clone(),
        centered.clone().binary(Div, deviation.clone())?.binary(Mul, g)?,
        scaled.clone().binary(Mul, centered.unary(UnaryOp::Neg)?.binary(Div, deviation)?)?,
        scaled.clone().binary(Add, scaled)?.binary_scalar(Div, 3.0)?,
    ];
    let formulas: [fn(f64, f64, f64) -> f64; 4] = [
        |_, g, _| g,
        |x, g, s| (x - s) / (s + 2.5) * g,
        |x, g, s| g * s * -(x - s) / (s + 2.5),
        |_, g, s| 2.0 * g * s / 3.0,
    ];
    for (sums, formula) in terms.map(column_sums).into_iter().zip(formulas) {
        for (c, sum) in sums?.to_vec::<f32>()?.into_iter().enumerate() {
            let terms = (0..ROWS).map(|r| formula(wave(r, c, 0.7).into(), wave(r, c, 0.3).into(), scale(c).into()));
            let (expected, size) = terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
            assert!((f64::from(sum) - expected).abs() <= 1e-6 * size, "column {c}: {sum} is not {expected}");
        }
    }
    Ok(())
}

#[test]
fn a_scaling_that_keeps_a_sum_in_range_still_does() -> Result<()> {
    let filled = |value: f32| matrix(4096, COLUMNS, |_, _| value);
    let huge = filled(2f32.powi(127))?.binary_scalar(Div, 4096.0)?;
    assert_eq!(column_sums(huge)?.to_vec::<f32>()?, [2f32.powi(127); COLUMNS]);

    let lifted = filled(2f32.powi(-100))?.binary_scalar(Mul, 2f64.powi(100))?;
    let tiny = lifted.binary(Mul, filled(2f32.powi(-100))?)?;
    assert_eq!(column_sums(tiny)?.to_vec::<f32>()?, [2f32.powi(-88); COLUMNS]);
    Ok(())
}

#[test]
fn a_product_that_only_its_scaling_keeps_from_underflow_survives() -> Result<()> {
    let filled = |value: f32| matrix(4096, COLUMNS, |_, _| value);
    for lift in [1, 12, 30, 31, 60] {
        let scaled = filled(2f32.powi(-70))?.binary(Mul, matrix(1, COLUMNS, |_, _| 2f32.powi(lift))?)?;
        let terms = scaled.binary(Mul, filled(2f32.powi(-79 - lift.min(30)))?)?;
        let expected = 2f64.powi(12 - 149 + lift - lift.min(30)) as f32;
        assert_eq!(column_sums(terms)?.to_vec::<f32>()?, [expected; COLUMNS], "lifted by 2^{lift}");
    }
    Ok(())
}

#[test]
fn sums_are_right_beside_a_value_that_replaces_their_input() -> Result<()> {
    // The second size overflows unless it is scaled first.
    for size in [1.0, 2f32.powi(120)] {
        let gates = matrix(4096, COLUMNS, |row, _| (row % 2) as f32)?;
        let gated = gates.relu_backward(matrix(4096, COLUMNS, |_, _| size)?)?;
        let scaled = gated.clone().binary_scalar(Div, 2048.0)?;
        let products = column_sums(scaled.clone().binary(Mul, matrix(4096, COLUMNS, |_, _| 3.0)?)?)?;
        assert_eq!(column_sums(scaled)?.to_vec::<f32>()?, [size; COLUMNS]);
        assert_eq!(products.to_vec::<f32>()?, [3.0 * size; COLUMNS]);
        assert_eq!(gated.to_vec::<f32>()?[COLUMNS - 1..][..2], [0.0, size]);
    }
    Ok(())
}

#[test]
fn equal_values_that_replace_two_inputs_keep_them_apart() -> Result<()> {
    let (x, y) = (matrix(4096, COLUMNS, |_, _| 2.0)?, matrix(4096, COLUMNS, |_, _| 3.0)?);
    let (first, second) = (x.clone().binary(Mul, y.clone())?, x.binary(Mul, y)?);
    let sums = column_sums(first.clone().binary(Add, second.clone())?)?;
    assert_eq!(sums.to_vec::<f32>()?, [12.0 * 4096.0; COLUMNS]);
    assert_eq!([first.to_vec::<f32>()?, second.to_vec::<f32>()?], [0; 2].map(|_| vec![6.0; 4096 * COLUMNS]));
    Ok(())
}

#[test]
fn a_scaling_by_infinity_or_zero_meets_each_term() -> Result<()> {
    let signs = matrix(ROWS, COLUMNS, |row, _| if row == 5 { -1.0 } else { 1.0 })?;
    let infinite = matrix(ROWS, COLUMNS, |row, _| if row == 5 { f32::INFINITY } else { 1.0 })?;
    let zeros = matrix(1, COLUMNS, |_, _| 0.0)?;
    for terms in [signs.binary(Div, zeros.clone())?, infinite.binary(Mul, zeros)?] {
        assert!(column_sums(terms)?.to_vec::<f32>()?.iter().all(|sum| sum.is_nan()));
    }
    Ok(())
}

#[test]
fn sums_of_each_group_get_the_same_scalings() -> Result<()> {
    let x = Tensor::arange(0, 1, 2, DType::F32)?.binary_scalar(Add, 1)?.reshape(&[2, 1, 1])?;
    let x = x.edit(|layout| layout.broadcast(&[2, ROWS, COLUMNS]))?.contiguous()?;
    let sums = x.binary(Mul, matrix(1, COLUMNS, |_, column| column as f32)?)?.reduce(ReduceOp::Sum, &[1])?;
    let expected: Vec<f32> = (0..2 * COLUMNS).map(|at| ((at / COLUMNS + 1) * (at % COLUMNS) * ROWS) as f32).collect();
    assert_eq!(sums.to_vec::<f32>()?, expected);
    Ok(())
}

#[test]
fn a_long_row_is_summed_accurately_on_any_tier() -> Result<()> {
    let sum = matrix(1, 4096, |_, _| 0.1)?.reduce(ReduceOp::Sum, &[1])?.to_vec::<f32>()?[0];
    assert!((sum - 409.6).abs() < 409.6 * 2e-6, "{sum}");
    Ok(())
}

#[test]
fn columns_of_any_number_count_each_element_once() -> Result<()> {
    for (groups, rows, columns) in [(1, 513, 16), (1, 40_001, 17), (3, 700, 47), (2, 19, 4100), (1, 4099, 96)] {
        let value = |row: usize, column: usize| ((row * 7 + column * 3) % 11) as f32;
        let x = matrix(groups * rows, columns, value)?.reshape(&[groups, rows, columns])?;
        let total = |at: usize| (0..rows).map(|row| value(at / columns * rows + row, at % columns)).sum();
        let expected: Vec<f32> = (0..groups * columns).map(total).collect();
        assert_eq!(x.reduce(ReduceOp::Sum, &[1])?.to_vec::<f32>()?, expected, "{groups} of {rows}x{columns}");
    }
    Ok(())
}

/// Checks `Σx`, `Σ(x − c)²` and `Σ(x − c)` along axis 1, as a norm and its gradient take them, about the mean plus `shift`.
fn check_moments(x: &Tensor, shift: f32) -> Result<()> {
    let &[_, rows, columns] = x.shape() else { panic!("there are groups of rows") };
    let sums = x.clone().reduce(ReduceOp::Sum, &[1])?;
    let centre = sums.clone().binary_scalar(Div, rows as u64)?.binary_scalar(Add, shift)?;
    let centered = x.clone().binary(Sub, centre.clone())?;
    let squares = centered.clone().binary(Mul, centered.clone())?.reduce(ReduceOp::Sum, &[1])?.to_vec::<f32>()?;
    let rest = centered.binary_scalar(Mul, 2)?.reduce(ReduceOp::Sum, &[1])?.to_vec::<f32>()?;
    let (x, centres) = (x.to_vec::<f32>()?, centre.to_vec::<f32>()?);
    let formulas: [fn(f64, f64) -> f64; 3] = [|x, _| x, |x, c| (x - c) * (x - c), |x, c| 2.0 * (x - c)];
    for (found, formula) in [sums.to_vec::<f32>()?, squares, rest].into_iter().zip(formulas) {
        for (at, found) in found.into_iter().map(f64::from).enumerate() {
            let element = |row: usize| x[(at / columns * rows + row) * columns + at % columns];
            let terms = (0..rows).map(|row| formula(element(row).into(), centres[at].into()));
            let (expected, size) = terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
            let is_alike = found == expected || (found.is_nan() && expected.is_nan());
            assert!(is_alike || (found - expected).abs() <= 2e-6 * size, "result {at} is {found}, not {expected}");
        }
    }
    Ok(())
}

fn noise(row: usize, column: usize) -> f32 {
    ((row * 37 + column * 101) as f32).sin()
}

#[test]
fn a_mean_and_the_sums_about_it_do_not_cancel() -> Result<()> {
    let kinds: [fn(usize, usize) -> f32; 6] = [
        noise,
        |row, column| noise(row, column) + 1e5 * column as f32,
        |row, column| 1e-12 * (noise(row, column) + 3.0),
        |row, column| row as f32 + noise(row, column),
        |_, column| 0.1 * column as f32,
        |row, column| [f32::NAN, f32::INFINITY].get(column).filter(|_| row == 5).copied().unwrap_or(noise(row, column)),
    ];
    for (kind, shift) in kinds.into_iter().flat_map(|kind| [(kind, 0.0), (kind, -40.0)]) {
        for [groups, columns] in [[1, 35], [2, 16]] {
            check_moments(&matrix(groups * 1000, columns, kind)?.reshape(&[groups, 1000, columns])?, shift)?;
        }
    }
    Ok(())
}

#[test]
fn an_outlier_among_the_samples_of_a_pivot_costs_no_accuracy() -> Result<()> {
    // The first sample is the row at the golden section.
    let value = |row, column| if row == 61_803 { 1e6 + 1e5 * noise(0, column) } else { 1e-3 * noise(row, column) };
    check_moments(&matrix(100_000, 16, value)?.reshape(&[1, 100_000, 16])?, 0.0)
}

#[test]
fn moments_are_forgotten_after_a_change_in_place() -> Result<()> {
    let x = matrix(1000, 20, |row, _| (row % 2) as f32)?.reshape(&[1, 1000, 20])?;
    check_moments(&x, 0.0)?;
    let changed = x.assign(|layout| layout.narrow(1, 0, 500), Tensor::full(&[1, 500, 20], 3, DType::F32)?)?;
    assert_eq!(changed.reduce(ReduceOp::Sum, &[1])?.to_vec::<f32>()?, [1750.0; 20]);
    Ok(())
}
