//! Products that are large enough, and have enough zeros, for those to be skipped.

use himada_kernels::gemm::{Factor, matmul_factors, matmul_fused};
use himada_kernels::quant::{Quantized, Width};
use himada_kernels::{AnyView, DType, Layout, View, ViewMut, matmul};
use rand::prelude::*;

use super::{check_thinned, product};

#[test]
fn products_with_many_zeros_are_exact_across_panels_and_blocks() {
    let mut rng = StdRng::seed_from_u64(5);
    for [m, k, n] in [[270, 65, 131], [23, 100, 1100], [150, 129, 112], [9, 4200, 70], [301, 40, 197]] {
        check_thinned(DType::F32, [&[m, k], &[k, n]], [0.8, 0.0], &mut rng);
        check_thinned(DType::F32, [&[n, k], &[k, m]], [0.0, 0.8], &mut rng);
    }
    check_thinned(DType::F32, [&[3, 2, 70, 70], &[2, 70, 75]], [0.9, 0.0], &mut rng);
    check_thinned(DType::F16, [&[130, 130], &[130, 130]], [0.9, 0.0], &mut rng);
    check_thinned(DType::F32, [&[130, 130], &[130, 130]], [1.0, 0.0], &mut rng);
}

/// Zeros with ones down the first and the last column, which leave no band to trim.
fn edged(rows: usize, columns: usize) -> Vec<f32> {
    (0..rows * columns).map(|at| f32::from([0, columns - 1].contains(&(at % columns)))).collect()
}

fn transposed(values: &[f32], rows: usize, columns: usize) -> Vec<f32> {
    (0..rows * columns).map(|at| values[at % rows * columns + at / rows]).collect()
}

/// Checks products whose sums are exact in any order.
#[track_caller]
fn assert_exact(products: &[Vec<f32>], [left, right]: [&[f32]; 2], [m, k, n]: [usize; 3]) {
    for at in 0..m * n {
        let sum: f32 = (0..k).map(|step| left[at / n * k + step] * right[step * n + at % n]).sum();
        for found in products.iter().map(|product| product[at]) {
            assert!(found == sum || found.is_nan() && sum.is_nan(), "{found} for {sum} at {at} of {:?}", [m, k, n]);
        }
    }
}

#[test]
fn a_zero_times_a_value_that_is_not_finite_is_nan() {
    let [m, k, n] = [100, 130, 205];
    for odd in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for [row, step, column] in [[0, 0, 0], [57, 70, 100], [m - 1, k - 1, n - 1]] {
            let check = |left: &[f32], right: &[f32], is_nan: &dyn Fn(usize, usize) -> bool| {
                for (position, value) in product(left, right, [m, k, n]).into_iter().enumerate() {
                    let is_expected = if is_nan(position / n, position % n) { value.is_nan() } else { value == 0.0 };
                    assert!(is_expected, "{value} at {position}, from {odd} at {:?}", [row, step, column]);
                }
            };
            let (mut left, mut right) = (vec![0.0; m * k], vec![1.0; k * n]);
            right[step * n + column] = odd;
            check(&left, &right, &|_, at| at == column);

            left.fill(1.0);
            right.fill(0.0);
            left[row * k + step] = odd;
            check(&left, &right, &|at, _| at == row);
        }
    }
}

#[test]
fn a_nan_among_zeros_is_not_skipped() {
    let [m, k, n] = [100, 130, 205];
    let mut left = vec![0.0; m * k];
    (left[3 * k + 63], left[4 * k + 129]) = (f32::NAN, f32::from_bits(1));
    for (position, value) in product(&left, &vec![2.0; k * n], [m, k, n]).into_iter().enumerate() {
        match position / n {
            3 => assert!(value.is_nan()),
            row => assert_eq!(value.to_bits(), if row == 4 { 2 } else { 0 }),
        }
    }
}

#[test]
fn scattered_zeros_times_a_value_that_is_not_finite_are_nan() {
    let shape @ [m, k, n] = [100, 130, 205];
    let check = |left: &[f32], right: &[f32]| assert_exact(&[product(left, right, shape)], [left, right], shape);
    let odd_ones = [(f32::NAN, [0, 1, 0]), (f32::INFINITY, [57, 70, 100]), (f32::NEG_INFINITY, [m - 1, k - 2, n - 1])];
    for (odd, [row, step, column]) in odd_ones {
        let (mut left, mut right) = (vec![1.0; m * k], vec![1.0; k * n]);
        (left[row * k + step], right[step * n + column]) = (odd, odd);
        check(&edged(m, k), &right);
        check(&left, &transposed(&edged(n, k), n, k));
    }
}

