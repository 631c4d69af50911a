//! Each op, through Burn's `Tensor` API. A gradient is the backend call that `Autodiff` would make.

use burn::prelude::*;
use burn::tensor::IndexingUpdateOp::Add;
use burn::tensor::ops::{
    AttentionModuleOptions, ConvOptions, ConvTransposeOptions, DeformConvOptions, GridSampleOptions, InterpolateMode,
    InterpolateOptions, UnfoldOptions,
};
use burn::tensor::{Distribution, activation, module, signal};
use himada_bench::{Filter, Op, Window};

use super::value::{Value, dtype};

pub fn apply<B: Backend>(op: Op, operands: &[Value<B>]) -> Value<B> {
    let (float, int) = (|at: usize| operands[at].float::<2>(), |at: usize| operands[at].int::<2>());
    let (mask, image) = (|at: usize| operands[at].bool(), |at: usize| operands[at].float::<4>());
    let random = |distribution| Tensor::<B, 2>::random(operands[0].shape(), distribution, &Default::default()).into();
    match (op, &operands[0]) {
        (Op::Add, Value::Int(_)) => (int(0) + int(1)).into(),
        (Op::Add, _) => (float(0) + float(1)).into(),
        (Op::Div, _) => (float(0) / float(1)).into(),
        (Op::MulScalar, _) => (float(0) * 3.0).into(),
        (Op::Exp, _) => float(0).exp().into(),
        (Op::Log, _) => float(0).log().into(),
        (Op::Tanh, _) => float(0).tanh().into(),
        (Op::Sqrt, _) => float(0).sqrt().into(),
        (Op::Erf, _) => float(0).erf().into(),
        (Op::Sin, _) => float(0).sin().into(),
        (Op::Pow, _) => float(0).powf(float(1)).into(),
        (Op::Relu, _) => activation::relu(float(0)).into(),
        (Op::Gelu, _) => activation::gelu(float(0)).into(),
        (Op::Sigmoid, _) => activation::sigmoid(float(0)).into(),
        (Op::Clamp, _) => float(0).clamp(-0.5, 0.5).into(),
        (Op::Greater, _) => float(0).greater(float(1)).into(),
        (Op::And, _) => mask(0).bool_and(mask(1)).into(),
        (Op::MaskFill, _) => float(0).mask_fill(mask(1), 2.0).into(),
        (Op::MaskWhere, _) => float(0).mask_where(mask(1), float(2)).into(),
        (Op::Cast { .. }, Value::Int(_)) => int(0).float().into(),
        (Op::Cast { .. }, Value::Bool(_)) => mask(0).float().into(),
        (Op::Cast { to }, _) if dtype(to).is_float() => float(0).cast(dtype(to)).into(),
        (Op::Cast { .. }, _) => float(0).int().into(),
        (Op::Uniform, _) => random(Distribution::Default),
        (Op::Normal, _) => random(Distribution::Normal(0.0, 1.0)),

        (Op::Sum, Value::Int(_)) => int(0).sum().into(),
        (Op::Sum, _) => float(0).sum().into(),
        (Op::Any, _) => mask(0).any().unsqueeze::<2>().into(),
        (Op::SumDim { axis }, _) => float(0).sum_dim(axis).into(),
        (Op::MaxDim { axis }, _) => float(0).max_dim(axis).into(),
        (Op::Var { axis }, _) => float(0).var(axis).into(),
        (Op::Softmax { axis }, _) => activation::softmax(float(0), axis).into(),
        (Op::Argmax { axis }, Value::Int(_)) => int(0).argmax(axis).into(),
        (Op::Argmax { axis }, _) => float(0).argmax(axis).into(),
        (Op::Cumsum { axis }, Value::Int(_)) => int(0).cumsum(axis).into(),
        (Op::Cumsum { axis }, _) => float(0).cumsum(axis).into(),
        (Op::Cummax { axis }, _) => float(0).cummax(axis).into(),
        (Op::Sort { axis }, _) => float(0).sort_with_indices(axis).0.into(),
        (Op::Topk { count }, _) => float(0).topk(count, 1).into(),
        (Op::Rfft { axis }, _) => signal::rfft(float(0), axis, None).0.into(),

        (Op::Gather { axis }, _) => float(0).gather(axis, int(1)).into(),
        (Op::ScatterAdd { axis }, _) => float(0).scatter(axis, int(1), float(2), Add).into(),
        (Op::Select { axis }, _) => float(0).select(axis, operands[1].int()).into(),
        (Op::SelectAdd { axis }, _) => float(0).select_assign(axis, operands[1].int(), float(2), Add).into(),
        (Op::GatherNd, _) => float(0).gather_nd::<2, 1>(int(1)).into(),
        (Op::Argwhere, _) => mask(0).argwhere().into(),

        (Op::Cat { axis }, _) => Tensor::cat(vec![float(0), float(1)], axis).into(),
        (Op::Append { steps }, cache) => {
            (0..steps).fold(cache.float::<3>(), |cache, _| Tensor::cat(vec![cache, operands[1].float()], 1)).into()
        }
        (Op::SliceAssign, _) => float(0).slice_assign(float(1).dims().map(|size| 1..1 + size), float(1)).into(),
        (Op::Repeat { axis }, _) => float(0).repeat_dim(axis, 2).into(),
        (Op::Flatten, Value::Int(_)) => int(0).reshape([1, -1]).into(),
        (Op::Flatten, _) => float(0).reshape([1, -1]).into(),
        (Op::FromData, data) => Tensor::<B, 2>::from_data(data.clone().into_data(), &Default::default()).into(),
        (Op::IntoData, _) => Value::Data(float(0).into_data()),

        (Op::Matmul, Value::Int(_)) => operands[0].int::<3>().matmul(operands[1].int()).into(),
        (Op::Matmul, left) => left.float::<3>().matmul(operands[1].float()).into(),
        (Op::Conv(window) | Op::ConvInputGrad(window) | Op::ConvWeightGrad(window), _) => {
            convolve(op, window, operands)
        }
        (Op::DeformConv, _) => {
            let options = DeformConvOptions::new([1; 2], [1; 2], [1; 2], 1, 1);
            module::deform_conv2d(image(0), image(1), image(2), None, None, options).into()
        }
        (Op::MaxPool { kernel, stride }, _) => {
            module::max_pool2d(image(0), [kernel; 2], [stride; 2], [0; 2], [1; 2], false).into()
        }
        (Op::AvgPool { kernel, stride }, _) => {
            module::avg_pool2d(image(0), [kernel; 2], [stride; 2], [0; 2], true, false).into()
        }
        (Op::AdaptivePool { size }, _) => module::adaptive_avg_pool2d(image(0), [size; 2]).into(),
        (Op::Interpolate { size, filter }, _) => module::interpolate(image(0), [size; 2], resizing(filter)).into(),
        (Op::InterpolateGrad { filter }, input) => {
            let size = [operands[1].shape()[2]; 2];
            Value::Float(B::interpolate_backward(input.primitive(), operands[1].primitive(), size, resizing(filter)))
        }
        (Op::GridSample, _) => image(0).grid_sample_2d(image(1), GridSampleOptions::default()).into(),
        (Op::Unfold { kernel }, _) => {
            module::unfold4d(image(0), [kernel; 2], UnfoldOptions::new([1; 2], [0; 2], [1; 2])).into()
        }
        (Op::Attention { causal }, _) => {
            let options = AttentionModuleOptions { is_causal: causal, ..Default::default() };
            module::attention(image(0), image(1), image(2), None, None, options).into()
        }
        (Op::Ctc, scores) => module::ctc_loss(scores.float(), int(1), operands[2].int(), operands[3].int(), 0).into(),
    }
}

