//! The `Learner`'s distributed data parallel strategy.

#![cfg(feature = "distributed")]

mod common;

use burn::tensor::TensorData;
use burn::tensor::backend::distributed::{DistributedConfig, ReduceOperation};
use burn::train::ExecutionStrategy;
use himada_burn::HimadaDevice;

use crate::common::assert_close;
use crate::common::run::{Run, loader};

fn probe_after(run: Run) -> TensorData {
    run.fit(tempfile::tempdir().unwrap().path()).probe().into_data()
}

fn replicated(replicas: usize, batch_size: usize) -> Run {
    let config = DistributedConfig { all_reduce_op: ReduceOperation::Mean };
    let strategy = ExecutionStrategy::ddp(vec![HimadaDevice; replicas], config);
    Run { strategy, ..Run::new(loader(batch_size, 0), 3) }
}

/// One test, as Burn runs one such training at a time in a process.
#[test]
fn replicas_train_as_one_does_on_the_joined_batch_and_wait_for_none_that_has_ended() {
    let expected = probe_after(Run::new(loader(64, 0), 3));
    for replicas in [1, 2, 4] {
        assert_close(probe_after(replicated(replicas, 64)), expected.clone());
    }
    // Three replicas get 21, 21 and 22 points, so that the last has twice the batches of the others.
    assert!(probe_after(replicated(3, 21)).iter::<f32>().all(f32::is_finite));
}
