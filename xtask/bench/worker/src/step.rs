//! One step of a case, from weights and batches that are the same on every backend.
//!
//! A step ends with its result read and the backend synchronized, so work that a backend defers is timed too.

use std::hint::black_box;
use std::iter::repeat_n;

use burn::module::{ModuleMapper, ModuleVisitor, Param};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use himada_bench::{Case, Loaded};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::network::{Batch, Network};
use crate::version::*;

const LEARNING_RATE: f64 = 1e-3;

/// Steps take turns with this many batches, so that no backend can keep anything from the last step's input.
const BATCHES: usize = 4;

/// How many losses are compared between backends. They are all of one batch, whose loss falls by as much as the
/// gradients are right.
const COMPARED_LOSSES: usize = 3;

/// How many values of an output are compared between backends.
const COMPARED_OUTPUTS: usize = 256;

/// Builds `case` and runs its first steps. Returns the next step, and what the first ones gave.
pub fn load<B: Backend>(case: &Case) -> (Box<dyn FnMut()>, Loaded) {
    let device = training_device::<B>();
    let mut rng = StdRng::seed_from_u64(0);
    let network = Network::<Autodiff<B>>::new(&case.layers, &device);
    let network = network.map(&mut SeededWeights { rng: &mut rng, in_weights: false });
    let mut parameters = Parameters(0);
    network.visit(&mut parameters);

    let (step, results): (Box<dyn FnMut()>, _) = if case.training {
        // Backends draw different dropout masks, so there only the network without dropout can be compared.
        let outputs = has_dropout(case).then(|| sample(inference(case, network.valid(), &mut rng)()));
        let mut step = training(case, network, &mut rng);
        // Each update has a length of at most 0.1: after longer ones, one ULP in a deep network's input moves a loss by 0.4%.
        let rate = LEARNING_RATE.min(0.1 / (parameters.0 as f64).sqrt());
        let losses = (0..COMPARED_LOSSES).map(|_| step(rate)).collect();
        (Box::new(move || _ = black_box(step(LEARNING_RATE))), outputs.unwrap_or(losses))
    } else {
        let mut step = inference(case, network.valid(), &mut rng);
        let outputs = sample(step());
        (Box::new(move || _ = black_box(step())), outputs)
    };
    (step, Loaded { parameters: parameters.0, results: results.into_iter().map(Some).collect() })
}

fn has_dropout(case: &Case) -> bool {
    case.layers.iter().any(|layer| matches!(layer, himada_bench::Layer::Encoder(encoder) if encoder.dropout > 0.0))
}

pub fn sample(output: TensorData) -> Vec<f32> {
    output.iter().step_by(output.num_elements().div_ceil(COMPARED_OUTPUTS)).collect()
}

fn inference<B: Backend>(case: &Case, network: Network<B>, rng: &mut StdRng) -> impl FnMut() -> TensorData + use<B> {
    let (device, case) = (inference_device::<B>(), case.clone());
    let mut batches = std::array::from_fn::<_, BATCHES, _>(|_| batch::<B>(&case, rng, &device)).into_iter().cycle();
    move || {
        let output = network.forward(&case.layers, batches.next().expect("a cycle has no end"));
        let data = if output.rank() == 2 { output.ranked::<2>().into_data() } else { output.ranked::<3>().into_data() };
        assert_eq!(shape(&data), &case.output[..]);
        sync::<B>(&device);
        data
    }
}

fn training<B: Backend>(
    case: &Case,
    network: Network<Autodiff<B>>,
    rng: &mut StdRng,
) -> impl FnMut(f64) -> f32 + use<B> {
    let (device, case) = (training_device::<B>(), case.clone());
    let class_axis = if case.output.len() == 4 { 1 } else { case.output.len() - 1 };
    let classes = case.output[class_axis];
    let rows = case.output.iter().product::<usize>() / classes;
    let examples = std::array::from_fn::<_, BATCHES, _>(|_| {
        (batch(&case, rng, &device), Tensor::from_data(integers(&[rows], classes, rng), &device))
    });
    let mut examples = repeat_n(examples[0].clone(), COMPARED_LOSSES).chain(examples.into_iter().cycle());
    let cross_entropy = CrossEntropyLossConfig::new().init(&device);
    let mut optimizer = AdamWConfig::new().init();
    let mut slot = Some(network);
    move |rate| {
        let network = slot.take().expect("each step leaves a network");
        let (batch, labels) = examples.next().expect("a cycle has no end");
        let output = network.forward(&case.layers, batch);
        let logits = match output.rank() {
            2 => output.ranked(),
            3 => output.ranked::<3>().reshape([rows, classes]),
            _ => output.ranked::<4>().permute([0, 2, 3, 1]).reshape([rows, classes]),
        };
        let loss = cross_entropy.forward(logits, labels);
        let gradients = GradientsParams::from_grads(loss.backward(), &network);
        slot = Some(optimizer.step(rate, network, gradients));
        let loss = scalar(loss);
        sync::<B>(&device);
        loss
    }
}

fn batch<B: Backend>(case: &Case, rng: &mut StdRng, device: &B::Device) -> Batch<B> {
    let shape = &case.input.shape;
    match case.input.vocabulary {
        Some(vocabulary) => Batch::Tokens(Tensor::from_data(integers(shape, vocabulary, rng), device)),
        None => Batch::Floats(Value::from_data(floats(shape, 1.0, rng), device)),
    }
}

fn floats(shape: &[usize], bound: f32, rng: &mut StdRng) -> TensorData {
    let values = (0..shape.iter().product::<usize>()).map(|_| rng.random_range(-bound..bound));
    TensorData::new(values.collect(), shape.to_vec())
}

fn integers(shape: &[usize], end: usize, rng: &mut StdRng) -> TensorData {
    let values = (0..shape.iter().product::<usize>()).map(|_| rng.random_range(0..end as i32));
    TensorData::new(values.collect(), shape.to_vec())
}

/// Replaces the parameters that a backend would draw at random. The norms keep their ones and zeros.
struct SeededWeights<'a> {
    rng: &'a mut StdRng,
    in_weights: bool,
}

impl<B: Backend> ModuleMapper<B> for SeededWeights<'_> {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.in_weights = matches!(name, "weight" | "bias");
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        if !self.in_weights {
            return param;
        }
        let shape = param.lazy_shape().dims::<D>();
        let fan_in: usize = if D > 2 { shape[1..].iter().product() } else { shape[0] };
        // Large enough that the input still shows in the output of a deep network.
        let gain = if D == 1 { 0.1 } else { 2.0 };
        Param::from_data(floats(&shape, gain / (fan_in as f32).sqrt(), self.rng), &param.lazy_device())
    }
}

/// Counts the values that are trained.
struct Parameters(usize);

impl<B: Backend> ModuleVisitor<B> for Parameters {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
        let tensor = param.val();
        if tensor.is_require_grad() {
            self.0 += tensor.shape().num_elements();
        }
    }
}
