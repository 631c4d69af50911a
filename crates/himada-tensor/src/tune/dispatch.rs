//! The registry of candidates, the choices in force, and the dispatch that follows them.
//!
//! A choice is only a name. It takes effect if a candidate of that name is registered and supports the
//! call, and, for a user's kernel, has passed the check against the reference in this process.

use std::cell::RefCell;
use std::collections::HashMap;
use std::mem::DropGuard;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use himada_core::{Choices, TuningStore};
use himada_kernels::queue::{self, Pause};
use himada_kernels::{View, ViewMut};
use parking_lot::RwLock;

use super::call::Class;
use super::case::{Bench, Case};
use super::{Call, Candidate, Operation, builtin};
use crate::profile::recorder;
use crate::{Element, Error, Result};

struct Registry {
    candidates: Vec<Arc<Candidate>>,
    choices: Choices,
    /// What the choices come to for the classes met since anything last changed.
    resolved: HashMap<Class, Option<Arc<Candidate>>>,
    /// Counts the changes, so that a class that was resolved during one is not remembered.
    revision: usize,
}

/// Whether there is any choice. If not, a call skips the registry.
static IS_TUNED: LazyLock<AtomicBool> = LazyLock::new(|| AtomicBool::new(!REGISTRY.read().choices.is_empty()));

/// Whether a user has registered a kernel.
static HAS_OWN_KERNELS: AtomicBool = AtomicBool::new(false);

static REGISTRY: LazyLock<RwLock<Registry>> = LazyLock::new(|| {
    let choices = TuningStore::locate().and_then(|store| store.load()).unwrap_or_else(|error| {
        tracing::warn!(target: "himada", "running untuned: {error}");
        Choices::new()
    });
    let candidates = builtin::all().into_iter().map(Arc::new).collect();
    RwLock::new(Registry { candidates, choices, resolved: HashMap::new(), revision: 0 })
});

thread_local! {
    /// The calls of a step that is being tuned for.
    static SEEN: RefCell<Option<Vec<Case>>> = const { RefCell::new(None) };
}

fn change<R>(edit: impl FnOnce(&mut Registry) -> R) -> R {
    // Queued calls were made under the choices so far.
    let _pause = Pause::start();
    let (is_tuned, mut registry) = (&*IS_TUNED, REGISTRY.write());
    let result = edit(&mut registry);
    registry.resolved.clear();
    registry.revision += 1;
    is_tuned.store(!registry.choices.is_empty(), Relaxed);
    result
}

pub(super) fn register(candidate: Candidate) -> Result<()> {
    change(|Registry { candidates, .. }| {
        let clashes = |other: &Arc<Candidate>| {
            (other.family, &other.name) == (candidate.family, &candidate.name)
                && other.dtype.is_none_or(|dtype| Some(dtype) == candidate.dtype)
        };
        if candidates.iter().any(clashes) {
            return Err(Error::Invalid(format!("there is already a {candidate:?}")));
        }
        candidates.push(Arc::new(candidate));
        HAS_OWN_KERNELS.store(true, Relaxed);
        Ok(())
    })
}

/// Keeps a launch out of the queue if it may call a user's kernel, which is free to read other tensors or to panic.
#[inline]
pub(crate) fn pause_for_own_kernels() -> Option<Pause> {
    HAS_OWN_KERNELS.load(Relaxed).then(Pause::start)
}

/// Whether this thread's calls go to their default kernels, with no tuner looking on.
#[inline]
pub(crate) fn is_idle() -> bool {
    !IS_TUNED.load(Relaxed) && is_unseen()
}

/// The same, but that they may go to any of Himada's kernels.
pub(crate) fn is_built_in() -> bool {
    !HAS_OWN_KERNELS.load(Relaxed) && is_unseen()
}

#[inline]
fn is_unseen() -> bool {
    SEEN.try_with(|seen| seen.borrow().is_none()).unwrap_or(true)
}

/// Himada's candidates, then those that have been registered.
pub fn candidates() -> Vec<Arc<Candidate>> {
    REGISTRY.read().candidates.clone()
}

/// Goes back to the defaults in this process. The stored profile stays.
pub fn reset() {
    change_choices(Choices::clear);
}

pub(super) fn change_choices(edit: impl FnOnce(&mut Choices)) {
    change(|registry| edit(&mut registry.choices));
}

/// The calls that `step` makes on this thread.
pub(super) fn calls_of(step: impl FnOnce()) -> Vec<Case> {
    let _pause = Pause::start();
    let _restore = DropGuard::new(SEEN.replace(Some(Vec::new())), |before| SEEN.set(before));
    step();
    // A failed tensor keeps its error for whoever reads it.
    let _ = crate::sync();
    SEEN.take().unwrap_or_default()
}

impl Call<'_> {
    /// Runs the call on the candidate that was chosen for its class, or on the default.
    pub fn dispatch(self) -> Result<()> {
        let note = |seen: &mut Vec<Case>| seen.extend((!queue::is_serving()).then(|| Case::of(&self)));
        let _ = SEEN.try_with(|seen| seen.borrow_mut().as_mut().map(note));
        let call = self.signature();
        let chosen = IS_TUNED.load(Relaxed).then(|| self.choice()).flatten().filter(|chosen| chosen.supports(call));
        recorder::note(|draft| {
            draft.kernel = vec![call.name().into()];
            (draft.launch.shapes, draft.launch.flops) = (call.shapes(), Some(call.flops()));
            draft.launch.candidate =
                Some(chosen.as_ref().map_or_else(|| call.class().default_name(), |c| c.name.clone()));
        });
        match chosen {
            Some(candidate) => (candidate.kernel)(self),
            None => self.run_default(),
        }
    }

    fn choice(&self) -> Option<Arc<Candidate>> {
        let call = self.signature();
        let (class, registry) = (call.class(), REGISTRY.read());
        if let Some(resolved) = registry.resolved.get(&class) {
            return resolved.clone();
        }
        let (name, revision) = (registry.choices.get(&class.to_string()), registry.revision);
        let named =
            registry.candidates.iter().find(|candidate| Some(&candidate.name) == name && candidate.is_for(call));
        let mut named = named.cloned();
        drop(registry);
        if let Some(candidate) = named.as_ref().filter(|candidate| candidate.dtype.is_some()) {
            if !candidate.supports(call) {
                return None;
            }
            // The kernel under this name may have changed since the profile was written.
            let fault = Bench::new(Case::of(self)).and_then(|mut bench| bench.fault(candidate));
            if let Some(fault) = fault.unwrap_or_else(|error| Some(error.to_string())) {
                tracing::warn!(target: "himada", "not using the {candidate:?}: {fault}");
                named = None;
            }
        }
        let mut registry = REGISTRY.write();
        if registry.revision == revision {
            registry.resolved.insert(class, named.clone());
        }
        named
    }
}

/// The dot product of two slices of one length, by the candidate that was chosen for their type and length.
pub fn dot<T: Element>(left: &[T], right: &[T]) -> Result<T> {
    if left.len() != right.len() {
        return Err(Error::shapes(&[left.len()], &[right.len()], "dot needs slices of one length"));
    }
    let inputs = &[View::contiguous(left, &[1, left.len()])?.into(), View::contiguous(right, &[left.len(), 1])?.into()];
    let mut sum = [T::zeroed()];
    let out = ViewMut::contiguous(&mut sum, &[1, 1])?.into();
    Call { operation: &Operation::Product, inputs, out, epilogue: None }.dispatch()?;
    Ok(sum[0])
}
