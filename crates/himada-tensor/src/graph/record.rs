//! Records ops as nodes.
//!
//! A result keeps the storage order of its operands, and stays broadcast along any axis on which
//! all of them are. Operands that then line up element for element can be computed in one loop.

use std::any::Any;
use std::sync::Arc;

use himada_core::config;
use himada_kernels::Dims;
use himada_kernels::block::{Fold, Generator, KeptMoments, Op, Pattern};
use smallvec::SmallVec;

use super::evaluate::RECOMPUTE_COST;
use super::node::{Burden, Expression, Node, Operand};
use super::producer::{Producer, Production, produce};
use super::{backlog, eager, watch};
use crate::{AnyView, AnyViewMut, BinaryOp, DType, Layout, ReduceOp, Result, Scalar, Tensor, UnaryOp};

/// The weight of an array that a pending node keeps alive; an op weighs one.
const ARRAY_WEIGHT: u32 = 4;
/// An operand this heavy is computed before another op builds on it. The heaviest pass of a
/// training step, a norm's gradient, weighs about 60.
const MAX_WEIGHT: u32 = 96;
/// An operand this deep is computed too, which keeps recursion well within a small thread stack.
const MAX_DEPTH: u32 = 64;
/// From this length on, a transposed operand is copied tile by tile instead of gathered in order.
const TRANSPOSE_LEN: usize = 1024;
/// A producer with an output this short runs at once: an epilogue would save less than waiting costs.
pub(super) const EPILOGUE_LEN: usize = 4096;

/// An operand of an elementwise op.
pub(crate) enum Argument {
    Tensor(Tensor),
    /// A value of the op's type.
    Scalar(Scalar),
}

