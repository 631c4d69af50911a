//! What a worker needs that is particular to Burn 0.21. `burn-0.22/conformance` has a module with the same items.

use burn_backend::quantization::{QuantLevel, QuantScheme, QuantizationParametersPrimitive};
use burn_backend::tensor::FloatTensor;
pub use burn_backend::tensor::IndexingUpdateOp;
use burn_backend::{Backend, DType, TensorData};
pub use himada_burn::HimadaBackend;

use crate::methods::{self, methods};
use crate::program::Args;
use crate::tensor::Tensor::{self, Float, Int};

pub fn dtype(data: &TensorData) -> DType {
    data.dtype
}

pub fn shape(data: &TensorData) -> &[usize] {
    &data.shape
}

/// The same bytes, as another dtype of their width.
pub fn renamed(data: TensorData, dtype: DType) -> TensorData {
    TensorData { dtype, ..data }
}

pub fn block_len(scheme: &QuantScheme) -> Option<u8> {
    if let QuantLevel::Block(block) = scheme.level { block.as_slice().first().copied() } else { None }
}

pub fn in_blocks(scheme: QuantScheme, len: u8) -> QuantScheme {
    scheme.with_level(QuantLevel::block([len]))
}

pub fn scales<B: Backend>(scales: FloatTensor<B>) -> QuantizationParametersPrimitive<B> {
    QuantizationParametersPrimitive { scales }
}

/// The rest of [`methods::call`].
pub fn call<B: Backend>(method: &str, a: &mut Args<Tensor<B>>) -> Vec<Tensor<B>> {
    let is_default = |device| [Tensor::load(TensorData::from([device == B::Device::default()]))];
    methods! { method as f;
        [float_device] => is_default(f(&a.float())),
        [int_device] => is_default(f(&a.int())),
        [bool_device] => is_default(f(&a.bool())),
        [q_device] => is_default(f(&a.q())),
        [int_scatter_add] => [Int(f(a.size(), a.int(), a.int(), a.int()))],
        [int_select_add] => [Int(f(a.int(), a.size(), a.int(), a.int()))],
        [max_pool1d_with_indices] => {
            let pooled = f(a.float(), a.only(), a.only(), a.only(), a.only(), a.flag());
            [Float(pooled.output), Int(pooled.indices)]
        },
        [max_pool2d_with_indices] => {
            let pooled = f(a.float(), a.array(), a.array(), a.array(), a.array(), a.flag());
            [Float(pooled.output), Int(pooled.indices)]
        },
        [rfft] => <[_; 2]>::from(f(a.float(), a.size(), a.optional(Args::size))).map(Float),
        [irfft] => [Float(f(a.float(), a.float(), a.size(), a.optional(Args::size)))],
        _ => methods::call_differentiable(method, a)
    }
}

/// The rest of [`methods::call_differentiable`].
pub fn call_differentiable<B: Backend>(method: &str, a: &mut Args<Tensor<B>>) -> FloatTensor<B> {
    match method {
        "float_scatter_add" => B::float_scatter_add(a.size(), a.float(), a.int(), a.float()),
        "float_select_add" => B::float_select_add(a.float(), a.size(), a.int(), a.float()),
        _ => panic!("no way to call {method}"),
    }
}
