//! The tensor primitives: Himada's tensors, with what only Burn needs to know about them.

use burn_backend::quantization::QuantScheme;
use burn_backend::{BoolStore, DType, Shape, TensorMetadata};
use himada_tensor::quant::QuantizedTensor;
use himada_tensor::{self as himada, Tensor};

/// Burn's names for types that are stored and computed alike. Results inherit them from operands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tags {
    /// Whether f32 goes by the name of Flex32.
    pub is_flex: bool,
    /// How bools are written out.
    pub store: BoolStore,
}

impl Default for Tags {
    fn default() -> Self {
        Self { is_flex: false, store: BoolStore::Native }
    }
}

impl Tags {
    /// Notes the name in `dtype`, and gives the type that stores it. Quantized values are f32.
    #[inline]
    pub fn absorb(&mut self, dtype: DType) -> himada::DType {
        match dtype {
            DType::F32 | DType::Flex32 | DType::QFloat(_) => {
                self.is_flex = matches!(dtype, DType::Flex32);
                himada::DType::F32
            }
            DType::Bool(store) => {
                self.store = store;
                himada::DType::Bool
            }
            DType::F64 => himada::DType::F64,
            DType::F16 => himada::DType::F16,
            DType::BF16 => himada::DType::BF16,
            DType::I64 => himada::DType::I64,
            DType::I32 => himada::DType::I32,
            DType::I16 => himada::DType::I16,
            DType::I8 => himada::DType::I8,
            DType::U64 => himada::DType::U64,
            DType::U32 => himada::DType::U32,
            DType::U16 => himada::DType::U16,
            DType::U8 => himada::DType::U8,
        }
    }

    /// The reverse of [`absorb`](Self::absorb).
    #[inline]
    fn name(self, dtype: himada::DType) -> DType {
        match dtype {
            himada::DType::F32 if self.is_flex => DType::Flex32,
            himada::DType::F32 => DType::F32,
            himada::DType::Bool => DType::Bool(self.store),
            himada::DType::F64 => DType::F64,
            himada::DType::F16 => DType::F16,
            himada::DType::BF16 => DType::BF16,
            himada::DType::I64 => DType::I64,
            himada::DType::I32 => DType::I32,
            himada::DType::I16 => DType::I16,
            himada::DType::I8 => DType::I8,
            himada::DType::U64 => DType::U64,
            himada::DType::U32 => DType::U32,
            himada::DType::U16 => DType::U16,
            himada::DType::U8 => DType::U8,
        }
    }
}

/// The primitive of float, int and bool tensors. It converts to and from [`Tensor`] for free, which
/// lets a custom op use Himada's own API.
#[derive(Clone, Debug)]
pub struct HimadaTensor {
    pub(crate) tensor: Tensor,
    pub(crate) tags: Tags,
}

impl From<Tensor> for HimadaTensor {
    fn from(tensor: Tensor) -> Self {
        Self { tensor, tags: Tags::default() }
    }
}

impl From<HimadaTensor> for Tensor {
    fn from(primitive: HimadaTensor) -> Self {
        primitive.tensor
    }
}

impl TensorMetadata for HimadaTensor {
    crate::version::particular!(TensorMetadata, |this| this.tensor.is_unshared());

    #[inline]
    fn dtype(&self) -> DType {
        self.tags.name(self.tensor.dtype())
    }

    #[inline]
    fn shape(&self) -> Shape {
        // Burn asks several times for each op, and copies a slice one size at a time.
        match *self.tensor.shape() {
            [a] => Shape::new([a]),
            [a, b] => Shape::new([a, b]),
            [a, b, c] => Shape::new([a, b, c]),
            [a, b, c, d] => Shape::new([a, b, c, d]),
            ref sizes => sizes.into(),
        }
    }

    #[inline]
    fn rank(&self) -> usize {
        self.tensor.rank()
    }
}

/// The primitive of quantized tensors.
#[derive(Clone, Debug)]
pub struct HimadaQuantizedTensor {
    /// Boxed, as every float tensor of Burn has room for the larger of the two primitives.
    pub(crate) tensor: Box<QuantizedTensor>,
    /// Its blocks always divide those of the tensor's format, so that writing it out changes no value.
    pub(crate) scheme: QuantScheme,
}

impl TensorMetadata for HimadaQuantizedTensor {
    crate::version::particular!(TensorMetadata, |_this| false);

    fn dtype(&self) -> DType {
        DType::QFloat(self.scheme)
    }

    fn shape(&self) -> Shape {
        self.tensor.shape().into()
    }
}

impl HimadaTensor {
    /// Names this tensor in the picture of the profile that is being recorded.
    pub fn label(&self, text: &str) {
        himada::profile::label(&self.tensor, text);
    }
}
