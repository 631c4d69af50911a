//! A model's gradients as one vector, so that a step is one exchange.
//!
//! The order is that of the model's fields, because each process draws its parameter ids at random.

use burn::module::{Module, ModuleVisitor, Param};
use burn::optim::GradientsParams;
use burn::prelude::*;
use himada_burn::HimadaBackend;

use crate::B;

type Vector = Tensor<HimadaBackend, 1>;

pub fn flatten(model: &impl Module<B>, gradients: GradientsParams) -> Vector {
    struct Flatten(GradientsParams, Vec<Vector>);

    impl ModuleVisitor<B> for Flatten {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
            let gradient = self.0.remove::<HimadaBackend, D>(param.id);
            self.1.push(gradient.unwrap_or_else(|| param.val().inner().zeros_like()).reshape([-1]));
        }
    }

    let mut visitor = Flatten(gradients, Vec::new());
    model.visit(&mut visitor);
    Tensor::cat(visitor.1, 0)
}

/// The reverse of [`flatten`].
pub fn unflatten(model: &impl Module<B>, vector: Vector) -> GradientsParams {
    struct Unflatten {
        vector: Vector,
        start: usize,
        gradients: GradientsParams,
    }

    impl ModuleVisitor<B> for Unflatten {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
            let len = param.shape().num_elements();
            let gradient = self.vector.clone().narrow(0, self.start, len).reshape(param.dims());
            self.gradients.register(param.id, gradient);
            self.start += len;
        }
    }

    let mut visitor = Unflatten { vector, start: 0, gradients: GradientsParams::new() };
    model.visit(&mut visitor);
    visitor.gradients
}
