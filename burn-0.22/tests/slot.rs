//! Programs written for Burn 0.22 and `Device::flex()`, on what this release changes. Expected values come from plain
//! loops or from the definitions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use burn::module::Param;
use burn::nn::{BatchNormConfig, Linear};
use burn::optim::{GradientsParams, SgdConfig};
use burn::tensor::ops::{ConvOptions, InterpolateMode, InterpolateOptions, MaxPoolOptions};
use burn::tensor::quantization::{QuantScheme, QuantStore, QuantValue, ScaleDtype};
use burn::tensor::{DType, Device, IndexingUpdateOp, Int, Tensor, TensorData, module};

fn tensor<const D: usize>(values: &[f64], shape: [usize; D]) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values.to_vec(), shape), &Device::flex())
}

fn trained<const D: usize>(values: &[f64], shape: [usize; D]) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values.to_vec(), shape), &Device::flex().autodiff())
}

fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f64> {
    tensor.into_data().iter().collect()
}

/// Irregular values in [-1, 1] that f32 holds exactly.
fn wave(len: usize, frequency: f32) -> Vec<f64> {
    (0..len).map(|i| (frequency * i as f32 + 1.0).sin().into()).collect()
}

#[track_caller]
fn assert_close<const D: usize>(actual: Tensor<D>, expected: &[f64]) {
    let actual = values(actual);
    assert_eq!(actual.len(), expected.len());
    let tolerance = 1e-5 * expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance, "element {index} is {actual}, not {expected}");
    }
}

#[test]
fn the_device_shows_that_the_patch_took_effect() {
    assert_eq!(format!("{:?}", Device::flex()), "Device<Flex(HimadaDevice)>");
}

#[test]
fn a_linear_layer_trains_as_plain_gradient_descent_does() {
    const RATE: f64 = 0.05;
    let (rows, inputs, outputs) = (24, 5, 3);
    let (x, y) = (wave(rows * inputs, 0.7), wave(rows * outputs, 1.9));
    let (mut weight, mut bias) = (wave(inputs * outputs, 2.3), wave(outputs, 0.4));
    let mut model = Linear {
        weight: Param::from_tensor(trained(&weight, [inputs, outputs])),
        bias: Some(Param::from_tensor(trained(&bias, [outputs]))),
    };
    let mut optimizer = SgdConfig::new().init();
    for _ in 0..20 {
        let error = model.forward(trained(&x, [2, rows / 2, inputs])) - trained(&y, [2, rows / 2, outputs]);
        let gradients = GradientsParams::from_grads((error.square().mean()).backward(), &model);
        model = optimizer.step(RATE, model, gradients);

        let (old_weight, old_bias) = (weight.clone(), bias.clone());
        for (x, y) in x.chunks(inputs).zip(y.chunks(outputs)) {
            for out in 0..outputs {
                let product: f64 = (0..inputs).map(|i| x[i] * old_weight[i * outputs + out]).sum();
                let step = RATE * 2.0 * (product + old_bias[out] - y[out]) / (rows * outputs) as f64;
                bias[out] -= step;
                (0..inputs).for_each(|i| weight[i * outputs + out] -= step * x[i]);
            }
        }
    }
    assert_close(model.weight.val(), &weight);
    assert_close(model.bias.unwrap().val(), &bias);
}

/// BatchNorm of a row-major `[batch, channels, len]`, by its definition: the output, the means and the variances.
fn batch_norm(x: &[f64], len: usize, scale: &[f64], shift: &[f64]) -> [Vec<f64>; 3] {
    let channel = |index: usize| index / len % scale.len();
    let mean_of = |term: &dyn Fn(usize) -> f64| {
        let mut means = vec![0.0; scale.len()];
        (0..x.len()).for_each(|i| means[channel(i)] += term(i) * scale.len() as f64 / x.len() as f64);
        means
    };
    let mean = mean_of(&|i| x[i]);
    let variance = mean_of(&|i| (x[i] - mean[channel(i)]).powi(2));
    let output = |(i, c): (usize, usize)| (x[i] - mean[c]) / (variance[c] + 1e-5).sqrt() * scale[c] + shift[c];
    [(0..x.len()).map(|i| (i, channel(i))).map(output).collect(), mean, variance]
}

