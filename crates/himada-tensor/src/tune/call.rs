//! A call that has several candidates, and the class of calls that share a choice with it.

use std::fmt;

use himada_kernels::conv::{Algorithm, Convolution};
use himada_kernels::gemm::matmul_fused;
use himada_kernels::{Dims, Epilogue};

use super::Family;
use crate::graph::Producer;
use crate::profile::sizes;
use crate::{AnyView, AnyViewMut, DType, Layout, Result};

/// A pass of a convolution. Its inputs are named in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pass {
    /// The image, the weight and perhaps a bias.
    Forward,
    /// The gradient of the output, and the weight.
    InputGradient,
    /// The image, and the gradient of the output.
    WeightGradient,
}

impl Pass {
    pub fn of(self, conv: Convolution) -> Operation {
        Operation::Convolution(self, Box::new(conv))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Forward => "conv",
            Self::InputGradient => "conv-dx",
            Self::WeightGradient => "conv-dw",
        }
    }

    pub(super) fn run(self, conv: &Convolution, Call { inputs, out, epilogue, .. }: Call) -> Result<()> {
        match self {
            Self::Forward => conv.forward(&inputs[0], &inputs[1], inputs.get(2), out, epilogue),
            Self::InputGradient => conv.input_gradient(&inputs[1], &inputs[0], out, epilogue),
            Self::WeightGradient => conv.weight_gradient(&inputs[0], &inputs[1], out),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Operation {
    /// Of the left and the right operand, and perhaps a bias.
    Product,
    Convolution(Pass, Box<Convolution>),
}

impl Producer for Operation {
    fn run(&self, inputs: &[AnyView], out: AnyViewMut, epilogue: Option<&dyn Epilogue>) -> Result<()> {
        Call { operation: self, inputs, out, epilogue }.dispatch()
    }
}

/// The arguments have been checked against each other, and the output is all of its storage.
pub(crate) struct Call<'a> {
    pub operation: &'a Operation,
    pub inputs: &'a [AnyView<'a>],
    pub out: AnyViewMut<'a>,
    pub epilogue: Option<&'a dyn Epilogue>,
}

impl Call<'_> {
    pub(super) fn run_default(self) -> Result<()> {
        let Self { operation, inputs, epilogue, .. } = self;
        match operation {
            Operation::Product => matmul_fused(&inputs[0], &inputs[1], inputs.get(2), self.out, epilogue),
            Operation::Convolution(pass, conv) => pass.run(conv, self),
        }
    }

    pub(super) fn signature(&self) -> Signature<'_> {
        let operands = [self.inputs[0].layout(), self.inputs[1].layout()];
        Signature { operation: self.operation, dtype: self.out.dtype(), operands, out: self.out.layout() }
    }
}

/// All of a call that a choice can depend on.
#[derive(Clone, Copy)]
pub(super) struct Signature<'a> {
    pub operation: &'a Operation,
    pub dtype: DType,
    pub operands: [&'a Layout; 2],
    pub out: &'a Layout,
}

impl Signature<'_> {
    /// The batch, rows, depth and columns of a product.
    pub fn product_sizes(&self) -> [usize; 4] {
        let ([batch @ .., rows, columns], [.., depth]) = (self.out.shape(), self.operands[0].shape()) else {
            unreachable!("the shapes of a product have been checked")
        };
        [batch.iter().product(), *rows, *depth, *columns]
    }

    pub fn family(&self) -> Family {
        match self.operation {
            Operation::Product if self.out.len() == 1 => Family::Dot,
            Operation::Product => Family::Matmul,
            Operation::Convolution(..) => Family::Convolution,
        }
    }

    pub fn name(&self) -> &'static str {
        match self.operation {
            Operation::Convolution(pass, _) => pass.name(),
            Operation::Product if self.family() == Family::Dot => "dot",
            Operation::Product => "matmul",
        }
    }

    /// The operations of the direct method.
    pub fn flops(&self) -> f64 {
        let product = |sizes: &[usize]| sizes.iter().map(|&size| size as f64).product::<f64>();
        2.0 * match self.operation {
            Operation::Product => product(&self.product_sizes()),
            Operation::Convolution(_, conv) => conv.multiply_adds(),
        }
    }

    /// The exact sizes, in words.
    pub fn shapes(&self) -> String {
        let (left, right) = match self.operation {
            Operation::Product => (self.operands[0].shape(), self.operands[1].shape()),
            Operation::Convolution(_, conv) => (conv.input_shape(), conv.weight_shape()),
        };
        format!("{} {} * {}", self.dtype, sizes(left), sizes(right))
    }

    pub fn class(&self) -> Class {
        let rounded = |size: usize| size.checked_next_power_of_two().unwrap_or(size);
        let (sizes, kind) = match self.operation {
            Operation::Product => {
                let orders = self.operands.map(order);
                (self.product_sizes().map(rounded).into_iter().collect(), Kind::Product(orders))
            }
            Operation::Convolution(_, conv) => {
                let pixels = |shape: &[usize]| rounded(shape[0] * shape[2..].iter().product::<usize>());
                let sizes = [pixels(conv.input_shape()), pixels(conv.output_shape()), conv.input_shape()[1]];
                let sizes = sizes.into_iter().chain(conv.weight_shape().iter().copied()).collect();
                (sizes, Kind::Convolution(conv.algorithm(self.dtype).unwrap_or(Algorithm::Direct)))
            }
        };
        Class { name: self.name(), dtype: self.dtype, sizes, kind }
    }
}

/// `r` if a matrix has dense rows, `c` if it has dense columns, and otherwise `s`.
fn order(layout: &Layout) -> char {
    let is_dense =
        |back: usize| layout.strides()[layout.rank() - back] == 1 && layout.shape()[layout.rank() - back] > 1;
    match [1, 2].map(is_dense) {
        [true, _] => 'r',
        [_, true] => 'c',
        _ => 's',
    }
}

/// Calls that are alike enough to have one winner. Its text is the key in a stored profile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Class {
    name: &'static str,
    dtype: DType,
    /// A product's sizes, each rounded up to a power of two. For a convolution, the pixels of its input and
    /// of its output, rounded so, then its input channels and its weight's shape.
    sizes: Dims,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    /// The order of each operand.
    Product([char; 2]),
    /// The default algorithm, which a winner was measured against.
    Convolution(Algorithm),
}

impl Class {
    /// The candidate that runs unless tuning has found a better one.
    pub fn default_name(&self) -> String {
        match self.kind {
            Kind::Product(_) => super::builtin::PLANNED.into(),
            Kind::Convolution(algorithm) => super::builtin::name_of(algorithm),
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ", self.name, self.dtype)?;
        match (self.kind, &*self.sizes) {
            (Kind::Product([left, right]), all) => write!(f, "{} {left}{right}", sizes(all)),
            (Kind::Convolution(_), all) => {
                write!(f, "{}>{} {} {} {}", all[0], all[1], all[2], sizes(&all[3..]), self.default_name())
            }
        }
    }
}
