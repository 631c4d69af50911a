//! Decoding with a model of DistilGPT2's size, in each precision. The weights are made up, so nothing is downloaded.

use burn::prelude::*;
use criterion::{Criterion, SamplingMode, Throughput};
use gpt2::{Config, Gpt2, Precision};
use himada_burn::HimadaBackend;

const TOKENS: u64 = 16;

fn decode<B: Backend>(criterion: &mut Criterion, backend: &str, precision: Precision) {
    let config = Config {
        vocab_size: 50257,
        n_positions: 1024,
        n_embd: 768,
        n_layer: 6,
        n_head: 12,
        layer_norm_epsilon: 1e-5,
        eos_token_id: 0,
    };
    let source = |_: &str, shape: &[usize]| {
        let values = (0..shape.iter().product()).map(|index: usize| (index % 211) as f32 * 1e-3 - 0.1);
        Ok(TensorData::new(values.collect(), shape.to_vec()))
    };
    let model = std::cell::LazyCell::new(|| Gpt2::<B>::new(config, precision, &source).expect("the sizes fit"));
    let mut group = criterion.benchmark_group("decode");
    group.throughput(Throughput::Elements(TOKENS)).sampling_mode(SamplingMode::Flat).sample_size(10);
    group.bench_function(format!("{backend}/{precision:?}"), |bencher| {
        let model = &*model;
        bencher.iter(|| {
            let mut session = model.session();
            (0..TOKENS).fold(1, |token, _| session.next_token(&[token]).expect("the text is short"))
        });
    });
}

fn main() {
    let criterion = &mut Criterion::default().configure_from_args();
    decode::<burn_flex::Flex>(criterion, "Flex", Precision::F32);
    for precision in [Precision::F32, Precision::Bf16, Precision::Q8, Precision::Q4] {
        decode::<HimadaBackend>(criterion, "Himada", precision);
    }
}
