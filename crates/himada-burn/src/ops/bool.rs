//! The ops of bool tensors.

use burn_backend::ops::BoolTensorOps;

use super::prelude::*;
use super::whole;

impl BoolTensorOps<Self> for HimadaBackend {
    particular!(BoolTensorOps);
    device_ops!(T: bool_to_device, bool_into_data);
    every_kind_ops!(bool, BoolDType);

    forward! {
        fn bool_from_data(data: TensorData, _device: &Device) -> T = data.into_tensor(|dtype| dtype == DType::Bool, || DType::Bool);
        fn bool_into_int(x: T, dtype: IntDType) -> T = x.cast(dtype);
        fn bool_into_float(x: T, dtype: FloatDType) -> T = x.cast(dtype);

        fn bool_scatter_or(dim: usize, x: T, indices: T, values: T) -> T = x.scatter(Indexing::Elements(dim), indices, values, Update::Max);
        fn bool_select_or(x: T, dim: usize, indices: T, values: T) -> T = x.scatter(Indexing::Slices(dim), indices, values, Update::Max);

        fn bool_not(x: T) -> T = x.invert();
        fn bool_and(x: T, y: T) -> T = x.binary(And, y);
        fn bool_or(x: T, y: T) -> T = x.binary(Or, y);
        fn bool_xor(x: T, y: T) -> T = x.binary(Xor, y);
        fn bool_equal(x: T, y: T) -> T = x.compare(Equal, y);
        fn bool_not_equal(x: T, y: T) -> T = x.compare(NotEqual, y);
        fn bool_equal_elem(x: T, y: Scalar) -> T = x.compare_scalar(Equal, y);
        fn bool_not_equal_elem(x: T, y: Scalar) -> T = x.compare_scalar(NotEqual, y);

        fn bool_any(x: T) -> T = whole(x, Tensor::any);
        fn bool_all(x: T) -> T = whole(x, Tensor::all);
        fn bool_any_dim(x: T, dim: usize) -> T = x.any(&[dim]);
        fn bool_all_dim(x: T, dim: usize) -> T = x.all(&[dim]);
    }

    fn bool_argwhere(x: T, dtype: IntDType) -> impl Future<Output = T> + Send + 'static {
        forward!(fn bool_argwhere(x: T, dtype: IntDType) -> T = x.argwhere(dtype););
        ready(bool_argwhere(x, dtype))
    }
}
