//! The home of the examples, benchmarks and end-to-end tests. The backend itself is `himada_burn`.
