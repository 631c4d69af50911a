//! The benchmark worker for Flex.

fn main() -> anyhow::Result<()> {
    himada_bench_worker::main::<burn_flex::Flex>()
}
