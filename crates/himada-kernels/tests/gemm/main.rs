//! The matrix engine, against three plain loops.

#[path = "../common/mod.rs"]
mod common;
mod formats;
mod mma;
mod sparse;
#[path = "../common/tiers.rs"]
mod tiers;

use std::assert_matches;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;

use common::{offset_of, random_layout};
use half::{bf16, f16};
use himada_core::Isa;
use himada_kernels::gemm::{Multiplicand, matmul_fused, matmul_shape};
use himada_kernels::{
    AnyView, AnyViewMut, DType, Element, Epilogue, Error, Layout, View, ViewMut, dot, matmul, with_element,
};
use rand::prelude::*;

/// Small whole numbers, whose sums are exact in any order.
struct Operand {
    values: Vec<i64>,
    layout: Layout,
}

impl Operand {
    fn random(shape: &[usize], is_input: bool, rng: &mut StdRng) -> Self {
        let (layout, len) = match rng.random_range(0..3) {
            0 => (Layout::contiguous(shape).unwrap(), shape.iter().product()),
            _ => random_layout(shape, is_input, rng),
        };
        Self { values: (0..len).map(|_| rng.random_range(0..4)).collect(), layout }
    }

    /// The values in row-major order, broadcast to `shape`.
    fn read(&self, shape: &[usize]) -> Vec<i64> {
        let layout = self.layout.clone().broadcast(shape).unwrap();
        (0..layout.len()).map(|position| self.values[offset_of(&layout, position)]).collect()
    }
}

/// The values as `dtype`, in aligned storage.
fn encode(values: &[i64], dtype: DType) -> Vec<u64> {
    let mut words = vec![0; (values.len() * dtype.size()).div_ceil(8)];
    with_element!(dtype, T => {
        bytemuck::cast_slice_mut::<u64, T>(&mut words).iter_mut().zip(values).for_each(|(to, from)| *to = from.convert());
    });
    words
}

/// Keeps a copy of everything that it is shown.
struct Recorder(Mutex<Vec<(usize, Vec<u8>)>>);

impl Epilogue for Recorder {
    fn apply(&self, runs: &mut dyn Iterator<Item = (usize, &mut [u8])>) {
        self.0.lock().unwrap().extend(runs.map(|(offset, bytes)| (offset, bytes.to_vec())));
    }
}

/// Checks one product in random layouts: its values, that nothing else is written, and that the
/// epilogue sees each final value once.
fn check(dtype: DType, left_shape: &[usize], right_shape: &[usize], rng: &mut StdRng) {
    check_thinned(dtype, [left_shape, right_shape], [0.0; 2], rng);
}

/// [`check`], with a further share of each operand's values set to zero.
fn check_thinned(dtype: DType, [left_shape, right_shape]: [&[usize]; 2], zeroed: [f64; 2], rng: &mut StdRng) {
    let shape = matmul_shape(left_shape, right_shape).unwrap();
    let (batch, &[m, n]) = shape.split_last_chunk().unwrap();
    let k = left_shape[left_shape.len() - 1];
    let bias_shape = [&[n][..], &[m, 1], &shape].choose(rng).unwrap().to_vec();
    let [mut left, mut right, bias] =
        [left_shape, right_shape, &bias_shape].map(|shape| Operand::random(shape, true, rng));
    for (operand, share) in [&mut left, &mut right].into_iter().zip(zeroed).filter(|&(_, share)| share > 0.0) {
        operand.values.iter_mut().filter(|_| rng.random_bool(share)).for_each(|value| *value = 0);
    }
    let (mut out, has_bias) = (Operand::random(&shape, false, rng), rng.random::<bool>());

    let [a, b, c] = [&left, &right, &bias].map(|operand| encode(&operand.values, dtype));
    let [a, b, c] = [(&a, &left), (&b, &right), (&c, &bias)]
        .map(|(words, operand)| AnyView::new(bytemuck::cast_slice(words), dtype, operand.layout.clone()).unwrap());
    let (mut actual, recorder) = (encode(&out.values, dtype), Recorder(Mutex::default()));
    let view = AnyViewMut::new(bytemuck::cast_slice_mut(&mut actual), dtype, out.layout.clone()).unwrap();
    matmul_fused(&a, &b, has_bias.then_some(&c), view, Some(&recorder)).unwrap();

    let (a, b) = (left.read(&[batch, &[m, k]].concat()), right.read(&[batch, &[k, n]].concat()));
    let mut offsets = Vec::new();
    for (position, bias) in bias.read(&shape).into_iter().enumerate() {
        let (row, column) = (position / n, position % n);
        let (mut sum, mut depth) = (if has_bias { bias } else { 0 }, 0);
        while depth < k {
            sum += a[row * k + depth] * b[(row / m * k + depth) * n + column];
            depth += 1;
        }
        offsets.push(offset_of(&out.layout, position));
        out.values[offsets[position]] = sum;
    }
    let case = format!("{dtype}: {:?} times {:?} into {:?}", left.layout, right.layout, out.layout);
    assert!(actual == encode(&out.values, dtype), "{case}");

    let mut seen = Vec::new();
    for (offset, bytes) in recorder.0.into_inner().unwrap() {
        assert!(bytemuck::cast_slice(&actual)[offset * dtype.size()..].starts_with(&bytes), "{case}");
        seen.extend(offset..offset + bytes.len() / dtype.size());
    }
    offsets.sort_unstable();
    seen.sort_unstable();
    assert!(seen == offsets, "{case}");
}

