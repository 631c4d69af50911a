//! What the adapter itself decides: dtypes and their names, data in and out, and how errors surface.

use std::panic::{AssertUnwindSafe, catch_unwind};

use burn_backend::ops::{BoolTensorOps, ConvOptions, FloatTensorOps, IntTensorOps, ModuleOps};
use burn_backend::quantization::{QuantLevel, QuantScheme, QuantStore, QuantValue};
use burn_backend::{Backend, BoolStore, DType, FloatDType, IntDType, TensorData, TensorMetadata, read_sync};
use burn_tensor::{Int, Tensor, Transaction, s};
use himada_burn::{HimadaBackend as B, HimadaDevice, HimadaTensor};

const DEVICE: &HimadaDevice = &HimadaDevice;

fn floats<const D: usize>(tensor: Tensor<B, D>) -> Vec<f32> {
    tensor.dequantize().into_data().to_vec().unwrap()
}

fn panic_message<R>(call: impl FnOnce() -> R) -> String {
    *catch_unwind(AssertUnwindSafe(call)).err().expect("the call is refused").downcast().unwrap()
}

/// Each row has a magnitude of its own, so that a scale on the wrong element shows.
fn matrix() -> Tensor<B, 2> {
    let values = (0..40).map(|i| (i as f32 * 1.3).sin() * 10f32.powi(i / 8)).collect();
    Tensor::from_data(TensorData::new(values, [5, 8]), DEVICE)
}

fn schemes() -> impl Iterator<Item = QuantScheme> {
    use QuantValue::*;
    [Q8F, Q8S, Q4F, Q4S, Q2F, Q2S].into_iter().flat_map(|value| {
        [QuantStore::Native, QuantStore::PackedU32(0)].into_iter().flat_map(move |store| {
            [QuantLevel::Tensor, QuantLevel::block([4])].map(|level| QuantScheme {
                value,
                store,
                level,
                ..Default::default()
            })
        })
    })
}

#[test]
fn data_of_every_dtype_comes_back_as_it_went_in() {
    use DType::*;
    for dtype in [F64, F32, Flex32, F16, BF16, I64, I32, I16, I8, U64, U32, U16, U8] {
        let data = TensorData { dtype, ..TensorData::new(vec![0u8, 1, 100, 7, 9, 3], [2, 3]).convert_dtype(dtype) };
        let back = match dtype.is_float() {
            true => read_sync(B::float_into_data(B::float_from_data(data.clone(), DEVICE))),
            false => read_sync(B::int_into_data(B::int_from_data(data.clone(), DEVICE))),
        };
        assert_eq!(back.unwrap(), data);
        assert!(B::supports_dtype(DEVICE, dtype));
    }
    let integers = B::float_from_data(TensorData::from([3i64, -4]), DEVICE);
    assert_eq!(read_sync(B::float_into_data(integers)).unwrap(), TensorData::from([3f32, -4.0]));
}

#[test]
fn the_bytes_of_data_are_adopted() {
    let data = TensorData::new(vec![1f32; 1000], [1000]);
    let address = data.as_bytes().as_ptr();
    let tensor = himada_tensor::Tensor::from(B::float_from_data(data, DEVICE));
    assert_eq!(tensor.view().unwrap().bytes().as_ptr(), address);
}

#[test]
fn flex32_and_bool_stores_pass_to_results() {
    let x = B::float_ones([2].into(), DEVICE, FloatDType::Flex32);
    assert_eq!(B::float_sum(B::float_exp(x.clone())).dtype(), DType::Flex32);
    assert_eq!(B::float_cast(x.clone(), FloatDType::F32).dtype(), DType::F32);
    let mask = B::bool_not(B::float_lower_elem(x.clone(), 0.into(), BoolStore::U32));
    assert_eq!(B::float_mask_fill(x, mask.clone(), 0.into()).dtype(), DType::Flex32);

    let words = |words: [u32; 2]| TensorData { dtype: DType::Bool(BoolStore::U32), ..words.into() };
    assert_eq!(read_sync(B::bool_into_data(mask)).unwrap(), words([1, 1]));
    assert_eq!(read_sync(B::bool_into_data(B::bool_from_data(words([256, 0]), DEVICE))).unwrap(), words([1, 0]));
}

#[test]
fn a_refused_call_names_the_op_and_the_cause() {
    let ones = |shape: &[usize]| -> HimadaTensor { B::float_ones(shape.into(), DEVICE, FloatDType::F32) };
    let cut_short = TensorData::from_bytes_vec(vec![0; 7], [2], DType::F32);
    let no_scales = TensorData::from_bytes_vec(vec![0; 3], [3], DType::QFloat(QuantScheme::default()));
    let indices = B::int_from_data(TensorData::from([5]), DEVICE);
    for (message, op, cause) in [
        (panic_message(|| B::float_add(ones(&[2]), ones(&[3]))), "float_add", "[2] and [3]"),
        (panic_message(|| B::float_select(ones(&[2]), 0, indices)), "float_select", "index 5"),
        (panic_message(|| B::float_from_data(cut_short, DEVICE)), "float_from_data", "7 bytes"),
        (panic_message(|| B::float_from_data(no_scales, DEVICE)), "float_from_data", "3 bytes"),
        (panic_message(|| B::max_pool1d(ones(&[1, 1, 2]), 3, 1, 0, 1, false)), "max_pool1d", "size 2"),
        (panic_message(|| B::int_arange_step(0..4, 0, DEVICE, IntDType::I32)), "int_arange_step", "step"),
    ] {
        assert!(message.starts_with(&format!("himada: {op}: ")) && message.contains(cause), "{message}");
    }
    assert_eq!(floats(Tensor::<B, 1>::ones([2], DEVICE) * 3), [3.0; 2]);
}

