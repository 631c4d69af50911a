//! The op benchmark's worker for Himada.

fn main() -> anyhow::Result<()> {
    himada_bench_worker::ops::main::<himada_burn::HimadaBackend>()
}
