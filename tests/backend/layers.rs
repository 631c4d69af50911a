//! Burn's own layers train with AdamW, and lose as they do on NdArray from the same weights.

use burn::backend::Autodiff;
use burn::module::{AutodiffModule, ModuleMapper, Param};
use burn::nn::attention::generate_autoregressive_mask;
use burn::nn::conv::Conv2dConfig;
use burn::nn::transformer::{TransformerEncoderConfig, TransformerEncoderInput};
use burn::nn::{BatchNormConfig, EmbeddingConfig, LayerNormConfig, LinearConfig, LstmConfig, PaddingConfig2d};
use burn::optim::{AdamWConfig, GradientsParams, Optimizer};
use burn::tensor::backend::{AutodiffBackend, Backend};
use burn::tensor::{Int, Tensor};
use burn_ndarray::NdArray;

use crate::support::{B, waves};

const STEPS: usize = 8;

/// Gives each parameter values that depend only on its place in the module.
struct FixedWeights(usize);

impl<A: Backend> ModuleMapper<A> for FixedWeights {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<A, D>>) -> Param<Tensor<A, D>> {
        self.0 += 1;
        param.map(|old| input(old.dims(), self.0).mul_scalar(0.3).detach().set_require_grad(old.is_require_grad()))
    }
}

fn input<A: Backend, const D: usize>(shape: [usize; D], phase: usize) -> Tensor<A, D> {
    Tensor::from_data(waves(&shape, phase), &Default::default())
}

/// The mean squared error before each of `steps` steps towards a fixed target.
fn train<A: AutodiffBackend, M: AutodiffModule<A>, const D: usize>(
    model: M,
    steps: usize,
    mut forward: impl FnMut(&M) -> Tensor<A, D>,
) -> Vec<f32> {
    let (mut model, mut optimizer, mut losses) = (model.map(&mut FixedWeights(0)), AdamWConfig::new().init(), vec![]);
    for _ in 0..steps {
        let output = forward(&model);
        let loss = (input(output.dims(), 100) - output).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(1e-2, model, gradients);
        losses.extend(loss.into_data().iter::<f32>());
    }
    losses
}

pub fn linear<A: AutodiffBackend>(rows: usize, steps: usize) -> Vec<f32> {
    watched_linear::<A>(rows, steps, &mut || {})
}

/// Calls `watch` at every step.
pub fn watched_linear<A: AutodiffBackend>(rows: usize, steps: usize, watch: &mut dyn FnMut()) -> Vec<f32> {
    let x = input([rows, 33], 0);
    train(LinearConfig::new(33, 17).init::<A>(&Default::default()), steps, |layer| {
        watch();
        layer.forward(x.clone())
    })
}

pub fn conv<A: AutodiffBackend>(batch: usize, steps: usize) -> Vec<f32> {
    let config = Conv2dConfig::new([5, 9], [3, 3]).with_padding(PaddingConfig2d::Same);
    train(config.init::<A>(&Default::default()), steps, |layer| layer.forward(input([batch, 5, 7, 6], 0)))
}

fn batch_norm<A: AutodiffBackend>(batch: usize, steps: usize) -> Vec<f32> {
    // A convolution in front receives the norm's input gradient.
    let device = Default::default();
    let layers = (
        Conv2dConfig::new([3, 6], [1, 1]).with_bias(false).init::<A>(&device),
        BatchNormConfig::new(6).init::<A>(&device),
    );
    train(layers, steps, |(conv, norm)| norm.forward(conv.forward(input([batch, 3, 5, 7], 0))))
}

fn layer_norm<A: AutodiffBackend>(batch: usize, steps: usize) -> Vec<f32> {
    train(LayerNormConfig::new(37).init::<A>(&Default::default()), steps, |layer| {
        layer.forward(input([batch, 5, 37], 0))
    })
}

fn embedding<A: AutodiffBackend>(batch: usize, steps: usize) -> Vec<f32> {
    let words =
        Tensor::<A, 1, Int>::arange(0..batch as i64 * 9, &Default::default()).remainder_scalar(7).reshape([batch, 9]);
    train(EmbeddingConfig::new(11, 19).init::<A>(&Default::default()), steps, |layer| layer.forward(words.clone()))
}

pub fn transformer<A: AutodiffBackend>(batch: usize, steps: usize) -> Vec<f32> {
    let device = Default::default();
    train(TransformerEncoderConfig::new(24, 40, 3, 2).with_dropout(0.0).init::<A>(&device), steps, |encoder| {
        let causal = generate_autoregressive_mask(batch, 7, &device);
        encoder.forward(TransformerEncoderInput::new(input([batch, 7, 24], 0)).mask_attn(causal))
    })
}

fn lstm<A: AutodiffBackend>(batch: usize, steps: usize) -> Vec<f32> {
    let layer = LstmConfig::new(10, 13, true).init::<A>(&Default::default());
    train(layer, steps, |layer| layer.forward(input([batch, 6, 10], 0), None).0)
}

macro_rules! trains_as_on_ndarray {
    ($($layer:ident)*) => {
        mod trains_as_on_ndarray {
            use super::*;
            $(#[test]
            fn $layer() {
                assert_alike(&super::$layer::<Autodiff<B>>(4, STEPS), &super::$layer::<Autodiff<NdArray>>(4, STEPS));
            })*
        }
    };
}

trains_as_on_ndarray!(linear conv batch_norm layer_norm embedding transformer lstm);

fn assert_alike(ours: &[f32], theirs: &[f32]) {
    assert!(ours[STEPS - 1] < ours[0], "the loss did not fall: {ours:?}");
    approx::assert_relative_eq!(ours, theirs, max_relative = 1e-4);
}
