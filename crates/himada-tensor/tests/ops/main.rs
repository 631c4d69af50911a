//! The ops that have kernels of their own, on arbitrary views, against plain loops in f64.

mod assemble;
#[path = "../common/mod.rs"]
mod common;
mod index;
mod lanes;
#[path = "../../../himada-kernels/tests/common/mod.rs"]
mod layouts;
mod matmul;
mod resample;
mod sequence;
mod sums;
mod windows;

use himada_tensor::{DType, Tensor};
use rand::prelude::*;

/// An op on two values, for the plain loops.
type Combine<'a> = &'a dyn Fn(f64, f64) -> f64;

/// A tensor, and its values for the plain loops.
#[derive(Clone)]
struct Sample {
    tensor: Tensor,
    values: Vec<f64>,
}

impl Sample {
    /// Values from `draw`, behind a random layout.
    fn new(shape: &[usize], dtype: DType, rng: &mut StdRng, draw: impl Fn(&mut StdRng) -> f64) -> Self {
        let (layout, len) = layouts::random_layout(shape, true, rng);
        let stored = floats(&(0..len).map(|_| draw(rng)).collect::<Vec<_>>(), &[len]).cast(dtype).unwrap();
        let exact = values(&stored);
        let values = (0..layout.len()).map(|position| exact[layouts::offset_of(&layout, position)]).collect();
        Self { tensor: stored.edit(|_| Ok(layout)).unwrap(), values }
    }

    /// Whole numbers below `end`.
    fn below(end: usize, shape: &[usize], dtype: DType, rng: &mut StdRng) -> Self {
        Self::new(shape, dtype, rng, |rng| rng.random_range(0..end) as f64)
    }

    /// Values within `reach` of zero.
    fn within(reach: f64, shape: &[usize], dtype: DType, rng: &mut StdRng) -> Self {
        Self::new(shape, dtype, rng, |rng| rng.random_range(-reach..reach))
    }

    fn get(&self) -> Tensor {
        self.tensor.clone()
    }

    fn at(&self, position: &[usize]) -> f64 {
        self.values[flat(self.tensor.shape(), position)]
    }
}

fn seeded() -> StdRng {
    StdRng::seed_from_u64(7)
}

fn floats(values: &[f64], shape: &[usize]) -> Tensor {
    Tensor::from_slice(values, shape).unwrap()
}

fn ints(values: &[i64], shape: &[usize]) -> Tensor {
    Tensor::from_slice(values, shape).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.clone().cast(DType::F64).unwrap().to_vec().unwrap()
}

fn flat(shape: &[usize], position: &[usize]) -> usize {
    shape.iter().zip(position).fold(0, |flat, (size, at)| flat * size + at)
}

/// Every position of `shape`, in row-major order.
fn positions(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> + use<> {
    let shape = shape.to_vec();
    (0..shape.iter().product()).map(move |mut rest: usize| {
        let mut position = shape.clone();
        for at in position.iter_mut().rev() {
            (*at, rest) = (rest % *at, rest / *at);
        }
        position
    })
}

/// Asserts that each value is within `tolerance` (relative, above 1) of the expected one, or is NaN as that is.
#[track_caller]
fn assert_close(found: &Tensor, expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len(), "{found:?}");
    for (at, (value, &expected)) in values(found).into_iter().zip(expected).enumerate() {
        let close = approx::relative_eq!(value, expected, epsilon = tolerance, max_relative = tolerance);
        assert!(close || value.is_nan() && expected.is_nan(), "element {at} of {found:?} is {value}, not {expected}");
    }
}

/// The gradient at `point` of the sum of `function`'s elements times `weights`, by central differences.
fn numerical_gradient(point: &Sample, weights: &[f64], function: impl Fn(Tensor) -> Tensor) -> Vec<f64> {
    const STEP: f64 = 1e-6;
    let nudged = |at: usize, step: f64| {
        let mut moved = point.values.clone();
        moved[at] += step;
        values(&function(floats(&moved, point.tensor.shape()))).iter().zip(weights).map(|(a, b)| a * b).sum::<f64>()
    };
    (0..point.values.len()).map(|at| (nudged(at, STEP) - nudged(at, -STEP)) / (2.0 * STEP)).collect()
}
