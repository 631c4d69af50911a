//! What a worker needs that is particular to Burn 0.22. A method of 0.21 that is gone calls its successor.

use std::any::Any;

use burn_backend::quantization::{QuantScheme, QuantizationParametersPrimitive, ScaleDtype};
use burn_backend::tensor::FloatTensor;
pub use burn_backend::tensor::IndexingUpdateOp;
use burn_backend::{Backend, DType, IntDType, TensorData, TensorMetadata};
pub use burn_flex::HimadaBackend;
use burn_flex::ops::fft::{irfft, rfft};

use crate::methods::{self, methods};
use crate::program::Args;
use crate::tensor::Tensor::{self, Float, Int};

pub fn dtype(data: &TensorData) -> DType {
    data.dtype()
}

pub fn shape(data: &TensorData) -> &[usize] {
    data.shape()
}

/// The same bytes, as another dtype of their width.
pub fn renamed(data: TensorData, dtype: DType) -> TensorData {
    let (bytes, shape, _) = data.into_parts();
    TensorData::from_bytes(bytes, shape, dtype)
}

pub fn block_len(scheme: &QuantScheme) -> Option<u8> {
    scheme.block_size()?.as_slice().first().copied()
}

pub fn in_blocks(scheme: QuantScheme, len: u8) -> QuantScheme {
    scheme.per_block([len], ScaleDtype::F32)
}

pub fn scales<B: Backend>(scales: FloatTensor<B>) -> QuantizationParametersPrimitive<B> {
    QuantizationParametersPrimitive { scales, global: None }
}

/// The FFT is no trait method in this release, so it names Himada's tensor, which `B`'s is.
fn same<Old: Any, New: Any>(tensor: Old) -> New {
    *(Box::new(tensor) as Box<dyn Any>).downcast().expect("only Himada runs here")
}

/// The rest of [`methods::call`].
pub fn call<B: Backend>(method: &str, a: &mut Args<Tensor<B>>) -> Vec<Tensor<B>> {
    let is_default = |device| vec![Tensor::load(TensorData::from([device == B::Device::default()]))];
    match method {
        "float_device" => is_default(a.float().device()),
        "int_device" => is_default(a.int().device()),
        "bool_device" => is_default(a.bool().device()),
        "q_device" => is_default(a.q().device()),
        "int_scatter_add" => vec![Int(B::int_scatter(a.size(), a.int(), a.int(), a.int(), IndexingUpdateOp::Add))],
        "int_select_add" => vec![Int(B::int_select_assign(a.int(), a.size(), a.int(), a.int(), IndexingUpdateOp::Add))],
        "rfft" => {
            let (real, imaginary) = rfft(same(a.float()), a.size(), a.optional(Args::size));
            vec![Float(same(real)), Float(same(imaginary))]
        }
        "irfft" => vec![Float(same(irfft(same(a.float()), same(a.float()), a.size(), a.optional(Args::size))))],
        _ => methods! { method as f;
            [max_pool1d_with_indices] => {
                let pooled = f(a.float(), a.only(), a.only(), a.only(), a.only(), a.flag(), IntDType::I32);
                [Float(pooled.output), Int(pooled.indices)]
            },
            [max_pool2d_with_indices] => {
                let pooled = f(a.float(), a.array(), a.array(), a.array(), a.array(), a.flag(), IntDType::I32);
                [Float(pooled.output), Int(pooled.indices)]
            },
            _ => methods::call_differentiable(method, a)
        },
    }
}

/// The rest of [`methods::call_differentiable`].
pub fn call_differentiable<B: Backend>(method: &str, a: &mut Args<Tensor<B>>) -> FloatTensor<B> {
    match method {
        "float_scatter_add" => B::float_scatter(a.size(), a.float(), a.int(), a.float(), IndexingUpdateOp::Add),
        "float_select_add" => B::float_select_assign(a.float(), a.size(), a.int(), a.float(), IndexingUpdateOp::Add),
        _ => panic!("no way to call {method}"),
    }
}
