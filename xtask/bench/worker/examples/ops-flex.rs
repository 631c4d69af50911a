//! The op benchmark's worker for Flex.

fn main() -> anyhow::Result<()> {
    himada_bench_worker::ops::main::<burn_flex::Flex>()
}