/// The derivatives of `loss` by every `stride`-th element of `point`, from central differences.
fn differences(point: &[f64], stride: usize, loss: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    const STEP: f64 = 1e-4;
    let moved = |index: usize, by: f64| {
        let mut point = point.to_vec();
        point[index] += by;
        loss(&point)
    };
    (0..point.len()).step_by(stride).map(|index| (moved(index, STEP) - moved(index, -STEP)) / (2.0 * STEP)).collect()
}

#[test]
fn batch_norm_and_its_gradients_follow_the_definition() {
    // The larger input is past the size up to which ops run at their call.
    for (batch, len, stride, channels_last) in [(2, 5, 1, false), (6, 301, 97, false), (6, 301, 97, true)] {
        let (shape, count) = ([batch, 3, len], batch * 3 * len);
        let (x, weights) = (wave(count, 0.37), wave(count, 1.1));
        let (scale, shift) = ([0.5, -2.0, 1.25], [0.0, 1.0, -3.0]);
        let mut norm = BatchNormConfig::new(3).with_momentum(1.0).init(&Device::flex().autodiff());
        (norm.gamma, norm.beta) = (Param::from_tensor(trained(&scale, [3])), Param::from_tensor(trained(&shift, [3])));
        let input = match channels_last {
            true => trained(&values(tensor(&x, shape).swap_dims(1, 2)), [batch, len, 3]).swap_dims(1, 2),
            false => trained(&x, shape),
        };
        let input = input.detach().require_grad();
        let output = norm.forward(input.clone());
        let gradients = (output.clone() * trained(&weights, shape)).sum().backward();

        let [expected, mean, variance] = batch_norm(&x, len, &scale, &shift);
        assert_close(output, &expected);
        let loss = |x: &[f64], scale: &[f64], shift: &[f64]| {
            batch_norm(x, len, scale, shift)[0].iter().zip(&weights).map(|(output, weight)| output * weight).sum()
        };
        let x_grad: Vec<_> = values(input.grad(&gradients).unwrap()).into_iter().step_by(stride).collect();
        assert_close(tensor(&x_grad, [x_grad.len()]), &differences(&x, stride, |x| loss(x, &scale, &shift)));
        // Each is a sum of terms of about 1 that nearly cancel, so its error goes by those terms and not by the sum.
        let parameter_gradients = [&norm.gamma, &norm.beta].map(|parameter| parameter.grad(&gradients).unwrap());
        let expected_gradients = [
            differences(&scale, 1, |scale| loss(&x, scale, &shift)),
            differences(&shift, 1, |shift| loss(&x, &scale, shift)),
        ];
        for (actual, expected) in parameter_gradients.into_iter().flat_map(values).zip(expected_gradients.concat()) {
            assert!((actual - expected).abs() < 1e-7 * count as f64, "{actual} is not {expected}");
        }

        let vector = |values: &[f64]| tensor(values, [3]);
        let statistics = module::batch_norm_train(tensor(&x, shape) + 1, vector(&scale), vector(&shift), 1e-5);
        assert_close(statistics.mean, &mean.iter().map(|mean| mean + 1.0).collect::<Vec<_>>());
        assert_close(statistics.variance, &variance);
        let [scale, shift, mean, variance] = [&scale[..], &shift, &mean, &variance].map(vector);
        assert_close(module::batch_norm(tensor(&x, shape), scale, shift, mean, variance, 1e-5), &expected);
    }
}

#[test]
fn batch_norm_of_halves_sums_in_f32() {
    let half = |values: &[f64]| tensor(values, [values.len()]).cast(DType::F16);
    let x = half(&[1000.0, 1004.0].repeat(4096)).reshape([8192, 1]);
    let normalized = module::batch_norm_train(x, half(&[3.0]), half(&[0.0]), 0.0);
    assert_eq!((normalized.output.dtype(), normalized.mean.dtype()), (DType::F16, DType::F16));
    assert_eq!([values(normalized.mean), values(normalized.variance)], [[1002.0], [4.0]]);
    assert_eq!(values(normalized.output), [-3.0, 3.0].repeat(4096));
}

