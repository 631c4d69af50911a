//! Himada's own candidates.

use std::sync::Arc;

use himada_kernels::conv::Algorithm;
use himada_kernels::gemm::{Blocking, matmul_blocked};
use himada_kernels::short_dot;

use super::{Call, Candidate, Family, Operation, Power, Signature};
use crate::Result;

/// The matrix engine with its own plan: the default for dot and matmul.
pub(super) const PLANNED: &str = "planned";
/// The longest dot product that [`short_dot`] gets: no running sum then takes more than 512 additions.
const SHORT_DOT: usize = 1 << 14;

pub(super) fn name_of(choice: impl std::fmt::Debug) -> String {
    format!("{choice:?}").to_lowercase()
}

fn candidate(
    family: Family,
    name: String,
    test: impl Fn(Signature) -> bool + Send + Sync + 'static,
    kernel: impl Fn(Call) -> Result<()> + Send + Sync + 'static,
) -> Candidate {
    Candidate { name, family, power: Power::Neutral, dtype: None, test: Arc::new(test), kernel: Arc::new(kernel) }
}

fn blocked(blocking: Blocking) -> Candidate {
    let kernel = move |Call { inputs, out, epilogue, .. }: Call| {
        matmul_blocked(blocking, &inputs[0], &inputs[1], inputs.get(2), out, epilogue)
    };
    candidate(Family::Matmul, name_of(blocking), |_| true, kernel)
}

fn convolution(algorithm: Algorithm) -> Candidate {
    let test = move |call: Signature| matches!(call.operation, Operation::Convolution(_, conv) if conv.supports(algorithm, call.dtype));
    let kernel = move |call: Call| match call.operation {
        Operation::Convolution(pass, conv) => pass.run(&conv.clone().with_algorithm(algorithm), call),
        Operation::Product => unreachable!("the support test asks for a convolution"),
    };
    candidate(Family::Convolution, name_of(algorithm), test, kernel)
}

pub(super) fn all() -> Vec<Candidate> {
    let short = Candidate::dot("short", short_dot).only_if(|left, _| left.len() <= SHORT_DOT);
    let dots = [Candidate { family: Family::Dot, ..blocked(Blocking::Planned) }, short.with_power(Power::Frugal)];
    dots.into_iter().chain(Blocking::ALL.map(blocked)).chain(Algorithm::ALL.map(convolution)).collect()
}
