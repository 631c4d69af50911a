//! What the tests of tensors share.

use himada_tensor::Tensor;

/// Small whole numbers in f32, so that every sum is exact in any order.
pub fn ramp(shape: &[usize]) -> Tensor {
    let values: Vec<_> = (0..shape.iter().product()).map(|index: usize| (index * 5 % 7) as f32 - 3.0).collect();
    Tensor::from_slice(&values, shape).unwrap()
}
