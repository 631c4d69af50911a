//! A user's program on Burn 0.22, which does not name Himada: it fits a line.

use burn::nn::LinearConfig;
use burn::optim::{GradientsParams, SgdConfig};
use burn::prelude::*;

fn main() {
    let device = Device::flex().autodiff();
    let x = Tensor::<2>::from_data([[-1.0], [0.0], [1.0]], &device);
    let (mut line, mut sgd) = (LinearConfig::new(1, 1).init(&device), SgdConfig::new().init());
    for _ in 0..100 {
        let error = line.forward(x.clone()) - (x.clone() * 3.0 + 1.0);
        let gradients = GradientsParams::from_grads(error.square().mean().backward(), &line);
        line = sgd.step(0.2, line, gradients);
    }
    let (slope, offset): (f32, f32) = (line.weight.val().into_scalar(), line.bias.unwrap().val().into_scalar());
    println!("{device:?}: y = {slope:.3} x + {offset:.3}");
}
