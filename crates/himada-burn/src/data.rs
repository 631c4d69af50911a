//! Tensors from Burn's `TensorData`, whose bytes they adopt, and back.

use burn_backend::quantization::{QuantScheme, QuantStore};
use burn_backend::{BoolStore, Bytes, DType, ExecutionError, Shape, TensorData, TensorMetadata};
use himada_tensor::quant::{QuantizedTensor, Width};
use himada_tensor::{self as himada, Error, Layout, Result, Tensor};

use crate::convert::lower;
use crate::scheme::quant_format;
use crate::{HimadaQuantizedTensor, HimadaTensor, version};

/// Data whose dtype has been noted, and which is not yet checked.
pub(crate) struct Incoming {
    bytes: Bytes,
    shape: Shape,
    /// Burn's name for `dtype`.
    name: DType,
    dtype: himada::DType,
}

lower! {
    TensorData => Incoming = |data, context| {
        let (bytes, shape, name) = version::into_parts(data);
        if let DType::QFloat(scheme) = name {
            context.scheme = scheme;
        }
        Incoming { bytes, shape, name, dtype: context.tags.absorb(name) }
    };
}

/// The unsigned integer that a bool is written as.
fn bool_word(store: BoolStore) -> himada::DType {
    if store == BoolStore::U32 { himada::DType::U32 } else { himada::DType::U8 }
}

/// Whether a record holds codes narrower than a byte in 32-bit words, rather than a byte each.
fn packs_words(scheme: &QuantScheme, width: Width) -> bool {
    width != Width::Eight && scheme.store != QuantStore::Native
}

impl Incoming {
    /// The tensor, in the data's own dtype if `fits` accepts that, and otherwise converted to `fallback`.
    pub fn into_tensor(
        self,
        fits: fn(himada::DType) -> bool,
        fallback: impl FnOnce() -> himada::DType,
    ) -> Result<Tensor> {
        let tensor = match self.name {
            DType::QFloat(_) => self.into_quantized()?.dequantize(himada::DType::F32)?,
            // A file may hold any nonzero word for true, and the cast makes it 1.
            DType::Bool(store) => Tensor::from_bytes(self.bytes, bool_word(store), &self.shape)?.cast(self.dtype)?,
            _ => Tensor::from_bytes(self.bytes, self.dtype, &self.shape)?,
        };
        if fits(tensor.dtype()) { Ok(tensor) } else { tensor.cast(fallback()) }
    }

    /// A quantized record is its codes, and then an f32 scale for each block.
    pub fn into_quantized(self) -> Result<QuantizedTensor> {
        let Self { bytes, shape, name: DType::QFloat(scheme), .. } = self else {
            return Err(Error::Invalid(format!("{} data is not quantized", self.dtype)));
        };
        let (format, len) = (quant_format(&scheme)?, Layout::contiguous(&shape)?.len());
        let [blocks, _] = format.blocks(len)?;
        let misfit =
            || Error::Invalid(format!("{} bytes are not a tensor of shape {shape} in {scheme:?}", bytes.len()));
        let (codes, scales) = bytes.split_at(bytes.len().checked_sub(blocks * size_of::<f32>()).ok_or_else(misfit)?);
        let scales = Tensor::from_bytes(scales.to_vec(), himada::DType::F32, &[blocks])?;
        let packed_len = format.width.bytes(len);
        if packs_words(&scheme, format.width) && codes.len() == packed_len.next_multiple_of(size_of::<u32>()) {
            QuantizedTensor::from_packed(
                Tensor::from_slice(&codes[..packed_len], &[packed_len])?,
                scales,
                format,
                &shape,
            )
        } else if codes.len() == len {
            // `TensorData::quantized` writes a byte for each code, whatever the scheme's store.
            QuantizedTensor::from_codes(Tensor::from_bytes(codes.to_vec(), himada::DType::I8, &shape)?, scales, format)
        } else {
            Err(misfit())
        }
    }
}

pub(crate) fn execution_error(error: Error) -> ExecutionError {
    ExecutionError::WithContext { reason: format!("himada: {error}") }
}

impl HimadaTensor {
    pub(crate) fn into_data(self) -> Result<TensorData> {
        let (shape, dtype) = (self.shape(), self.dtype());
        let tensor = match dtype {
            DType::Bool(BoolStore::U32) => self.tensor.cast(himada::DType::U32)?,
            _ => self.tensor,
        };
        // Burn hands the allocation on as a `Vec` of the elements, so it must have been made as one.
        let bytes = himada_kernels::with_element!(tensor.dtype(), T => Bytes::from_elems(tensor.to_vec::<T>()?));
        Ok(TensorData::from_bytes(bytes, shape, dtype))
    }
}

impl HimadaQuantizedTensor {
    pub(crate) fn into_data(self) -> Result<TensorData> {
        let format = quant_format(&self.scheme)?;
        let (codes, scales) = (self.tensor.codes()?.to_vec::<i8>()?, self.tensor.scales(format)?.to_vec::<f32>()?);
        if !packs_words(&self.scheme, format.width) {
            return Ok(version::quantized_data(codes, self.shape(), self.scheme, &scales));
        }
        let packed_len = format.width.bytes(codes.len());
        let mut words = vec![0u32; packed_len.div_ceil(size_of::<u32>())];
        format.width.pack(&codes, &mut bytemuck::cast_slice_mut(&mut words)[..packed_len])?;
        words.extend_from_slice(bytemuck::cast_slice(&scales));
        Ok(TensorData::from_bytes(Bytes::from_elems(words), self.shape(), self.dtype()))
    }
}
