//! Records ops as nodes.
//!
//! A result keeps the storage order of its operands, and stays broadcast along any axis on which
//! all of them are. Operands that then line up element for element can be computed in one loop.

use std::any::Any;
use std::sync::Arc;

use himada_core::config;
use himada_kernels::Dims;
use himada_kernels::block::{Fold, Generator, Op, Pattern, direct};
use smallvec::SmallVec;

use super::backlog;
use super::node::{Burden, Expression, Node, Operand, Producer, Production};
use crate::storage::Storage;
use crate::{DType, Layout, ReduceOp, Result, Scalar, Tensor};

/// The weight of an array that a pending node keeps alive; an op weighs one.
const ARRAY_WEIGHT: u32 = 4;
/// An operand this heavy is computed before another op builds on it. The heaviest pass of a
/// training step, a norm's gradient, weighs about 60.
const MAX_WEIGHT: u32 = 96;
/// An operand this deep is computed too, which keeps recursion well within a small thread stack.
const MAX_DEPTH: u32 = 64;
/// From this length on, a transposed operand is copied tile by tile instead of gathered in order.
const TRANSPOSE_LEN: usize = 1024;
/// A producer with a shorter output runs at once: an epilogue would save less than waiting costs.
const EPILOGUE_LEN: usize = 4096;

/// An op over at most this many elements runs at once, if its operands are ready. Recording and
/// planning it would cost about as much as the pass over memory that fusion saves.
const EAGER_LEN: usize = 2048;

/// An operand of an elementwise op.
pub(crate) enum Argument {
    Tensor(Tensor),
    /// A value of the op's type.
    Scalar(Scalar),
}

impl Argument {
    #[inline]
    fn tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

/// The result of `expression`, if it is short and needs nothing that is pending.
fn compute_now(dtype: DType, len: usize, expression: &Expression) -> Result<Option<Storage>> {
    let positions = if let Expression::Reduce(_, fold, _) = expression { len * fold.rows } else { len };
    if positions > EAGER_LEN {
        return Ok(None);
    }
    let (mut operands, mut from) = ([direct::Operand::Constant(Scalar::Int(0)); 3], dtype);
    for (operand, slot) in expression.operands().iter().zip(&mut operands) {
        let (node, pattern) = match operand {
            Operand::Constant(value) => {
                *slot = direct::Operand::Constant(*value);
                continue;
            }
            Operand::Aligned(node) => (node, None),
            Operand::Strided(node, pattern) => (node, Some(&**pattern)),
        };
        let Some(storage) = node.storage() else { return Ok(None) };
        (*slot, from) = (direct::Operand::Stored(storage, pattern), node.dtype);
    }
    let mut out = Storage::new(len * dtype.size())?;
    match expression {
        Expression::Map(op, own) => direct::apply(*op, from, dtype, &operands[..own.len()], &mut out)?,
        Expression::Reduce(op, fold, _) => direct::reduce(*op, dtype, *fold, operands[0], &mut out)?,
        Expression::Generate(_) | Expression::Produce(_) => return Ok(None),
    }
    Ok(Some(out))
}

/// Adds a node for `expression` to the graph.
fn record(dtype: DType, len: usize, expression: Expression) -> Result<Arc<Node>> {
    if let Some(storage) = compute_now(dtype, len, &expression)? {
        return Ok(Node::ready(dtype, storage));
    }
    let (mut burden, mut stage) = (Burden { weight: 1, depth: 1 }, 0);
    let operands = expression.operands();
    for (index, operand) in operands.iter().enumerate() {
        let Some(node) = operand.node() else { continue };
        if operands[..index].iter().filter_map(Operand::node).any(|earlier| Arc::ptr_eq(earlier, node)) {
            continue;
        }
        if node.burden.weight > MAX_WEIGHT || node.burden.depth > MAX_DEPTH {
            node.force()?;
        }
        let is_pending = !node.is_finished();
        burden.weight += match operand {
            Operand::Aligned(_) if is_pending => node.burden.weight,
            _ if node.len < len => 1,
            _ => ARRAY_WEIGHT,
        };
        if is_pending {
            burden.depth = burden.depth.max(node.burden.depth + 1);
            stage = stage.max(node.stage());
        }
    }
    let fold = if let Expression::Reduce(_, fold, _) = expression { Some(fold) } else { None };
    if !matches!(expression, Expression::Map(..)) {
        burden.weight = ARRAY_WEIGHT;
    }
    let node = Node::pending(dtype, len, expression, burden, stage + u32::from(fold.is_some()));
    if !config().fusion {
        node.force()?;
    } else if fold.is_some() {
        backlog::add_sink(&node, fold);
    } else {
        backlog::add(&node);
    }
    Ok(node)
}

fn record_production(dtype: DType, production: Box<Production>) -> Result<Arc<Node>> {
    for input in &production.inputs {
        input.node.force()?;
    }
    let burden = Burden { weight: ARRAY_WEIGHT, depth: 1 };
    Ok(Node::pending(dtype, production.layout.len(), Expression::Produce(production), burden, 0))
}

/// Whether stepping along `axis` moves through storage.
fn varies(layout: &Layout, axis: usize) -> bool {
    layout.shape()[axis] > 1 && layout.strides()[axis] != 0
}

/// The axes on which any of `layouts` varies, in the order that the result will store them.
fn result_order<'a>(rank: usize, layouts: impl Iterator<Item = &'a Layout> + Clone) -> Dims {
    let mut order: Dims = (0..rank).filter(|&axis| layouts.clone().any(|layout| varies(layout, axis))).collect();
    // Of two orders the one that is not row-major wins: someone chose it, as convolutions choose channels-last.
    let step = |layout: &Layout, axis: usize| std::cmp::Reverse(layout.strides()[axis].unsigned_abs());
    let mut complete = layouts.filter(|layout| order.iter().all(|&axis| varies(layout, axis)));
    if let Some(leader) = complete.find(|layout| !order.is_sorted_by_key(|&axis| step(layout, axis))) {
        order.sort_by_key(|&axis| step(leader, axis));
    }
    order
}

