//! The rules of docs/numerics.md, each with inputs on which CPU backends are known to have broken it.

use burn::backend::Autodiff;
use burn::tensor::activation::{relu, sigmoid, softmax};
use burn::tensor::backend::Backend;
use burn::tensor::module::{adaptive_avg_pool2d, attention, avg_pool2d, conv2d, interpolate, max_pool1d, max_pool2d};
use burn::tensor::ops::{AttentionModuleOptions, ConvOptions, GridSampleOptions, InterpolateMode, InterpolateOptions};
use burn::tensor::quantization::{QuantLevel, QuantScheme, QuantStore, QuantValue};
use burn::tensor::{Bool, DType, Distribution, Tensor, s};

use crate::support::*;

const NAN: f64 = f64::NAN;
const HALVES: [DType; 2] = [DType::F16, DType::BF16];

#[test]
fn results_do_not_depend_on_views_or_sharing() {
    assert_values(counting([3, 4]).transpose().slice(s![..2]).sum_dim(0), &[1.0, 9.0, 17.0]);
    let kept = counting([4, 8]);
    assert_values(kept.clone().transpose().abs().slice(s![..1]), &[0.0, 8.0, 16.0, 24.0]);
    assert_eq!(values(kept), values(counting([4, 8])));
}

#[test]
fn high_ranks_give_what_their_flattened_forms_give() {
    let x = counting([2, 3, 2, 1, 2, 3, 2, 2, 3]);
    let flat = counting([12, 6, 12]);
    let high = (x.clone().flip([6, 7, 8]) * x.clone().sum_dims(&[4, 5])).permute([6, 7, 8, 0, 1, 2, 3, 4, 5]);
    assert_eq!(values(high), values((flat.clone().flip([2]) * flat.sum_dim(1)).permute([2, 0, 1])));
    let matrices = counting([144, 2, 3]);
    assert_eq!(values(x.clone().matmul(x.transpose())), values(matrices.clone().matmul(matrices.transpose())));
}

#[test]
fn nan_propagates_from_any_position() {
    for len in [3, 8, 67, 9000] {
        for at in [0, 1, len - 1] {
            let x = counting([len]).slice_fill(s![at], NAN);
            let pooled = max_pool1d(x.clone().reshape([1, 1, len]), len, 1, 0, 1, false).reshape([1]);
            let scans = [x.clone().cummax(0), x.clone().cummin(0), x.clone().cumsum(0), softmax(x.clone(), 0)];
            let maps = [relu(x.clone()), x.clone().clamp(0, 1), x.clone().clamp_min(0), x.clone().clamp_max(1)];
            let whole = [x.clone().max(), x.clone().min(), x.clone().max_abs(), pooled];
            let parts = scans.map(|y| y.slice(s![-1])).into_iter().chain(maps.map(|y| y.slice(s![at])));
            whole.into_iter().chain(parts).for_each(|y| assert_values(y, &[NAN]));

            let twice = x.slice_fill(s![-1], NAN);
            assert_values(twice.clone().argmax(0), &[at as f64]);
            assert_values(twice.argmin(0), &[at as f64]);
        }
    }
}

#[test]
fn infinities_are_ordinary_values() {
    let lowest = floats(&[f32::NEG_INFINITY; 4], [1, 1, 2, 2]);
    assert_values(lowest.clone().max(), &[f64::NEG_INFINITY]);
    assert_values(lowest.clone().argmax(3), &[0.0, 0.0]);
    assert_values(max_pool2d(lowest.clone(), [2, 2], [1, 1], [0, 0], [1, 1], false), &[f64::NEG_INFINITY]);
    assert_values(lowest.neg().min(), &[f64::INFINITY]);
}

