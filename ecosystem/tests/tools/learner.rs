//! burn-train's `Learner`, with its metrics, its checkpoints and the threads of its data loaders.

use burn::train::{InferenceStep, LearnerSummary};

use crate::common::run::{Run, loader};

#[test]
fn the_learner_trains_from_loader_threads_and_logs_its_metrics() {
    let folder = tempfile::tempdir().unwrap();
    let model = Run::new(loader(16, 2), 12).fit(folder.path());

    let summary = LearnerSummary::new(folder.path(), &["Accuracy", "Loss"]).unwrap();
    let [accuracy, loss] = [0, 1].map(|metric| summary.metrics.valid[metric].entries.last().unwrap().value);
    assert_eq!(summary.epochs, 12);
    assert!(accuracy > 90.0, "{accuracy}%");
    let expected = InferenceStep::step(&model, loader(64, 0).iter().next().unwrap()).loss.into_scalar();
    assert!((loss - f64::from(expected)).abs() < 1e-5, "{loss} was logged, and the model has {expected}");
}

#[test]
fn the_learner_resumes_from_its_checkpoint_to_the_same_bits() {
    let [whole, parts] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let expected = Run::new(loader(16, 0), 4).fit(whole.path());
    Run::new(loader(16, 0), 2).fit(parts.path());
    let resumed = Run { resumed_after: Some(2), ..Run::new(loader(16, 0), 4) }.fit(parts.path());
    assert_eq!(resumed.probe().into_data(), expected.probe().into_data());
}
