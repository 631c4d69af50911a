//! A graph that is built once and run many times, without Burn.
//!
//! It only remembers ops. Running it replays them on the lazy graph, which does the fusing, so a
//! schedule is what a run really launches.

mod dots;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::graph::patiently;
use crate::profile::{Profile, label, profile};
use crate::{BinaryOp, Error, ReduceOp, Result, Scalar, Tensor, UnaryOp};

/// Inputs, and the ops that are composed from them. Shapes and dtypes are checked when it runs.
///
/// ```
/// use himada_tensor::{Graph, ReduceOp, Tensor};
///
/// let mut graph = Graph::new();
/// let rows = graph.input("rows", Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?);
/// let weights = graph.input("weights", Tensor::from_slice(&[1.0f32, 1.0], &[2])?);
/// let dots = graph.dot(rows, weights);
/// let clamped = graph.clamp(dots, 0.0, 5.0);
/// let total = graph.reduce(ReduceOp::Sum, clamped, &[0]);
///
/// assert_eq!(graph.execute(&[total])?[0].to_vec::<f32>()?, [8.0]);
/// assert_eq!(graph.schedule(&[total])?.launches()[0].kernel(), "dot+clamp+sum");
/// # Ok::<(), himada_tensor::Error>(())
/// ```
#[derive(Debug)]
pub struct Graph {
    serial: usize,
    entries: Vec<Entry>,
}

/// An input of a [`Graph`], or the result of one of its ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    graph: usize,
    index: usize,
}

#[derive(Debug)]
struct Entry {
    op: Op,
    operands: Vec<Value>,
    label: Option<String>,
}

#[derive(Clone, Debug)]
enum Op {
    Input(Tensor),
    Unary(UnaryOp),
    Binary(BinaryOp),
    WithScalar(BinaryOp, Scalar),
    Clamp([Scalar; 2]),
    Dot,
    Matmul,
    Reduce(ReduceOp, Vec<usize>),
    /// The three ops as one, which only a run makes.
    DotClampReduce([Scalar; 2], ReduceOp, Vec<usize>),
}

