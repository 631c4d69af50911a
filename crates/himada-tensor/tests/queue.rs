//! What tensors ask of the queue. One thread at a time has it, so these tests have a process of their own.

#[path = "../../himada-kernels/tests/common/gate.rs"]
mod gate;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use gate::{LARGE, close_gate, filled, incremented, turn};
use himada_kernels::queue;
use himada_tensor::{Indexing, ReduceOp, Tensor, UnaryOp, sync};

fn ones() -> Tensor {
    Tensor::from_slice(&vec![1f32; 200 * 200], &[200, 200]).unwrap()
}

#[test]
fn sync_waits_for_a_result_that_another_thread_has_launched() {
    let _turn = turn();
    let results: [fn(Tensor) -> himada_tensor::Result<Tensor>; 3] =
        [|x| x.unary(UnaryOp::Exp), |x| x.reduce(ReduceOp::Sum, &[0]), |x| x.matmul(ones())];
    for result in results {
        let (result, is_open) = (result(ones()).unwrap(), AtomicBool::new(false));
        thread::scope(|scope| {
            let launch = || (close_gate(), result.clone().matmul(ones()).and_then(|x| x.matmul(ones())).unwrap());
            let (gate, product) = scope.spawn(launch).join().unwrap();
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(50));
                is_open.store(true, Relaxed);
                drop(gate);
            });
            sync().unwrap();
            assert!(is_open.load(Relaxed));
            // The next thread gets the queue only once it is idle.
            assert!(product.to_vec::<f32>().unwrap()[0] >= 200.0 * 200.0);
        });
    }
}

#[test]
fn checking_indices_does_not_stop_an_idle_queue() {
    let _turn = turn();
    drop(close_gate());
    incremented(&filled(LARGE, 0)).read().unwrap();
    ones().gather(Indexing::Slices(0), Tensor::from_slice(&[3, 1], &[2]).unwrap()).unwrap();
    assert!(queue::is_in_use());
    sync().unwrap();
}
