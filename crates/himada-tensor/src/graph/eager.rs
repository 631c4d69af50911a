//! Short ops, which run at their call instead of joining the graph.

use std::sync::Arc;

use himada_kernels::block::{Op, direct};

use super::node::{Expression, Node, Operand};
use super::record::Argument;
use crate::storage::Storage;
use crate::{DType, Result, Tensor};

/// An op over at most this many elements runs at once, if its operands are ready. Recording and
/// planning it would cost about as much as the pass over memory that fusion saves.
const EAGER_LEN: usize = 4096;

/// Whether an op of `len` elements on `arguments` runs at once.
#[inline(always)]
pub(super) fn is_quick(len: usize, arguments: &[Argument]) -> bool {
    len <= EAGER_LEN && arguments.iter().filter_map(Argument::tensor).all(|tensor| tensor.node.storage().is_some())
}

/// A [quick](is_quick) op on whole tensors of one shape. Small models spend most of their time
/// here, so it builds no expression, and an operand that nothing else can see becomes the result.
#[inline(always)]
pub(super) fn map_whole<const N: usize>(op: Op, dtype: DType, mut arguments: [Argument; N]) -> Result<Tensor> {
    let (mut sources, mut from, mut heir) = ([direct::Operand::Output; N], dtype, None);
    for (index, (argument, source)) in arguments.iter_mut().zip(&mut sources).enumerate() {
        match argument {
            Argument::Scalar(value) => *source = direct::Operand::Constant(*value),
            Argument::Tensor(tensor) => {
                from = tensor.dtype();
                if heir.is_none() && from == dtype && Node::make_exclusive(&mut tensor.node) {
                    heir = Some((index, Node::storage_mut(&mut tensor.node)));
                } else {
                    *source = direct::Operand::Stored(tensor.node.storage().expect("the operands are ready"), None);
                }
            }
        }
    }
    let take = |arguments: [Argument; N], skip| {
        arguments.into_iter().skip(skip).find_map(Argument::into_tensor).expect("an op has a tensor argument")
    };
    if let Some((index, storage)) = heir {
        direct::apply(op, from, dtype, &sources, storage)?;
        return Ok(take(arguments, index));
    }
    let bytes = sources
        .iter()
        .find_map(|source| if let direct::Operand::Stored(bytes, _) = source { Some(bytes.len()) } else { None });
    let node =
        fill(dtype, bytes.unwrap_or(0) >> from.size().ilog2(), |out| direct::apply(op, from, dtype, &sources, out))?;
    Ok(Tensor { node, ..take(arguments, 0) })
}

/// Computes `expression` now, if it is short and needs nothing that is pending.
pub(super) fn try_compute(dtype: DType, len: usize, expression: &Expression) -> Option<Result<Arc<Node>>> {
    let positions = if let Expression::Reduce(_, fold, _) = expression { len * fold.rows } else { len };
    if positions > EAGER_LEN {
        return None;
    }
    let (operands, mut sources) = (expression.operands(), [direct::Operand::Output; 3]);
    for (operand, source) in operands.iter().zip(&mut sources) {
        *source = match operand {
            Operand::Constant(value) => direct::Operand::Constant(*value),
            Operand::Aligned(node) => direct::Operand::Stored(node.storage()?, None),
            Operand::Strided(node, pattern) => direct::Operand::Stored(node.storage()?, Some(pattern)),
        };
    }
    let from = operands.iter().find_map(Operand::node).map_or(dtype, |node| node.dtype);
    match *expression {
        Expression::Map(op, _) => {
            Some(fill(dtype, len, |out| direct::apply(op, from, dtype, &sources[..operands.len()], out)))
        }
        Expression::Reduce(op, fold, _) => {
            Some(fill(dtype, len, |out| direct::reduce(op, dtype, fold, sources[0], out)))
        }
        Expression::Generate(_) | Expression::Produce(_) => None,
    }
}

#[inline(always)]
fn fill(dtype: DType, len: usize, kernel: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Arc<Node>> {
    let mut storage = Storage::new(len * dtype.size())?;
    kernel(&mut storage)?;
    Ok(Node::ready(dtype, storage))
}
