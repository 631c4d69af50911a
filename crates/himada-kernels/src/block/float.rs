//! The formulas of the ops on f32 and f64.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use num_traits::Float;

use super::loops::{each, each_pair, map, zip};
use super::{BinaryOp, UnaryOp};
use crate::{DType, Element, Result, math};

/// The smaller of two values, or NaN if either is.
#[inline(always)]
pub(super) fn min<T: Float>(a: T, b: T) -> T {
    if (a < b) | a.is_nan() { a } else { b }
}

/// The larger of two values, or NaN if either is.
#[inline(always)]
pub(super) fn max<T: Float>(a: T, b: T) -> T {
    if (a > b) | a.is_nan() { a } else { b }
}

#[inline(always)]
fn sign<T: Float>(x: T) -> T {
    if x.abs() > T::zero() { T::one().copysign(x) } else { x.abs() }
}

/// Adding `1 / epsilon` leaves no fraction bits, so the addition itself rounds, ties to even.
#[inline(always)]
fn round<T: Float>(x: T) -> T {
    let shift = T::epsilon().recip();
    if x.abs() < shift { (x.abs() + shift - shift).copysign(x) } else { x }
}

fn remainder<T: Float>(a: T, b: T) -> T {
    match a % b {
        rest if rest.is_zero() => rest.copysign(b),
        rest if (rest < T::zero()) != (b < T::zero()) => rest + b,
        rest => rest,
    }
}

fn sigmoid(x: f64) -> f64 {
    let small = (-x.abs()).exp();
    if x < 0.0 { small / (1.0 + small) } else { 1.0 / (1.0 + small) }
}

/// Past this the normal density is zero in f64. Clamping to it keeps `infinity * 0` out of GELU.
const NORMAL_TAIL_END: f64 = 40.0;

fn normal_distribution(x: f64) -> f64 {
    0.5 * libm::erfc(-x * FRAC_1_SQRT_2)
}

fn gelu(x: f64) -> f64 {
    max(x, -NORMAL_TAIL_END) * normal_distribution(x)
}

fn gelu_derivative(x: f64) -> f64 {
    let x = x.clamp(-NORMAL_TAIL_END, NORMAL_TAIL_END);
    normal_distribution(x) + x * (-0.5 * x * x).exp() * (0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2)
}

type SliceFunction = fn(&[f32], &mut [f32]) -> Result<()>;

/// A transcendental function in f64, and its vectorized f32 form if it has one.
fn function(op: UnaryOp) -> (fn(f64) -> f64, Option<SliceFunction>) {
    match op {
        UnaryOp::Exp => (f64::exp, Some(math::exp)),
        UnaryOp::Log => (f64::ln, Some(math::log)),
        UnaryOp::Log1p => (f64::ln_1p, Some(math::log1p)),
        UnaryOp::Sin => (f64::sin, Some(math::sin)),
        UnaryOp::Cos => (f64::cos, Some(math::cos)),
        UnaryOp::Tan => (f64::tan, None),
        UnaryOp::Sinh => (f64::sinh, None),
        UnaryOp::Cosh => (f64::cosh, None),
        UnaryOp::Tanh => (f64::tanh, Some(math::tanh)),
        UnaryOp::Asin => (f64::asin, None),
        UnaryOp::Acos => (f64::acos, None),
        UnaryOp::Atan => (f64::atan, None),
        // The standard library's inverse hyperbolics overflow or cancel at the ends of their ranges.
        UnaryOp::Asinh => (libm::asinh, None),
        UnaryOp::Acosh => (|x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, None),
        UnaryOp::Atanh => (libm::atanh, None),
        UnaryOp::Erf => (libm::erf, Some(math::erf)),
        UnaryOp::Sigmoid => (sigmoid, Some(math::sigmoid)),
        UnaryOp::Gelu => (gelu, Some(math::gelu)),
        UnaryOp::GeluDerivative => (gelu_derivative, Some(math::gelu_derivative)),
        _ => unreachable!("{op:?} is plain arithmetic"),
    }
}

pub(super) fn unary<T: Element + Float>(op: UnaryOp, out: &mut [T], a: &[T]) {
    match op {
        UnaryOp::Neg => map(out, a, |x| -x),
        UnaryOp::Abs => map(out, a, T::abs),
        UnaryOp::Sign => map(out, a, sign),
        UnaryOp::Sqrt => map(out, a, T::sqrt),
        UnaryOp::Round => map(out, a, round),
        UnaryOp::Floor => map(out, a, T::floor),
        UnaryOp::Ceil => map(out, a, T::ceil),
        UnaryOp::Trunc => map(out, a, T::trunc),
        _ => match function(op) {
            (_, Some(vectorized)) if T::DTYPE == DType::F32 => {
                vectorized(bytemuck::cast_slice(a), bytemuck::cast_slice_mut(out)).expect("blocks have one length");
            }
            (wide, _) => each(out, a, |x| wide(x.cast()).cast()),
        },
    }
}

pub(super) fn binary<T: Element + Float>(op: BinaryOp, out: &mut [T], a: &[T], b: &[T]) {
    match op {
        BinaryOp::Add => zip(out, a, b, |a, b| a + b),
        BinaryOp::Sub => zip(out, a, b, |a, b| a - b),
        BinaryOp::Mul => zip(out, a, b, |a, b| a * b),
        BinaryOp::Div => zip(out, a, b, |a, b| a / b),
        BinaryOp::Min => zip(out, a, b, min),
        BinaryOp::Max => zip(out, a, b, max),
        BinaryOp::Rem => each_pair(out, a, b, remainder),
        BinaryOp::Pow => each_pair(out, a, b, T::powf),
        BinaryOp::Atan2 => each_pair(out, a, b, T::atan2),
        _ => unreachable!("{op:?} is not defined for floats"),
    }
}
