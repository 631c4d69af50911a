//! Activations and their gradients.

use burn_backend::ops::ActivationOps;

use super::prelude::*;

impl ActivationOps<Self> for HimadaBackend {
    forward! {
        fn relu(x: T) -> T = x.relu();
        fn relu_backward(output: T, grad: T) -> T = output.relu_backward(grad);
        fn leaky_relu(x: T, slope: Scalar) -> T = x.leaky_relu(f64::from_scalar(slope));
        fn prelu(x: T, slopes: T) -> T = x.prelu(slopes);
        fn gelu(x: T) -> T = x.unary(Gelu);
        fn gelu_backward(x: T, grad: T) -> T = x.gelu_backward(grad);
        fn sigmoid(x: T) -> T = x.unary(Sigmoid);
        fn sigmoid_backward(output: T, grad: T) -> T = output.sigmoid_backward(grad);
        fn hard_sigmoid(x: T, alpha: Scalar, beta: Scalar) -> T = x.hard_sigmoid(f64::from_scalar(alpha), f64::from_scalar(beta));
        fn log_sigmoid(x: T) -> T = x.log_sigmoid();
        fn log_sigmoid_backward(x: T, grad: T) -> T = x.log_sigmoid_backward(grad);
        fn softmax(x: T, dim: usize) -> T = x.softmax(dim);
        fn log_softmax(x: T, dim: usize) -> T = x.log_softmax(dim);
    }
}