#[test]
fn padding_may_differ_at_the_two_ends() {
    let (x, weight) =
        (trained(&[1.0, 2.0, 3.0], [1, 1, 3]).require_grad(), trained(&[10.0, 1.0], [1, 1, 2]).require_grad());
    let output = module::conv1d(x.clone(), weight.clone(), None, ConvOptions::new_with_padding([1], [(2, 0)], [1], 1));
    let gradients = output.clone().sum().backward();
    assert_eq!(values(output), [0.0, 1.0, 12.0, 23.0]);
    assert_eq!(values(x.grad(&gradients).unwrap()), [11.0, 11.0, 1.0]);
    assert_eq!(values(weight.grad(&gradients).unwrap()), [3.0, 6.0]);
}

#[test]
fn ceil_mode_keeps_exactly_the_windows_that_start_in_the_input() {
    let pooled = |kernel, stride| {
        let options = MaxPoolOptions::new([kernel]).with_stride([stride]).with_ceil_mode(true);
        let (largest, indices) = module::max_pool1d_with_indices(tensor(&[4.0, 7.0, 5.0, 6.0], [1, 1, 4]), options);
        [values(largest), values(indices.float())]
    };
    assert_eq!(pooled(3, 3), [[7.0, 6.0], [1.0, 3.0]]);
    assert_eq!(pooled(1, 2), [[4.0, 5.0], [0.0, 2.0]]);
    assert_eq!(pooled(5, 2), [[7.0], [1.0]]);
}

#[test]
fn adaptive_pooling_has_three_axes() {
    let x = trained(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], [1, 1, 2, 2, 2]).require_grad();
    let pooled = module::adaptive_avg_pool3d(x.clone(), [1, 2, 1]);
    assert_eq!(values(x.grad(&pooled.clone().sum().backward()).unwrap()), [0.25; 8]);
    assert_eq!(values(pooled), [3.5, 5.5]);
}

#[test]
fn nearest_exact_samples_at_the_centres_of_pixels() {
    let resized = |mode| {
        let row = tensor(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [1, 1, 1, 7]);
        values(module::interpolate(row, InterpolateOptions::new(mode).with_output_size([1, 3])))
    };
    assert_eq!(resized(InterpolateMode::Nearest), [0.0, 2.0, 4.0]);
    assert_eq!(resized(InterpolateMode::NearestExact), [1.0, 3.0, 5.0]);
}

#[test]
fn scatter_and_select_take_every_mode() {
    use IndexingUpdateOp::*;
    let (x, updates) = (tensor(&[2.0, 3.0, 4.0], [3]), tensor(&[5.0, -1.0], [2]));
    let indices = Tensor::<1, Int>::from_data([2, 0], &Device::flex());
    for (mode, [first, last]) in [(Assign, [-1, 5]), (Add, [1, 9]), (Mul, [-2, 20]), (Min, [-1, 4]), (Max, [2, 5])] {
        let expected = [first, 3, last].map(f64::from);
        assert_eq!(values(x.clone().scatter(0, indices.clone(), updates.clone(), mode)), expected);
        assert_eq!(
            values(x.clone().int().select_assign(0, indices.clone(), updates.clone().int(), mode).float()),
            expected
        );
    }
}

#[test]
fn sums_take_several_axes_and_top_k_gives_indices() {
    let x = tensor(&[3.0, 9.0, 1.0, 9.0, 2.0, 0.0, 5.0, 4.0], [8]);
    assert_eq!(values(x.clone().reshape([2, 2, 2]).sum_dims(&[0, 2])), [14.0, 19.0]);
    let ((floats, indices), (ints, int_indices)) = (x.clone().topk_with_indices(3, 0), x.int().topk_with_indices(3, 0));
    assert_eq!([floats, ints.float()].map(values), [[9.0, 9.0, 5.0]; 2]);
    assert_eq!([indices.float(), int_indices.float()].map(values), [[1.0, 3.0, 6.0]; 2]);
}

