//! The network, and decoding with a cache of keys and values.

use anyhow::{Result, ensure};
use burn::module::Param;
use burn::nn::{Embedding, LayerNorm, LayerNormConfig, Linear};
use burn::prelude::*;
use burn::tensor::activation::gelu_approximate;
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;

use crate::Precision;

/// The sizes of a model, under their names in `config.json`.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Config {
    /// The number of tokens.
    pub vocab_size: usize,
    /// The longest text, in tokens.
    pub n_positions: usize,
    /// The width of the network.
    pub n_embd: usize,
    /// The number of blocks.
    pub n_layer: usize,
    /// The attention heads of a block.
    pub n_head: usize,
    /// What the norms add to the variance.
    pub layer_norm_epsilon: f64,
    /// The token that ends a text.
    pub eos_token_id: u32,
}

/// Keys and values, each `[1, heads, tokens, features]`.
type Cache<B> = Option<[Tensor<B, 4>; 2]>;

struct Block<B: Backend> {
    attention_norm: LayerNorm<B>,
    attention_in: Linear<B>,
    attention_out: Linear<B>,
    mlp_norm: LayerNorm<B>,
    mlp_in: Linear<B>,
    mlp_out: Linear<B>,
}

impl<B: Backend> Block<B> {
    fn forward(&self, x: Tensor<B, 3>, heads: usize, cache: &mut Cache<B>) -> Tensor<B, 3> {
        let [_, tokens, width] = x.dims();
        let packed = self.attention_in.forward(self.attention_norm.forward(x.clone()));
        let packed = packed.reshape([1, tokens, 3 * heads, width / heads]).swap_dims(1, 2);
        let [query, mut keys, mut values] = [0, 1, 2].map(|part| packed.clone().narrow(1, part * heads, heads));
        if let Some([past_keys, past_values]) = cache.take() {
            (keys, values) = (Tensor::cat(vec![past_keys, keys], 2), Tensor::cat(vec![past_values, values], 2));
        }
        *cache = Some([keys.clone(), values.clone()]);

        let causal = AttentionModuleOptions { is_causal: true, ..Default::default() };
        let context = attention(query, keys, values, None, None, causal).swap_dims(1, 2).reshape([1, tokens, width]);
        let x = x + self.attention_out.forward(context);
        x.clone() + self.mlp_out.forward(gelu_approximate(self.mlp_in.forward(self.mlp_norm.forward(x))))
    }
}

/// A GPT-2 language model.
pub struct Gpt2<B: Backend> {
    config: Config,
    tokens: Embedding<B>,
    positions: Embedding<B>,
    blocks: Vec<Block<B>>,
    norm: LayerNorm<B>,
    /// Shares its weights with `tokens`.
    head: Linear<B>,
}

/// Gives the weight with this name, which must have this shape.
type Source<'a> = &'a dyn Fn(&str, &[usize]) -> Result<TensorData>;

struct Loader<'a, B: Backend> {
    source: Source<'a>,
    config: &'a Config,
    precision: Precision,
    device: B::Device,
}

impl<B: Backend> Loader<'_, B> {
    fn tensor<const D: usize>(&self, name: String, shape: [usize; D]) -> Result<Tensor<B, D>> {
        Ok(Tensor::from_data((self.source)(&name, &shape)?, (&self.device, self.precision.float())))
    }

    fn vector(&self, name: String, len: usize) -> Result<Param<Tensor<B, 1>>> {
        self.tensor(name, [len]).map(param)
    }

    fn matrix(&self, layer: &str, shape: [usize; 2]) -> Result<Param<Tensor<B, 2>>> {
        Ok(param(self.precision.compress(self.tensor(format!("{layer}.weight"), shape)?)))
    }

    fn linear(&self, layer: &str, shape: [usize; 2]) -> Result<Linear<B>> {
        Ok(Linear { weight: self.matrix(layer, shape)?, bias: Some(self.vector(format!("{layer}.bias"), shape[1])?) })
    }

    fn norm(&self, layer: &str) -> Result<LayerNorm<B>> {
        let Config { n_embd: width, layer_norm_epsilon, .. } = *self.config;
        let mut norm = LayerNormConfig::new(width).with_epsilon(layer_norm_epsilon).init(&self.device);
        norm.gamma = self.vector(format!("{layer}.weight"), width)?;
        norm.beta = Some(self.vector(format!("{layer}.bias"), width)?);
        Ok(norm)
    }

    fn block(&self, index: usize) -> Result<Block<B>> {
        let (width, name) = (self.config.n_embd, |layer| format!("h.{index}.{layer}"));
        Ok(Block {
            attention_norm: self.norm(&name("ln_1"))?,
            attention_in: self.linear(&name("attn.c_attn"), [width, 3 * width])?,
            attention_out: self.linear(&name("attn.c_proj"), [width, width])?,
            mlp_norm: self.norm(&name("ln_2"))?,
            mlp_in: self.linear(&name("mlp.c_fc"), [width, 4 * width])?,
            mlp_out: self.linear(&name("mlp.c_proj"), [4 * width, width])?,
        })
    }
}

