//! A user's program on Burn 0.21: it fits a line.

use burn::nn::LinearConfig;
use burn::optim::{GradientsParams, Optimizer, SgdConfig};
use burn::prelude::*;

type B = burn::backend::Autodiff<himada_burn::HimadaBackend>;

fn main() {
    let x = Tensor::<B, 2>::from([[-1.0], [0.0], [1.0]]);
    let (mut model, mut optimizer) = (LinearConfig::new(1, 1).init::<B>(&x.device()), SgdConfig::new().init());
    for _ in 0..100 {
        let loss = (model.forward(x.clone()) - (x.clone() * 3.0 + 1.0)).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(0.2, model, gradients);
    }
    println!(
        "{:?}: y = {:.3} x + {:.3}",
        x.device(),
        model.weight.val().into_scalar(),
        model.bias.unwrap().val().into_scalar()
    );
}
