//! burn-train and burn-vision on `Device::flex()`, with the patch in place.

use burn::data::dataloader::DataLoaderBuilder;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::InMemDataset;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Linear, LinearConfig};
use burn::optim::AdamConfig;
use burn::prelude::*;
use burn::train::metric::{AccuracyMetric, LossMetric};
use burn::train::{
    ClassificationOutput, InferenceStep, Learner, LearnerSummary, SupervisedTraining, TrainOutput, TrainStep,
};
use burn_vision::{ConnectedComponents, Connectivity, MorphOptions, Morphology, Nms, NmsOptions};

fn device() -> Device {
    let device = Device::flex();
    assert!(format!("{device:?}").contains("Himada"));
    device
}

/// Points on the unit circle, from their angles.
struct Circle;

impl Batcher<f32, Tensor<2>> for Circle {
    fn batch(&self, angles: Vec<f32>, device: &Device) -> Tensor<2> {
        let angles = Tensor::<1>::from_floats(&angles[..], device);
        Tensor::stack(vec![angles.clone().cos(), angles.sin()], 1)
    }
}

/// Learns which of a point's coordinates is the larger.
#[derive(Module, Debug)]
struct Model {
    linear: Linear,
}

impl InferenceStep for Model {
    type Input = Tensor<2>;
    type Output = ClassificationOutput;

    fn step(&self, points: Tensor<2>) -> ClassificationOutput {
        let (logits, larger) = (self.linear.forward(points.clone()), points.argmax(1).squeeze_dim(1));
        let loss = CrossEntropyLossConfig::new().init(&logits.device()).forward(logits.clone(), larger.clone());
        ClassificationOutput::new(loss, logits, larger)
    }
}

impl TrainStep for Model {
    type Input = Tensor<2>;
    type Output = ClassificationOutput;

    fn step(&self, points: Tensor<2>) -> TrainOutput<ClassificationOutput> {
        let output = InferenceStep::step(self, points);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

#[test]
fn the_learner_trains_from_loader_threads_and_logs_its_metrics() {
    let (folder, device) = (tempfile::tempdir().unwrap(), device().autodiff());
    let loader = || {
        let angles = InMemDataset::new((0..96).map(|angle| angle as f32).collect());
        DataLoaderBuilder::new(Circle).batch_size(16).num_workers(2).build(angles)
    };
    let model = Model { linear: LinearConfig::new(2, 2).init(&device) };
    let result = SupervisedTraining::new(folder.path(), loader(), loader())
        .metrics((AccuracyMetric::new(), LossMetric::new()))
        .num_epochs(10)
        .launch(Learner::new(model, AdamConfig::new().init(), 0.1));
    assert!(result.error.is_none());

    let summary = LearnerSummary::new(folder.path(), &["Accuracy"]).unwrap();
    let accuracy = summary.metrics.valid[0].entries.last().unwrap();
    assert!(accuracy.step == 10 && accuracy.value > 90.0, "{accuracy:?}");
}

#[test]
fn vision_labels_dilates_and_suppresses() {
    fn ints<const D: usize>(tensor: Tensor<D, Int>) -> Vec<i32> {
        tensor.into_data().iter().collect()
    }
    let device = device();
    let image = Tensor::<2, Int>::from_data([[1, 0, 0, 1], [1, 0, 1, 1]], &device);
    assert_eq!(ints(image.clone().bool().connected_components(Connectivity::Four)), [1, 0, 0, 2, 1, 0, 2, 2]);

    let column = Tensor::<2, Int>::ones([3, 1], &device).bool();
    let dilated = image.float().reshape([2, 4, 1]).dilate(column, MorphOptions::default());
    assert_eq!(ints(dilated.int()), [1, 0, 1, 1, 1, 0, 1, 1]);

    let boxes = Tensor::<2>::from_data([[0.0, 0.0, 4.0, 4.0], [8.0, 8.0, 9.0, 9.0], [0.0, 0.0, 4.0, 5.0]], &device);
    assert_eq!(ints(boxes.nms(Tensor::from_data([0.5, 0.6, 0.7], &device), NmsOptions::default())), [2, 1]);
}