#[test]
fn products_of_every_dtype_are_exact_around_the_tile_sizes() {
    let mut rng = StdRng::seed_from_u64(1);
    let sizes = [0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 15, 16, 17, 24, 32, 33, 48, 65];
    for dtype in DType::ALL.into_iter().filter(|&dtype| dtype != DType::Bool) {
        for _ in 0..if dtype == DType::F32 { 600 } else { 60 } {
            let [m, k, n] = [(); 3].map(|()| *sizes.choose(&mut rng).unwrap());
            check(dtype, &[m, k], &[k, n], &mut rng);
        }
    }
}

#[test]
fn products_are_exact_across_blocks_parts_and_thin_paths() {
    let mut rng = StdRng::seed_from_u64(2);
    let shapes = [
        [75, 370, 50],
        [14, 300, 530],
        [1100, 9, 40],
        [420, 8, 420],
        [1, 1100, 150],
        [3, 130, 2100],
        [5, 200, 300],
        [300, 200, 1],
        [2, 4500, 21],
        [20, 2100, 20],
        [27, 3500, 50],
        [1, 70_000, 1],
        [1, 1030, 600],
        [98, 67, 83],
        [97, 601, 48],
    ];
    for [m, k, n] in shapes {
        for dtype in [DType::F32, DType::F32, DType::F32, DType::F32, DType::F64, DType::BF16, DType::I8] {
            check(dtype, &[m, k], &[k, n], &mut rng);
        }
    }
}

#[test]
fn batch_axes_broadcast_both_ways() {
    let mut rng = StdRng::seed_from_u64(3);
    let batches: [(&[usize], &[usize]); 7] = [
        (&[3], &[3]),
        (&[4], &[]),
        (&[], &[2]),
        (&[2, 1], &[1, 3]),
        (&[2, 3], &[2, 1]),
        (&[2, 3], &[1, 1]),
        (&[0], &[1]),
    ];
    for (left, right) in batches {
        for [m, k, n] in [[1, 40, 9], [7, 5, 1], [20, 33, 18], [4, 2100, 5]] {
            for dtype in [DType::F32, DType::F32, DType::F32, DType::F16] {
                check(dtype, &[left, &[m, k]].concat(), &[right, &[k, n]].concat(), &mut rng);
            }
        }
    }
}

#[test]
fn long_batches_of_tiny_products_are_exact_across_series() {
    let mut rng = StdRng::seed_from_u64(8);
    let batches: [(&[usize], &[usize]); 4] =
        [(&[333], &[333]), (&[5, 41], &[5, 41]), (&[], &[150]), (&[3, 1], &[1, 90])];
    for (left, right) in batches {
        for [m, k, n] in [[3, 3, 3], [1, 4, 4], [3, 3, 1], [1, 1, 1], [8, 8, 8], [13, 5, 20], [2, 17, 16], [7, 2, 70]] {
            for dtype in [DType::F32, DType::F32, DType::F32, DType::F64, DType::I32] {
                check(dtype, &[left, &[m, k]].concat(), &[right, &[k, n]].concat(), &mut rng);
            }
        }
    }
}

