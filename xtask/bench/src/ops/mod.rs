//! Single ops as data. Every worker fills their operands from one formula, so all results can be compared.

mod matrices;
mod modules;

use serde::{Deserialize, Serialize};

/// An op on small operands is repeated until it has covered about this many elements, so that reading the
/// clock does not count.
const BATCH_ELEMENTS: usize = 8192;

/// Every row of the op benchmark.
pub fn op_cases() -> Vec<OpCase> {
    let mut cases = matrices::cases();
    cases.extend(modules::cases());
    cases
}

/// One row of the op benchmark.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpCase {
    /// `family/op/variant/size`.
    pub name: String,
    /// The op.
    pub op: Op,
    /// Its operands, which are kept, so that no engine works in place.
    pub operands: Vec<Operand>,
    /// How many times one step runs the op.
    pub repeats: usize,
}

impl OpCase {
    fn new(name: String, op: Op, operands: &[Operand]) -> Self {
        let largest = operands.iter().map(Operand::elements).max().unwrap_or(1);
        Self { name, op, operands: operands.to_vec(), repeats: BATCH_ELEMENTS.div_ceil(largest) }
    }
}

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the variants are the Rust types of the same name")]
pub enum Type {
    F64,
    F32,
    F16,
    BF16,
    I64,
    I32,
    U8,
    Bool,
}

/// The values of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Values {
    /// Between -1 and 1.
    Signed,
    /// Between 0.5 and 1.5.
    Positive,
    /// Whole numbers from the first up to, but not including, the second.
    Whole(usize, usize),
}

/// A tensor of pseudo-random values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operand {
    /// The shape that the op sees.
    pub shape: Vec<usize>,
    /// The element type.
    pub dtype: Type,
    /// What it holds.
    pub values: Values,
    /// Whether the last two axes are stored the other way round.
    pub transposed: bool,
}

impl Operand {
    fn floats(shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), dtype: Type::F32, values: Values::Signed, transposed: false }
    }

    fn indices(shape: &[usize], end: usize) -> Self {
        Self { dtype: Type::I32, values: Values::Whole(0, end), ..Self::floats(shape) }
    }

    fn of(&self, dtype: Type) -> Self {
        let values = match dtype {
            Type::Bool => Values::Whole(0, 2),
            Type::I64 | Type::I32 | Type::U8 => Values::Whole(0, 100),
            _ => self.values,
        };
        Self { dtype, values, ..self.clone() }
    }

    fn with(&self, values: Values) -> Self {
        Self { values, ..self.clone() }
    }

    fn transposed(&self) -> Self {
        Self { transposed: true, ..self.clone() }
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The values in the order of storage, for the operand at `place` in its op's list.
    pub fn fill(&self, place: usize) -> impl Iterator<Item = f32> + use<> {
        // python/ops.py has the same hash. It stays within 63 bits, as PyTorch has no u64 arithmetic.
        let (values, mix) = (self.values, |x: u64| (((x >> 16) ^ x) * 0x45d_9f3b) & 0xffff_ffff);
        (0..self.elements() as u64).map(move |at| {
            let bits = mix(mix(at + ((place as u64 + 1) << 28))) >> 12;
            match values {
                Values::Signed => bits as f32 / (1 << 19) as f32 - 1.0,
                Values::Positive => bits as f32 / (1 << 20) as f32 + 0.5,
                Values::Whole(start, end) => (start + bits as usize % (end - start)) as f32,
            }
        })
    }
}

/// The geometry of a convolution, the same along every axis.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Window {
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
    pub groups: usize,
    pub transposed: bool,
}

/// A filter of interpolation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Filter {
    Nearest,
    Bilinear,
    Bicubic,
}

/// An op, and what it takes besides its operands. The operands of a gradient are the op's, then its output's gradient.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(tag = "kind")]
#[expect(missing_docs, reason = "the variants are the tensor methods of the same name")]
pub enum Op {
    Add,
    Div,
    MulScalar,
    Exp,
    Log,
    Tanh,
    Sqrt,
    Erf,
    Sin,
    Pow,
    Relu,
    Gelu,
    Sigmoid,
    Clamp,
    Greater,
    And,
    MaskFill,
    MaskWhere,
    Cast {
        to: Type,
    },
    Uniform,
    Normal,
    Sum,
    Any,
    SumDim {
        axis: usize,
    },
    MaxDim {
        axis: usize,
    },
    Var {
        axis: usize,
    },
    Softmax {
        axis: usize,
    },
    Argmax {
        axis: usize,
    },
    Cumsum {
        axis: usize,
    },
    Cummax {
        axis: usize,
    },
    Sort {
        axis: usize,
    },
    Topk {
        count: usize,
    },
    Gather {
        axis: usize,
    },
    ScatterAdd {
        axis: usize,
    },
    Select {
        axis: usize,
    },
    SelectAdd {
        axis: usize,
    },
    GatherNd,
    Argwhere,
    Cat {
        axis: usize,
    },
    /// Appends the second operand to the first along axis 1, again and again, as decoding does to its cache.
    Append {
        steps: usize,
    },
    /// Writes the second operand one row and one column in from the corner of the first.
    SliceAssign,
    Repeat {
        axis: usize,
    },
    Flatten,
    /// Copies the operand's values, which the worker holds outside any tensor, into a tensor.
    FromData,
    IntoData,
    Rfft {
        axis: usize,
    },
    Matmul,
    Conv(Window),
    ConvInputGrad(Window),
    ConvWeightGrad(Window),
    MaxPool {
        kernel: usize,
        stride: usize,
    },
    AvgPool {
        kernel: usize,
        stride: usize,
    },
    AdaptivePool {
        size: usize,
    },
    Interpolate {
        size: usize,
        filter: Filter,
    },
    InterpolateGrad {
        filter: Filter,
    },
    GridSample,
    Unfold {
        kernel: usize,
    },
    DeformConv,
    Attention {
        causal: bool,
    },
    Ctc,
}

impl Op {
    /// Whether engines may give different values.
    pub fn is_random(self) -> bool {
        matches!(self, Self::Uniform | Self::Normal)
    }
}
