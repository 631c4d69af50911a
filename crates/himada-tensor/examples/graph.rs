//! Builds a small graph without Burn, and prints its fused schedule for Graphviz.

use himada_tensor::{DType, Graph, ReduceOp, Result, Tensor, UnaryOp};

fn main() -> Result<()> {
    let filled = |shape: &[usize]| Tensor::full(shape, 0.01, DType::F32)?.contiguous();
    let mut graph = Graph::new();
    let x = graph.input("x", filled(&[512, 128])?);
    let weight = graph.input("weight", filled(&[128, 64])?);
    let probe = graph.input(r#"probe <"v2">"#, filled(&[64])?);
    let product = graph.matmul(x, weight);
    let hidden = graph.unary(UnaryOp::Tanh, product);
    let scores = graph.dot(hidden, probe);
    let clamped = graph.clamp(scores, -1.0, 1.0);
    let total = graph.reduce(ReduceOp::Sum, clamped, &[0]);

    eprintln!("total = {:?}", graph.execute(&[total])?[0].to_vec::<f32>()?);
    print!("{}", graph.schedule(&[total])?.to_dot());
    Ok(())
}
