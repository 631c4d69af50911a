//! Short ops, which are launched at their call instead of joining the graph.

use std::sync::Arc;

use himada_kernels::block::{Op, Pattern, direct};
use himada_kernels::queue::{Storage, launch};
use smallvec::SmallVec;

use super::node::{Expression, Node, Operand};
use super::record::Argument;
use crate::{DType, Result, Scalar, Tensor};

/// An op over at most this many elements runs at once, if its operands are ready. Recording and
/// planning it would cost about as much as the pass over memory that fusion saves.
const EAGER_LEN: usize = 4096;

/// Whether an op of `len` elements on `arguments` runs at once.
#[inline(always)]
pub(super) fn is_quick(len: usize, arguments: &[Argument]) -> bool {
    len <= EAGER_LEN && arguments.iter().filter_map(Argument::tensor).all(|tensor| tensor.node.storage().is_some())
}

/// The same for an expression of `len` elements.
#[inline]
pub(super) fn is_short(len: usize, expression: &Expression) -> bool {
    let positions = match expression {
        Expression::Map(..) => len,
        Expression::Reduce(_, fold, _) => len * fold.rows,
        Expression::Generate(_) | Expression::Produce(_) => return false,
    };
    positions <= EAGER_LEN && expression.operands().iter().filter_map(Operand::node).all(|node| node.storage().is_some())
}

/// Where a launch finds an operand.
enum Role {
    Constant(Scalar),
    /// In its next input, which is read through the pattern or else in order.
    Input(Option<Box<Pattern>>),
    Output,
}

impl Role {
    #[inline(always)]
    fn operand<'a, 'b: 'a>(&'a self, inputs: &mut &[&'b [u8]]) -> direct::Operand<'a> {
        match self {
            Self::Constant(value) => direct::Operand::Constant(*value),
            Self::Input(pattern) => {
                direct::Operand::Stored(inputs.split_off_first().expect("each has an input"), pattern.as_deref())
            }
            Self::Output => direct::Operand::Output,
        }
    }
}

/// Launches `op`, whose operands are the first `arity` of `roles`, from the type `from` to the type `to`.
#[inline(always)]
fn apply<const N: usize>(
    (op, from, to): (Op, DType, DType),
    (roles, arity): ([Role; N], u8),
    inputs: &[&Storage],
    out: &mut Storage,
) -> Result<()> {
    launch(inputs, &mut [out], move |mut inputs, outputs| {
        let operands = roles.each_ref().map(|role| role.operand(&mut inputs));
        direct::apply(op, from, to, &operands[..arity.into()], outputs[0])
    })
}

/// A [quick](is_quick) op on whole tensors of one shape. Small models spend most of their time
/// here, so it builds no expression, and an operand that nothing else can see becomes the result.
#[inline(always)]
pub(super) fn map_whole<const N: usize>(op: Op, dtype: DType, mut arguments: [Argument; N]) -> Result<Tensor> {
    let (mut roles, mut inputs) = ([const { Role::Output }; N], SmallVec::<[&Storage; N]>::new());
    let (mut from, mut len, mut heir) = (dtype, 0, None);
    for (index, (argument, role)) in arguments.iter_mut().zip(&mut roles).enumerate() {
        match argument {
            Argument::Scalar(value) => *role = Role::Constant(*value),
            Argument::Tensor(tensor) => {
                (from, len) = (tensor.dtype(), tensor.node.len);
                if heir.is_none() && from == dtype && Node::make_exclusive(&mut tensor.node) {
                    heir = Some((index, Node::storage_mut(&mut tensor.node)));
                } else {
                    *role = Role::Input(None);
                    inputs.push(tensor.node.storage().expect("the operands are ready"));
                }
            }
        }
    }
    let mut fresh = None;
    let (index, out) = heir.unwrap_or_else(|| (0, fresh.insert(Storage::new(len * dtype.size()))));
    apply((op, from, dtype), (roles, N as u8), &inputs, out)?;
    drop(inputs);
    let tensor = arguments.into_iter().skip(index).find_map(Argument::into_tensor).expect("an op has a tensor argument");
    Ok(match fresh {
        Some(storage) => Tensor { node: Node::ready(dtype, storage), ..tensor },
        None => tensor,
    })
}

/// The node of a [short](is_short) expression.
pub(super) fn compute(dtype: DType, len: usize, expression: Expression) -> Result<Arc<Node>> {
    let mut nodes = SmallVec::<[Arc<Node>; 3]>::new();
    let mut role = |operand| {
        let (node, pattern) = match operand {
            Operand::Constant(value) => return Role::Constant(value),
            Operand::Aligned(node) => (node, None),
            Operand::Strided(node, pattern) => (node, Some(pattern)),
        };
        nodes.push(node);
        Role::Input(pattern)
    };
    fn storages(nodes: &[Arc<Node>]) -> SmallVec<[&Storage; 3]> {
        let mut storages = SmallVec::new();
        nodes.iter().for_each(|node| storages.push(node.storage().expect("the operands are ready")));
        storages
    }

    let mut out = Storage::new(len * dtype.size());
    match expression {
        Expression::Map(op, operands) => {
            let (mut roles, arity) = ([const { Role::Output }; 3], operands.len() as u8);
            roles.iter_mut().zip(operands).for_each(|(slot, operand)| *slot = role(operand));
            let from = nodes.first().map_or(dtype, |node| node.dtype);
            apply((op, from, dtype), (roles, arity), &storages(&nodes), &mut out)?;
        }
        Expression::Reduce(op, fold, operand) => {
            let role = role(operand);
            launch(&storages(&nodes), &mut [&mut out], move |mut inputs, outputs| {
                direct::reduce(op, dtype, fold, role.operand(&mut inputs), outputs[0])
            })?;
        }
        Expression::Generate(_) | Expression::Produce(_) => unreachable!("the expression is short"),
    }
    Ok(Node::ready(dtype, out))
}
