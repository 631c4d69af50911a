//! The ops of burn-vision, on images small enough to work out by eye.

use burn_vision::{
    ConnectedComponents, ConnectedStatsOptions, Connectivity, MorphOptions, Morphology, Nms, NmsOptions,
};

use super::*;

type B = HimadaBackend;

fn ints<const D: usize>(tensor: Tensor<B, D, Int>) -> Vec<i32> {
    tensor.into_data().iter().collect()
}

#[test]
fn components_are_labelled_and_measured() {
    let image = Tensor::<B, 2, Int>::from([[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 1]]).bool();
    assert_eq!(ints(image.clone().connected_components(Connectivity::Eight)), [1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 1, 1]);
    let (labels, stats) = image.connected_components_with_stats(Connectivity::Four, ConnectedStatsOptions::all());
    assert_eq!(ints(labels), [1, 1, 0, 0, 0, 0, 2, 0, 0, 0, 2, 2]);
    assert_eq!(ints(stats.area)[1..3], [2, 3]);
}

#[test]
fn images_of_each_kind_are_eroded_and_dilated() {
    let kernel = || Tensor::<B, 2, Int>::ones([1, 3], &Default::default()).bool();
    let row = Tensor::<B, 1, Int>::from([0, 0, 5, 2, 7, 0, 0]).reshape([1, 7, 1]);
    assert_eq!(ints(row.clone().dilate(kernel(), MorphOptions::default())), [0, 5, 5, 7, 7, 7, 0]);
    assert_eq!(ints(row.clone().float().erode(kernel(), MorphOptions::default()).int()), [0, 0, 0, 2, 0, 0, 0]);
    assert_eq!(ints(row.bool().dilate(kernel(), MorphOptions::default()).int()), [0, 1, 1, 1, 1, 1, 0]);
}

#[test]
fn the_weaker_of_two_overlapping_boxes_is_suppressed() {
    let boxes = Tensor::<B, 2>::from([[0.0, 0.0, 10.0, 10.0], [1.0, 1.0, 10.0, 10.0], [20.0, 20.0, 30.0, 30.0]]);
    assert_eq!(ints(boxes.nms(Tensor::from([0.6, 0.9, 0.7]), NmsOptions::default())), [1, 2]);
}
