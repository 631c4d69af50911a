//! The benchmark worker for Himada.

fn main() -> anyhow::Result<()> {
    himada_bench_worker::main::<himada_burn::HimadaBackend>()
}
