//! The lazy graph: ops are recorded as nodes, and fused into passes when a result is needed.
//!
//! - `node`: a flat array that is computed, or knows how to compute itself.
//! - `record`: turns an op on tensors into a node, choosing the order of its storage.
//! - `producer`: kernels that fill a node by themselves, and take a pass as their epilogue.
//! - `eager`: computes a short op at once instead.
//! - `plain`: does the same for a short matrix product.
//! - `running`: gathers the products that are added to one sum.
//! - `plan`: lowers a node, and the pending nodes that can share its pass, to one block program.
//! - `evaluate`: decides which of those are worth storing, finds them storage, and runs the pass.
//! - `backlog`: each thread's unfinished nodes, which keeps pending work and pinned memory bounded.
//! - `watch`: describes launches to the profiler.
//!
//! No lock is held while a kernel runs, and a thread that has claimed nodes waits for no other claim
//! that could need them, so any number of threads can use one graph.

mod backlog;
mod eager;
mod evaluate;
mod node;
mod plain;
mod plan;
mod producer;
mod record;
mod running;
#[cfg(test)]
mod tests;
mod watch;

pub use backlog::sync;
pub(crate) use eager::Term;
pub(crate) use node::Node;
pub(crate) use producer::Producer;
pub(crate) use record::Argument;
pub(crate) use watch::patiently;
