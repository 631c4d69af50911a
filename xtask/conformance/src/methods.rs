//! Calls a method of Burn's op traits by its name.
//!
//! Methods are grouped by signature. Arguments are taken in the order in which the method declares them.

use burn_backend::ops::{TransactionPrimitive, UnfoldOptions};
use burn_backend::{Backend, TensorData, TensorPrimitive};
use burn_std::reader::read_sync;

use crate::program::Args;
use crate::tensor::Tensor::{self, Bool, Float, Int, Quantized};
use crate::tensor::{UPDATES, wait};
use crate::version;

/// A `match` on a method's name. In each arm, `$f` is that method of `B`.
macro_rules! methods {
    ($method:ident as $f:ident; $([$($name:ident)+] => $outputs:expr,)* _ => $otherwise:expr) => {
        match $method {
            $($(stringify!($name) => {
                let $f = B::$name;
                Vec::from_iter($outputs)
            })+)*
            _ => $otherwise,
        }
    };
}

pub(crate) use methods;

/// Calls any method.
pub fn call<B: Backend>(method: &str, a: &mut Args<Tensor<B>>) -> Vec<Tensor<B>> {
    let device = &Default::default();
    let flag = |value: bool| Tensor::load(TensorData::from([value]));
    let with_indices = |(values, indices)| [Float(values), Int(indices)];
    let either = |primitive| match primitive {
        TensorPrimitive::<B>::Float(tensor) => [Float(tensor)],
        TensorPrimitive::QFloat(tensor) => [Quantized(tensor)],
    };
    methods! { method as f;
        [float_from_data] => [Float(f(a.tensor().read(), device))],
        [float_into_data] => [Tensor::load(wait(f(a.float())))],
        [float_to_device] => [Float(f(a.float(), device))],
        [float_set_require_grad] => [Float(f(a.float(), a.flag()))],
        [float_is_require_grad] => [flag(f(&a.float()))],
        [float_zeros float_ones float_empty] => [Float(f(a.shape(), device, a.out()))],
        [float_full] => [Float(f(a.shape(), a.scalar(), device, a.out()))],
        [float_random] => [Float(f(a.shape(), a.distribution(), device, a.out()))],
        [float_into_int] => [Int(f(a.float(), a.out()))],
        [float_detach] => [Float(f(a.float()))],
        [float_equal float_not_equal float_greater float_greater_equal float_lower float_lower_equal]
            => [Bool(f(a.float(), a.float(), a.out()))],
        [float_equal_elem float_not_equal_elem float_greater_elem float_greater_equal_elem float_lower_elem
            float_lower_equal_elem] => [Bool(f(a.float(), a.scalar(), a.out()))],
        [float_any float_all float_is_nan float_is_inf] => [Bool(f(a.float(), a.out()))],
        [float_any_dim float_all_dim] => [Bool(f(a.float(), a.size(), a.out()))],
        [float_argmax float_argmin] => [Int(f(a.float(), a.size(), a.out()))],
        [float_max_dim_with_indices float_min_dim_with_indices] => with_indices(f(a.float(), a.size(), a.out())),
        [float_topk] => [Float(f(a.float(), a.size(), a.size()))],
        [float_argtopk] => [Int(f(a.float(), a.size(), a.size(), a.out()))],
        [float_sort_with_indices] => with_indices(f(a.float(), a.size(), a.flag(), a.out())),
        [float_argsort] => [Int(f(a.float(), a.size(), a.flag(), a.out()))],

        [int_from_data] => [Int(f(a.tensor().read(), device))],
        [int_into_data] => [Tensor::load(wait(f(a.int())))],
        [int_to_device] => [Int(f(a.int(), device))],
        [int_zeros int_ones int_empty] => [Int(f(a.shape(), device, a.out()))],
        [int_full] => [Int(f(a.shape(), a.scalar(), device, a.out()))],
        [int_random] => [Int(f(a.shape(), a.distribution(), device, a.out()))],
        [int_arange] => [Int(f(a.scalar().elem()..a.scalar().elem(), device, a.out()))],
        [int_arange_step] => [Int(f(a.scalar().elem()..a.scalar().elem(), a.size(), device, a.out()))],
        [int_into_float] => [Float(f(a.int(), a.out()))],
        [int_cast] => [Int(f(a.int(), a.out()))],
        [int_neg int_abs int_sign bitwise_not int_sum int_prod int_mean int_max int_min int_max_abs int_transpose]
            => [Int(f(a.int()))],
        [int_add int_sub int_mul int_div int_remainder int_powi int_matmul int_gather_nd bitwise_and bitwise_or
            bitwise_xor bitwise_left_shift bitwise_right_shift] => [Int(f(a.int(), a.int()))],
        [int_add_scalar int_sub_scalar int_mul_scalar int_div_scalar int_remainder_scalar int_powi_scalar
            int_powi_scalar_impl int_clamp_min int_clamp_max bitwise_and_scalar bitwise_or_scalar bitwise_xor_scalar
            bitwise_left_shift_scalar bitwise_right_shift_scalar] => [Int(f(a.int(), a.scalar()))],
        [int_clamp] => [Int(f(a.int(), a.scalar(), a.scalar()))],
        [int_equal int_not_equal int_greater int_greater_equal int_lower int_lower_equal]
            => [Bool(f(a.int(), a.int(), a.out()))],
        [int_equal_elem int_not_equal_elem int_greater_elem int_greater_equal_elem int_lower_elem int_lower_equal_elem]
            => [Bool(f(a.int(), a.scalar(), a.out()))],
        [int_any int_all] => [Bool(f(a.int(), a.out()))],
        [int_any_dim int_all_dim] => [Bool(f(a.int(), a.size(), a.out()))],
        [int_sum_dim int_prod_dim int_mean_dim int_max_dim int_min_dim int_max_abs_dim int_argmax int_argmin int_cumsum
            int_cumprod int_cummin int_cummax] => [Int(f(a.int(), a.size()))],
        [int_max_dim_with_indices int_min_dim_with_indices] => <[_; 2]>::from(f(a.int(), a.size())).map(Int),
        [int_swap_dims int_repeat_dim int_topk int_argtopk] => [Int(f(a.int(), a.size(), a.size()))],
        [int_sort int_argsort] => [Int(f(a.int(), a.size(), a.flag()))],
        [int_sort_with_indices] => <[_; 2]>::from(f(a.int(), a.size(), a.flag())).map(Int),
        [int_reshape int_expand] => [Int(f(a.int(), a.shape()))],
        [int_permute int_flip] => [Int(f(a.int(), &a.sizes()))],
        [int_unfold] => [Int(f(a.int(), a.size(), a.size(), a.size()))],
        [int_slice] => [Int(f(a.int(), &a.slices()))],
        [int_slice_assign] => [Int(f(a.int(), &a.slices(), a.int()))],
        [int_cat] => [Int(f(a.list(Args::int), a.size()))],
        [int_mask_where] => [Int(f(a.int(), a.bool(), a.int()))],
        [int_mask_fill] => [Int(f(a.int(), a.bool(), a.scalar()))],
        [int_gather] => [Int(f(a.size(), a.int(), a.int()))],
        [int_select] => [Int(f(a.int(), a.size(), a.int()))],
        [int_scatter_nd] => [Int(f(a.int(), a.int(), a.int(), UPDATES[a.size()]))],

        [bool_from_data] => [Bool(f(a.tensor().read(), device))],
        [bool_into_data] => [Tensor::load(wait(f(a.bool())))],
        [bool_to_device] => [Bool(f(a.bool(), device))],
        [bool_zeros bool_ones bool_empty] => [Bool(f(a.shape(), device, a.out()))],
        [bool_into_int] => [Int(f(a.bool(), a.out()))],
        [bool_into_float] => [Float(f(a.bool(), a.out()))],
        [bool_not bool_any bool_all bool_transpose] => [Bool(f(a.bool()))],
        [bool_and bool_or bool_xor bool_equal bool_not_equal] => [Bool(f(a.bool(), a.bool()))],
        [bool_equal_elem bool_not_equal_elem] => [Bool(f(a.bool(), a.flag().into()))],
        [bool_any_dim bool_all_dim] => [Bool(f(a.bool(), a.size()))],
        [bool_argwhere] => [Int(read_sync(f(a.bool(), a.out())))],
        [bool_swap_dims bool_repeat_dim] => [Bool(f(a.bool(), a.size(), a.size()))],
        [bool_reshape bool_expand] => [Bool(f(a.bool(), a.shape()))],
        [bool_permute bool_flip] => [Bool(f(a.bool(), &a.sizes()))],
        [bool_unfold] => [Bool(f(a.bool(), a.size(), a.size(), a.size()))],
        [bool_slice] => [Bool(f(a.bool(), &a.slices()))],
        [bool_slice_assign] => [Bool(f(a.bool(), &a.slices(), a.bool()))],
        [bool_cat] => [Bool(f(a.list(Args::bool), a.size()))],
        [bool_mask_where] => [Bool(f(a.bool(), a.bool(), a.bool()))],
        [bool_mask_fill] => [Bool(f(a.bool(), a.bool(), a.flag().into()))],
        [bool_gather] => [Bool(f(a.size(), a.bool(), a.int()))],
        [bool_scatter_or] => [Bool(f(a.size(), a.bool(), a.int(), a.bool()))],
        [bool_select] => [Bool(f(a.bool(), a.size(), a.int()))],
        [bool_select_or] => [Bool(f(a.bool(), a.size(), a.int(), a.bool()))],

        [quantize] => [Quantized(f(a.float(), &a.scheme(), version::scales::<B>(a.float())))],
        [quantize_dynamic] => [Quantized(f(a.float(), &a.scheme()))],
        [dequantize] => [Float(f(a.q(), a.out()))],
        [q_from_data] => [Quantized(f(wait(B::q_into_data(a.q())), device))],
        [q_into_data] => [Tensor::load(wait(f(a.q())))],
        [q_to_device] => [Quantized(f(a.q(), device))],
        [q_set_require_grad] => [Quantized(f(a.q(), a.flag()))],
        [q_is_require_grad] => [flag(f(&a.q()))],
        [q_detach q_transpose q_abs q_max q_min q_max_abs] => [Quantized(f(a.q()))],
        [q_max_dim q_min_dim q_max_abs_dim] => [Quantized(f(a.q(), a.size()))],
        [q_swap_dims q_repeat_dim q_topk] => [Quantized(f(a.q(), a.size(), a.size()))],
        [q_reshape q_expand] => [Quantized(f(a.q(), a.shape()))],
        [q_permute q_flip] => [Quantized(f(a.q(), &a.sizes()))],
        [q_slice] => [Quantized(f(a.q(), &a.slices()))],
        [q_select] => [Quantized(f(a.q(), a.size(), a.int()))],
        [q_gather] => [Quantized(f(a.size(), a.q(), a.int()))],
        [q_cat] => [Quantized(f(a.list(Args::q), a.size()))],
        [q_sort] => [Quantized(f(a.q(), a.size(), a.flag()))],
        [q_neg q_recip q_exp q_log q_log1p q_sqrt q_cos q_sin q_tan q_cosh q_sinh q_tanh q_erf q_sum q_prod q_mean]
            => either(f(a.q())),
        [q_add q_sub q_mul q_div q_powf] => either(f(a.q(), a.q())),
        [q_add_scalar q_sub_scalar q_mul_scalar q_div_scalar q_powi_scalar q_powf_scalar q_clamp_min q_clamp_max]
            => either(f(a.q(), a.scalar())),
        [q_clamp] => either(f(a.q(), a.scalar(), a.scalar())),
        [q_powi] => either(f(a.q(), a.int())),
        [q_matmul] => either(f(a.primitive(), a.primitive())),
        [q_sum_dim q_prod_dim q_mean_dim q_cumsum q_cumprod q_cummin q_cummax] => either(f(a.q(), a.size())),
        [q_any q_all] => [Bool(f(a.q(), a.out()))],
        [q_any_dim q_all_dim] => [Bool(f(a.q(), a.size(), a.out()))],
        [q_argmax q_argmin] => [Int(f(a.q(), a.size(), a.out()))],
        [q_argtopk] => [Int(f(a.q(), a.size(), a.size(), a.out()))],
        [q_argsort] => [Int(f(a.q(), a.size(), a.flag(), a.out()))],
        [q_max_dim_with_indices q_min_dim_with_indices] => {
            let (values, indices) = f(a.q(), a.size(), a.out());
            [Quantized(values), Int(indices)]
        },
        [q_sort_with_indices] => {
            let (values, indices) = f(a.q(), a.size(), a.flag(), a.out());
            [Quantized(values), Int(indices)]
        },

        [tr_execute] => {
            let data = wait(f(TransactionPrimitive::new(vec![a.float(), a.float()], vec![], vec![a.int()], vec![a.bool()])));
            [data.read_floats, data.read_ints, data.read_bools].concat().into_iter().map(Tensor::load)
        },

        [linear_bias_backward] => [Float(f(a.float()))],
        [relu_backward gelu_backward sigmoid_backward log_sigmoid_backward linear_x_backward linear_weight_backward
            adaptive_avg_pool1d_backward adaptive_avg_pool2d_backward] => [Float(f(a.float(), a.float()))],
        [embedding_backward] => [Float(f(a.float(), a.float(), a.int()))],
        [conv1d_x_backward conv1d_weight_backward] => [Float(f(a.float(), a.float(), a.float(), a.conv()))],
        [conv2d_x_backward conv2d_weight_backward] => [Float(f(a.float(), a.float(), a.float(), a.conv()))],
        [conv3d_x_backward conv3d_weight_backward] => [Float(f(a.float(), a.float(), a.float(), a.conv()))],
        [conv_transpose1d_x_backward conv_transpose2d_x_backward conv_transpose3d_x_backward]
            => [Float(f(a.float(), a.float(), a.transposed()))],
        [conv_transpose1d_weight_backward conv_transpose2d_weight_backward conv_transpose3d_weight_backward]
            => [Float(f(a.float(), a.float(), a.float(), a.transposed()))],
        [conv1d_bias_backward conv2d_bias_backward conv3d_bias_backward conv_transpose1d_bias_backward
            conv_transpose2d_bias_backward conv_transpose3d_bias_backward] => [Float(f(a.float(), a.float(), a.float()))],
        [deform_conv2d_backward] => {
            let grads = f(a.float(), a.float(), a.float(), a.maybe(), a.maybe(), a.float(), a.deformed());
            [grads.x_grad, grads.offset_grad, grads.weight_grad].into_iter().chain(grads.mask_grad).chain(grads.bias_grad).map(Float)
        },
        [avg_pool1d_backward] => [Float(f(a.float(), a.float(), a.only(), a.only(), a.only(), a.flag(), a.flag()))],
        [avg_pool2d_backward] => [Float(f(a.float(), a.float(), a.array(), a.array(), a.array(), a.flag(), a.flag()))],
        [max_pool1d_with_indices_backward]
            => [Float(f(a.float(), a.only(), a.only(), a.only(), a.only(), a.flag(), a.float(), a.int()).x_grad)],
        [max_pool2d_with_indices_backward]
            => [Float(f(a.float(), a.array(), a.array(), a.array(), a.array(), a.flag(), a.float(), a.int()).x_grad)],
        [interpolate_backward] => [Float(f(a.float(), a.float(), a.array(), a.interpolation()))],
        [has_ctc_loss_backward] => [flag(f())],
        [ctc_loss_backward] => [Float(f(a.float(), a.int(), a.int(), a.int(), a.float(), a.size()))],
        _ => version::call(method, a)
    }
}