impl Argument {
    #[inline]
    pub fn tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

/// The node for `expression`: its result if that is quick to get, and otherwise a pending node.
fn record(dtype: DType, len: usize, expression: Expression) -> Result<Arc<Node>> {
    if eager::is_short(len, &expression) && !watch::is_patient() {
        return watch::compute(dtype, len, expression);
    }
    let Some((op, operand)) = costly_function(&expression) else { return record_pending(dtype, len, expression) };
    // Autodiff takes an exponential or a sigmoid again for its gradient, although it often holds the first result.
    let known =
        operand.derived().image.lock().as_ref().filter(|(own, _)| *own == op).and_then(|(_, image)| image.upgrade());
    if let Some(image) = known {
        return Ok(image);
    }
    let image = record_pending(dtype, len, expression)?;
    *operand.derived().image.lock() = Some((op, Arc::downgrade(&image)));
    Ok(image)
}

/// The op and the operand, if `expression` is a function of one node that is worth looking for among earlier results.
fn costly_function(expression: &Expression) -> Option<(UnaryOp, Arc<Node>)> {
    let Expression::Map(whole @ Op::Unary(op), operands) = expression else { return None };
    let [Operand::Aligned(node)] = &operands[..] else { return None };
    (whole.cost(node.dtype) > RECOMPUTE_COST && config().fusion).then(|| (*op, node.clone()))
}

/// The array whose squared distances from a centre `squares` are, if they are that.
fn centred_array(squares: &Node) -> Option<Arc<Node>> {
    let left_of = |node: &Node, op: BinaryOp| match &*node.expression.lock() {
        Some(Expression::Map(own, operands)) if *own == Op::Binary(op) => match &operands[..] {
            [Operand::Aligned(x), Operand::Aligned(y)] if op == BinaryOp::Mul && Arc::ptr_eq(x, y) => Some(x.clone()),
            [Operand::Aligned(x), Operand::Strided(..)] if op == BinaryOp::Sub => Some(x.clone()),
            _ => None,
        },
        _ => None,
    };
    left_of(&*left_of(squares, BinaryOp::Mul)?, BinaryOp::Sub)
}

fn record_pending(dtype: DType, len: usize, expression: Expression) -> Result<Arc<Node>> {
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
    if let (Expression::Reduce(ReduceOp::Sum, fold, Operand::Aligned(terms)), DType::F32) = (&expression, dtype)
        && !fold.is_local()
        && let Some(array) = centred_array(terms)
        && let Some(place) = KeptMoments::new(*fold)
    {
        // The mean that the centre waits for then comes from the same pass as this sum.
        *array.derived().moments.lock() = Some(place.into());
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
fn result_order(rank: usize, layouts: &[Layout]) -> Dims {
    let mut order: Dims = (0..rank).filter(|&axis| layouts.iter().any(|layout| varies(layout, axis))).collect();
    // Of two orders the one that is not row-major wins: someone chose it, as convolutions choose channels-last.
    let step = |layout: &Layout, axis: usize| std::cmp::Reverse(layout.strides()[axis].unsigned_abs());
    let mut complete = layouts.iter().filter(|layout| order.iter().all(|&axis| varies(layout, axis)));
    if let Some(leader) = complete.find(|layout| !order.is_sorted_by_key(|&axis| step(layout, axis))) {
        order.sort_by_key(|&axis| step(leader, axis));
    }
    order
}

/// The view `layout` of `node` as an operand of `len` elements, visited with its axes in `order`.
fn operand(node: Arc<Node>, layout: &Layout, order: &[usize], len: usize) -> Result<Operand> {
    let pattern = Pattern::new(layout, order.iter().copied());
    if node.len == len && pattern.is_identity(len) {
        Ok(Operand::Aligned(node))
    } else if len >= TRANSPOSE_LEN && pattern.is_transposed() {
        let copy = Tensor::new(node, layout.clone()).unbroadcast(|_| true)?.arrange(order.iter().copied())?;
        operand(copy.node, &Layout::clone(&copy.layout).broadcast(layout.shape())?, order, len)
    } else {
        Ok(Operand::Strided(node, Box::new(pattern)))
    }
}

impl Tensor {
    /// Records `op`, giving `dtype`, of `arguments`, which broadcast together and include a tensor.
    /// The op must support their types.
    pub(crate) fn map<const N: usize>(op: Op, dtype: DType, arguments: [Argument; N]) -> Result<Self> {
        let mut tensors = arguments.iter().filter_map(Argument::tensor);
        let first = tensors.next().expect("an op has a tensor argument");
        let len = first.node.len;
        if len == 0 || !first.layout.is_whole || !tensors.all(|other| other.lines_up_with(first)) {
            return Self::map_views(op, dtype, arguments.into_iter().collect());
        }
        // The common case needs no planning of the layout.
        if arguments.iter().filter_map(Argument::tensor).all(Self::is_quick) {
            return eager::map_whole(op, dtype, arguments);
        }
        let (layout, mut operands) = (first.layout.clone(), SmallVec::new());
        for argument in arguments {
            operands.push(match argument {
                Argument::Scalar(value) => Operand::Constant(value),
                Argument::Tensor(tensor) => Operand::Aligned(tensor.node),
            });
        }
        Ok(Self { node: record(dtype, len, Expression::Map(op, operands))?, layout })
    }

    /// Whether this is whole, and has the shape of `whole`.
    #[inline(always)]
    pub(crate) fn lines_up_with(&self, whole: &Self) -> bool {
        Arc::ptr_eq(&self.layout, &whole.layout) || (self.layout.is_whole && self.shape().iter().eq(whole.shape()))
    }

    fn map_views(op: Op, dtype: DType, arguments: SmallVec<Argument, 3>) -> Result<Self> {
        let mut shape = Dims::new();
        for tensor in arguments.iter().filter_map(Argument::tensor) {
            shape = Layout::broadcast_shapes(&shape, tensor.shape())?;
        }
        if shape.contains(&0) {
            return Self::full(&shape, false, dtype);
        }
        let mut layouts = SmallVec::<Layout, 3>::new();
        for tensor in arguments.iter().filter_map(Argument::tensor) {
            layouts.push(tensor.layout().clone().broadcast(&shape)?);
        }
        let order = result_order(shape.len(), &layouts);
        let layout = Layout::dense(&shape, order.iter().copied())?;
        let len = order.iter().map(|&axis| shape[axis]).product();

        let (mut operands, mut layouts) = (SmallVec::new(), layouts.iter());
        for argument in arguments {
            operands.push(match argument {
                Argument::Scalar(value) => Operand::Constant(value),
                Argument::Tensor(tensor) => match (tensor.as_constant(), layouts.next()) {
                    (Some(value), _) if tensor.dtype() == dtype => Operand::Constant(value),
                    (_, layout) => operand(tensor.node, layout.expect("each tensor has a layout"), &order, len)?,
                },
            });
        }
        Ok(Self::new(record(dtype, len, Expression::Map(op, operands))?, layout))
    }

    /// Records values that depend on their row-major position alone.
    pub(crate) fn generate(generator: Generator, dtype: DType, shape: &[usize]) -> Result<Self> {
        let layout = Layout::contiguous(shape)?;
        if layout.is_empty() {
            return Self::full(shape, false, dtype);
        }
        Ok(Self::new(record(dtype, layout.len(), Expression::Generate(generator))?, layout))
    }

    /// Records a reduction of the neighbouring `axes` of a whole tensor that is not empty. That needs no planning.
    pub(crate) fn fold_whole(self, op: ReduceOp, axes: std::ops::Range<usize>) -> Result<Self> {
        let (dtype, mut shape) = (self.dtype(), Dims::from(self.shape()));
        let size = |sizes: &[usize]| sizes.iter().product();
        let fold = Fold {
            groups: size(&shape[..axes.start]),
            rows: size(&shape[axes.clone()]),
            columns: size(&shape[axes.end..]),
        };
        shape[axes].fill(1);
        let node = record(dtype, fold.results(), Expression::Reduce(op, fold, Operand::Aligned(self.node)))?;
        Ok(Self::new(node, Layout::contiguous(&shape)?))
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
        let (dtype, len, mut shape) = (self.dtype(), self.len(), Dims::from(self.shape()));
        order[rows].iter().for_each(|&axis| shape[axis] = 1);
        let layout = Layout::dense(&shape, order.iter().copied())?;

        let mut operand = operand(self.node, &self.layout, order, len)?;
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
        Ok(Self::new(record(dtype, fold.results(), Expression::Reduce(op, fold, operand))?, layout))
    }

    /// A tensor with the dense `layout` that `producer` fills from `inputs`. The inputs are computed
    /// now. The producer waits until the next one is recorded, in case elementwise ops follow that
    /// can be its epilogue.
    pub(crate) fn produce<'a>(
        dtype: DType,
        layout: Layout,
        inputs: impl Iterator<Item = &'a Tensor> + Clone,
        producer: impl Producer,
    ) -> Result<Self> {
        if layout.len() <= EPILOGUE_LEN && watch::is_idle() {
            let kernel = move |inputs: &[AnyView], _: &[&[u8]], out: AnyViewMut| producer.run(inputs, out, None);
            let storage = produce(inputs, &[], (dtype, &layout), kernel)?;
            backlog::finish_sinks();
            return Ok(Self::new(Node::ready(dtype, storage), layout));
        }
        let tensor = Self::defer(dtype, layout, inputs.cloned(), producer)?;
        backlog::finish_sinks();
        if (tensor.node.len <= EPILOGUE_LEN && !watch::is_patient()) || !config().fusion {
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
        Ok(Self::new(record_production(dtype, Box::new(production))?, layout))
    }

    /// What `look` makes of the producer and inputs behind this view, if a `P` has yet to fill its storage.
    pub(crate) fn deferred<P: Producer, R>(&self, look: impl FnOnce(&P, &[Tensor]) -> R) -> Option<R> {
        if self.node.is_finished() {
            return None;
        }
        match &*self.node.expression.lock() {
            Some(Expression::Produce(production)) => {
                Some(look((&*production.producer as &dyn Any).downcast_ref()?, &production.inputs))
            }
            _ => None,
        }
    }
}