impl Tensor {
    /// The tensor as an operand of `len` elements, visited with its axes in `order`.
    fn into_operand(mut self, order: &[usize], len: usize) -> Result<Operand> {
        let mut pattern = Pattern::new(&self.layout, order.iter().copied());
        if len >= TRANSPOSE_LEN && pattern.is_transposed() {
            let shape = Dims::from_slice(self.shape());
            self =
                self.unbroadcast(|_| true)?.arrange(order.iter().copied())?.edit(|layout| layout.broadcast(&shape))?;
            pattern = Pattern::new(&self.layout, order.iter().copied());
        }
        Ok(if self.node.len == len && pattern.is_identity(len) {
            Operand::Aligned(self.node)
        } else {
            Operand::Strided(self.node, Box::new(pattern))
        })
    }

    /// Whether the tensor is all of its node, in row-major order.
    #[inline]
    fn is_whole(&self) -> bool {
        self.len() == self.node.len && self.layout.offset() == 0 && self.layout.is_contiguous()
    }

    /// Records `op`, giving `dtype`, of `arguments`, which broadcast together and include a tensor.
    /// The op must support their types.
    pub(crate) fn map<const N: usize>(op: Op, dtype: DType, arguments: [Argument; N]) -> Result<Self> {
        let mut tensors = arguments.iter().filter_map(Argument::tensor);
        let first = tensors.next().expect("an op has a tensor argument");
        let len = first.node.len;
        if len < 2 || !first.is_whole() || !tensors.all(|other| other.shape() == first.shape() && other.is_whole()) {
            return Self::map_views(op, dtype, arguments.into_iter().collect());
        }
        // The common case needs no planning of the layout.
        let (layout, mut operands) = (first.layout.clone(), SmallVec::new());
        for argument in arguments {
            operands.push(match argument {
                Argument::Scalar(value) => Operand::Constant(value),
                Argument::Tensor(tensor) => Operand::Aligned(tensor.node),
            });
        }
        Ok(Self { node: record(dtype, len, Expression::Map(op, operands))?, layout })
    }

