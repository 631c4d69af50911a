//! What the profiler records, and how it shows it.

use std::sync::Mutex;

use himada_core::Peak;
use himada_tensor::profile::profile;
use himada_tensor::{BinaryOp, ConvOptions, DType, Indexing, ReduceOp, Result, Tensor};
use tracing::span::{Attributes, Id, Record};

use crate::common::ramp;
use crate::{fuse, kernels};

fn layer() -> Result<Tensor> {
    ramp(&[100, 30]).matmul(ramp(&[30, 50]))?.relu()
}

#[test]
fn a_row_adds_up_the_launches_of_one_kernel_and_shape() {
    fuse();
    let (_, report) = profile(|| (0..2).try_for_each(|_| layer()?.view().map(drop)));
    let [row] = &*report.rows() else { panic!("{:?}", report.rows()) };
    assert_eq!((&*row.kernel, &*row.shapes, row.calls), ("matmul+max", "f32 100x30 * 30x50", 2));
    assert_eq!((row.flops, row.bytes), (Some(2.0 * 300_000.0), 2 * 4 * (3000 + 1500 + 5000)));
    assert!(row.candidate.is_some() && row.time <= report.time());

    let flops = 4.0 * 600_000.0 / row.time.as_secs_f64();
    let table = report.table(&Peak { threads: 1, flops, bytes_per_second: 1.0, latency_seconds: 1.0 }, 5);
    assert!(table.lines().nth(1).unwrap().contains("GFLOP/s   25%"), "{table}");
}

#[test]
fn every_kind_of_launch_is_named_and_traced_to_its_operands() -> Result<()> {
    fuse();
    let (image, weight, index) = (ramp(&[1, 2, 4, 4]), ramp(&[3, 2, 1, 1]), Tensor::full(&[1], 0, DType::I32)?);
    let (outcome, report) = profile(|| {
        let features = image.conv(weight, None, &ConvOptions::new(&[1; 2], &[0; 2], &[1; 2], 1))?;
        let picked = features.binary_scalar(BinaryOp::Add, 1.0)?.gather(Indexing::Slices(1), index)?;
        picked
            .assign(|layout| layout.narrow(2, 0, 1), ramp(&[1, 1, 1, 4]))?
            .reduce(ReduceOp::Sum, &[2, 3])?
            .to_vec::<f32>()
    });
    outcome?;
    assert_eq!(kernels(&report), ["conv", "add", "index::gather", "assemble::assign", "sum", "read"]);
    assert_eq!(report.launches()[0].flops, Some(2.0 * 16.0 * 6.0));
    let dot = report.to_dot();
    assert!((0..5).all(|launch| dot.contains(&format!("n{launch}_0 -> n{}_0;", launch + 1))), "{dot}");
    Ok(())
}

#[test]
fn only_the_steps_own_work_on_its_own_thread_is_counted() {
    fuse();
    let _before = layer();
    let _ = std::panic::catch_unwind(|| profile(|| layer().map(|_| panic!("a step fails"))));
    let (_, report) = profile(|| std::thread::spawn(|| layer()?.to_vec::<f32>()).join());
    assert_eq!(kernels(&report), [""; 0]);
}

#[test]
fn each_launch_is_a_trace_event_and_a_span() {
    static FIELDS: Mutex<Vec<String>> = Mutex::new(Vec::new());

    struct Listener;

    impl tracing::Subscriber for Listener {
        fn enabled(&self, metadata: &tracing::Metadata) -> bool {
            metadata.target() == "himada"
        }
        fn new_span(&self, _: &Attributes) -> Id {
            Id::from_u64(1)
        }
        fn record(&self, _: &Id, values: &Record) {
            values.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                FIELDS.lock().unwrap().push(format!("{field}={value:?}"));
            });
        }
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn event(&self, _: &tracing::Event) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }

    fuse();
    // For all threads, because whether a span is wanted is remembered from the first that asks.
    tracing::subscriber::set_global_default(Listener).unwrap();
    let (_, report) = profile(|| ramp(&[13, 7]).matmul(ramp(&[7, 11])));
    assert!(FIELDS.lock().unwrap().contains(&r#"shapes="f32 13x7 * 7x11""#.into()));

    let events: serde_json::Value = serde_json::from_str(&report.to_trace()).unwrap();
    assert_eq!(
        [&events[0]["name"], &events[0]["ph"], &events[0]["args"]["shapes"]],
        ["matmul", "X", "f32 13x7 * 7x11"]
    );
}
