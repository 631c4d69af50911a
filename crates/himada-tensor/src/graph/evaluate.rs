//! Computes a node: plans its pass, picks the results worth storing, and runs it.
//!
//! Something outside a pass often holds one of its intermediate nodes. That says little about
//! whether it will be read, so the choice goes by what the node would cost to leave pending. One
//! that is a few cheap ops away from a single array stays pending, at no cost in memory: these are
//! the values that autodiff saves inside a norm. Any other is stored by the same pass: these are an
//! optimizer's moments.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use himada_kernels::block::{Level, Program, Source, Value};
use smallvec::SmallVec;

use super::node::{Claim, Expression, Node};
use super::plan::{Input, Link, Member, Plan};
use super::{backlog, watch};
use crate::Result;
use crate::profile::recorder::{self, Watch};
use crate::storage::Storage;

/// The most that a node may cost to recompute and stay pending, in the units of `Op::cost`. It
/// admits a normalization with its division, and not an exponential.
const RECOMPUTE_COST: usize = 20;

/// The large arrays that a node needs, to be recomputed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Needs {
    Nothing,
    One(Link),
    Several,
}

impl Needs {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, needs) | (needs, Self::Nothing) => needs,
            _ if self == other => self,
            _ => Self::Several,
        }
    }
}

/// A result that a pass stores.
struct Output {
    claim: Claim,
    value: Value,
    level: Level,
}

/// Computes `root`, unless another thread does.
pub(super) fn evaluate(root: &Arc<Node>) -> Result<()> {
    if is_producer(root) {
        produce(root);
        return Ok(());
    }
    let fold = match &*root.expression.lock() {
        Some(Expression::Reduce(_, fold, _)) => Some(*fold),
        _ => None,
    };
    let level = if fold.is_some() { Level::Reduced } else { Level::Full };
    let mut siblings = fold.map(|fold| backlog::siblings(root, fold)).unwrap_or_default();
    loop {
        let mut plan = Plan::new(root.len, fold)?;
        let mut wanted = SmallVec::<[usize; 4]>::new();
        for sibling in &siblings {
            wanted.extend(plan.include(sibling, level)?);
        }
        let Some(root_member) = plan.include(root, level)? else { return Ok(()) };
        wanted.push(root_member);
        // A producer is left for last, as the pass may turn out to be its epilogue.
        let last = plan.inputs.iter().position(|input| input.is_aligned && is_producer(&input.node));
        let inputs = plan
            .inputs
            .iter()
            .enumerate()
            .filter(|&(index, input)| Some(index) != last && input.node.storage().is_none());
        let missing: SmallVec<[Arc<Node>; 8]> = inputs.map(|(_, input)| input.node.clone()).collect();
        if missing.is_empty() {
            let Plan { program, members, inputs } = plan;
            let _watch = Watch::open(|draft| watch::pass(draft, &program, &members, &inputs));
            let outputs = claim_outputs(members, &inputs, &wanted);
            recorder::note(|draft| outputs.iter().for_each(|output| draft.stores(output.claim.node())));
            run(&program, inputs, outputs);
            return Ok(());
        }
        // The inputs' own passes may store some of our members, and must not take our references
        // to them for a user's. So the plan is made again afterwards.
        drop(plan);
        match missing.into_iter().try_for_each(|node| node.force().map(drop)) {
            // A sibling's failure is not the root's.
            Err(_) if !siblings.is_empty() => siblings.clear(),
            outcome => outcome?,
        }
    }
}

fn is_producer(node: &Node) -> bool {
    !node.is_finished() && matches!(*node.expression.lock(), Some(Expression::Produce(_)))
}

/// Runs the producer of `node`, unless another thread has claimed the node.
fn produce(node: &Arc<Node>) {
    if let Some((claim, expression)) = node.claim() {
        let Expression::Produce(production) = expression else { unreachable!("the node is a producer") };
        let _watch = Watch::open(|draft| draft.stores(node));
        claim.finish(production.run(node.dtype, None));
    }
}

