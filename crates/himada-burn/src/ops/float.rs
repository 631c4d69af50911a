//! The ops of float tensors.

use burn_backend::ops::{FloatTensorOps, GridSampleOptions};
use himada_tensor::Distribution::Uniform;

use super::prelude::*;
use super::{default_float, direction, with_size};

impl FloatTensorOps<Self> for HimadaBackend {
    particular!(FloatTensorOps);
    device_ops!(T: float_to_device, float_into_data);
    every_kind_ops!(float, FloatDType);
    numeric_ops!(float, FloatDType);

    forward! {
        fn float_from_data(data: TensorData, _device: &Device) -> T = data.into_tensor(DType::is_float, default_float);
        fn float_random(shape: Shape, distribution: Distribution, _device: &Device, dtype: FloatDType) -> T =
            Tensor::random(&shape, distribution.unwrap_or(Uniform(0.0, 1.0)), dtype);
        fn float_into_int(x: T, dtype: IntDType) -> T = x.cast(dtype);

        fn float_recip(x: T) -> T = x.recip();
        fn float_sqrt(x: T) -> T = x.unary(Sqrt);
        fn float_exp(x: T) -> T = x.unary(Exp);
        fn float_log(x: T) -> T = x.unary(Log);
        fn float_log1p(x: T) -> T = x.unary(Log1p);
        fn float_sin(x: T) -> T = x.unary(Sin);
        fn float_cos(x: T) -> T = x.unary(Cos);
        fn float_tan(x: T) -> T = x.unary(Tan);
        fn float_sinh(x: T) -> T = x.unary(Sinh);
        fn float_cosh(x: T) -> T = x.unary(Cosh);
        fn float_tanh(x: T) -> T = x.unary(Tanh);
        fn float_asin(x: T) -> T = x.unary(Asin);
        fn float_acos(x: T) -> T = x.unary(Acos);
        fn float_atan(x: T) -> T = x.unary(Atan);
        fn float_asinh(x: T) -> T = x.unary(Asinh);
        fn float_acosh(x: T) -> T = x.unary(Acosh);
        fn float_atanh(x: T) -> T = x.unary(Atanh);
        fn float_erf(x: T) -> T = x.unary(Erf);
        fn float_round(x: T) -> T = x.unary(Round);
        fn float_floor(x: T) -> T = x.unary(Floor);
        fn float_ceil(x: T) -> T = x.unary(Ceil);
        fn float_trunc(x: T) -> T = x.unary(Trunc);
        fn float_is_nan(x: T, _out: BoolDType) -> T = x.is_nan();
        fn float_is_inf(x: T, _out: BoolDType) -> T = x.is_inf();
        fn float_atan2(y: T, x: T) -> T = y.binary(Atan2, x);
        fn float_powf_scalar(x: T, exponent: Scalar) -> T = x.binary_scalar(Pow, exponent);
        fn float_powi(x: T, exponents: T) -> T = {
            // A narrower type would round a large exponent, and its parity decides the sign.
            let dtype = x.dtype();
            x.cast(DType::F64)?.binary(Pow, exponents.cast(DType::F64)?)?.cast(dtype)
        };
        fn float_cross(x: T, y: T, dim: usize) -> T = x.cross(y, dim);
        fn float_grid_sample_2d(x: T, grid: T, options: GridSampleOptions) -> T = x.grid_sample(grid, options.0, options.1);

        fn float_argmin(x: T, dim: usize, dtype: IntDType) -> T = x.arg_extreme(dim, Ascending, dtype);
        fn float_argmax(x: T, dim: usize, dtype: IntDType) -> T = x.arg_extreme(dim, Descending, dtype);
        fn float_min_dim_with_indices(x: T, dim: usize, dtype: IntDType) -> (T, T) = x.extreme_with_indices(dim, Ascending, dtype);
        fn float_max_dim_with_indices(x: T, dim: usize, dtype: IntDType) -> (T, T) = x.extreme_with_indices(dim, Descending, dtype);
        fn float_argtopk(x: T, dim: usize, k: usize, dtype: IntDType) -> T = x.argsort(dim, Descending, k, dtype);
        fn float_argsort(x: T, dim: usize, descending: bool, dtype: IntDType) -> T =
            with_size(x, dim, |x, size| x.argsort(dim, direction(descending), size, dtype));
        fn float_sort_with_indices(x: T, dim: usize, descending: bool, dtype: IntDType) -> (T, T) =
            with_size(x, dim, |x, size| x.sort_with_indices(dim, direction(descending), size, dtype));
    }
}
