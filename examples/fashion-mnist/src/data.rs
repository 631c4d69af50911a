//! Labelled images, and batches of them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::{DataLoader, DataLoaderBuilder};
use burn::data::dataset::InMemDataset;
use burn::prelude::*;

use crate::idx;

pub const SIDE: usize = 28;
pub const CLASSES: usize = 10;

pub const BATCH_SIZE: usize = 128;

#[derive(Clone, Debug)]
pub struct Item {
    pixels: [u8; SIDE * SIDE],
    label: u8,
}

/// The items of the two files whose names start with `split`.
pub fn read(folder: &Path, split: &str) -> Result<Vec<Item>> {
    let (images, labels) = (format!("{split}-images-idx3-ubyte"), format!("{split}-labels-idx1-ubyte"));
    let ([count, height, width], pixels) = idx::read(folder, &images)?;
    let ([label_count], classes) = idx::read(folder, &labels)?;
    ensure!(count > 0, "{images} has no images");
    ensure!([height, width] == [SIDE; 2], "{images} has images of {height}x{width}, not {SIDE}x{SIDE}");
    ensure!(count == label_count, "{images} has {count} images, but {labels} has {label_count} labels");
    if let Some(label) = classes.iter().find(|&&label| usize::from(label) >= CLASSES) {
        bail!("{labels} has the label {label}, but there are only {CLASSES} classes");
    }
    Ok(pixels.as_chunks().0.iter().zip(classes).map(|(&pixels, label)| Item { pixels, label }).collect())
}

#[derive(Clone, Debug)]
pub struct Batch<B: Backend> {
    pub images: Tensor<B, 4>,
    pub labels: Tensor<B, 1, Int>,
}

struct Stack;

impl<B: Backend> Batcher<B, Item, Batch<B>> for Stack {
    fn batch(&self, items: Vec<Item>, device: &B::Device) -> Batch<B> {
        let pixels = items.iter().map(|item| &item.pixels[..]).collect::<Vec<_>>().concat();
        let images = Tensor::from_data(TensorData::new(pixels, [items.len(), 1, SIDE, SIDE]), device);
        let labels = TensorData::new(items.iter().map(|item| item.label).collect(), [items.len()]);
        Batch { images: images / 255.0, labels: Tensor::from_data(labels, device) }
    }
}

/// Shuffled batches, made on a thread of their own.
pub fn loader<B: Backend>(items: Vec<Item>, seed: u64) -> Arc<dyn DataLoader<B, Batch<B>>> {
    DataLoaderBuilder::new(Stack).batch_size(BATCH_SIZE).shuffle(seed).num_workers(1).build(InMemDataset::new(items))
}
