//! Random tensors.
//!
//! Each call takes the key of a new stream when it is made, and an element depends on that key and
//! its position alone. So the values are the same however late, or on however many threads, they are computed.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use himada_kernels::block::{Generator, Op, split_key};
use parking_lot::Mutex;

use super::elementwise::rounded;
use crate::BinaryOp::{Add, Min, Mul, Rem};
use crate::graph::Argument;
use crate::{CompareOp, DType, Element, Error, Result, Scalar, Tensor, UnaryOp};

/// How random values are spread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// Evenly, from the first bound up to but not including the second.
    Uniform(f64, f64),
    /// 1 with this probability, and otherwise 0.
    Bernoulli(f64),
    /// Normally, with this mean and standard deviation.
    Normal(f64, f64),
}

/// A seed, and how many streams have been drawn from it.
#[derive(Clone, Copy)]
struct Keys {
    seed: u64,
    drawn: u64,
}

impl Keys {
    fn next(&mut self) -> u64 {
        self.drawn += 1;
        split_key(self.seed, self.drawn)
    }
}

/// The keys of the threads that have set no seed of their own.
static SHARED_KEYS: LazyLock<Mutex<Keys>> =
    LazyLock::new(|| Mutex::new(Keys { seed: RandomState::new().hash_one(0), drawn: 0 }));

thread_local! {
    static OWN_KEYS: Cell<Option<Keys>> = const { Cell::new(None) };
}

/// Makes the random tensors that follow repeatable.
///
/// The calling thread gets a sequence of its own, which no other thread disturbs. Threads that never
/// call this, such as a data loader's, share a second sequence that follows from the latest seed.
pub fn seed(seed: u64) {
    OWN_KEYS.set(Some(Keys { seed, drawn: 0 }));
    *SHARED_KEYS.lock() = Keys { seed: split_key(seed, 0), drawn: 0 };
}

fn draw(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let mut own = OWN_KEYS.get();
    let key = own.as_mut().map_or_else(|| SHARED_KEYS.lock().next(), Keys::next);
    OWN_KEYS.set(own);
    Tensor::generate(Generator::Random(key), dtype, shape)
}

/// The largest value of the float type `dtype` that is below `bound`.
fn just_below(bound: f64, dtype: DType) -> Scalar {
    let mut gap = bound - bound.next_down();
    loop {
        let value = rounded(Scalar::Float(bound - gap), dtype);
        if f64::from_scalar(value) < bound {
            return value;
        }
        gap *= 2.0;
    }
}

impl Tensor {
    /// A tensor of independent random values. Normal integers are truncated.
    pub fn random(shape: &[usize], distribution: Distribution, dtype: DType) -> Result<Self> {
        let real = if dtype.compute() == DType::F32 { DType::F32 } else { DType::F64 };
        let values = match distribution {
            Distribution::Uniform(low, high) if low == high => return Self::full(shape, low, dtype),
            Distribution::Uniform(low, high) if low < high && (high - low).is_finite() => {
                if !dtype.is_float() {
                    return Self::random_integers(shape, low, high, dtype);
                }
                let real = if (high - low) as f32 == f32::INFINITY { DType::F64 } else { real };
                // Rounding could carry a value up to the bound itself.
                let values = draw(real, shape)?.binary_scalar(Mul, high - low)?.binary_scalar(Add, low)?;
                values.binary_scalar(Min, just_below(high, dtype))?
            }
            Distribution::Bernoulli(probability) if (0.0..=1.0).contains(&probability) => {
                let arguments = [Argument::Tensor(draw(real, shape)?), Argument::Scalar(probability.into())];
                Self::map(Op::Compare(CompareOp::Less), real, arguments)?
            }
            Distribution::Normal(mean, deviation) if deviation >= 0.0 && deviation.is_finite() => {
                // Box and Muller's transform of two uniform values.
                let log = draw(real, shape)?.unary(UnaryOp::Neg)?.unary(UnaryOp::Log1p)?;
                let radius = log.binary_scalar(Mul, -2.0)?.unary(UnaryOp::Sqrt)?;
                let angle = draw(real, shape)?.binary_scalar(Mul, std::f64::consts::TAU)?;
                radius
                    .binary(Mul, angle.unary(UnaryOp::Cos)?)?
                    .binary_scalar(Mul, deviation)?
                    .binary_scalar(Add, mean)?
            }
            _ => return Err(Error::Invalid(format!("{distribution:?} is not a valid distribution"))),
        };
        values.cast(dtype)
    }

    /// Each integer of `dtype` in `[low, high)`, with equal chances.
    fn random_integers(shape: &[usize], low: f64, high: f64, dtype: DType) -> Result<Self> {
        let limit = |end: f64| match rounded(Scalar::Float(end), dtype) {
            Scalar::Int(limit) => i128::from(limit),
            limit => u64::from_scalar(limit).into(),
        };
        let least = if dtype == DType::Bool { 0 } else { limit(f64::NEG_INFINITY) };
        let (first, end) = (least.max(low.ceil() as i128), (limit(f64::INFINITY) + 1).min(high.ceil() as i128));
        if first >= end {
            return Err(Error::Invalid(format!("no {dtype} lies in [{low}, {high})")));
        }
        let mut bits = draw(DType::U64, shape)?;
        if let Ok(count) = u64::try_from(end - first) {
            bits = bits.binary_scalar(Rem, count)?;
        }
        bits.binary_scalar(Add, first as u64)?.cast(dtype)
    }
}
