//! Tensors on the host, in a form that is slow and plainly right.
//!
//! Every element is an `f64` or an `i128`, and holds a value that the array's dtype can represent.

use std::fmt;
use std::ops::{Add, Mul};

use burn_backend::{DType, Element, TensorData, bf16, f16};
use serde::{Deserialize, Serialize};

use crate::version;

/// One element of any dtype. A bool is 0 or 1.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Num {
    Float(f64),
    Int(i128),
}

impl Num {
    pub fn float(self) -> f64 {
        match self {
            Num::Float(value) => value,
            Num::Int(value) => value as f64,
        }
    }

    pub fn int(self) -> i128 {
        match self {
            Num::Float(value) => value as i128,
            Num::Int(value) => value,
        }
    }

    pub fn is_nan(self) -> bool {
        matches!(self, Num::Float(value) if value.is_nan())
    }

    /// Converts as Rust's `as` does: floats round or saturate, and integers wrap.
    pub fn to(self, dtype: DType) -> Num {
        let single = || match self {
            Num::Float(value) => value as f32,
            Num::Int(value) => value as f32,
        };
        match dtype {
            DType::F64 => Num::Float(self.float()),
            DType::F32 | DType::Flex32 | DType::QFloat(_) => Num::Float(single().into()),
            DType::F16 => Num::Float(f16::from_f32(single()).into()),
            DType::BF16 => Num::Float(bf16::from_f32(single()).into()),
            DType::Bool(_) => Num::Int((self.float() != 0.0).into()),
            _ => {
                let (min, max) = int_range(dtype);
                Num::Int(match self {
                    Num::Float(value) => (value as i128).clamp(min, max),
                    Num::Int(value) => (value.wrapping_sub(min) & (max - min)) + min,
                })
            }
        }
    }
}

/// The least and the greatest value of an integer dtype.
pub fn int_range(dtype: DType) -> (i128, i128) {
    let values = 1 << (8 * dtype.size());
    if dtype.is_uint() { (0, values - 1) } else { (-values / 2, values / 2 - 1) }
}

impl Add for Num {
    type Output = Num;

    fn add(self, other: Num) -> Num {
        match (self, other) {
            (Num::Int(a), Num::Int(b)) => Num::Int(a.wrapping_add(b)),
            _ => Num::Float(self.float() + other.float()),
        }
    }
}

impl Mul for Num {
    type Output = Num;

    fn mul(self, other: Num) -> Num {
        match (self, other) {
            (Num::Int(a), Num::Int(b)) => Num::Int(a.wrapping_mul(b)),
            _ => Num::Float(self.float() * other.float()),
        }
    }
}

impl fmt::Debug for Num {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Num::Float(value) => value.fmt(f),
            Num::Int(value) => value.fmt(f),
        }
    }
}

/// A row-major tensor.
#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub values: Vec<Num>,
}

impl Array {
    /// The array whose element `i` is `value(i)` converted to `dtype`.
    pub fn from_fn(dtype: DType, shape: &[usize], mut value: impl FnMut(usize) -> Num) -> Self {
        let values = (0..shape.iter().product()).map(|i| value(i).to(dtype)).collect();
        Self { dtype, shape: shape.to_vec(), values }
    }

    pub fn cast(&self, dtype: DType) -> Self {
        Self::from_fn(dtype, &self.shape, |i| self.values[i])
    }

    /// The element that lands at position `index` when this array is broadcast to `shape`.
    pub fn broadcast_at(&self, shape: &[usize], mut index: usize) -> Num {
        if self.shape == shape {
            return self.values[index];
        }
        let (mut at, mut stride) = (0, 1);
        for (&own, &size) in self.shape.iter().rev().zip(shape.iter().rev()) {
            at += index % size % own * stride;
            (index, stride) = (index / size, stride * own);
        }
        self.values[at]
    }

    /// Replaces each lane along `dim` by the `len` values that `map` makes of it.
    pub fn map_lanes(&self, dim: usize, len: usize, dtype: DType, map: &dyn Fn(&[Num]) -> Vec<Num>) -> Self {
        let (outer, inner): (usize, usize) =
            (self.shape[..dim].iter().product(), self.shape[dim + 1..].iter().product());
        let size = self.shape[dim];
        let lane = |l: usize| (0..size).map(move |i| self.values[(l / inner * size + i) * inner + l % inner]);
        let lanes: Vec<_> = (0..outer * inner).map(|l| map(&lane(l).collect::<Vec<_>>())).collect();
        Self::from_fn(dtype, &resized(&self.shape, dim, len), |i| {
            lanes[i / inner / len * inner + i % inner][i / inner % len]
        })
    }

    pub fn to_data(&self) -> TensorData {
        fn data<E: Element>(array: &Array, convert: fn(Num) -> E) -> TensorData {
            TensorData::new(array.values.iter().map(|&value| convert(value)).collect(), array.shape.clone())
        }
        // Elements of one width share their bits' conversion, and the dtype is put right afterwards.
        let data = match (self.dtype, self.dtype.size()) {
            (DType::F64, _) => data(self, Num::float),
            (DType::F32 | DType::Flex32, _) => data(self, |value| value.float() as f32),
            (DType::F16, _) => data(self, |value| f16::from_f64(value.float())),
            (DType::BF16, _) => data(self, |value| bf16::from_f64(value.float())),
            (_, 1) => data(self, |value| value.int() as u8),
            (_, 2) => data(self, |value| value.int() as u16),
            (_, 4) => data(self, |value| value.int() as u32),
            _ => data(self, |value| value.int() as u64),
        };
        version::renamed(data, self.dtype)
    }
}

impl From<&TensorData> for Array {
    fn from(data: &TensorData) -> Self {
        let dtype = version::dtype(data);
        let values = match dtype {
            _ if dtype.is_float() => data.iter::<f64>().map(Num::Float).collect(),
            DType::U64 => data.iter::<u64>().map(|value| Num::Int(value.into())).collect(),
            _ => data.iter::<i64>().map(|value| Num::Int(value.into())).collect(),
        };
        Self { dtype, shape: version::shape(data).to_vec(), values }
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = &self.values[..self.values.len().min(24)];
        let more = if shown.len() < self.values.len() { " ..." } else { "" };
        write!(f, "{} {:?} {shown:?}{more}", self.dtype.name(), self.shape)
    }
}

/// `shape` with `size` along `dim`.
pub fn resized(shape: &[usize], dim: usize, size: usize) -> Vec<usize> {
    [&shape[..dim], &[size], &shape[dim + 1..]].concat()
}

/// The shape that two shapes of one rank broadcast to.
pub fn broadcast(a: &[usize], b: &[usize]) -> Vec<usize> {
    a.iter().zip(b).map(|(&a, &b)| if a == 1 { b } else { a }).collect()
}