fn param<B: Backend, const D: usize>(tensor: Tensor<B, D>) -> Param<Tensor<B, D>> {
    Param::initialized(Default::default(), tensor)
}

impl<B: Backend> Gpt2<B> {
    /// Builds the model from the weights that `source` gives by name and shape.
    pub fn new(config: Config, precision: Precision, source: Source) -> Result<Self> {
        let Config { n_embd: width, n_head: heads, .. } = config;
        ensure!(width > 0 && width.is_multiple_of(heads), "a width of {width} cannot be split into {heads} heads");
        let loader = Loader { source, config: &config, precision, device: Default::default() };
        let table = loader.matrix("wte", [config.vocab_size, width])?;
        Ok(Self {
            head: Linear { weight: param(table.val().transpose()), bias: None },
            tokens: Embedding { weight: table },
            positions: Embedding { weight: param(loader.tensor("wpe.weight".into(), [config.n_positions, width])?) },
            blocks: (0..config.n_layer).map(|index| loader.block(index)).collect::<Result<_>>()?,
            norm: loader.norm("ln_f")?,
            config,
        })
    }

    /// Starts a text.
    pub fn session(&self) -> Session<'_, B> {
        Session { model: self, caches: vec![None; self.blocks.len()], len: 0 }
    }
}

/// A text in progress.
pub struct Session<'a, B: Backend> {
    model: &'a Gpt2<B>,
    caches: Vec<Cache<B>>,
    len: usize,
}

impl<B: Backend> Session<'_, B> {
    /// Appends `tokens` to the text, and scores every token as the next one.
    pub fn scores(&mut self, tokens: &[u32]) -> Result<Tensor<B, 1>> {
        let (model, device, end) = (self.model, Default::default(), self.len + tokens.len());
        ensure!(!tokens.is_empty(), "the prompt is empty");
        ensure!(end <= model.config.n_positions, "{end} tokens are more than the model's {}", model.config.n_positions);
        let positions = Tensor::arange(self.len as i64..end as i64, &device).unsqueeze();
        self.len = end;

        let ids = Tensor::<B, 1, Int>::from_ints(tokens, &device).unsqueeze();
        let mut x = model.tokens.forward(ids) + model.positions.forward(positions);
        for (block, cache) in model.blocks.iter().zip(&mut self.caches) {
            x = block.forward(x, model.config.n_head, cache);
        }
        Ok(model.head.forward(model.norm.forward(x.narrow(1, tokens.len() - 1, 1))).flatten(0, 2))
    }

    /// Appends `tokens` to the text, and picks the likeliest next one.
    pub fn next_token(&mut self, tokens: &[u32]) -> Result<u32> {
        Ok(self.scores(tokens)?.argmax(0).into_scalar().elem())
    }
}

#[cfg(test)]
mod tests {
    use himada_burn::HimadaBackend;

    use super::*;

    const TEXT: [u32; 6] = [3, 60, 17, 17, 0, 41];

    fn model<B: Backend>(precision: Precision) -> Gpt2<B> {
        let config = Config {
            vocab_size: 64,
            n_positions: 6,
            n_embd: 32,
            n_layer: 2,
            n_head: 2,
            layer_norm_epsilon: 1e-5,
            eos_token_id: 0,
        };
        let source = |name: &str, shape: &[usize]| {
            let phase = name.bytes().map(f32::from).sum::<f32>();
            let values =
                (0..shape.iter().product()).map(|index: usize| 0.2 * ((index * index % 997) as f32 + phase).sin());
            Ok(TensorData::new(values.collect(), shape.to_vec()))
        };
        Gpt2::new(config, precision, &source).unwrap()
    }

    fn values<B: Backend>(scores: Result<Tensor<B, 1>>) -> Vec<f32> {
        scores.unwrap().into_data().iter().collect()
    }

    #[test]
    fn decoding_token_by_token_scores_as_flex_does_on_the_whole_text() {
        let expected = values(model::<burn_flex::Flex>(Precision::F32).session().scores(&TEXT));
        let largest = expected.iter().fold(0.0f32, |largest, score| largest.max(score.abs()));
        for (precision, tolerance) in
            [(Precision::F32, 1e-5), (Precision::Bf16, 0.03), (Precision::Q8, 0.02), (Precision::Q4, 0.3)]
        {
            let model = model::<HimadaBackend>(precision);
            let mut session = model.session();
            let found = TEXT.chunks(1).map(|token| values(session.scores(token))).last().unwrap();
            let error = found
                .iter()
                .zip(&expected)
                .map(|(found, expected)| (found - expected).abs())
                .max_by(f32::total_cmp)
                .unwrap();
            assert!(error <= tolerance * largest, "{precision:?} is off by {error} in {largest}");
        }
    }

    #[test]
    fn a_text_past_the_last_position_is_refused() {
        let error = model::<HimadaBackend>(Precision::F32).session().scores(&[1; 7]).unwrap_err();
        assert_eq!(error.to_string(), "7 tokens are more than the model's 6");
    }
}
