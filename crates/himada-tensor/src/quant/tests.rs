//! Quantized tensors against plain loops, and against the same ops on their dequantized values.

use himada_kernels::index::Indexing;

use super::{Format, QuantizedTensor, Width};
use crate::{BinaryOp, DType, Error, Layout, Result, Tensor};

const SHAPE: [usize; 2] = [6, 8];

fn formats() -> impl Iterator<Item = Format> {
    let of_width = |width| {
        [(true, None), (false, Some(4)), (true, Some(16))].map(|(symmetric, block_len)| Format {
            width,
            symmetric,
            block_len,
        })
    };
    [Width::Eight, Width::Four, Width::Two].into_iter().flat_map(of_width)
}

/// Each run of four has a magnitude of its own, so that a scale on the wrong element shows.
fn values() -> Vec<f32> {
    (0..48).map(|i| (i as f32 * 1.7).sin() * (1 + i / 4 * 9) as f32).collect()
}

fn quantized(format: Format) -> QuantizedTensor {
    QuantizedTensor::calibrated(Tensor::from_slice(&values(), &SHAPE).unwrap(), format).unwrap()
}

fn floats(tensor: &QuantizedTensor) -> Vec<f32> {
    tensor.dequantize(DType::F32).unwrap().to_vec().unwrap()
}

#[test]
fn each_value_goes_to_the_nearest_step_and_is_stored_packed() {
    for format in formats() {
        let (most, tensor) = (f32::from(format.width.max()), quantized(format));
        let least = if format.symmetric { -most } else { -most - 1.0 };
        let expected: Vec<f32> = values()
            .chunks(format.block_len.unwrap_or(48))
            .flat_map(|block| {
                let scale = 2.0 * block.iter().fold(0f32, |largest, x| largest.max(x.abs())) / (most - least);
                block.iter().map(move |x| (x / scale).round().clamp(least, most) * scale)
            })
            .collect();
        assert_eq!(floats(&tensor), expected, "{format:?}");
        assert_eq!(tensor.packed.len() * 8, 48 * format.width as usize);
    }
}

#[test]
fn scales_follow_their_elements_through_views_moves_and_storage() -> Result<()> {
    type Edit = fn(Layout) -> Result<Layout>;
    let edits: [(Edit, usize); 8] = [
        (Ok, 4),
        (|layout| layout.swap(0, 1), 1),
        (|layout| layout.flip(1), 4),
        (|layout| layout.slice(0, 5, 3, -2), 4),
        (|layout| layout.narrow(1, 2, 4), 2),
        (|layout| layout.narrow(1, 3, 1)?.broadcast(&[2, 6, 6]), 2),
        (|layout| layout.narrow(0, 1, 1)?.narrow(1, 3, 1), 1),
        (|layout| layout.narrow(0, 0, 0), 4),
    ];
    for format in formats() {
        for (edit, block_len) in edits {
            let whole = quantized(format);
            let expected = Tensor::from_slice(&floats(&whole), &SHAPE)?.edit(edit)?.to_vec::<f32>()?;
            let view = whole.edit(edit)?;
            let stored = QuantizedTensor::from_codes(view.codes()?, view.scales(view.format())?, view.format())?;
            let moved = quantized(format).rearrange(&|tensor| tensor.edit(edit))?;
            for tensor in [&view, &stored, &moved, &view.clone().reshape(&[expected.len()])?] {
                assert_eq!(floats(tensor), expected, "{format:?}");
            }
            if format.block_len == Some(4) {
                assert_eq!([view.format().block_len, moved.format().block_len], [Some(block_len); 2]);
            }
        }
    }
    Ok(())
}

#[test]
fn ops_after_a_large_dequantize_see_every_value() -> Result<()> {
    let codes: Vec<i8> = (0..50_000).map(|i| (i % 13 - 6) as i8).collect();
    let format = Format { width: Width::Four, symmetric: true, block_len: None };
    let tensor = QuantizedTensor::from_codes(
        Tensor::from_slice(&codes, &[50_000])?,
        Tensor::full(&[1], 0.5, DType::F32)?,
        format,
    )?;
    let shifted = tensor.dequantize(DType::F32)?.binary(BinaryOp::Add, Tensor::arange(0, 1, 50_000, DType::F32)?)?;
    let expected: Vec<f32> = (0..50_000).map(|i| f32::from(codes[i]) * 0.5 + i as f32).collect();
    assert_eq!(shifted.to_vec::<f32>()?, expected);
    Ok(())
}

#[test]
fn zeros_stay_zeros_and_misfits_are_refused() -> Result<()> {
    let format = Format { width: Width::Eight, symmetric: true, block_len: Some(4) };
    let zeros = |len| Tensor::full(&[len], 0, DType::F32);
    assert_eq!(floats(&QuantizedTensor::calibrated(zeros(8)?, format)?), [0.0; 8]);
    assert!(QuantizedTensor::calibrated(zeros(6)?, format).is_err());
    assert!(QuantizedTensor::with_scales(zeros(8)?, zeros(3)?, format).is_err());
    assert!(quantized(format).edit(|layout| layout.swap(0, 1))?.scales(format).is_err());
    Ok(())
}

#[test]
fn products_and_embeddings_read_the_packed_form() -> Result<()> {
    let indices = Tensor::from_slice(&[5i64, 0, 5, 2], &[2, 2])?;
    for (format, dtype) in formats().flat_map(|format| [DType::F32, DType::BF16].map(|dtype| (format, dtype))) {
        let x = Tensor::from_slice(&values()[..18], &[3, 6])?.cast(dtype)?;
        let bias = Tensor::from_slice(&values()[..8], &[8])?.cast(dtype)?;
        let transposed = |weight: Tensor| weight.edit(|layout| layout.swap(0, 1));
        let ops: [&dyn Fn(Tensor) -> Result<Tensor>; 4] = [
            &|weight| x.clone().linear(weight, Some(bias.clone())),
            &|weight| weight.clone().matmul(transposed(weight)?),
            &|weight| weight.gather(Indexing::Slices(0), indices.clone()),
            &|weight| transposed(weight)?.gather(Indexing::Slices(0), indices.clone()),
        ];
        for op in ops {
            let weight = quantized(format).dequantize(dtype)?;
            let from_packed = op(weight.clone())?.cast(DType::F32)?.to_vec::<f32>()?;
            assert!(weight.packed_form().is_some(), "{format:?} was expanded");
            weight.view()?;
            assert!(weight.packed_form().is_none());
            assert_eq!(from_packed, op(weight)?.cast(DType::F32)?.to_vec::<f32>()?, "{format:?} as {dtype}");
        }
        let beyond = quantized(format).dequantize(dtype)?.gather(Indexing::Slices(0), Tensor::from_slice(&[6], &[1])?);
        assert_eq!(beyond.unwrap_err(), Error::Index { index: 6, size: 6 });
    }
    Ok(())
}