fn resizing(filter: Filter) -> InterpolateOptions {
    InterpolateOptions::new(match filter {
        Filter::Nearest => InterpolateMode::Nearest,
        Filter::Bilinear => InterpolateMode::Bilinear,
        Filter::Bicubic => InterpolateMode::Bicubic,
    })
}

fn convolve<B: Backend>(op: Op, window: Window, operands: &[Value<B>]) -> Value<B> {
    fn plain<const N: usize>(Window { stride, padding, dilation, groups, .. }: Window) -> ConvOptions<N> {
        ConvOptions::new([stride; N], [padding; N], [dilation; N], groups)
    }
    fn transposed<const N: usize>(Window { stride, padding, dilation, groups, .. }: Window) -> ConvTransposeOptions<N> {
        ConvTransposeOptions::new([stride; N], [padding; N], [0; N], [dilation; N], groups)
    }
    let (x, weight, grad) = (operands[0].primitive(), operands[1].primitive(), || operands[2].primitive());
    Value::Float(match (op, window.transposed, operands[0].shape().len() - 2) {
        (Op::Conv(_), false, 1) => B::conv1d(x, weight, None, plain(window)),
        (Op::Conv(_), false, 2) => B::conv2d(x, weight, None, plain(window)),
        (Op::Conv(_), false, _) => B::conv3d(x, weight, None, plain(window)),
        (Op::Conv(_), true, 1) => B::conv_transpose1d(x, weight, None, transposed(window)),
        (Op::Conv(_), true, _) => B::conv_transpose2d(x, weight, None, transposed(window)),
        (Op::ConvInputGrad(_), false, 1) => B::conv1d_x_backward(x, weight, grad(), plain(window)),
        (Op::ConvInputGrad(_), false, 2) => B::conv2d_x_backward(x, weight, grad(), plain(window)),
        (Op::ConvInputGrad(_), false, _) => B::conv3d_x_backward(x, weight, grad(), plain(window)),
        (Op::ConvInputGrad(_), true, 1) => B::conv_transpose1d_x_backward(weight, grad(), transposed(window)),
        (Op::ConvInputGrad(_), true, _) => B::conv_transpose2d_x_backward(weight, grad(), transposed(window)),
        (_, false, 1) => B::conv1d_weight_backward(x, weight, grad(), plain(window)),
        (_, false, 2) => B::conv2d_weight_backward(x, weight, grad(), plain(window)),
        (_, false, _) => B::conv3d_weight_backward(x, weight, grad(), plain(window)),
        (_, true, 1) => B::conv_transpose1d_weight_backward(x, weight, grad(), transposed(window)),
        (_, true, _) => B::conv_transpose2d_weight_backward(x, weight, grad(), transposed(window)),
    })
}