#[test]
fn the_lowest_index_wins_a_tie() {
    assert_values(floats(&[0.0, 1.0, 1.0], [3]).argmax(0), &[1.0]);
    let parity = counting([100]).remainder_scalar(2);
    let (even, odd) = ((0..100).step_by(2).map(f64::from), (1..100).step_by(2).map(f64::from));
    assert_values(parity.clone().argsort(0), &even.clone().chain(odd.clone()).collect::<Vec<_>>());
    assert_values(parity.clone().argsort_descending(0), &odd.chain(even).collect::<Vec<_>>());
    assert_values(parity.topk_with_indices(3, 0).1, &[1.0, 3.0, 5.0]);
}

#[test]
fn a_zero_dimension_is_valid() {
    let empty = floats(&[], [2, 0]);
    assert_values(empty.clone().matmul(floats(&[], [0, 3])), &[0.0; 6]);
    assert_values(empty.clone().sum_dim(1), &[0.0; 2]);
    assert_values(empty.clone().prod(), &[1.0]);
    assert_values(empty.clone().mean(), &[NAN]);
    assert_refused(&["max"], || empty.clone().max());
    assert_refused(&["argmax"], || empty.argmax(1));
}

#[test]
fn binary_and_mask_ops_broadcast_both_ways() {
    let (column, row) = (floats(&[2.0, 3.0], [2, 1]), floats(&[1.0, 2.0, 3.0], [1, 3]));
    assert_values(column.clone().powf(row.clone()), &[2.0, 4.0, 8.0, 3.0, 9.0, 27.0]);
    assert_values(column.mask_fill(row.equal_elem(2), 0), &[2.0, 0.0, 2.0, 3.0, 0.0, 3.0]);
}

#[test]
fn integers_are_exact_and_wrap() {
    let unsigned = |x: Ints<1>| x.into_data().to_vec::<u64>().unwrap();
    let most: Ints<1> = tensor(&[u64::MAX], [1]);
    assert_eq!(unsigned(most.clone().bitwise_right_shift_scalar(1)), [u64::MAX >> 1]);
    assert_eq!(unsigned(most.clone() / 3), [u64::MAX / 3]);
    assert_eq!(unsigned(most + 2), [1]);
    assert_eq!(unsigned(Ints::powi_scalar(tensor(&[3_u64], [1]), 39)), [3_u64.pow(39)]);
    let least: Ints<1> = tensor(&[i32::MIN], [1]);
    [least.clone().abs(), least.clone().neg(), least / -1]
        .into_iter()
        .for_each(|x| assert_values(x, &[i32::MIN.into()]));
}

#[test]
fn a_remainder_is_exact_and_has_the_sign_of_the_divisor() {
    assert_values(floats(&[1e-8, -0.25, 1e30], [3]).remainder_scalar(1), &[1e-8_f32.into(), 0.75, 0.0]);
    assert_values(floats(&[1e30], [1]).remainder_scalar(-7), &[(1e30_f32 % 7.0 - 7.0).into()]);
    assert_values(Ints::remainder_scalar(tensor(&[7, -7], [2]), -3), &[-2.0, -1.0]);
}

#[test]
fn a_cast_to_an_integer_saturates() {
    let x = floats(&[1e20, -1e20, f32::NAN, -2.9], [4]);
    assert_values(x.int(), &[i32::MAX.into(), i32::MIN.into(), 0.0, -2.0]);
}

#[test]
fn long_sums_do_not_stall_along_any_axis() {
    let ones = ones([20_000_000, 2], DType::F32);
    assert_values(ones.clone().sum_dim(0), &[2e7; 2]);
    assert_values(ones.clone().reshape([2, 20_000_000]).sum_dim(1), &[2e7; 2]);
    assert_values(ones.clone().cumsum(0).slice(s![-1]), &[2e7; 2]);
    for tenths in values((ones * 0.1).mean_dim(0)) {
        approx::assert_relative_eq!(tenths, 0.1, max_relative = 2e-6);
    }
}

#[test]
fn variance_does_not_cancel() {
    let x = counting([1, 1000]).remainder_scalar(2) + 10_000.0;
    approx::assert_relative_eq!(values(x.var_bias(1))[0], 0.25, max_relative = 1e-4);
}

