//! Plain references for elementwise ops.

use burn_backend::Distribution;

use crate::array::{Array, Num, broadcast};
use crate::draw::BOOL;
use crate::program::{Arg, Args};

/// Applies `op` to the tensor and scalar arguments, broadcast together. Missing operands are zero.
fn map(args: &mut Args<Array>, op: &dyn Fn([Num; 3]) -> Num) -> Option<Vec<Array>> {
    let args = args.0.as_slice();
    let mut tensors = args.iter().filter_map(Arg::tensor);
    let first = tensors.next()?;
    let shape = tensors.fold(first.shape.clone(), |shape, tensor| broadcast(&shape, &tensor.shape));
    let dtype = if matches!(args.last(), Some(Arg::DType(BOOL))) { BOOL } else { first.dtype };
    let operand = |at: usize, i| match args.get(at) {
        Some(Arg::Tensor(array)) => array.broadcast_at(&shape, i),
        Some(&Arg::Number(value)) => value,
        Some(&Arg::Flag(value)) => Num::Int(value.into()),
        _ => Num::Int(0),
    };
    Some(vec![Array::from_fn(dtype, &shape, |i| op([operand(0, i), operand(1, i), operand(2, i)]))])
}

/// The op that a method with a scalar operand shares with its tensor form.
fn stem(op: &str) -> &str {
    op.trim_start_matches("bitwise_").trim_end_matches("_impl").trim_end_matches("_scalar").trim_end_matches("_elem")
}

pub fn integer(op: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    let op: fn(i128, i128, i128) -> i128 = match stem(op) {
        "neg" => |x, _, _| -x,
        "abs" => |x, _, _| x.abs(),
        "sign" => |x, _, _| x.signum(),
        "add" => |x, y, _| x + y,
        "sub" => |x, y, _| x - y,
        "mul" => |x, y, _| x.wrapping_mul(y),
        "div" => |x, y, _| x / y,
        "remainder" => |x, y, _| (x % y + y) % y,
        "powi" => |x, y, _| x.wrapping_pow(y as u32),
        "clamp" => |x, low, high| x.clamp(low, high),
        "clamp_min" => |x, y, _| x.max(y),
        "clamp_max" => |x, y, _| x.min(y),
        "equal" => |x, y, _| (x == y).into(),
        "not_equal" => |x, y, _| (x != y).into(),
        "greater" => |x, y, _| (x > y).into(),
        "greater_equal" => |x, y, _| (x >= y).into(),
        "lower" => |x, y, _| (x < y).into(),
        "lower_equal" => |x, y, _| (x <= y).into(),
        "and" => |x, y, _| x & y,
        "or" => |x, y, _| x | y,
        "xor" => |x, y, _| x ^ y,
        "left_shift" => |x, y, _| x << y,
        "right_shift" => |x, y, _| x >> y,
        _ => return None,
    };
    map(args, &|[x, y, z]| Num::Int(op(x.int(), y.int(), z.int())))
}

pub fn float(op: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    let op: fn(f64, f64, f64) -> f64 = match stem(op) {
        "remainder" => |x, y, _| if x % y != 0.0 && (x < 0.0) != (y < 0.0) { x % y + y } else { x % y },
        "powf" | "powi" => |x, y, _| x.powf(y),
        "atanh" => |x, _, _| (x.ln_1p() - (-x).ln_1p()) / 2.0,
        "acosh" => |x, _, _| match x - 1.0 {
            excess @ 0.0..1.0 => (excess + (excess * (excess + 2.0)).sqrt()).ln_1p(),
            _ if x > 1e8 => x.ln() + std::f64::consts::LN_2,
            _ => x.acosh(),
        },
        "atan2" => |x, y, _| x.atan2(y),
        "sign" => |x, _, _| if x == 0.0 { 0.0 } else { x.signum() },
        "clamp" => |x, low, high| x.clamp(low, high),
        "relu" | "clamp_min" => |x, y, _| if x < y || y.is_nan() { y } else { x },
        "clamp_max" => |x, y, _| if x > y || y.is_nan() { y } else { x },
        "sigmoid" => |x, _, _| x.min(0.0).exp() / (1.0 + (-x.abs()).exp()),
        "hard_sigmoid" => |x, slope, offset| (x * slope + offset).clamp(0.0, 1.0),
        "gelu_backward" => |x, grad, _| {
            let density = (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt();
            grad * (libm::erfc(-x / std::f64::consts::SQRT_2) / 2.0 + x * density)
        },
        _ => return None,
    };
    map(args, &|[x, y, z]| Num::Float(op(x.float(), y.float(), z.float())))
}

pub fn mask(_: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    map(args, &|[x, mask, value]| if mask.int() == 1 { value } else { x })
}

/// A quantized tensor is the f32 values that it stands for.
pub fn cast(_: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    let (x, dtype) = (args.tensor(), args.dtype());
    Some(vec![x.cast(if matches!(dtype, burn_backend::DType::QFloat(_)) { burn_backend::DType::F32 } else { dtype })])
}

/// Evenly spread values with the first two moments of the distribution.
pub fn random(_: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    let (shape, distribution, dtype) = (args.sizes(), args.distribution(), args.dtype());
    let len = shape.iter().product::<usize>() as f64;
    let quantile = |p: f64| match distribution {
        Distribution::Default => p,
        Distribution::Bernoulli(chance) => f64::from(p < chance),
        Distribution::Uniform(low, high) => low + p * (high - low),
        Distribution::Normal(mean, deviation) => mean + deviation.copysign(p - 0.5),
    };
    Some(vec![Array::from_fn(dtype, &shape, |i| Num::Float(quantile((i as f64 + 0.5) / len)))])
}
