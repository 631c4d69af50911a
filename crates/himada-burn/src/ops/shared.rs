//! The rows that several kinds of tensor share, written once under each kind's name for them.

/// Moving a tensor to the one device is free, and reading it is done by the time the future exists.
macro_rules! device_ops {
    ($primitive:ty: $to_device:ident, $into_data:ident) => {
        #[inline]
        fn $to_device(x: $primitive, _: &Device) -> $primitive {
            x
        }

        fn $into_data(x: $primitive) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send {
            ready(x.into_data().map_err(execution_error))
        }
    };
}

/// For `float`, `int` or `bool`, whose Burn dtype is `$dtype`.
macro_rules! every_kind_ops {
    ($kind:ident, $dtype:ty) => {
        forward_kind! { $kind;
            fn float_empty | int_empty | bool_empty (shape: Shape, _device: &Device, dtype: $dtype) -> T = Tensor::full(&shape, 0, dtype);
            fn float_zeros | int_zeros | bool_zeros (shape: Shape, _device: &Device, dtype: $dtype) -> T = Tensor::full(&shape, 0, dtype);
            fn float_ones | int_ones | bool_ones (shape: Shape, _device: &Device, dtype: $dtype) -> T = Tensor::full(&shape, 1, dtype);

            fn float_reshape | int_reshape | bool_reshape (x: T, shape: Shape) -> T = x.reshape(&shape);
            fn float_expand | int_expand | bool_expand (x: T, shape: Shape) -> T = x.edit(|layout| layout.broadcast(&shape));
            fn float_swap_dims | int_swap_dims | bool_swap_dims (x: T, a: usize, b: usize) -> T = x.edit(|layout| layout.swap(a, b));
            fn float_permute | int_permute | bool_permute (x: T, axes: &[usize]) -> T = x.edit(|layout| layout.permute(axes));
            fn float_flip | int_flip | bool_flip (x: T, axes: &[usize]) -> T = x.edit(|layout| super::flipped(layout, axes));
            fn float_slice | int_slice | bool_slice (x: T, slices: &[Slice]) -> T = x.edit(|layout| super::sliced(layout, slices));
            fn float_unfold | int_unfold | bool_unfold (x: T, dim: usize, size: usize, step: usize) -> T =
                x.edit(|layout| layout.unfold(dim, size, step));

            fn float_slice_assign | int_slice_assign | bool_slice_assign (x: T, slices: &[Slice], value: T) -> T =
                x.assign(|layout| super::sliced(layout, slices), value);
            fn float_cat | int_cat | bool_cat (parts: Vec<T>, dim: usize) -> T = Tensor::cat(parts, dim);
            fn float_repeat_dim | int_repeat_dim | bool_repeat_dim (x: T, dim: usize, times: usize) -> T = x.repeat(dim, times);
            fn float_gather | int_gather | bool_gather (dim: usize, x: T, indices: T) -> T = x.gather(Indexing::Elements(dim), indices);
            fn float_select | int_select | bool_select (x: T, dim: usize, indices: T) -> T = x.gather(Indexing::Slices(dim), indices);
            fn float_mask_where | int_mask_where | bool_mask_where (x: T, mask: T, value: T) -> T = Tensor::select(mask, value, x);
            fn float_mask_fill | int_mask_fill | bool_mask_fill (x: T, mask: T, value: Scalar) -> T = x.mask_fill(mask, value);
        }
    };
}