#[test]
fn a_tiny_product_in_a_dense_batch_has_its_own_bits_beside_a_nan() {
    let (rng, count) = (&mut StdRng::seed_from_u64(9), 700);
    for ([m, k, n], is_turned) in [([3, 3, 3], false), ([4, 4, 4], true), ([1, 5, 9], true), ([10, 6, 1], false)] {
        let [left, mut right] =
            [m * k, k * n].map(|len| (0..count * len).map(|_| rng.random_range(-1.0..1.0)).collect::<Vec<f32>>());
        right[100 * k * n..][..k * n].fill(f32::NAN);
        let multiply = |first: usize, count: usize| {
            let order = if is_turned { [0, 2, 1] } else { [0, 1, 2] };
            let factors = View::new(&right[first * k * n..], Layout::dense(&[count, k, n], order).unwrap()).unwrap();
            let (rows, mut out) = (View::contiguous(&left[first * m * k..], &[count, m, k]), vec![0.0; count * m * n]);
            matmul(rows.unwrap(), factors, ViewMut::contiguous(&mut out, &[count, m, n]).unwrap()).unwrap();
            out.into_iter().map(|sum: f32| (!sum.is_nan()).then(|| sum.to_bits())).collect::<Vec<_>>()
        };
        let alone: Vec<_> = (0..count).flat_map(|first| multiply(first, 1)).collect();
        assert!(multiply(0, count) == alone, "{:?}", [m, k, n]);
    }
}

fn product<T: Multiplicand>(left: &[T], right: &[T], [m, k, n]: [usize; 3]) -> Vec<T> {
    // All ones is a NaN, which would spread if the output were read.
    let mut out = vec![bytemuck::pod_read_unaligned(&[0xff; 8][..size_of::<T>()]); m * n];
    let [left, right] = [(left, [m, k]), (right, [k, n])].map(|(data, shape)| View::contiguous(data, &shape).unwrap());
    matmul(left, right, ViewMut::contiguous(&mut out, &[m, n]).unwrap()).unwrap();
    out
}

#[test]
fn the_error_of_a_huge_depth_stays_small() {
    let (k, tenth) = (1 << 22, [0.1f32]);
    for [m, n] in [[1, 1], [7, 16]] {
        let [left, right] =
            [[m, k], [k, n]].map(|shape| View::new(&tenth, Layout::new(&shape, &[0, 0], 0).unwrap()).unwrap());
        let mut out = vec![0.0f32; m * n];
        matmul(left, right, ViewMut::contiguous(&mut out, &[m, n]).unwrap()).unwrap();
        out.into_iter().for_each(|sum| approx::assert_relative_eq!(sum, k as f32 * 0.01, max_relative = 1e-5));
    }
    approx::assert_relative_eq!(dot(&vec![0.1f32; k], &vec![1.0; k]).unwrap(), k as f32 * 0.1, max_relative = 1e-5);
}

#[test]
fn halves_are_summed_in_f32_and_integers_wrap() {
    assert_eq!(dot(&[f16::ONE; 4096], &[f16::ONE; 4096]), Ok(f16::from_f32(4096.0)));
    assert_eq!(dot(&[bf16::ONE; 4096], &[bf16::ONE; 4096]), Ok(bf16::from_f32(4096.0)));
    assert_eq!(dot(&[u64::MAX; 100], &[3; 100]), Ok(300u64.wrapping_neg()));
    assert_eq!(dot(&[i32::MAX; 101], &[i32::MAX; 101]), Ok(101));
    assert_eq!(dot(&[-128i8, 100], &[-1, 2]), Ok(72));
}

