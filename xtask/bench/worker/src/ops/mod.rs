//! The worker that times single ops.
//!
//! Each result is kept until the backend has synchronized, so work that a backend defers is timed too.

mod apply;
mod value;

use std::hint::black_box;

use burn::prelude::Backend;
use himada_bench::{Loaded, OpCase};

use value::Value;

/// The whole of an op worker for the backend `B`.
pub fn main<B: Backend>() -> anyhow::Result<()> {
    crate::serve(&mut load::<B>)
}

fn load<B: Backend>(OpCase { op, operands, repeats, .. }: &OpCase) -> (crate::Step, Loaded) {
    let mut operands: Vec<_> =
        operands.iter().enumerate().map(|(place, operand)| Value::<B>::new(operand, place)).collect();
    if matches!(op, himada_bench::Op::FromData) {
        operands[0] = Value::Data(operands[0].clone().into_data());
    }
    let (op, repeats, device) = (*op, *repeats, Default::default());
    let first = apply::apply(op, &operands).into_data();
    let parameters = first.num_elements();
    let results = if op.is_random() { Vec::new() } else { crate::step::sample(first).into_iter().map(Some).collect() };
    let step = move || {
        for _ in 0..repeats {
            let result = apply::apply(op, &operands);
            B::sync(&device).expect("the op succeeds");
            black_box(result);
        }
    };
    (Box::new(step), Loaded { parameters, results })
}
