//! The images, compiled into the program. README.md, in this folder, credits their authors.

use burn::prelude::*;

/// An image's width and height.
pub const SIDE: usize = 8;

/// A pixel counts the inked dots in a 4x4 block of the scan.
const FULL_INK: f32 = 16.0;

/// One handwritten digit.
pub struct Digit {
    pixels: Vec<f32>,
    label: u8,
}

/// All 1,797 digits.
pub fn load() -> Vec<Digit> {
    let digit = |line: &str| {
        let mut numbers: Vec<u8> = line.split(',').map(|field| field.parse().expect("a small number")).collect();
        let label = numbers.pop().expect("a label");
        Digit { pixels: numbers.into_iter().map(|dots| f32::from(dots) / FULL_INK).collect(), label }
    };
    include_str!("digits.csv").lines().map(digit).collect()
}

/// The images of `digits`, as `[batch, 1, SIDE, SIDE]`, and their labels.
pub fn batch<B: Backend>(digits: &[Digit], device: &B::Device) -> (Tensor<B, 4>, Tensor<B, 1, Int>) {
    let pixels: Vec<f32> = digits.iter().flat_map(|digit| &digit.pixels).copied().collect();
    let labels: Vec<u8> = digits.iter().map(|digit| digit.label).collect();
    let images = TensorData::new(pixels, [digits.len(), 1, SIDE, SIDE]);
    (Tensor::from_data(images, device), Tensor::from_data(labels.as_slice(), device))
}