#[test]
fn a_negative_step_walks_its_range_from_the_end() {
    let picked = Tensor::<B, 1, Int>::arange(0..10, DEVICE).slice(s![1..9;-3]);
    assert_eq!(picked.into_data().to_vec::<i32>().unwrap(), [8, 5, 2]);
}

#[test]
fn ranges_and_indices_are_exact_in_any_integer_type() {
    let range = B::int_arange_step(i64::MIN..i64::MAX, usize::MAX / 2 + 1, DEVICE, IntDType::I64);
    assert_eq!(read_sync(B::int_into_data(range)).unwrap(), TensorData::from([i64::MIN, 0]));
    let bytes = B::int_from_data(TensorData::new((0..400).map(|i| i8::from(i == 300)).collect(), [400]), DEVICE);
    assert_eq!(read_sync(B::int_into_data(B::int_argmax(bytes, 0))).unwrap(), TensorData::from([300]));
}

#[test]
fn a_transaction_reads_pending_tensors_in_order() {
    let x = Tensor::<B, 1>::from_floats([1.0, -2.0], DEVICE);
    let data =
        Transaction::default().register(x.clone().greater_elem(0)).register(x.clone() * 2).register(x.int()).execute();
    assert_eq!(data, [[true, false].into(), [2f32, -4.0].into(), [1, -2].into()]);
}

#[test]
fn quantized_tensors_and_their_views_round_trip_exactly() {
    type Move = fn(Tensor<B, 2>) -> Tensor<B, 2>;
    let moves: [Move; 7] = [
        |x| x,
        |x| x.transpose(),
        |x| x.slice(s![1..4, 2..5]),
        |x| x.transpose().reshape([4, 10]),
        |x| x.select(0, Tensor::from_ints([4, 0, 4], DEVICE)),
        |x| x.sort(0),
        |x| x.max_dim(1),
    ];
    for scheme in schemes() {
        let quantized = matrix().quantize_dynamic(&scheme);
        assert_eq!(quantized.dtype(), DType::QFloat(scheme));
        for op in moves {
            let (moved, expected) = (op(quantized.clone()), floats(op(quantized.clone().dequantize())));
            let data = moved.to_data();
            assert_eq!(data.dtype, moved.dtype());
            assert_eq!(floats(moved), expected, "{scheme:?}");
            assert_eq!(floats(Tensor::<B, 2>::from_data(data, DEVICE)), expected, "{scheme:?}");
        }
    }
}

#[test]
fn burn_reads_the_codes_of_packed_records() {
    for scheme in schemes().filter(|scheme| scheme.store != QuantStore::Native) {
        let codes = |scheme| matrix().quantize_dynamic(&scheme).into_data();
        let (packed, native) = (codes(scheme), codes(scheme.with_store(QuantStore::Native)));
        assert_eq!(packed.iter::<i8>().collect::<Vec<_>>(), native.iter::<i8>().collect::<Vec<_>>());
        let saved = 40 - (40 * scheme.value.size_bits()).div_ceil(32) * 4;
        assert_eq!(packed.as_bytes().len(), native.as_bytes().len() - saved);
    }
}

#[test]
fn an_unsupported_scheme_is_reported_and_refused() {
    let scheme = QuantScheme::default().with_value(QuantValue::E4M3);
    assert!(B::dtype_usage(DEVICE, DType::QFloat(scheme)).is_empty());
    assert!(panic_message(|| matrix().quantize_dynamic(&scheme)).contains("E4M3"));
}

#[test]
fn a_convolutions_input_gradient_is_row_major_only_if_the_input_is() {
    let random = |shape: [usize; 4]| Tensor::<B, 4>::random(shape, Default::default(), DEVICE);
    let primitive = |tensor: &Tensor<B, 4>| tensor.clone().into_primitive().tensor();
    let (weight, grad) = (random([6, 4, 3, 3]), random([2, 6, 3, 5]));
    let [row_major, channels_last] = [random([2, 4, 5, 7]), random([2, 5, 7, 4]).permute([0, 3, 1, 2])].map(|x| {
        let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
        himada_tensor::Tensor::from(B::conv2d_x_backward(primitive(&x), primitive(&weight), primitive(&grad), options))
    });
    assert!(row_major.layout().is_contiguous() && channels_last.layout().is_dense_in([0, 2, 3, 1]));
    assert_eq!(row_major.to_vec::<f32>(), channels_last.to_vec::<f32>());
}