#[test]
fn half_types_accumulate_in_f32() {
    for dtype in HALVES {
        let image = ones([1, 1, 64, 64], dtype);
        assert_values(adaptive_avg_pool2d(image.clone(), [1, 1]), &[1.0]);
        assert_values(avg_pool2d(image.clone(), [64, 64], [1, 1], [0, 0], true, false), &[1.0]);
        assert_values(
            conv2d(image.clone(), image.clone(), None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1)),
            &[4096.0],
        );
        let row = image.reshape([1, 4096]);
        assert_values(row.clone().sum(), &[4096.0]);
        assert_values(row.clone().cumsum(1).slice(s![.., -1]), &[4096.0]);
        assert_values(row.clone().matmul(row.clone().transpose()), &[4096.0]);
        assert_values((row * 1024.0).mean(), &[1024.0]);
    }
}

#[test]
fn f64_never_passes_through_f32() {
    let x: Floats<1> = tensor(&[20.0_f64], [1]);
    approx::assert_relative_eq!(1.0 - values(sigmoid(x.clone()))[0], 2.061_153_6e-9, max_relative = 1e-6);
    assert_values(x * 0.1 + 1e-12, &[20.0 * 0.1 + 1e-12]);
}

#[test]
fn functions_keep_their_accuracy_at_the_edges() {
    let threes = floats(&[3.0; 67], [67]);
    assert_values(threes.clone().recip(), &[(1.0_f32 / 3.0).into(); 67]);
    assert_values(threes / 7.0, &[(3.0_f32 / 7.0).into(); 67]);
    let small = floats(&[-0.0, 1e-42], [2]);
    [small.clone().sin(), small.clone().tanh(), small.log1p()]
        .into_iter()
        .for_each(|y| assert_values(y, &[-0.0, 1e-42_f32.into()]));
    let edges = floats(&[f32::NEG_INFINITY, f32::INFINITY], [2]);
    assert_values(edges.clone().exp(), &[0.0, f64::INFINITY]);
    assert_values(edges.erf(), &[-1.0, 1.0]);
    let huge = values(floats(&[1e30], [1]).sin())[0];
    approx::assert_ulps_eq!(huge as f32, f64::from(1e30_f32).sin() as f32, epsilon = 0.0, max_ulps = 4);
}

#[test]
fn source_positions_are_exact_on_boundaries() {
    let nearest = InterpolateOptions::new(InterpolateMode::Nearest);
    let wide = interpolate(counting([1, 1, 1, 2]), [1, 98], nearest);
    assert_values(wide.slice(s![.., .., .., 48..50]), &[0.0, 1.0]);
    // These fall on 0.5, 1.5, 2.5 and 3.5.
    let grid = floats(&[-0.75, 0.0, -0.25, 0.0, 0.25, 0.0, 0.75, 0.0], [1, 1, 4, 2]);
    let options = GridSampleOptions::new(InterpolateMode::Nearest).with_align_corners(true);
    assert_values(counting([1, 1, 1, 5]).grid_sample_2d(grid, options), &[0.0, 2.0, 2.0, 4.0]);
}

#[test]
fn a_resampling_gradient_is_that_of_its_own_forward_pass() {
    let x = Tensor::<Autodiff<B>, 4>::from_inner(counting([1, 1, 1, 2])).require_grad();
    let grads = interpolate(x.clone(), [1, 98], InterpolateOptions::new(InterpolateMode::Nearest)).sum().backward();
    assert_values(x.grad(&grads).unwrap(), &[49.0, 49.0]);
}