#[test]
fn a_nan_or_a_denormal_among_scattered_zeros_is_not_skipped() {
    let shape @ [m, k, n] = [100, 130, 205];
    let (mut left, right) = (edged(m, k), vec![2.0; k * n]);
    left[4 * k..5 * k].fill(0.0);
    (left[3 * k + 63], left[4 * k + 129]) = (f32::NAN, f32::from_bits(1));
    assert_exact(&[product(&left, &right, shape)], [&left, &right], shape);
}

#[test]
fn zeros_in_other_rows_and_columns_change_no_bit() {
    let mut rng = StdRng::seed_from_u64(6);
    for [m, k, n] in [[300, 1100, 100], [60, 700, 300], [130, 90, 210], [70, 4300, 70]] {
        let [mut left, mut right] =
            [m * k, k * n].map(|len| (0..len).map(|_| rng.random_range(-1.0..1.0)).collect::<Vec<f32>>());
        // Only the first row and the first column have zeros, which is too few to skip them.
        left[..k].iter_mut().chain(right.iter_mut().step_by(n)).for_each(|value| *value = value.max(0.0));
        let bits = |left: &[f32], right: &[f32], count: usize, step: usize| {
            product(left, right, [m, k, n]).into_iter().step_by(step).take(count).map(f32::to_bits).collect::<Vec<_>>()
        };
        for mut others in [vec![0.0; m * k], edged(m, k)] {
            others[..k].copy_from_slice(&left[..k]);
            assert!(bits(&others, &right, n, 1) == bits(&left, &right, n, 1), "{:?}", [m, k, n]);
        }
        for mut others in [vec![0.0; k * n], transposed(&edged(n, k), n, k)] {
            (0..k).for_each(|step| others[step * n] = right[step * n]);
            assert!(bits(&left, &others, m, n) == bits(&left, &right, m, n), "{:?}", [m, k, n]);
        }
    }
}

#[test]
fn a_sum_that_underflows_has_the_same_sign_in_every_column() {
    // Some columns go to the tile: those beside the infinity, and with many threads those of a narrow task.
    for (n, infinite) in [(96, false), (300, false), (300, true)] {
        let (m, k) = (40, 600);
        let left: Vec<f32> = (0..m * k).map(|at| if at % 8 == 0 { 1e-30 } else { 0.0 }).collect();
        let mut right: Vec<f32> = (0..k * n).map(|at| if at / n % 8 == 0 { -1e-30 } else { 1.0 }).collect();
        if infinite {
            right[(k - 1) * n] = f32::INFINITY;
        }
        let out = product(&left, &right, [m, k, n]);
        assert!(out.chunks(n).flat_map(|row| &row[1..]).all(|sum| sum.to_bits() == 0), "{n} columns");
    }
}

#[test]
fn the_columns_beside_an_infinity_keep_all_their_terms() {
    let (rng, [m, k, n]) = (&mut StdRng::seed_from_u64(7), [30, 1700, 150]);
    let left: Vec<f32> = (0..m * k).map(|_| if rng.random_bool(0.1) { rng.random() } else { 0.0 }).collect();
    let right: Vec<f32> = (0..k * n).map(|_| rng.random()).collect();
    let clean = product(&left, &right, [m, k, n]);
    for step in [0, 900, k - 1] {
        let mut spoiled = right.clone();
        spoiled[step * n + 5] = f32::INFINITY;
        for (position, (found, clean)) in product(&left, &spoiled, [m, k, n]).into_iter().zip(&clean).enumerate() {
            assert!(if position % n == 5 { !found.is_finite() } else { found == *clean }, "{found} at {position}");
        }
    }
}

fn mostly_zeros(len: usize, rng: &mut StdRng) -> Vec<f32> {
    (0..len).map(|_| if rng.random_bool(0.1) { rng.random() } else { 0.0 }).collect()
}

fn view<'a>(values: &'a [f32], shape: &[usize]) -> AnyView<'a> {
    View::contiguous(values, shape).unwrap().into()
}

