//! The conformance sweep's worker on Burn 0.22. All modules but `version` are those of `xtask/conformance`.

#![allow(dead_code, reason = "the sweep itself uses the rest of these modules")]

#[path = "../../xtask/conformance/src/array.rs"]
mod array;
#[path = "../../xtask/conformance/src/methods.rs"]
mod methods;
#[path = "../../xtask/conformance/src/program.rs"]
mod program;
#[path = "../../xtask/conformance/src/subject.rs"]
mod subject;
#[path = "../../xtask/conformance/src/tensor.rs"]
mod tensor;
mod version;
#[path = "../../xtask/conformance/src/wire.rs"]
mod wire;

fn main() -> anyhow::Result<()> {
    // The sweep's report shows a panic beside the program that caused it.
    std::panic::set_hook(Box::new(|_| {}));
    wire::serve()
}
