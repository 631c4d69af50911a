//! Calls of ops that make tensors or map them element by element.

use burn_backend::{DType, Distribution};

use crate::args;
use crate::array::{Num, int_range};
use crate::draw::Domain::{self, *};
use crate::draw::{BOOL, Draw, FLOATS, INTS};
use crate::program::{Arg, Id, split_kind};

/// Values of a first operand: any, unless the op must have a derivative there.
fn operands(g: &Draw) -> Domain {
    match split_kind(&g.method).1 {
        _ if !g.smooth() => Wild,
        "acosh" => Between(1.2, 3.0),
        "acos" | "asin" | "atanh" | "tan" | "log1p" => Between(-0.8, 0.8),
        "log" | "sqrt" | "recip" => Divisor,
        _ if g.is("pow") => Divisor,
        _ => Moderate,
    }
}

/// Values of a second operand, for which the op has a defined result.
fn second_operands(g: &Draw) -> Domain {
    match () {
        () if g.is("shift") => Whole(0, 8 * g.dtype.size() as i64),
        () if g.is("int_powi") => Whole(0, 70),
        () if g.is("powi") => Whole(-4, 6),
        () if g.is("div") || g.is("remainder") || g.is("atan2") => Divisor,
        () => Wild,
    }
}

pub fn unary(g: &mut Draw) {
    let shape = g.shape_or_empty();
    let x = g.input(&shape, operands(g));
    g.test(args![x]);
}

pub fn binary(g: &mut Draw) {
    let shape = g.shape_or_empty();
    let (left, right) = (g.part_of(&shape), g.part_of(&shape));
    let x = g.input(&left, operands(g));
    let y = match g.is("powi") && g.dtype.is_float() {
        true => g.input_of(DType::I32, &right, second_operands(g)),
        false => g.input(&right, second_operands(g)),
    };
    g.test(args![x, y]);
}

pub fn with_scalar(g: &mut Draw) {
    let shape = g.shape_or_empty();
    let (x, mut y) = (g.input(&shape, operands(g)), g.scalar(second_operands(g)));
    if g.is("powi") {
        y = Num::Int(y.int());
    } else if g.is("powf") && g.one_in(2) {
        y = Num::Float(g.pick(&[0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 3.0]));
    }
    g.test(args![x, y]);
}

pub fn clamp(g: &mut Draw) {
    let shape = g.shape_or_empty();
    let (x, a, b) = (g.input(&shape, Wild), g.scalar(Moderate), g.scalar(Moderate));
    g.test(if a < b { args![x, a, b] } else { args![x, b, a] });
}

/// A scalar argument of the trial's kind.
fn scalar(g: &mut Draw, domain: Domain) -> Arg<Id> {
    if g.dtype.is_bool() { g.one_in(2).into() } else { g.scalar(domain).into() }
}

pub fn mask(g: &mut Draw) {
    let shape = g.shape_or_empty();
    let [first, second, third] = [(); 3].map(|()| g.part_of(&shape));
    // Burn's autodiff does not undo a broadcast of the tensor that is filled.
    let first = if g.smooth() && g.is("fill") { shape } else { first };
    let (x, mask) = (g.input(&first, Wild), g.input_of(BOOL, &second, Wild));
    let value = if g.is("fill") { scalar(g, Wild) } else { g.input(&third, Wild).into() };
    g.test(args![x, mask, value]);
}

pub fn predicate(g: &mut Draw) {
    let shape = g.shape_or_empty();
    let x = g.input(&shape, Wild);
    g.test(args![x, BOOL]);
}

pub fn compare(g: &mut Draw) {
    let (shape, domain) = (g.shape_or_empty(), g.pick(&[Wild, Ties]));
    let (left, right) = (g.part_of(&shape), g.part_of(&shape));
    let x = g.input(&left, domain);
    let y = if g.is("elem") { scalar(g, domain) } else { g.input(&right, domain).into() };
    g.test(args![x, y, BOOL]);
}