#[test]
fn hypot_neither_overflows_nor_loses_infinity() {
    let (huge, tiny, infinity) = (2f64.powi(120), 2f64.powi(-120), f64::INFINITY);
    let x = tensor(&[3.0 * huge, -3.0 * tiny, 0.0, infinity, f64::NAN, f64::NAN], [6]);
    let y = tensor(&[4.0 * huge, 4.0 * tiny, 0.0, infinity, -infinity, 1.0], [6]);
    let lengths = values(x.hypot(y));
    assert_eq!(lengths[..5], [5.0 * huge, 5.0 * tiny, 0.0, infinity, infinity]);
    assert!(lengths[5].is_nan());
}

#[test]
fn a_tensor_can_be_changed_in_place_only_while_nothing_shares_it() {
    let x = tensor(&[1.0, 2.0], [2]);
    let clone = x.clone();
    assert!(!x.can_mut());
    drop(clone);
    assert!(x.can_mut());
}

#[test]
fn burn_signal_and_burn_linalg_run() {
    let signal = [1.0, 2.0, 3.0, 4.0];
    let (real, imaginary) = burn::signal::rfft(tensor(&signal, [4]), 0, None);
    assert_close(real.clone(), &[10.0, -2.0, -2.0]);
    assert_close(imaginary.clone(), &[0.0, 2.0, 0.0]);
    assert_close(burn::signal::irfft(real, imaginary, 0, None), &signal);
    let matrix = tensor(&[0.0, 2.0, 1.0, 3.0, 1.0, 0.0, 1.0, 1.0, 4.0], [1, 3, 3]);
    assert_close(burn::linalg::det::<3, 2, 1>(matrix), &[-22.0]);
}

#[test]
fn quantized_tensors_and_their_views_round_trip_exactly() {
    let rows: Vec<_> = wave(32, 1.3).iter().enumerate().map(|(i, value)| value * 10f64.powi(i as i32 / 8)).collect();
    let moves: [fn(Tensor<2>) -> Tensor<2>; 3] = [|x| x, |x| x.transpose(), |x| x.reshape([16, 2])];
    for (value, store) in [(QuantValue::Q8S, QuantStore::Native), (QuantValue::Q4S, QuantStore::PackedU32(0))] {
        let whole = QuantScheme::default().with_value(value).with_store(store);
        for scheme in [whole, whole.per_block([4], ScaleDtype::F32)] {
            let quantized = tensor(&rows, [4, 8]).quantize_dynamic(&scheme);
            assert_eq!(quantized.dtype(), DType::QFloat(scheme));
            let floats = quantized.clone().dequantize();
            let block = scheme.block_size().map_or(rows.len(), |block| block.num_elements());
            for (actual, exact) in values(floats.clone()).chunks(block).zip(rows.chunks(block)) {
                let step =
                    exact.iter().fold(0.0, |largest, value| value.abs().max(largest)) / f64::from(value.range().1);
                assert!(actual.iter().zip(exact).all(|(actual, exact)| (actual - exact).abs() <= 0.501 * step));
            }
            for op in moves {
                let read_back = Tensor::<2>::from_data(op(quantized.clone()).into_data(), &Device::flex());
                assert_eq!(values(read_back.dequantize()), values(op(floats.clone())), "{scheme:?}");
            }
        }
    }
}

#[test]
fn a_scheme_that_himada_lacks_is_refused_by_name() {
    let scheme = QuantScheme::default();
    for (scheme, cause) in [
        (scheme.per_block([2, 2], ScaleDtype::F32), "[2, 2]"),
        (scheme.per_block([4], ScaleDtype::F16), "F16"),
        (scheme.per_block([4], ScaleDtype::UE4M3).per_tensor(ScaleDtype::F32), "two-level"),
    ] {
        let call = AssertUnwindSafe(|| tensor(&[1.0; 16], [4, 4]).quantize_dynamic(&scheme));
        let message: String = *catch_unwind(call).unwrap_err().downcast().unwrap();
        assert!(message.starts_with("himada: quantize") && message.contains(cause), "{message}");
    }
}
