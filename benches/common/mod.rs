//! What the benchmarks share.

use std::time::Duration;

use criterion::Criterion;

/// About a second for each benchmark, unless the command line says otherwise.
pub fn criterion() -> Criterion {
    Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800))
        .configure_from_args()
}
