//! The model under burn-train's `Learner`.

use std::path::Path;
use std::sync::Arc;

use burn::backend::Autodiff;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::{DataLoader, DataLoaderBuilder};
use burn::data::dataset::InMemDataset;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::AdamConfig;
use burn::record::DefaultRecorder;
use burn::tensor::backend::AutodiffBackend;
use burn::train::metric::{AccuracyMetric, LossMetric};
use burn::train::{
    ClassificationOutput, ExecutionStrategy, InferenceStep, Learner, SupervisedTraining, TrainOutput, TrainStep,
};
use himada_burn::HimadaBackend;

use super::*;

type B = Autodiff<HimadaBackend>;

/// Points, whose class is the position of the largest of their first features.
#[derive(Clone, Debug)]
pub struct Batch<B: Backend> {
    points: Tensor<B, 2>,
}

/// Makes a batch of the probe's points from their row numbers.
struct Rows;

impl<B: Backend> Batcher<B, i32, Batch<B>> for Rows {
    fn batch(&self, rows: Vec<i32>, device: &B::Device) -> Batch<B> {
        let points = wave([64, FEATURES], 0.11, device).select(0, Tensor::from_ints(&rows[..], device));
        Batch { points }
    }
}

impl<B: Backend> InferenceStep for Model<B> {
    type Input = Batch<B>;
    type Output = ClassificationOutput<B>;

    fn step(&self, batch: Batch<B>) -> Self::Output {
        let targets = batch.points.clone().narrow(1, 0, CLASSES).argmax(1).squeeze_dim(1);
        let logits = self.forward(batch.points);
        let loss = CrossEntropyLossConfig::new().init(&logits.device()).forward(logits.clone(), targets.clone());
        ClassificationOutput::new(loss, logits, targets)
    }
}

impl<B: AutodiffBackend> TrainStep for Model<B> {
    type Input = Batch<B>;
    type Output = ClassificationOutput<B>;

    fn step(&self, batch: Batch<B>) -> TrainOutput<Self::Output> {
        let output = InferenceStep::step(self, batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

pub fn loader<B: Backend>(batch_size: usize, threads: usize) -> Arc<dyn DataLoader<B, Batch<B>>> {
    DataLoaderBuilder::new(Rows).batch_size(batch_size).num_workers(threads).build(InMemDataset::new((0..64).collect()))
}

/// One run of the `Learner`.
pub struct Run {
    pub loader: Arc<dyn DataLoader<B, Batch<B>>>,
    pub strategy: ExecutionStrategy<B>,
    pub epochs: usize,
    pub resumed_after: Option<usize>,
}

impl Run {
    pub fn new(loader: Arc<dyn DataLoader<B, Batch<B>>>, epochs: usize) -> Self {
        Self { loader, strategy: ExecutionStrategy::single(Default::default()), epochs, resumed_after: None }
    }

    pub fn fit(self, folder: &Path) -> Model<HimadaBackend> {
        let mut training = SupervisedTraining::new(folder, self.loader, loader(64, 0))
            .metrics((AccuracyMetric::new(), LossMetric::new()))
            .with_file_checkpointer(DefaultRecorder::new())
            .with_application_logger(None)
            .with_training_strategy(self.strategy.into())
            .num_epochs(self.epochs);
        if let Some(epoch) = self.resumed_after {
            training = training.checkpoint(epoch);
        }
        training.launch(Learner::new(Model::<B>::new(), AdamConfig::new().init(), RATE)).model
    }
}
