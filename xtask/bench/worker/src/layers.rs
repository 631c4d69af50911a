//! The layers that Burn does not have ready-made, written as its users write them.

use burn::nn::attention::generate_autoregressive_mask;
use burn::nn::transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput};
use burn::nn::{Linear, LinearConfig, RotaryEncoding, RotaryEncodingConfig, SwiGlu, SwiGluConfig};
use burn::prelude::*;
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;

fn projection<B: Backend>(inputs: usize, outputs: usize, device: &B::Device) -> Linear<B> {
    LinearConfig::new(inputs, outputs).with_bias(false).init(device)
}

#[derive(Module, Debug)]
pub struct Encoder<B: Backend> {
    encoder: TransformerEncoder<B>,
    causal: bool,
}

impl<B: Backend> Encoder<B> {
    pub fn new(sizes: himada_bench::Encoder, device: &B::Device) -> Self {
        let config = TransformerEncoderConfig::new(sizes.width, sizes.hidden, sizes.heads, sizes.depth);
        Self { encoder: config.with_dropout(sizes.dropout).init(device), causal: sizes.causal }
    }

    pub fn forward(&self, x: Tensor<B, 3>) -> Tensor<B, 3> {
        let ([batch, length, _], device) = (x.dims(), x.device());
        let mut input = TransformerEncoderInput::new(x);
        if self.causal {
            input = input.mask_attn(generate_autoregressive_mask(batch, length, &device));
        }
        self.encoder.forward(input)
    }
}

#[derive(Module, Debug)]
pub struct RotaryAttention<B: Backend> {
    query: Linear<B>,
    key: Linear<B>,
    value: Linear<B>,
    output: Linear<B>,
    rotary: RotaryEncoding<B>,
    heads: usize,
}

impl<B: Backend> RotaryAttention<B> {
    pub fn new(length: usize, width: usize, heads: usize, device: &B::Device) -> Self {
        let [query, key, value, output] = std::array::from_fn(|_| projection(width, width, device));
        Self { query, key, value, output, rotary: RotaryEncodingConfig::new(length, width / heads).init(device), heads }
    }

    pub fn forward(&self, x: Tensor<B, 3>) -> Tensor<B, 3> {
        let [batch, length, width] = x.dims();
        let [query, key, value] = [&self.query, &self.key, &self.value]
            .map(|linear| linear.forward(x.clone()).reshape([batch, length, self.heads, width / self.heads]))
            .map(|heads| heads.swap_dims(1, 2));
        let causal = AttentionModuleOptions { is_causal: true, ..Default::default() };
        let mixed = attention(self.rotary.forward(query), self.rotary.forward(key), value, None, None, causal);
        self.output.forward(mixed.swap_dims(1, 2).reshape([batch, length, width]))
    }
}

#[derive(Module, Debug)]
pub struct GatedFeedForward<B: Backend> {
    gated: SwiGlu<B>,
    output: Linear<B>,
}

impl<B: Backend> GatedFeedForward<B> {
    pub fn new(width: usize, hidden: usize, device: &B::Device) -> Self {
        Self { gated: SwiGluConfig::new(width, hidden).init(device), output: projection(hidden, width, device) }
    }

    pub fn forward(&self, x: Tensor<B, 3>) -> Tensor<B, 3> {
        self.output.forward(self.gated.forward(x))
    }
}
