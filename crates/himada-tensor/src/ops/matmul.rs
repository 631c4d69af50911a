//! Matrix products, and the linear layer with its gradients.
//!
//! All are one call of the matrix engine, made lazily so that the elementwise ops that follow can be its epilogue.

use himada_kernels::gemm::{Factor, matmul_factors, matmul_shape};
use himada_kernels::{Dims, Epilogue};

use crate::graph::Producer;
use crate::quant::Dequantize;
use crate::tune::Operation;
use crate::{AnyView, AnyViewMut, DType, Error, Layout, Result, Tensor};

/// A product in which an operand with a layout here is read from its packed form. Such an operand
/// is two inputs: its codes and its scales.
struct PackedProduct([Option<(Dequantize, Layout)>; 2]);

impl Producer for PackedProduct {
    fn run(&self, mut inputs: &[AnyView], out: AnyViewMut, epilogue: Option<&dyn Epilogue>) -> Result<()> {
        let [left, right] = self.0.each_ref().map(|packed| -> Result<Factor> {
            let own = inputs.split_off(..1 + usize::from(packed.is_some())).expect("each operand has its inputs");
            match packed {
                Some((dequantize, layout)) => Ok(Factor::Quantized(dequantize.values(own)?, layout.clone())),
                None => Ok(Factor::Plain(own[0].clone())),
            }
        });
        matmul_factors(&left?, &right?, inputs.first(), out, epilogue)
    }
}

impl Tensor {
    /// The matrix product of shapes `[.., m, k]` and `[.., k, n]`, whose leading axes broadcast.
    pub fn matmul(self, right: Self) -> Result<Self> {
        self.product(right, None)
    }

    /// `self · weight + bias`, for shapes `[.., inputs]`, `[inputs, outputs]` and `[outputs]`.
    pub fn linear(self, weight: Self, bias: Option<Self>) -> Result<Self> {
        let (&[inputs, outputs], Some((&features, leading))) = (weight.shape(), self.shape().split_last()) else {
            return Err(Error::shapes(self.shape(), weight.shape(), "linear needs features and a weight of rank 2"));
        };
        if features != inputs {
            return Err(Error::shapes(self.shape(), weight.shape(), "linear needs a row of weights for each feature"));
        }
        if let Some(bias) =
            bias.as_ref().filter(|bias| !matches!(*bias.shape(), [size] if size == outputs || size == 1))
        {
            return Err(Error::shapes(weight.shape(), bias.shape(), "linear needs a bias for each column of weights"));
        }
        if self.rank() == 2 {
            return self.product(weight, bias);
        }
        let shape: Dims = leading.iter().copied().chain([outputs]).collect();
        self.into_rows()?.product(weight, bias)?.reshape(&shape)
    }

    /// The gradient of [`linear`](Self::linear)'s input.
    pub fn linear_x_backward(weight: Self, output_grad: Self) -> Result<Self> {
        if let Some(product) = Self::short_product([&output_grad, &weight], [false, true], None) {
            return product;
        }
        output_grad.linear(weight.edit(|layout| layout.swap(0, 1))?, None)
    }

    /// The gradient of [`linear`](Self::linear)'s weight, summed over the leading axes of `x`.
    pub fn linear_weight_backward(x: Self, output_grad: Self) -> Result<Self> {
        if let Some(product) = Self::short_product([&x, &output_grad], [true, false], None) {
            return product;
        }
        let [x_leading, grad_leading] =
            [&x, &output_grad].map(|tensor| tensor.shape().split_last().map(|split| split.1));
        if x_leading.is_none() || x_leading != grad_leading {
            let rule = "linear's input and its output's gradient need the same leading axes, then features";
            return Err(Error::shapes(x.shape(), output_grad.shape(), rule));
        }
        x.into_rows()?.edit(|layout| layout.swap(0, 1))?.matmul(output_grad.into_rows()?)
    }

    /// The matrix of all positions of the leading axes by the last axis.
    fn into_rows(self) -> Result<Self> {
        match *self.shape() {
            [_, _] | [] => Ok(self),
            [ref leading @ .., features] => {
                let rows = leading.iter().product();
                self.reshape(&[rows, features])
            }
        }
    }

    fn product(self, right: Self, bias: Option<Self>) -> Result<Self> {
        if let Some(product) = Self::short_product([&self, &right], [false; 2], bias.as_ref()) {
            return product;
        }
        let dtype = self.dtype();
        if let Some(other) = bias.iter().chain([&right]).find(|other| other.dtype() != dtype) {
            return Err(Error::DTypeMismatch(dtype, other.dtype()));
        }
        if dtype == DType::Bool {
            return Err(Error::Unsupported(dtype));
        }
        let layout = product_layout(self.layout(), right.layout())?;
        let packed = [&self, &right].map(Self::packed_form);
        if packed.iter().all(Option::is_none) {
            return Self::produce(dtype, layout, [&self, &right].into_iter().chain(&bias), Operation::Product);
        }
        let (mut inputs, mut sides) = (Vec::new(), [None, None]);
        for ((operand, packed), side) in [self, right].into_iter().zip(packed).zip(&mut sides) {
            match packed {
                Some((dequantize, parts)) => {
                    inputs.extend(parts);
                    *side = Some((dequantize, operand.layout().clone()));
                }
                None => inputs.push(operand),
            }
        }
        Self::produce(dtype, layout, inputs.iter().chain(&bias), PackedProduct(sides))
    }
}

/// Row-major, unless an operand is attention heads that were swapped out of `[batch, sequence, heads, features]`.
/// Then the product is stored in that order too, so that swapping it back and joining the heads copies nothing.
fn product_layout(left: &Layout, right: &Layout) -> Result<Layout> {
    let shape = matmul_shape(left.shape(), right.shape())?;
    let (rows, columns) = (shape.len() - 2, shape.len() - 1);
    for (operand, features, sequence) in
        [(right, columns, rows), (left, rows, columns)].into_iter().filter(|_| rows > 0)
    {
        // In both operands, the depth is where the output has its sequence.
        let added = shape.len() - operand.rank();
        let stride = |axis: usize| {
            let axis = axis.checked_sub(added).filter(|&axis| operand.shape()[axis] > 1);
            axis.map_or(0, |axis| operand.strides()[axis].unsigned_abs())
        };
        let is_head = |&axis: &usize| (1..stride(sequence)).contains(&stride(axis));
        if stride(features) == 1 && (0..rows).any(|axis| is_head(&axis)) {
            let (outer, heads) = ((0..rows).filter(|axis| !is_head(axis)), (0..rows).filter(is_head));
            return Layout::dense(&shape, outer.chain([sequence]).chain(heads).chain([features]));
        }
    }
    Layout::contiguous(&shape)
}