#[test]
fn scales_follow_their_data() {
    let scheme = QuantScheme::default().with_value(QuantValue::Q8S).with_store(QuantStore::Native);
    let rows =
        floats(&[[1.0; 4], [100.0; 4]].concat(), [2, 4]).quantize_dynamic(&scheme.with_level(QuantLevel::block([4])));
    let stored = values(rows.clone().dequantize());
    approx::assert_relative_eq!([stored[0], stored[4]][..], [1.0, 100.0][..], max_relative = 1e-6);
    assert_values(rows.clone().transpose().dequantize(), &[stored[0], stored[4]].repeat(4));
    assert_values(rows.flip([0]).slice(s![.., ..1]).dequantize(), &[stored[4], stored[0]]);
}

#[test]
fn pooled_sizes_are_those_that_burn_computes() {
    use burn::tensor::ops::conv::calculate_pool_output_size;
    for (len, padding, ceil) in [(5, 1, true), (5, 0, true), (6, 1, true), (5, 1, false)] {
        let size = calculate_pool_output_size(2, 2, padding, 1, len, ceil);
        assert_eq!(max_pool1d(counting([1, 1, len]), 2, 2, padding, 1, ceil).dims(), [1, 1, size]);
    }
}

#[test]
fn attention_masks_what_is_true_and_aligns_bottom_right() {
    let (query, key, value) =
        (counting([1, 1, 2, 1]) * 0.0, counting([1, 1, 3, 1]), floats(&[2.0, 4.0, 12.0], [1, 1, 3, 1]));
    let attend = |query, mask, is_causal| {
        let options = AttentionModuleOptions { is_causal, ..Default::default() };
        attention(query, key.clone(), value.clone(), mask, None, options)
    };
    let mask: Tensor<B, 4, Bool> = tensor(&[true, false, true, true, true, true], [1, 1, 2, 3]);
    assert_values(attend(query.clone(), Some(mask), false), &[4.0, 0.0]);
    approx::assert_relative_eq!(values(attend(query.clone(), None, true))[..], [3.0, 6.0][..], max_relative = 1e-6);
    assert_values(attend(query * NAN, None, false), &[NAN, NAN]);
}

#[test]
fn products_keep_all_of_f32() {
    let x = wavy([96, 96], 0);
    assert_eq!(values(x.clone().matmul(Tensor::eye(96, &Default::default()))), values(x));
}

#[test]
fn fast_convolution_is_close_to_the_direct_one_and_keeps_non_finite_values_local() {
    let convolve = |x: Floats<4>, dtype| {
        let weight = wavy([64, 64, 3, 3], 1).cast(dtype);
        values(conv2d(x.cast(dtype), weight, None, ConvOptions::new([1; 2], [1; 2], [1; 2], 1)))
    };
    for odd_one in [1.0, f64::INFINITY, NAN] {
        let x = wavy([4, 64, 16, 16], 0).slice_fill(s![0, 3, 5, 6], odd_one);
        let (fast, direct) = (convolve(x.clone(), DType::F32), convolve(x, DType::F64));
        let finite = || direct.iter().filter(|value| value.is_finite());
        assert_eq!(direct.len() - finite().count(), if odd_one.is_finite() { 0 } else { 64 * 9 });
        let bound = 1e-4 * finite().fold(0.0, |most, value| value.abs().max(most));
        for (&fast, &direct) in fast.iter().zip(&direct) {
            assert!(
                fast == direct || (fast - direct).abs() <= bound || fast.is_nan() && direct.is_nan(),
                "{fast} {direct}"
            );
        }
    }
}

#[test]
fn a_seed_gives_the_same_bits_with_any_thread_count() {
    let printed = ["1", "2", "16"].map(|threads| {
        let output = in_child(&[("HIMADA_THREADS", threads)], || {
            B::seed(&Default::default(), 5);
            let x = Floats::<2>::random([300, 700], Distribution::Normal(0.0, 1.0), &Default::default());
            eprintln!("{:?}", values(x.clone().transpose().matmul(x).tanh().sum_dim(0)));
        })?;
        assert!(output.status.success() && output.stderr.len() > 700);
        Some(output.stderr)
    });
    assert!(printed[0] == printed[1] && printed[0] == printed[2]);
}