/// Claims the `wanted` members and the others that are worth storing, and lets go of the rest.
/// Afterwards, an input that only this pass still needs has no other reference.
fn claim_outputs(members: Vec<Member>, inputs: &[Input], wanted: &[usize]) -> SmallVec<[Output; 4]> {
    let mut recomputation = SmallVec::<[(Needs, usize); 32]>::new();
    let mut stored = SmallVec::<[usize; 4]>::new();
    for (index, member) in members.iter().enumerate() {
        let (mut needs, mut cost) = (Needs::Nothing, member.cost.unwrap_or(usize::MAX));
        for &link in &member.links {
            let (more, more_cost) = match link {
                Link::Member(operand) => recomputation[operand],
                Link::Input(input) if inputs[input].node.len < member.node.len => (Needs::Nothing, 0),
                Link::Input(_) => (Needs::One(link), 0),
            };
            (needs, cost) = (needs.and(more), cost.saturating_add(more_cost));
        }
        let is_held_outside = Arc::strong_count(&member.node) > member.readers + 1;
        let is_cheap = member.level == Level::Full && needs != Needs::Several && cost <= RECOMPUTE_COST;
        // A row's value is small, and the members that stay pending may need it again.
        if wanted.contains(&index) || member.spread.is_some() || (is_held_outside && !is_cheap) {
            stored.push(index);
            (needs, cost) = (Needs::One(Link::Member(index)), 0);
        } else if is_held_outside {
            member.node.is_cheap.store(true, Relaxed);
        }
        recomputation.push((needs, cost));
    }

    let mut outputs = SmallVec::<[Output; 4]>::new();
    for (index, Member { node, value, level, .. }) in members.into_iter().enumerate() {
        if !stored.contains(&index) {
            node.stage.store(0, Relaxed);
        } else if let Some((claim, _)) = node.claim() {
            outputs.push(Output { claim, value, level });
        }
    }
    outputs
}

fn run(program: &Program, inputs: SmallVec<[Input; 8]>, outputs: SmallVec<[Output; 4]>) {
    let results = match run_as_epilogue(program, &inputs, &outputs) {
        Some(result) => result.map(|storage| [storage].into_iter().collect()),
        None => run_pass(program, inputs, &outputs),
    };
    match results {
        Ok(results) => outputs.into_iter().zip(results).for_each(|(output, storage)| output.claim.finish(Ok(storage))),
        Err(error) => outputs.into_iter().for_each(|output| output.claim.finish(Err(error.clone()))),
    }
}

/// Runs the pending producer among `inputs` with the program as its epilogue, if nothing else needs its result.
fn run_as_epilogue(program: &Program, inputs: &[Input], outputs: &[Output]) -> Option<Result<Storage>> {
    let ([output], None) = (outputs, program.fold()) else { return None };
    let product = &inputs.iter().find(|input| !input.node.is_finished())?.node;
    if Arc::strong_count(product) > 1 || product.dtype != output.claim.node().dtype {
        return None;
    }
    let (_claim, Expression::Produce(production)) = product.claim()? else {
        unreachable!("only a producer is left for last")
    };
    let sources: Result<SmallVec<[Source; 8]>> = inputs
        .iter()
        .map(|input| {
            Ok(if Arc::ptr_eq(&input.node, product) { Source::Output(0) } else { Source::Bytes(input.node.force()?) })
        })
        .collect();
    Some(sources.and_then(|sources| production.run(product.dtype, Some(&program.epilogue(&sources, output.value)?))))
}

fn run_pass(program: &Program, inputs: SmallVec<[Input; 8]>, outputs: &[Output]) -> Result<SmallVec<[Storage; 4]>> {
    // An input that nothing else needs gives its storage to an output: the lines that are written
    // have then just been read, and need not be fetched.
    let mut results: SmallVec<[Option<Storage>; 4]> = outputs.iter().map(|_| None).collect();
    let mut origins = SmallVec::<[Result<usize, Arc<Node>>; 8]>::new();
    for Input { node, value, level, is_aligned } in inputs {
        let can_give = is_aligned && matches!(node.force()?, Storage::Pooled(_));
        let heir = outputs.iter().zip(&results).position(|(output, result)| {
            let fits = output.level == level && output.claim.node().dtype.size() == node.dtype.size();
            can_give && fits && result.is_none() && program.last_reader(value) <= output.value
        });
        origins.push(match heir {
            Some(heir) => node.into_storage().map(|storage| {
                results[heir] = Some(storage);
                heir
            }),
            None => Err(node),
        });
    }
    let storage_for = |(output, result): (&Output, Option<Storage>)| {
        let node = output.claim.node();
        result.map_or_else(|| Storage::new(node.len * node.dtype.size()), Ok)
    };
    let mut results = outputs.iter().zip(results).map(storage_for).collect::<Result<SmallVec<[Storage; 4]>>>()?;

    let mut sources = SmallVec::<[Source; 8]>::new();
    for origin in &origins {
        sources.push(match origin {
            Ok(output) => Source::Output(*output),
            Err(node) => Source::Bytes(node.force()?),
        });
    }
    let targets = outputs.iter().zip(&mut results).map(|(output, storage)| (output.value, &mut **storage));
    program.run(&sources, &mut targets.collect::<SmallVec<[_; 4]>>())?;
    Ok(results)
}