impl Op {
    fn apply(self, operands: Vec<Tensor>) -> Result<Tensor> {
        let mut operands = operands.into_iter();
        let mut next = || operands.next().expect("an op is given its operands");
        match self {
            Self::Input(tensor) => Ok(tensor),
            Self::Unary(op) => next().unary(op),
            Self::Binary(op) => next().binary(op, next()),
            Self::WithScalar(op, scalar) => next().binary_scalar(op, scalar),
            Self::Clamp([min, max]) => next().clamp(min, max),
            Self::Dot => dots::dot(next(), next()),
            Self::Matmul => next().matmul(next()),
            Self::Reduce(op, axes) => next().reduce(op, &axes),
            Self::DotClampReduce(bounds, op, axes) => dots::dot_clamp_reduce([next(), next()], bounds, op, &axes),
        }
    }
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        static GRAPHS: AtomicUsize = AtomicUsize::new(0);
        Self { serial: GRAPHS.fetch_add(1, Relaxed), entries: Vec::new() }
    }

    fn push(&mut self, op: Op, operands: &[Value], label: Option<&str>) -> Value {
        self.entries.push(Entry { op, operands: operands.into(), label: label.map(Into::into) });
        Value { graph: self.serial, index: self.entries.len() - 1 }
    }

    fn index(&self, value: Value) -> Result<usize> {
        (value.graph == self.serial).then_some(value.index).ok_or_else(|| invalid("the value is from another graph"))
    }

    /// An input, which has this value until it is [set](Self::set) anew.
    pub fn input(&mut self, label: &str, tensor: Tensor) -> Value {
        self.push(Op::Input(tensor), &[], Some(label))
    }

    /// Gives an input another value, of any shape.
    pub fn set(&mut self, input: Value, tensor: Tensor) -> Result<()> {
        let index = self.index(input)?;
        let Op::Input(own) = &mut self.entries[index].op else { return Err(invalid("only an input can be set")) };
        *own = tensor;
        Ok(())
    }

    /// Names a value in pictures and errors. The name may be any text.
    pub fn label(&mut self, value: Value, label: &str) -> Result<()> {
        self.index(value).map(|index| self.entries[index].label = Some(label.into()))
    }

    /// `op` of each element.
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Value {
        self.push(Op::Unary(op), &[x], None)
    }

    /// `op` of each pair of elements. The operands broadcast.
    pub fn binary(&mut self, op: BinaryOp, left: Value, right: Value) -> Value {
        self.push(Op::Binary(op), &[left, right], None)
    }

    /// `op` of each element and `scalar`.
    pub fn binary_scalar(&mut self, op: BinaryOp, x: Value, scalar: impl Into<Scalar>) -> Value {
        self.push(Op::WithScalar(op, scalar.into()), &[x], None)
    }

    /// Each element brought up to `min`, then down to `max`.
    pub fn clamp(&mut self, x: Value, min: impl Into<Scalar>, max: impl Into<Scalar>) -> Value {
        self.push(Op::Clamp([min.into(), max.into()]), &[x], None)
    }

    /// The dot products along the last axis, which stays with size 1. The other axes broadcast.
    pub fn dot(&mut self, left: Value, right: Value) -> Value {
        self.push(Op::Dot, &[left, right], None)
    }

    /// The matrix product, as [`Tensor::matmul`].
    pub fn matmul(&mut self, left: Value, right: Value) -> Value {
        self.push(Op::Matmul, &[left, right], None)
    }

    /// Combines the elements along `axes`, which stay with size 1.
    pub fn reduce(&mut self, op: ReduceOp, x: Value, axes: &[usize]) -> Value {
        self.push(Op::Reduce(op, axes.into()), &[x], None)
    }

    /// Computes `outputs`, and nothing that they do not need.
    pub fn execute(&self, outputs: &[Value]) -> Result<Vec<Tensor>> {
        let results = patiently(|| self.replay(outputs))?;
        // The last first, so that its pass can take in the others.
        results.iter().rev().try_for_each(|result| result.node.force().map(drop))?;
        Ok(results)
    }

    /// Runs the graph once, and gives the launches that computed `outputs`, which also make [a picture](Profile::to_dot).
    pub fn schedule(&self, outputs: &[Value]) -> Result<Profile> {
        let (outcome, schedule) = profile(|| self.execute(outputs));
        outcome.map(|_| schedule)
    }

    /// How often each value is needed, given the operands of each.
    fn readers<'a>(&self, outputs: &[Value], operands: impl Fn(usize) -> &'a [Value]) -> Result<Vec<usize>> {
        let mut readers = vec![0; self.entries.len()];
        outputs.iter().try_for_each(|&output| self.index(output).map(|index| readers[index] += 1))?;
        for index in (0..readers.len()).rev() {
            for &operand in operands(index) {
                readers[self.index(operand)?] += usize::from(readers[index] > 0);
            }
        }
        Ok(readers)
    }

    /// The op and the operands of an entry. A reduction takes in a clamp and a dot that nothing else reads.
    fn fused(&self, index: usize, readers: &[usize]) -> (Op, &[Value]) {
        let only_operand = |entry: &Entry| {
            entry.operands.first().filter(|value| readers[value.index] == 1).map(|value| &self.entries[value.index])
        };
        let entry = &self.entries[index];
        if let Op::Reduce(op, axes) = &entry.op
            && let Some(clamp @ Entry { op: Op::Clamp(bounds), .. }) = only_operand(entry)
            && let Some(Entry { op: Op::Dot, operands, .. }) = only_operand(clamp)
        {
            return (Op::DotClampReduce(*bounds, *op, axes.clone()), operands);
        }
        (entry.op.clone(), &entry.operands)
    }

    fn replay(&self, outputs: &[Value]) -> Result<Vec<Tensor>> {
        let readers = self.readers(outputs, |index| &self.entries[index].operands)?;
        let program: Vec<_> = (0..readers.len()).map(|index| self.fused(index, &readers)).collect();
        let readers = self.readers(outputs, |index| program[index].1)?;
        // The last reader takes the tensor away: the lazy graph stores what is still held.
        let mut live: Vec<(Option<Tensor>, usize)> = readers.into_iter().map(|readers| (None, readers)).collect();
        let read = |live: &mut [(Option<Tensor>, usize)], value: &Value| {
            let (tensor, readers) = &mut live[value.index];
            *readers -= 1;
            if *readers == 0 { tensor.take() } else { tensor.clone() }.expect("a value comes before its readers")
        };
        for (index, ((op, operands), entry)) in program.into_iter().zip(&self.entries).enumerate() {
            if live[index].1 > 0 {
                let result = op.apply(operands.iter().map(|operand| read(&mut live, operand)).collect());
                let result = result.map_err(|error| match &entry.label {
                    Some(text) => invalid(&format!("{text:?}: {error}")),
                    None => error,
                })?;
                entry.label.iter().for_each(|text| label(&result, text));
                live[index].0 = Some(result);
            }
        }
        Ok(outputs.iter().map(|output| read(&mut live, output)).collect())
    }
}

fn invalid(message: &str) -> Error {
    Error::Invalid(message.into())
}