/// Calls a method that has a gradient. These stand apart so that only they are compiled for `Autodiff`.
pub fn call_differentiable<B: Backend>(method: &str, a: &mut Args<Tensor<B>>) -> Vec<Tensor<B>> {
    let outputs: Vec<_> = methods! { method as f;
        [float_neg float_recip float_abs float_sign float_sqrt float_exp float_log float_log1p float_cos float_sin
            float_tan float_cosh float_sinh float_tanh float_acos float_acosh float_asin float_asinh float_atan
            float_atanh float_erf float_round float_floor float_ceil float_trunc float_sum float_prod float_mean
            float_max float_min float_max_abs float_transpose relu gelu sigmoid log_sigmoid] => [f(a.float())],
        [float_add float_sub float_mul float_div float_remainder float_powf float_atan2 float_matmul prelu]
            => [f(a.float(), a.float())],
        [float_add_scalar float_sub_scalar float_mul_scalar float_div_scalar float_remainder_scalar float_powi_scalar
            float_powi_scalar_impl float_powf_scalar float_powf_scalar_impl float_clamp_min float_clamp_max leaky_relu]
            => [f(a.float(), a.scalar())],
        [float_clamp hard_sigmoid] => [f(a.float(), a.scalar(), a.scalar())],
        [float_powi float_gather_nd embedding] => [f(a.float(), a.int())],
        [float_cast] => [f(a.float(), a.out())],
        [float_cross] => [f(a.float(), a.float(), a.size())],
        [float_sum_dim float_prod_dim float_mean_dim float_max_dim float_min_dim float_max_abs_dim float_cumsum
            float_cumprod float_cummin float_cummax softmax log_softmax softmin] => [f(a.float(), a.size())],
        [float_sort] => [f(a.float(), a.size(), a.flag())],
        [float_swap_dims float_repeat_dim] => [f(a.float(), a.size(), a.size())],
        [float_reshape float_expand] => [f(a.float(), a.shape())],
        [float_permute float_flip] => [f(a.float(), &a.sizes())],
        [float_unfold] => [f(a.float(), a.size(), a.size(), a.size())],
        [float_slice] => [f(a.float(), &a.slices())],
        [float_slice_assign] => [f(a.float(), &a.slices(), a.float())],
        [float_cat] => [f(a.list(Args::float), a.size())],
        [float_mask_where] => [f(a.float(), a.bool(), a.float())],
        [float_mask_fill] => [f(a.float(), a.bool(), a.scalar())],
        [float_gather] => [f(a.size(), a.float(), a.int())],
        [float_select] => [f(a.float(), a.size(), a.int())],
        [float_scatter_nd] => [f(a.float(), a.int(), a.float(), UPDATES[a.size()])],
        [float_grid_sample_2d] => [f(a.float(), a.float(), a.sampling())],
        [linear] => [f(a.float(), a.float(), a.maybe())],
        [layer_norm] => [f(a.float(), a.float(), a.maybe(), a.real())],
        [conv1d conv2d conv3d] => [f(a.float(), a.float(), a.maybe(), a.conv())],
        [conv_transpose1d conv_transpose2d conv_transpose3d] => [f(a.float(), a.float(), a.maybe(), a.transposed())],
        [deform_conv2d] => [f(a.float(), a.float(), a.float(), a.maybe(), a.maybe(), a.deformed())],
        [unfold4d] => [f(a.float(), a.array(), UnfoldOptions::new(a.array(), a.array(), a.array()))],
        [avg_pool1d] => [f(a.float(), a.only(), a.only(), a.only(), a.flag(), a.flag())],
        [avg_pool2d] => [f(a.float(), a.array(), a.array(), a.array(), a.flag(), a.flag())],
        [adaptive_avg_pool1d] => [f(a.float(), a.only())],
        [adaptive_avg_pool2d] => [f(a.float(), a.array())],
        [max_pool1d] => [f(a.float(), a.only(), a.only(), a.only(), a.only(), a.flag())],
        [max_pool2d] => [f(a.float(), a.array(), a.array(), a.array(), a.array(), a.flag())],
        [interpolate] => [f(a.float(), a.array(), a.interpolation())],
        [attention] => [f(a.float(), a.float(), a.float(), a.optional(Args::bool), a.maybe(), a.attention())],
        [ctc_loss] => [f(a.float(), a.int(), a.int(), a.int(), a.size())],
        _ => vec![version::call_differentiable(method, a)]
    };
    outputs.into_iter().map(Float).collect()
}
