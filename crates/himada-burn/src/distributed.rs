//! Burn's data-parallel training. Himada has one device, so the replicas are the threads that each name it.
//!
//! Burn's own server tells replicas apart by their devices, so it cannot serve here. Instead each thread notes its
//! gradients during the backward pass, and the threads meet when that pass ends.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use burn_backend::DeviceId;
use burn_backend::distributed::{
    CollectiveTensor, DistributedBackend, DistributedConfig, DistributedParamId, DistributedParams, ReduceOperation,
    TensorRef,
};
use burn_backend::ops::FloatTensorOps;

use crate::{HimadaBackend, HimadaDevice, HimadaTensor};

/// One replica's gradients of one step.
type Gradients = HashMap<DistributedParamId, HimadaTensor>;

/// The replicas of one training run.
struct Group {
    operation: ReduceOperation,
    meeting: Mutex<Meeting>,
    changed: Condvar,
}

#[derive(Default)]
struct Meeting {
    /// How many replicas are still training.
    expected: usize,
    arrived: Vec<Gradients>,
    /// How many meetings have ended, and what was brought to the last.
    ended: u64,
    last: Arc<[Gradients]>,
}

/// A thread's part in a group.
struct Replica {
    group: Arc<Group>,
    /// Where the running backward pass keeps its finished gradients.
    finished: Vec<(DistributedParamId, TensorRef<HimadaBackend>)>,
}

static GROUP: Mutex<Option<Arc<Group>>> = Mutex::new(None);

thread_local! {
    static REPLICA: RefCell<Option<Replica>> = const { RefCell::new(None) };
}

/// No op runs under these locks, so what they guard is whole even after a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Group {
    /// Waits for the other replicas, and gives the gradients of all, in the same order to each.
    fn meet(&self, gradients: Gradients) -> Arc<[Gradients]> {
        let mut meeting = lock(&self.meeting);
        meeting.arrived.push(gradients);
        let ended = meeting.ended;
        while meeting.ended == ended {
            if meeting.arrived.len() >= meeting.expected {
                meeting.last = std::mem::take(&mut meeting.arrived).into();
                meeting.ended += 1;
                self.changed.notify_all();
            } else {
                meeting = self.changed.wait(meeting).unwrap_or_else(PoisonError::into_inner);
            }
        }
        meeting.last.clone()
    }

    /// Stops waiting for `replicas` of them.
    fn excuse(&self, replicas: usize) {
        let mut meeting = lock(&self.meeting);
        meeting.expected = meeting.expected.saturating_sub(replicas);
        self.changed.notify_all();
    }
}

/// A thread that ends, having run out of batches or panicked, does not leave the others waiting.
impl Drop for Replica {
    fn drop(&mut self) {
        self.group.excuse(1);
    }
}

impl Replica {
    /// Replaces each finished gradient by its sum or mean over the replicas that have it.
    fn reduce(&mut self) {
        let finished = std::mem::take(&mut self.finished);
        // SAFETY: Burn keeps a submitted gradient in place, and does not use it, until `submit_sync_collective` returns.
        let own = finished.iter().map(|(id, gradient)| (*id, unsafe { HimadaBackend::float_from_ref(gradient) }));
        let all = self.group.meet(own.collect());
        for (id, gradient) in finished {
            let terms = all.iter().filter_map(|gradients| gradients.get(&id).cloned());
            let count = terms.clone().count();
            let sum = terms.reduce(HimadaBackend::float_add).expect("this replica's own is among them");
            let reduced = match self.group.operation {
                ReduceOperation::Sum => sum,
                ReduceOperation::Mean => HimadaBackend::float_div_scalar(sum, (count as f64).into()),
            };
            // SAFETY: as above.
            unsafe { *gradient.0 = reduced };
        }
    }
}

impl DistributedBackend for HimadaBackend {
    fn start_communication_server(devices: &[HimadaDevice], config: DistributedConfig) {
        let meeting = Mutex::new(Meeting { expected: devices.len(), ..Default::default() });
        *lock(&GROUP) = Some(Arc::new(Group { operation: config.all_reduce_op, meeting, changed: Condvar::new() }));
    }

    fn close_communication_server(_: &HimadaDevice) {
        if let Some(group) = lock(&GROUP).take() {
            group.excuse(usize::MAX);
        }
    }

    fn register_sync_parameters(_: &HimadaDevice, _: Vec<DistributedParams>) {
        let group = lock(&GROUP).clone();
        REPLICA.with_borrow_mut(|replica| match (replica.as_mut(), group) {
            // A backward pass that panicked may have left some.
            (Some(replica), Some(group)) if Arc::ptr_eq(&replica.group, &group) => replica.finished.clear(),
            (_, group) => *replica = group.map(|group| Replica { group, finished: Vec::new() }),
        });
    }

    fn submit_gradient_sync(gradient: TensorRef<Self>, parameter: DistributedParams) {
        REPLICA.with_borrow_mut(|replica| {
            if let Some(replica) = replica {
                replica.finished.push((parameter.param_id, gradient));
            }
        });
    }

    fn submit_sync_collective(_: &HimadaDevice) {
        REPLICA.with_borrow_mut(|replica| replica.as_mut().map(Replica::reduce));
    }

    fn all_reduce(tensor: HimadaTensor, _: ReduceOperation, devices: Vec<DeviceId>) -> CollectiveTensor<Self> {
        assert!(devices.len() == 1, "himada: all_reduce: there is one device, not {}", devices.len());
        CollectiveTensor::new(tensor)
    }

    /// `all_reduce` leaves nothing to wait for.
    fn sync_collective(_: &HimadaDevice) {}
}
