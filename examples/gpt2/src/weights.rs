//! The precision that weights are kept in.

use burn::prelude::*;
use burn::tensor::DType;
use burn::tensor::quantization::{QuantLevel, QuantScheme, QuantValue};

/// The weights that share a scale. Its f32 adds one bit to each.
const BLOCK: u8 = 32;

/// How a model's weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Precision {
    /// 32-bit floats.
    F32,
    /// 16-bit floats, for the activations too. Products are summed in f32.
    Bf16,
    /// 8-bit integers, with a scale for each block. Activations stay f32.
    Q8,
    /// 4-bit integers, likewise.
    Q4,
}

impl Precision {
    /// The type of the activations, and of the weights that are not quantized.
    pub(crate) fn float(self) -> DType {
        if self == Self::Bf16 { DType::BF16 } else { DType::F32 }
    }

    /// `matrix` as it is kept.
    pub(crate) fn compress<B: Backend>(self, matrix: Tensor<B, 2>) -> Tensor<B, 2> {
        let value = match self {
            Self::F32 | Self::Bf16 => return matrix,
            Self::Q8 => QuantValue::Q8S,
            Self::Q4 => QuantValue::Q4S,
        };
        matrix.quantize_dynamic(&QuantScheme::default().with_value(value).with_level(QuantLevel::block([BLOCK])))
    }
}