    fn map_views(op: Op, dtype: DType, mut arguments: SmallVec<[Argument; 3]>) -> Result<Self> {
        let mut shape = Dims::new();
        for tensor in arguments.iter().filter_map(Argument::tensor) {
            shape = Layout::broadcast_shapes(&shape, tensor.shape())?;
        }
        if shape.contains(&0) {
            return Self::full(&shape, false, dtype);
        }
        for argument in &mut arguments {
            if let Argument::Tensor(tensor) = argument
                && tensor.shape() != shape.as_slice()
            {
                tensor.layout = tensor.layout.clone().broadcast(&shape)?;
            }
        }
        let order = result_order(shape.len(), arguments.iter().filter_map(Argument::tensor).map(Self::layout));
        let layout = Layout::dense(&shape, order.iter().copied())?;
        let len = order.iter().map(|&axis| shape[axis]).product();

        let mut operands = SmallVec::new();
        for argument in arguments {
            operands.push(match argument {
                Argument::Scalar(value) => Operand::Constant(value),
                Argument::Tensor(tensor) => match tensor.as_constant() {
                    Some(value) if tensor.dtype() == dtype => Operand::Constant(value),
                    _ => tensor.into_operand(&order, len)?,
                },
            });
        }
        Ok(Self { node: record(dtype, len, Expression::Map(op, operands))?, layout })
    }

    /// Records values that depend on their row-major position alone.
    pub(crate) fn generate(generator: Generator, dtype: DType, shape: &[usize]) -> Result<Self> {
        let layout = Layout::contiguous(shape)?;
        if layout.is_empty() {
            return Self::full(shape, false, dtype);
        }
        Ok(Self { node: record(dtype, layout.len(), Expression::Generate(generator))?, layout })
    }

    /// Records a reduction of the axes `order[rows]`, of a tensor that is not empty. `order` holds
    /// every axis longer than one, in physical order.
    pub(crate) fn fold(self, op: ReduceOp, order: &[usize], rows: std::ops::Range<usize>) -> Result<Self> {
        let size = |axes: &[usize]| axes.iter().map(|&axis| self.shape()[axis]).product();
        let mut fold = Fold {
            groups: size(&order[..rows.start]),
            rows: size(&order[rows.clone()]),
            columns: size(&order[rows.end..]),
        };
        let (dtype, len, mut shape) = (self.dtype(), self.len(), Dims::from_slice(self.shape()));
        order[rows].iter().for_each(|&axis| shape[axis] = 1);
        let layout = Layout::dense(&shape, order.iter().copied())?;

        let mut operand = self.into_operand(order, len)?;
        // Autodiff sums a broadcast's gradient one axis at a time; the sums join up into one pass.
        let joined = match &operand {
            Operand::Aligned(node) if Arc::strong_count(node) == 1 => match &*node.expression.lock() {
                Some(Expression::Reduce(first_op, first, input)) if *first_op == op => {
                    first.then(fold).zip(Some(input.clone()))
                }
                _ => None,
            },
            _ => None,
        };
        if let Some(joined) = joined {
            (fold, operand) = joined;
        }
        Ok(Self { node: record(dtype, fold.results(), Expression::Reduce(op, fold, operand))?, layout })
    }

    /// A tensor with the dense `layout` that `producer` fills from `inputs`. The inputs are computed
    /// now. The producer waits until the next one is recorded, in case elementwise ops follow that
    /// can be its epilogue.
    pub(crate) fn produce(
        dtype: DType,
        layout: Layout,
        inputs: impl IntoIterator<Item = Tensor>,
        producer: impl Producer,
    ) -> Result<Self> {
        let tensor = Self::defer(dtype, layout, inputs, producer)?;
        backlog::finish_sinks();
        if tensor.node.len < EPILOGUE_LEN || !config().fusion {
            tensor.node.force()?;
        } else {
            backlog::add_sink(&tensor.node, None);
        }
        Ok(tensor)
    }

    /// Like [`produce`](Self::produce), but it runs only if something needs the elements, so that a
    /// kernel which can read `inputs` directly may [look through](Self::deferred) it instead.
    pub(crate) fn defer(
        dtype: DType,
        layout: Layout,
        inputs: impl IntoIterator<Item = Tensor>,
        producer: impl Producer,
    ) -> Result<Self> {
        let production =
            Production { producer: Box::new(producer), inputs: inputs.into_iter().collect(), layout: layout.clone() };
        Ok(Self { node: record_production(dtype, Box::new(production))?, layout })
    }

    /// What `look` makes of the producer and inputs behind this view, if a `P` has yet to fill its storage.
    pub(crate) fn deferred<P: Producer, R>(&self, look: impl FnOnce(&P, &[Tensor]) -> R) -> Option<R> {
        match &*self.node.expression.lock() {
            Some(Expression::Produce(production)) => {
                Some(look((&*production.producer as &dyn Any).downcast_ref()?, &production.inputs))
            }
            _ => None,
        }
    }
}
