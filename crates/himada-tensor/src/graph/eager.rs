//! Short ops, which run at their call instead of joining the graph.

use std::sync::Arc;

use himada_kernels::block::direct;

use super::node::{Expression, Node, Operand};
use crate::storage::Storage;
use crate::{DType, Result, Scalar};

/// An op over at most this many elements runs at once, if its operands are ready. Recording and
/// planning it would cost about as much as the pass over memory that fusion saves.
const EAGER_LEN: usize = 4096;

/// Computes `expression` now, if it is short and needs nothing that is pending.
#[inline]
pub(super) fn try_compute(dtype: DType, len: usize, expression: &mut Expression) -> Result<Option<Arc<Node>>> {
    let positions = if let Expression::Reduce(_, fold, _) = expression { len * fold.rows } else { len };
    if positions > EAGER_LEN
        || expression.operands().iter().filter_map(Operand::node).any(|node| node.storage().is_none())
    {
        return Ok(None);
    }
    match expression {
        Expression::Map(op, operands) => {
            let from = operands.iter().find_map(Operand::node).map_or(dtype, |node| node.dtype);
            let (mut sources, mut heir) = ([direct::Operand::Constant(Scalar::Int(0)); 3], None);
            let arity = operands.len();
            for (operand, source) in operands.iter_mut().zip(&mut sources) {
                let is_spare = from == dtype
                    && heir.is_none()
                    && if let Operand::Aligned(node) = operand { Node::make_exclusive(node) } else { false };
                match (is_spare, operand) {
                    (true, Operand::Aligned(node)) => (*source, heir) = (direct::Operand::Output, Some(node)),
                    (_, operand) => *source = source_of(operand),
                }
            }
            let apply = |out: &mut [u8]| direct::apply(*op, from, dtype, &sources[..arity], out);
            match heir {
                // Nothing else can see this operand, so the result takes its place, node and all.
                Some(node) => apply(Node::storage_mut(node)).map(|()| Some(node.clone())),
                None => fill(dtype, len, apply),
            }
        }
        Expression::Reduce(op, fold, operand) => {
            fill(dtype, len, |out| direct::reduce(*op, dtype, *fold, source_of(operand), out))
        }
        Expression::Generate(_) | Expression::Produce(_) => Ok(None),
    }
}

#[inline]
fn source_of(operand: &Operand) -> direct::Operand<'_> {
    let (node, pattern) = match operand {
        Operand::Constant(value) => return direct::Operand::Constant(*value),
        Operand::Aligned(node) => (node, None),
        Operand::Strided(node, pattern) => (node, Some(&**pattern)),
    };
    direct::Operand::Stored(node.storage().expect("the operands are ready"), pattern)
}

#[inline]
fn fill(dtype: DType, len: usize, kernel: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Option<Arc<Node>>> {
    let mut storage = Storage::new(len * dtype.size())?;
    kernel(&mut storage)?;
    Ok(Some(Node::ready(dtype, storage)))
}
