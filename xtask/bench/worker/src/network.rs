//! A list of layers as a Burn module, made of Burn's own `nn` modules.
//!
//! Every model is the same Rust type, so the optimizer and autodiff are compiled once for all of them.

use burn::nn::conv::{Conv1d, Conv1dConfig, Conv2d, Conv2dConfig, ConvTranspose2d, ConvTranspose2dConfig};
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{self, PaddingConfig1d, PaddingConfig2d};
use burn::prelude::*;
use burn::tensor::module::{adaptive_avg_pool1d, adaptive_avg_pool2d};
use himada_bench::Layer;

use crate::layers::{Encoder, GatedFeedForward, RotaryAttention};
use crate::version::Value;

/// A model's input.
#[derive(Clone)]
pub enum Batch<B: Backend> {
    Floats(Value<B>),
    Tokens(Tensor<B, 2, Int>),
}

/// The module of a layer that has one.
#[derive(Module, Debug)]
#[allow(clippy::large_enum_variant, reason = "Burn has no boxed module")]
enum Part<B: Backend> {
    Linear(nn::Linear<B>),
    Conv1d(Conv1d<B>),
    Conv2d(Conv2d<B>),
    Upsample(ConvTranspose2d<B>),
    BatchNorm(nn::BatchNorm<B>),
    RmsNorm(nn::RmsNorm<B>),
    MaxPool(MaxPool2d),
    Positions(nn::Embedding<B>),
    Encoder(Encoder<B>),
    Lstm(nn::Lstm<B>),
    Attention(RotaryAttention<B>),
    Gated(GatedFeedForward<B>),
}

impl<B: Backend> Part<B> {
    fn new(layer: Layer, device: &B::Device) -> Option<Self> {
        Some(match layer {
            Layer::Linear { inputs, outputs } => Self::Linear(nn::LinearConfig::new(inputs, outputs).init(device)),
            Layer::Conv1d(conv) => Self::Conv1d(
                Conv1dConfig::new(conv.inputs, conv.outputs, conv.kernel)
                    .with_stride(conv.stride)
                    .with_dilation(conv.dilation)
                    .with_padding(PaddingConfig1d::Explicit(conv.padding, conv.padding))
                    .with_groups(conv.groups)
                    .with_bias(false)
                    .init(device),
            ),
            Layer::Conv2d(conv) => Self::Conv2d(
                Conv2dConfig::new([conv.inputs, conv.outputs], [conv.kernel; 2])
                    .with_stride([conv.stride; 2])
                    .with_dilation([conv.dilation; 2])
                    .with_padding(all_around(conv.padding))
                    .with_groups(conv.groups)
                    .with_bias(false)
                    .init(device),
            ),
            Layer::Upsample { inputs, outputs } => {
                Self::Upsample(ConvTranspose2dConfig::new([inputs, outputs], [2; 2]).with_stride([2; 2]).init(device))
            }
            Layer::BatchNorm { channels, .. } => Self::BatchNorm(nn::BatchNormConfig::new(channels).init(device)),
            Layer::RmsNorm { width } => Self::RmsNorm(nn::RmsNormConfig::new(width).init(device)),
            Layer::MaxPool { kernel, stride } => Self::MaxPool(
                MaxPool2dConfig::new([kernel; 2])
                    .with_strides([stride; 2])
                    .with_padding(all_around((kernel - 1) / 2))
                    .init(),
            ),
            Layer::Positions { length, width } => Self::Positions(nn::EmbeddingConfig::new(length, width).init(device)),
            Layer::Encoder(sizes) => Self::Encoder(Encoder::new(sizes, device)),
            Layer::Lstm { inputs, hidden } => Self::Lstm(nn::LstmConfig::new(inputs, hidden, true).init(device)),
            Layer::RotaryAttention { length, width, heads } => {
                Self::Attention(RotaryAttention::new(length, width, heads, device))
            }
            Layer::SwiGlu { width, hidden } => Self::Gated(GatedFeedForward::new(width, hidden, device)),
            _ => return None,
        })
    }

    fn forward(&self, x: Value<B>) -> Value<B> {
        match self {
            Self::Linear(linear) if x.rank() == 2 => linear.forward::<2>(x.ranked()).into(),
            Self::Linear(linear) => linear.forward::<3>(x.ranked()).into(),
            Self::Conv1d(conv) => conv.forward(x.ranked()).into(),
            Self::Conv2d(conv) => conv.forward(x.ranked()).into(),
            Self::Upsample(conv) => conv.forward(x.ranked()).into(),
            Self::BatchNorm(norm) if x.rank() == 3 => norm.forward::<3>(x.ranked()).into(),
            Self::BatchNorm(norm) => norm.forward::<4>(x.ranked()).into(),
            Self::RmsNorm(norm) => norm.forward::<3>(x.ranked()).into(),
            Self::MaxPool(pool) => pool.forward::<B>(x.ranked()).into(),
            Self::Positions(table) => (x.ranked::<3>() + table.weight.val().unsqueeze()).into(),
            Self::Encoder(encoder) => encoder.forward(x.ranked()).into(),
            Self::Lstm(lstm) => lstm.forward(x.ranked(), None).1.hidden.into(),
            Self::Attention(attention) => attention.forward(x.ranked()).into(),
            Self::Gated(block) => block.forward(x.ranked()).into(),
        }
    }
}

fn all_around(padding: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(padding, padding, padding, padding)
}

/// The modules of a list of layers.
#[derive(Module, Debug)]
pub struct Network<B: Backend> {
    embedding: Option<nn::Embedding<B>>,
    parts: Vec<Part<B>>,
}

impl<B: Backend> Network<B> {
    pub fn new(layers: &[Layer], device: &B::Device) -> Self {
        let embedding = match layers[0] {
            Layer::Embedding { vocabulary, width } => Some(nn::EmbeddingConfig::new(vocabulary, width).init(device)),
            _ => None,
        };
        Self { embedding, parts: layers.iter().filter_map(|&layer| Part::new(layer, device)).collect() }
    }

    /// Runs the `layers` that the network was made from.
    pub fn forward(&self, layers: &[Layer], batch: Batch<B>) -> Value<B> {
        let mut top = match batch {
            Batch::Floats(floats) => floats,
            Batch::Tokens(tokens) => self.embedding.as_ref().expect("tokens are embedded").forward(tokens).into(),
        };
        let mut parts = self.parts.iter();
        let mut below = Vec::new();
        let pop = |below: &mut Vec<Value<B>>| below.pop().expect("a fork comes first");
        for layer in layers {
            top = match layer {
                Layer::Embedding { .. } => top,
                Layer::Relu => top.relu(),
                Layer::GlobalMean if top.rank() == 3 => adaptive_avg_pool1d(top.ranked(), 1).flatten::<2>(1, 2).into(),
                Layer::GlobalMean => adaptive_avg_pool2d(top.ranked(), [1, 1]).flatten::<2>(1, 3).into(),
                Layer::Fork => {
                    below.push(top.clone());
                    top
                }
                Layer::Swap => std::mem::replace(below.last_mut().expect("a fork comes first"), top),
                Layer::Add => top.plus(pop(&mut below)),
                Layer::Concat => Tensor::<B, 4>::cat(vec![pop(&mut below).ranked(), top.ranked()], 1).into(),
                _ => parts.next().expect("every other layer has a part").forward(top),
            };
        }
        top
    }
}
