//! The benchmark worker for NdArray.

fn main() -> anyhow::Result<()> {
    himada_bench_worker::main::<burn_ndarray::NdArray>()
}