#[test]
fn a_value_that_is_not_finite_reaches_only_its_row_and_column() {
    let [m, k, n] = [9, 5, 11];
    let (mut left, mut right) = (vec![0.0f32; m * k], vec![1.0; k * n]);
    (left[2 * k], right[n]) = (f32::NAN, f32::INFINITY);
    for (position, value) in product(&left, &right, [m, k, n]).into_iter().enumerate() {
        assert_eq!(value.is_nan(), position / n == 2 || position % n == 0);
    }
}

#[test]
fn operands_that_do_not_fit_are_refused() {
    let attempt = |left: &[usize], right: &[usize], bias: &[usize], out: &[usize]| {
        let [left, right, bias] = [left, right, bias].map(|shape| View::contiguous(&[0f32; 64], shape).unwrap().into());
        matmul_fused(&left, &right, Some(&bias), ViewMut::contiguous(&mut [0f32; 64], out).unwrap().into(), None)
    };
    assert_eq!(attempt(&[2, 3], &[3, 4], &[4], &[2, 4]), Ok(()));
    for refused in [
        attempt(&[2, 3], &[4, 4], &[4], &[2, 4]),
        attempt(&[3], &[3, 4], &[4], &[4]),
        attempt(&[2, 2, 3], &[3, 3, 4], &[4], &[2, 2, 4]),
        attempt(&[2, 3], &[3, 4], &[2], &[2, 4]),
        attempt(&[2, 3], &[3, 4], &[4], &[4, 2]),
        dot(&[1.0, 2.0], &[1.0]).map(drop),
    ] {
        assert_matches!(refused, Err(Error::ShapeMismatch { .. }));
    }
    let one = || View::contiguous(&[1f32], &[1, 1]).unwrap();
    let mixed = matmul_fused(
        &one().into(),
        &one().into(),
        None,
        ViewMut::contiguous(&mut [0f64], &[1, 1]).unwrap().into(),
        None,
    );
    assert_eq!(mixed, Err(Error::DTypeMismatch(DType::F32, DType::F64)));
}

/// Prints a digest of the results' bits, which the next test compares among processes.
#[test]
fn rounded_products_are_near_the_exact_ones() {
    let (mut rng, mut digest) = (StdRng::seed_from_u64(4), DefaultHasher::new());
    // What becomes of a factor, from its value and whether it lies above the diagonal.
    type Thinning = fn(f32, bool) -> f32;
    let kinds: [(Thinning, &[[usize; 3]]); 3] = [
        (|value, _| value, &[[100, 400, 90], [1, 1500, 700], [500, 700, 1], [12, 5000, 30], [700, 30, 12]]),
        (|value, _| value.max(0.0), &[[40, 150, 395], [300, 70, 130]]),
        (|value, is_above| if is_above { 0.0 } else { value }, &[[230, 230, 70], [60, 2300, 40]]),
    ];
    for (thin, &[m, k, n]) in kinds.into_iter().flat_map(|(thin, shapes)| shapes.iter().map(move |shape| (thin, shape)))
    {
        let [mut left, right] =
            [m * k, k * n].map(|len| (0..len).map(|_| rng.random_range(-1.0..1.0)).collect::<Vec<f32>>());
        left.iter_mut().enumerate().for_each(|(at, value)| *value = thin(*value, at % k * m > at / k * k));
        for (position, actual) in product(&left, &right, [m, k, n]).into_iter().enumerate() {
            let terms =
                (0..k).map(|depth| left[position / n * k + depth] as f64 * right[depth * n + position % n] as f64);
            approx::assert_abs_diff_eq!(actual as f64, terms.sum(), epsilon = 2e-6 * (k as f64).sqrt());
            actual.to_bits().hash(&mut digest);
        }
    }
    println!("digest {}", digest.finish());
}

#[test]
fn every_tier_is_right_and_the_thread_count_changes_no_bit() {
    tiers::rerun_on_every_tier("rounded_products");
}

/// Small whole numbers are the same in bf16, and the MMA API does its own rounding.
#[test]
fn every_tier_is_right_in_mixed_precision() {
    for isa in Isa::available() {
        for filter in ["exact_across", "precision_allows", "mma::"] {
            tiers::rerun(filter, &[("HIMADA_ISA", isa.name()), ("HIMADA_PRECISION", "bf16")]);
        }
    }
}
