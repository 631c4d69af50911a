//! Random expressions over random views, against plain loops over row-major vectors.
//!
//! Values are small whole numbers, so every order of summation gives the same result and the
//! comparison can be exact.

use himada_tensor::{BinaryOp, CompareOp, DType, ReduceOp, Result, Tensor, UnaryOp};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

/// A tensor beside the values that it should have.
#[derive(Clone)]
struct Pair {
    tensor: Tensor,
    expected: Vec<f64>,
}

type Position = [usize; 3];

fn positions(shape: Position) -> impl Iterator<Item = Position> {
    (0..shape[0]).flat_map(move |a| (0..shape[1]).flat_map(move |b| (0..shape[2]).map(move |c| [a, b, c])))
}

impl Pair {
    fn new(tensor: Tensor, expected: impl FnMut(Position) -> f64) -> Self {
        Self { expected: positions(tensor.shape().try_into().unwrap()).map(expected).collect(), tensor }
    }

    /// Random values, stored in a random order, perhaps flipped, in a larger tensor, or broadcast.
    fn random(rng: &mut StdRng, shape: Position, dtype: DType) -> Result<Self> {
        let shape = shape.map(|size| if rng.random_bool(0.15) { 1 } else { size });
        let mut order = [0, 1, 2];
        if rng.random_bool(0.3) {
            order.shuffle(rng);
        }
        let spare = usize::from(rng.random_bool(0.2));
        let padded = shape.map(|size| size + spare);
        let values: Vec<f64> = positions(padded).map(|_| rng.random_range(-3..4).into()).collect();
        let whole =
            Self { tensor: Tensor::from_slice(&values, &padded)?.cast(dtype)?.arrange(order)?, expected: values };
        let tensor = (0..3).try_fold(whole.tensor.clone(), |tensor, axis| {
            tensor.edit(|layout| layout.narrow(axis, spare, shape[axis]))
        })?;
        let pair = Self::new(tensor, |position| whole.at(position.map(|index| index + spare)));
        if rng.random_bool(0.85) {
            return Ok(pair);
        }
        Ok(Self::new(pair.tensor.clone().edit(|layout| layout.flip(2))?, |[a, b, c]| pair.at([a, b, shape[2] - 1 - c])))
    }

    fn shape(&self) -> Position {
        self.tensor.shape().try_into().unwrap()
    }

    fn at(&self, position: Position) -> f64 {
        let index = |index, (&size, at): (&usize, usize)| index * size + if size == 1 { 0 } else { at };
        self.expected[self.tensor.shape().iter().zip(position).fold(0, index)]
    }

    fn reduce(&self, op: ReduceOp, axes: &[usize], combine: fn(f64, f64) -> f64) -> Result<Self> {
        let extent = std::array::from_fn(|axis| if axes.contains(&axis) { self.shape()[axis] } else { 1 });
        Ok(Self::new(self.tensor.clone().reduce(op, axes)?, |[a, b, c]| {
            positions(extent).map(|[i, j, k]| self.at([a + i, b + j, c + k])).reduce(combine).unwrap()
        }))
    }

    fn check(&self, seed: u64) -> Result<()> {
        let found = self.tensor.clone().cast(DType::F64)?.to_vec::<f64>()?;
        assert!(found == self.expected, "seed {seed}: {:?} is wrong", self.tensor);
        Ok(())
    }
}

fn random_op(rng: &mut StdRng, [a, b, c]: [&Pair; 3]) -> Result<Pair> {
    let (x, y, z) = (a.tensor.clone(), b.tensor.clone(), c.tensor.clone());
    let axes: Vec<usize> = (0..3).filter(|_| rng.random_bool(0.45)).collect();
    Ok(match rng.random_range(0..14) {
        0 => Pair::new(x.binary(BinaryOp::Add, y)?, |at| a.at(at) + b.at(at)),
        1 | 2 => Pair::new(x.binary(BinaryOp::Sub, y)?, |at| a.at(at) - b.at(at)),
        3 => Pair::new(x.binary(BinaryOp::Mul, y)?, |at| a.at(at) * b.at(at)),
        4 => Pair::new(x.binary(BinaryOp::Max, y)?, |at| a.at(at).max(b.at(at))),
        5 => Pair::new(x.unary(UnaryOp::Abs)?, |at| a.at(at).abs()),
        6 => Pair::new(x.binary_scalar(BinaryOp::Rem, 5)?, |at| a.at(at).rem_euclid(5.0)),
        7 => {
            let chosen = Tensor::select(x.clone().compare(CompareOp::Greater, y)?, x, z)?;
            Pair::new(chosen, |at| if a.at(at) > b.at(at) { a.at(at) } else { c.at(at) })
        }
        8 => a.reduce(ReduceOp::Min, &axes, f64::min)?,
        9 => a.reduce(ReduceOp::Sum, &[2], |a, b| a + b)?,
        10 => {
            let sum = x.binary(BinaryOp::Mul, y)?.binary(BinaryOp::Add, z.relu()?)?;
            Pair::new(sum, |at| a.at(at) * b.at(at) + c.at(at).max(0.0))
        }
        11 => {
            let difference = x.binary(BinaryOp::Mul, y)?.binary(BinaryOp::Sub, z.unary(UnaryOp::Abs)?)?;
            Pair::new(difference, |at| a.at(at) * b.at(at) - c.at(at).abs())
        }
        12 => Pair::new(z.binary(BinaryOp::Sub, x.binary(BinaryOp::Mul, y)?)?, |at| c.at(at) - a.at(at) * b.at(at)),
        _ => a.reduce(ReduceOp::Sum, &axes, |a, b| a + b)?,
    })
}

fn run(seed: u64, shape: Position) -> Result<()> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let dtype = *[DType::F32, DType::F32, DType::F32, DType::F64, DType::I32].choose(rng).unwrap();
    let mut live = (0..3).map(|_| Pair::random(rng, shape, dtype)).collect::<Result<Vec<_>>>()?;
    for _ in 0..20 {
        let operands = [(); 3].map(|()| live.choose(rng).unwrap());
        let result = random_op(rng, operands)?;
        if result.expected.iter().map(|value| value.abs()).sum::<f64>() < f64::from(1 << 20)
            && result.expected.iter().all(|value| value.abs() < 2048.0)
        {
            live.push(result);
        }
        if live.len() > 3 && rng.random_bool(0.7) {
            live.remove(rng.random_range(0..live.len() - 1));
        }
        if rng.random_bool(0.15) {
            live.choose(rng).unwrap().check(seed)?;
        }
    }
    live.shuffle(rng);
    live.into_iter().try_for_each(|pair| pair.check(seed))
}

#[test]
fn small_expressions_match_plain_loops() -> Result<()> {
    let rng = &mut StdRng::seed_from_u64(1);
    // On both sides of the length at which ops start to wait.
    (0..300).try_for_each(|seed| run(seed, [rng.random_range(1..6), rng.random_range(1..20), rng.random_range(1..250)]))
}

#[test]
fn expressions_of_many_blocks_match_plain_loops() -> Result<()> {
    let shapes = [[3, 37, 129], [1, 2, 8193], [2, 4100, 3], [70, 9, 24], [2, 5, 2049], [1, 300, 144]];
    (0..30).try_for_each(|seed| run(seed, shapes[seed as usize % shapes.len()]))
}