/// For `float` or `int`, whose Burn dtype is `$dtype`.
macro_rules! numeric_ops {
    ($kind:ident, $dtype:ty) => {
        forward_kind! { $kind;
            fn float_full | int_full (shape: Shape, value: Scalar, _device: &Device, dtype: $dtype) -> T = Tensor::full(&shape, value, dtype);
            fn float_cast | int_cast (x: T, dtype: $dtype) -> T = x.cast(dtype);
            fn float_gather_nd | int_gather_nd (x: T, indices: T) -> T = x.gather(Indexing::Coordinates, indices);
            fn float_scatter_nd | int_scatter_nd (x: T, indices: T, values: T, update: IndexingUpdateOp) -> T =
                x.scatter(Indexing::Coordinates, indices, values, update);

            fn float_neg | int_neg (x: T) -> T = x.unary(Neg);
            fn float_abs | int_abs (x: T) -> T = x.unary(Abs);
            fn float_sign | int_sign (x: T) -> T = x.unary(Sign);
            fn float_add | int_add (x: T, y: T) -> T = x.binary(Add, y);
            fn float_sub | int_sub (x: T, y: T) -> T = x.binary(Sub, y);
            fn float_mul | int_mul (x: T, y: T) -> T = x.binary(Mul, y);
            fn float_div | int_div (x: T, y: T) -> T = x.binary(Div, y);
            fn float_remainder | int_remainder (x: T, y: T) -> T = x.binary(Rem, y);
            fn float_powf | int_powi (x: T, y: T) -> T = x.binary(Pow, y);
            fn float_matmul | int_matmul (x: T, y: T) -> T = x.matmul(y);
            fn float_add_scalar | int_add_scalar (x: T, y: Scalar) -> T = x.binary_scalar(Add, y);
            fn float_sub_scalar | int_sub_scalar (x: T, y: Scalar) -> T = x.binary_scalar(Sub, y);
            fn float_mul_scalar | int_mul_scalar (x: T, y: Scalar) -> T = x.binary_scalar(Mul, y);
            fn float_div_scalar | int_div_scalar (x: T, y: Scalar) -> T = x.binary_scalar(Div, y);
            fn float_remainder_scalar | int_remainder_scalar (x: T, y: Scalar) -> T = x.binary_scalar(Rem, y);
            fn float_powi_scalar | int_powi_scalar (x: T, y: Scalar) -> T = x.binary_scalar(Pow, y);
            fn float_powf_scalar_impl | int_powi_scalar_impl (x: T, y: Scalar) -> T = x.binary_scalar(Pow, y);
            fn float_clamp_min | int_clamp_min (x: T, min: Scalar) -> T = x.binary_scalar(Max, min);
            fn float_clamp_max | int_clamp_max (x: T, max: Scalar) -> T = x.binary_scalar(Min, max);
            fn float_clamp | int_clamp (x: T, min: Scalar, max: Scalar) -> T = x.clamp(min, max);

            fn float_equal | int_equal (x: T, y: T, _out: BoolDType) -> T = x.compare(Equal, y);
            fn float_not_equal | int_not_equal (x: T, y: T, _out: BoolDType) -> T = x.compare(NotEqual, y);
            fn float_lower | int_lower (x: T, y: T, _out: BoolDType) -> T = x.compare(Less, y);
            fn float_lower_equal | int_lower_equal (x: T, y: T, _out: BoolDType) -> T = x.compare(LessEqual, y);
            fn float_greater | int_greater (x: T, y: T, _out: BoolDType) -> T = x.compare(Greater, y);
            fn float_greater_equal | int_greater_equal (x: T, y: T, _out: BoolDType) -> T = x.compare(GreaterEqual, y);
            fn float_equal_elem | int_equal_elem (x: T, y: Scalar, _out: BoolDType) -> T = x.compare_scalar(Equal, y);
            fn float_not_equal_elem | int_not_equal_elem (x: T, y: Scalar, _out: BoolDType) -> T = x.compare_scalar(NotEqual, y);
            fn float_lower_elem | int_lower_elem (x: T, y: Scalar, _out: BoolDType) -> T = x.compare_scalar(Less, y);
            fn float_lower_equal_elem | int_lower_equal_elem (x: T, y: Scalar, _out: BoolDType) -> T = x.compare_scalar(LessEqual, y);
            fn float_greater_elem | int_greater_elem (x: T, y: Scalar, _out: BoolDType) -> T = x.compare_scalar(Greater, y);
            fn float_greater_equal_elem | int_greater_equal_elem (x: T, y: Scalar, _out: BoolDType) -> T =
                x.compare_scalar(GreaterEqual, y);

            fn float_sum | int_sum (x: T) -> T = super::whole(x, |x, axes| x.reduce(ReduceOp::Sum, axes));
            fn float_prod | int_prod (x: T) -> T = super::whole(x, |x, axes| x.reduce(ReduceOp::Prod, axes));
            fn float_min | int_min (x: T) -> T = super::whole(x, |x, axes| x.reduce(ReduceOp::Min, axes));
            fn float_max | int_max (x: T) -> T = super::whole(x, |x, axes| x.reduce(ReduceOp::Max, axes));
            fn float_mean | int_mean (x: T) -> T = super::whole(x, Tensor::mean);
            fn float_any | int_any (x: T, _out: BoolDType) -> T = super::whole(x, Tensor::any);
            fn float_all | int_all (x: T, _out: BoolDType) -> T = super::whole(x, Tensor::all);
            fn float_sum_dim | int_sum_dim (x: T, dim: usize) -> T = x.reduce(ReduceOp::Sum, &[dim]);
            fn float_prod_dim | int_prod_dim (x: T, dim: usize) -> T = x.reduce(ReduceOp::Prod, &[dim]);
            fn float_min_dim | int_min_dim (x: T, dim: usize) -> T = x.reduce(ReduceOp::Min, &[dim]);
            fn float_max_dim | int_max_dim (x: T, dim: usize) -> T = x.reduce(ReduceOp::Max, &[dim]);
            fn float_mean_dim | int_mean_dim (x: T, dim: usize) -> T = x.mean(&[dim]);
            fn float_any_dim | int_any_dim (x: T, dim: usize, _out: BoolDType) -> T = x.any(&[dim]);
            fn float_all_dim | int_all_dim (x: T, dim: usize, _out: BoolDType) -> T = x.all(&[dim]);

            fn float_cumsum | int_cumsum (x: T, dim: usize) -> T = x.scan(ReduceOp::Sum, dim);
            fn float_cumprod | int_cumprod (x: T, dim: usize) -> T = x.scan(ReduceOp::Prod, dim);
            fn float_cummin | int_cummin (x: T, dim: usize) -> T = x.scan(ReduceOp::Min, dim);
            fn float_cummax | int_cummax (x: T, dim: usize) -> T = x.scan(ReduceOp::Max, dim);
            fn float_topk | int_topk (x: T, dim: usize, k: usize) -> T = x.sort(dim, Descending, k);
            fn float_sort | int_sort (x: T, dim: usize, descending: bool) -> T =
                super::with_size(x, dim, |x, size| x.sort(dim, super::direction(descending), size));
        }
    };
}

pub(super) use {device_ops, every_kind_ops, numeric_ops};
