//! Short ops, which are launched at their call instead of joining the graph.

use std::sync::Arc;

use himada_kernels::block::direct::{self, Formula, Side};
use himada_kernels::block::{Op, Pattern};
use himada_kernels::queue::{Storage, launch};
use smallvec::SmallVec;

use super::node::{Expression, Node, Operand};
use super::record::Argument;
use super::watch;
use crate::{DType, Element, Error, Result, Scalar, Tensor};

/// An op over at most this many elements runs at once, if its operands are ready. Recording and
/// planning it would cost about as much as the pass over memory that fusion saves.
const EAGER_LEN: usize = 4096;

/// Whether `expression`, of `len` elements, is launched at once.
#[inline]
pub(super) fn is_short(len: usize, expression: &Expression) -> bool {
    let positions = match expression {
        Expression::Generate(_) | Expression::Map(..) => len,
        Expression::Reduce(_, fold, _) => len * fold.rows,
        Expression::Produce(_) => return false,
    };
    positions <= EAGER_LEN
        && expression.operands().iter().filter_map(Operand::node).all(|node| node.storage().is_some())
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
fn apply(
    (op, from, to): (Op, DType, DType),
    (roles, arity): ([Role; 3], usize),
    inputs: &[&Storage],
    out: &mut Storage,
) -> Result<()> {
    launch(inputs, &mut [out], move |mut inputs, outputs| {
        let mut operands = [direct::Operand::Output; 3];
        operands.iter_mut().zip(&roles[..arity]).for_each(|(operand, role)| *operand = role.operand(&mut inputs));
        direct::apply(op, from, to, &operands[..arity], outputs[0])
    })
}

/// An operand of [`Tensor::replace_by`].
#[derive(Clone, Copy)]
pub(crate) enum Term<'a> {
    This,
    /// A quick tensor that lines up with this one.
    Other(&'a Tensor),
    Scalar(Scalar),
}

impl Tensor {
    /// Whether an op on this tensor, and on others like it, needs no expression at all.
    #[inline(always)]
    pub(crate) fn is_quick(&self) -> bool {
        (1..=EAGER_LEN).contains(&self.node.len)
            && self.layout.is_whole
            && self.node.storage().is_some()
            && watch::is_idle()
    }

    /// Whether no other handle has this tensor's storage.
    #[inline(always)]
    pub(crate) fn is_last(&self) -> bool {
        Arc::strong_count(&self.node) == 1
    }

    /// Replaces this [quick](Self::is_quick) tensor by `op` of `terms`, which gives `to`, in place if it can.
    ///
    /// Small models spend most of their time here, much of it fetching instructions, so all ops share one copy.
    #[inline(never)]
    pub(crate) fn replace_by(&mut self, op: Op, to: DType, terms: &[Term]) -> Result<()> {
        let (from, mut fresh) = (self.dtype(), Storage::new(self.node.len * to.size()));
        let (this, out) = match Node::exclusive_storage(&mut self.node).filter(|_| from == to) {
            Some(storage) => (None, storage),
            None => (self.node.storage(), &mut fresh),
        };
        let is_in_place = this.is_none();
        apply_terms((op, from, to), terms, this, out)?;
        if !is_in_place {
            self.node = Node::ready(to, fresh);
        }
        Ok(())
    }
}

/// Launches an op on `terms`. Without `this`, the output stands for it.
#[inline(always)]
fn apply_terms(
    (op, from, to): (Op, DType, DType),
    terms: &[Term],
    this: Option<&Storage>,
    out: &mut Storage,
) -> Result<()> {
    let (mut sides, mut inputs) = ([Side::Output; 3], SmallVec::<&Storage, 3>::new());
    for (term, side) in terms.iter().zip(&mut sides) {
        let input = match *term {
            Term::Scalar(value) => {
                *side = Side::Constant(f32::from_scalar(value));
                continue;
            }
            Term::Other(tensor) => Some(tensor.node.storage().expect("the operands are ready")),
            Term::This => this,
        };
        if let Some(input) = input {
            inputs.push(input);
            *side = Side::Input;
        }
    }
    if let (DType::F32, DType::F32, Some(formula)) = (from, to, Formula::new(op, [sides[0], sides[1]])) {
        return launch(&inputs, &mut [out], move |inputs, outputs| {
            formula.apply(inputs, outputs[0]);
            Ok(())
        });
    }
    if !op.supports(to) {
        return Err(Error::Unsupported(to));
    }
    let role = |index: usize| match (terms.get(index), sides[index]) {
        (Some(&Term::Scalar(value)), _) => Role::Constant(value),
        (_, Side::Input) => Role::Input(None),
        _ => Role::Output,
    };
    apply((op, from, to), ([role(0), role(1), role(2)], terms.len()), &inputs, out)
}

/// An op on [quick](Tensor::is_quick) tensors that line up. One that nothing else can see becomes the result.
#[inline(always)]
pub(super) fn map_whole<const N: usize>(op: Op, dtype: DType, mut arguments: [Argument; N]) -> Result<Tensor> {
    let find = |suits: fn(&Tensor) -> bool| arguments.iter().position(|argument| argument.tensor().is_some_and(suits));
    let heir = find(Tensor::is_last).or_else(|| find(|_| true)).expect("an op has a tensor argument");
    let Argument::Tensor(mut this) = std::mem::replace(&mut arguments[heir], Argument::Scalar(0.into())) else {
        unreachable!("the heir is a tensor")
    };
    let terms: [Term; N] = std::array::from_fn(|index| match &arguments[index] {
        _ if index == heir => Term::This,
        Argument::Tensor(other) => Term::Other(other),
        Argument::Scalar(value) => Term::Scalar(*value),
    });
    this.replace_by(op, dtype, &terms)?;
    Ok(this)
}

/// The node of a [short](is_short) expression.
pub(super) fn compute(dtype: DType, len: usize, expression: Expression) -> Result<Arc<Node>> {
    let mut nodes = SmallVec::<Arc<Node>, 3>::new();
    let mut role = |operand| {
        let (node, pattern) = match operand {
            Operand::Constant(value) => return Role::Constant(value),
            Operand::Aligned(node) => (node, None),
            Operand::Strided(node, pattern) => (node, Some(pattern)),
        };
        nodes.push(node);
        Role::Input(pattern)
    };
    fn storages(nodes: &[Arc<Node>]) -> SmallVec<&Storage, 3> {
        let mut storages = SmallVec::new();
        nodes.iter().for_each(|node| storages.push(node.storage().expect("the operands are ready")));
        storages
    }

    let mut out = Storage::new(len * dtype.size());
    match expression {
        Expression::Map(op, operands) => {
            let (mut roles, arity) = ([const { Role::Output }; 3], operands.len());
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
        Expression::Generate(generator) => launch(&[], &mut [&mut out], move |_, outputs| {
            generator.fill(dtype, 0, outputs[0]);
            Ok(())
        })?,
        Expression::Produce(_) => unreachable!("the expression is short"),
    }
    Ok(Node::ready(dtype, out))
}
