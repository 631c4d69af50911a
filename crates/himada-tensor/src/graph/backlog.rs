//! The nodes that this thread has recorded and nothing has read yet.
//!
//! A pending node keeps its inputs alive, so work may not wait for ever. The references here are
//! weak: a result that was dropped unread is never computed.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use himada_kernels::block::{BinaryOp, Fold, Op};
use himada_kernels::queue;
use smallvec::SmallVec;

use super::node::{Expression, Node, Operand};
use crate::Result;

/// Reductions that may wait at once. Each is small, and pins something large.
const MAX_SINKS: usize = 16;
/// Reductions that share one pass at most.
const MAX_SIBLINGS: usize = 8;
/// Past either limit, the older half of the waiting elementwise nodes is computed. An optimizer
/// records about 14 for each parameter, all of which one pass computes.
const MAX_WAITING: usize = 512;
const MAX_WAITING_BYTES: usize = 1 << 30;
/// The least number of records between two sweeps of the list.
const SWEEP_INTERVAL: usize = 32;

#[derive(Default)]
struct Backlog {
    /// Elementwise nodes, oldest first.
    maps: Vec<Weak<Node>>,
    next_sweep: usize,
    /// Reductions with their folds, and the latest producer, oldest first.
    sinks: Vec<(Weak<Node>, Option<Fold>)>,
}

thread_local! {
    static BACKLOG: RefCell<Backlog> = RefCell::default();
}

/// A thread that is shutting down has no backlog; its nodes are still computed when they are read.
fn with_backlog<R: Default>(change: impl FnOnce(&mut Backlog) -> R) -> R {
    BACKLOG.try_with(|backlog| change(&mut backlog.borrow_mut())).unwrap_or_default()
}

/// The node, if it is still held and pending. The backlog forgets any other, whose kernel may yet wait in another thread's queue.
fn unfinished(node: &Weak<Node>) -> Option<Arc<Node>> {
    let node = node.upgrade()?;
    if node.is_finished() {
        node.storage().into_iter().for_each(queue::expect);
        return None;
    }
    Some(node)
}

/// Computes those of `nodes` that are still wanted, and gives the first failure. A failed node
/// keeps its error for whoever reads it, so work that was only brought forward may ignore this one.
fn finish(nodes: impl Iterator<Item = Weak<Node>>) -> Result<()> {
    let outcomes = nodes.filter_map(|node| unfinished(&node)).map(|node| node.force().map(queue::expect));
    outcomes.fold(Ok(()), Result::and)
}

impl Backlog {
    /// The recent addition that is all that reads the waiting producer. That is how gradients are
    /// accumulated, and as an epilogue it keeps a recurrent layer from holding one for each time step.
    fn accumulation(&self) -> Option<Weak<Node>> {
        let (product, _) = self.sinks.iter().find(|(node, fold)| fold.is_none() && node.strong_count() == 1)?;
        let is_product =
            |operand: &Operand| matches!(operand, Operand::Aligned(node) if Arc::as_ptr(node) == product.as_ptr());
        let adds_it = |node: &&Weak<Node>| {
            unfinished(node).is_some_and(|node| matches!(&*node.expression.lock(), Some(Expression::Map(Op::Binary(BinaryOp::Add), operands)) if operands.iter().any(is_product)))
        };
        self.maps.iter().rev().take(SWEEP_INTERVAL).find(adds_it).cloned()
    }

    /// Forgets finished nodes, and returns those that have waited too long.
    fn sweep(&mut self) -> Vec<Weak<Node>> {
        let (mut waiting, mut bytes) = (0, 0usize);
        let is_waiting = |node: &Node| !node.is_cheap.load(Relaxed);
        self.maps.retain(|node| {
            let Some(node) = unfinished(node) else { return false };
            if is_waiting(&node) {
                waiting += 1;
                bytes = bytes.saturating_add(node.len * node.dtype.size());
            }
            true
        });
        self.next_sweep = self.maps.len() + SWEEP_INTERVAL.max(self.maps.len() / 2);
        let overdue = if waiting > MAX_WAITING || bytes > MAX_WAITING_BYTES { waiting / 2 } else { 0 };
        self.maps
            .iter()
            .filter(|node| node.upgrade().is_some_and(|node| is_waiting(&node)))
            .take(overdue)
            .cloned()
            .collect()
    }
}

pub(super) fn add(node: &Arc<Node>) {
    let overdue = with_backlog(|backlog| {
        backlog.maps.push(Arc::downgrade(node));
        if backlog.maps.len() < backlog.next_sweep { Vec::new() } else { backlog.sweep() }
    });
    // Newest first, so that each pass takes in the older nodes behind it.
    let _ = finish(overdue.into_iter().rev());
}

pub(super) fn add_sink(node: &Arc<Node>, fold: Option<Fold>) {
    let overdue = with_backlog(|backlog| {
        backlog.sinks.retain(|(node, _)| unfinished(node).is_some());
        backlog.sinks.push((Arc::downgrade(node), fold));
        (backlog.sinks.len() > MAX_SINKS).then(|| backlog.sinks.remove(0).0)
    });
    let _ = finish(overdue.into_iter());
}

/// The other waiting reductions that can share a pass with `node`, whose fold is `fold`, oldest first.
pub(super) fn siblings(node: &Arc<Node>, fold: Fold) -> SmallVec<Arc<Node>, 4> {
    with_backlog(|backlog| {
        let alike =
            backlog.sinks.iter().filter(|(_, other)| *other == Some(fold)).filter_map(|(other, _)| unfinished(other));
        alike.filter(|other| other.stage() == node.stage() && !Arc::ptr_eq(other, node)).take(MAX_SIBLINGS).collect()
    })
}

fn try_finish_sinks() -> Result<()> {
    // They stay on the list meanwhile, to find their siblings there.
    let sinks: SmallVec<_, 4> = with_backlog(|backlog| backlog.sinks.iter().map(|(node, _)| node.clone()).collect());
    let outcome = finish(sinks.into_iter());
    with_backlog(|backlog| backlog.sinks.clear());
    outcome
}

/// Computes the waiting reductions and producer, while their inputs are still in cache.
pub(super) fn finish_sinks() {
    if with_backlog(|backlog| !backlog.sinks.is_empty()) {
        let _ = finish(with_backlog(|backlog| backlog.accumulation()).into_iter()).and(try_finish_sinks());
    }
}

/// Computes every result that this thread has asked for and still holds, and waits for their queued kernels.
pub fn sync() -> Result<()> {
    let maps = with_backlog(|backlog| {
        backlog.next_sweep = 0;
        (!backlog.maps.is_empty() || !backlog.sinks.is_empty()).then(|| std::mem::take(&mut backlog.maps))
    });
    match maps {
        Some(maps) => finish(maps.into_iter().rev()).and(try_finish_sinks()).and(queue::sync()),
        None => queue::sync(),
    }
}
