//! A small convolutional net, in plain Burn.

use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::prelude::*;
use burn::tensor::activation::relu;

use crate::data::SIDE;

const CHANNELS: [usize; 2] = [32, 64];

/// Two convolution blocks, pooling and a linear classifier.
#[derive(Module, Debug)]
pub struct Model<B: Backend> {
    first: Block<B>,
    second: Block<B>,
    pool: MaxPool2d,
    classifier: Linear<B>,
}

impl<B: Backend> Model<B> {
    pub fn new(device: &B::Device) -> Self {
        Self {
            first: Block::new([1, CHANNELS[0]], device),
            second: Block::new(CHANNELS, device),
            pool: MaxPool2dConfig::new([2, 2]).init(),
            classifier: LinearConfig::new(CHANNELS[1] * (SIDE / 2).pow(2), 10).init(device),
        }
    }

    /// Each image's score for each of the ten digits.
    pub fn forward(&self, images: Tensor<B, 4>) -> Tensor<B, 2> {
        let features = self.pool.forward(self.second.forward(self.first.forward(images)));
        self.classifier.forward(features.flatten(1, 3))
    }
}

/// A 3x3 convolution, BatchNorm and ReLU.
#[derive(Module, Debug)]
struct Block<B: Backend> {
    conv: Conv2d<B>,
    norm: BatchNorm<B>,
}

impl<B: Backend> Block<B> {
    fn new(channels: [usize; 2], device: &B::Device) -> Self {
        Self {
            conv: Conv2dConfig::new(channels, [3, 3]).with_padding(PaddingConfig2d::Same).with_bias(false).init(device),
            norm: BatchNormConfig::new(channels[1]).init(device),
        }
    }

    fn forward(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        relu(self.norm.forward(self.conv.forward(x)))
    }
}
