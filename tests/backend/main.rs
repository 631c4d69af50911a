//! Himada through Burn's public API. It is one binary, because each that uses Burn is slow to build.

mod concurrency;
mod layers;
mod numerics;
mod refusals;
mod resources;
mod support;