pub fn cast(g: &mut Draw) {
    let shape = g.shape_or_empty();
    let x = g.input(&shape, Wild);
    let dtype = g.pick(if g.is("into_int") || g.is("int_cast") { INTS } else { FLOATS });
    g.test(args![x, dtype]);
}

pub fn activation(g: &mut Draw) {
    let shape = g.shape_or_empty();
    let mut args =
        args![g.input(&shape, if g.is("sigmoid_backward") { Between(0.0, 1.0) } else { Between(-8.0, 8.0) })];
    match &*g.method {
        "leaky_relu" => args.push(g.scalar(Moderate).into()),
        "hard_sigmoid" => args.extend(args![g.scalar(Between(0.1, 0.3)), 0.5]),
        "prelu" => {
            let slopes = g.part_of(&shape);
            args.push(g.input(&slopes, Moderate).into());
        }
        _ if g.is("backward") => args.push(g.input(&shape, Moderate).into()),
        _ => {}
    }
    g.test(args);
}

pub fn require_grad(g: &mut Draw) {
    let shape = g.shape();
    let args = args![g.input(&shape, Wild), g.one_in(2)];
    g.test(args);
}

pub fn fill(g: &mut Draw) {
    let (shape, value) = (g.shape_or_empty(), scalar(g, Wild));
    if g.is("empty") {
        // Its contents are anything, so they are overwritten before they are read.
        let (empty, mask) = (g.apply(args![shape.clone(), g.dtype]), g.call("bool_ones", args![shape, BOOL]));
        let filled = g.call(&g.method.replace("empty", "mask_fill"), args![empty, mask, value]);
        return g.read(filled);
    }
    g.test(if g.is("full") { args![shape, value, g.dtype] } else { args![shape, g.dtype] });
}

pub fn arange(g: &mut Draw) {
    let ((min, max), step) = (int_range(g.dtype), g.between(1, 5));
    let max = max.min(i64::MAX.into());
    let start = g.scalar(Wild).int().clamp(min, max);
    let (start, end) = (Num::Int(start), Num::Int(max.min(start + g.between(0, g.budget) as i128)));
    g.test(if g.is("step") { args![start, end, step, g.dtype] } else { args![start, end, g.dtype] });
}

/// Samples cannot be compared one by one, so this reads their first two moments.
pub fn random(g: &mut Draw) {
    let coin = Distribution::Bernoulli(0.3);
    let (distribution, to_f64) = match g.dtype.is_float() {
        true => (
            g.pick(&[coin, Distribution::Default, Distribution::Uniform(-1.0, 3.0), Distribution::Normal(1.0, 0.5)]),
            "float_cast",
        ),
        false => (g.pick(&[coin, Distribution::Uniform(2.0, 7.0)]), "int_into_float"),
    };
    let samples = g.apply(args![vec![200, 201], distribution, g.dtype]);
    let samples = g.call(to_f64, args![samples, DType::F64]);
    for power in [samples, g.call("float_mul", args![samples, samples])] {
        let moment = g.call("float_mean", args![power]);
        g.read(moment);
    }
}

pub fn transaction(g: &mut Draw) {
    let tensors = [g.dtype, DType::F64, g.pick(INTS), BOOL].map(|dtype| {
        let shape = g.shape_or_empty();
        g.input_of(dtype, &shape, Wild).into()
    });
    g.test(tensors.into());
}

pub fn quantize(g: &mut Draw) {
    let shape = g.shape();
    let scheme = Draw::fitted(g.any_scheme(), &shape);
    if g.is("dynamic") {
        g.allow_quantizing(scheme);
        let x = g.input_of(DType::F32, &shape, Moderate);
        return g.test(args![x, DType::QFloat(scheme)]);
    }
    let quantized = g.quantized(scheme, &shape);
    if g.is("dequantize") { g.test(args![quantized, g.dtype]) } else { g.read(quantized) }
}