#[test]
fn the_columns_beside_an_infinity_get_their_bias_once() {
    let (rng, [m, k, n]) = (&mut StdRng::seed_from_u64(8), [30, 1700, 150]);
    let (left, bias) = (mostly_zeros(m * k, rng), (0..n).map(|at| 1e3 + at as f32).collect::<Vec<_>>());
    let right: Vec<f32> = (0..k * n).map(|_| rng.random()).collect();
    let plain = product(&left, &right, [m, k, n]);
    for step in [0, k - 1] {
        let (mut spoiled, mut out) = (right.clone(), vec![0.0f32; m * n]);
        spoiled[step * n + 5] = f32::INFINITY;
        let sums = ViewMut::contiguous(&mut out, &[m, n]).unwrap().into();
        matmul_fused(&view(&left, &[m, k]), &view(&spoiled, &[k, n]), Some(&view(&bias, &[n])), sums, None).unwrap();
        for (at, found) in out.into_iter().enumerate().filter(|(at, _)| at % n != 5) {
            approx::assert_relative_eq!(found, plain[at] + bias[at % n], max_relative = 1e-6);
        }
    }
}

#[test]
fn zeros_beside_a_quantized_operand_give_the_bits_of_its_values() {
    let (rng, [m, k, n]) = (&mut StdRng::seed_from_u64(9), [130, 192, 224]);
    let (left, scales) = (mostly_zeros(m * k, rng), (0..k * n / 32).map(|_| rng.random()).collect::<Vec<f32>>());
    for width in [Width::Eight, Width::Four] {
        let codes: Vec<u8> = (0..width.bytes(k * n)).map(|_| rng.random()).collect();
        let (values, mut floats) = (Quantized::new(&codes, width, &scales, 32).unwrap(), vec![0.0; k * n]);
        values.dequantize(0, &mut floats);
        let (right, mut out) = (Factor::Quantized(values, Layout::contiguous(&[k, n]).unwrap()), vec![0.0f32; m * n]);
        let sums = ViewMut::contiguous(&mut out, &[m, n]).unwrap().into();
        matmul_factors(&Factor::Plain(view(&left, &[m, k])), &right, None, sums, None).unwrap();
        assert!(out == product(&left, &floats, [m, k, n]), "{width:?}");
    }
}

/// Where a matrix has values, by row and column.
type Band = fn(usize, usize) -> bool;

const BANDS: [Band; 4] = [
    |row, column| column <= row,
    |row, column| column >= row,
    |row, column| row.abs_diff(column) < 30,
    |row, column| row < 50 && column < 9,
];

/// The product of matrices that are stored by columns.
fn product_by_columns(left: &[f32], right: &[f32], [m, k, n]: [usize; 3]) -> Vec<f32> {
    let (left, right, mut out) = (transposed(left, m, k), transposed(right, k, n), vec![0.0; m * n]);
    let [left, right] = [(&left, [k, m]), (&right, [n, k])]
        .map(|(values, shape)| View::contiguous(values, &shape).unwrap().edit(|layout| layout.swap(0, 1)).unwrap());
    matmul(left, right, ViewMut::contiguous(&mut out, &[m, n]).unwrap()).unwrap();
    out
}

#[test]
fn a_band_keeps_every_term_and_every_nan() {
    let rng = &mut StdRng::seed_from_u64(10);
    let shapes = [[257, 257, 70], [80, 2300, 33], [700, 130, 100]];
    for ([m, k, n], band) in shapes.into_iter().flat_map(|shape| BANDS.map(|band| (shape, band))) {
        let mut whole = |_| rng.random_range(1..5) as f32 * if rng.random() { 1.0 } else { -1.0 };
        let left: Vec<f32> = (0..m * k).map(|at| if band(at / k, at % k) { whole(at) } else { -0.0 }).collect();
        let right: Vec<f32> = (0..k * n).map(whole).collect();
        // A stray factor outside the band, and an infinity that zeros meet.
        for (stray, infinite) in [(0.0, 1.0), (3.0, 1.0), (f32::NAN, 1.0), (0.0, f32::INFINITY)] {
            let (mut left, mut right) = (left.clone(), right.clone());
            left[14 * k - 2] += stray;
            left[(m - 3) * k + 1] += stray;
            right[(k - 5) * n + 7] *= infinite;
            let products = [product, product_by_columns].map(|product| product(&left, &right, [m, k, n]));
            assert_exact(&products, [&left, &right], [m, k, n]);
        }
    }
}

#[test]
fn a_sum_that_underflows_has_the_same_sign_in_every_row_of_a_band() {
    let side = 300;
    let left: Vec<f32> = (0..side * side).map(|at| if at % side <= at / side { 1e-30 } else { 0.0 }).collect();
    assert!(product(&left, &vec![-1e-30; side * 96], [side, side, 96]).iter().all(|sum| sum.to_bits() == 0));
}
