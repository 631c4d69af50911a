//! Quantized tensors: packed integer codes, and a scale for each block of them.
//!
//! A block is a run of consecutive elements, in the row-major order of the tensor that was
//! quantized. A view is a layout over that order, so it is free and never separates a code from its
//! scale. Ops that move elements keep their values exactly, and shorten the blocks if they must.

mod dequantize;
#[cfg(test)]
mod tests;

pub(crate) use dequantize::Dequantize;
pub use himada_kernels::quant::Width;
use himada_kernels::{merge_axes, quant, threads};

use crate::{AnyView, BinaryOp, DType, Error, Layout, ReduceOp, Result, Tensor, UnaryOp};

/// How values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// The size of a code.
    pub width: Width,
    /// Whether the lowest code is left unused, so that the range is the same on both sides of zero.
    pub symmetric: bool,
    /// The elements that share a scale, or `None` if all do.
    pub block_len: Option<usize>,
}

impl Format {
    fn codes(self) -> std::ops::RangeInclusive<i8> {
        -self.width.max() - i8::from(!self.symmetric)..=self.width.max()
    }

    /// The number of blocks in `len` elements, and their length.
    pub fn blocks(self, len: usize) -> Result<[usize; 2]> {
        match self.block_len {
            None => Ok([1, len]),
            Some(block_len) if block_len > 0 && len.is_multiple_of(block_len) => Ok([len / block_len, block_len]),
            Some(block_len) => Err(Error::Invalid(format!("{len} elements are not whole blocks of {block_len}"))),
        }
    }

    /// This format with the longest blocks that both divide its own and fill `len` elements.
    pub fn fitted_to(self, len: usize) -> Self {
        Self { block_len: self.block_len.map(|block_len| common_divisor(block_len, len)), ..self }
    }
}

fn common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

/// An immutable array of quantized values. Clones and views share storage.
///
/// ```
/// use himada_tensor::quant::{Format, QuantizedTensor, Width};
/// use himada_tensor::{DType, Tensor};
///
/// let values = Tensor::from_slice(&[7.0f32, -3.2, 70.0, 21.0], &[2, 2])?;
/// let format = Format { width: Width::Four, symmetric: true, block_len: Some(2) };
/// let transposed = QuantizedTensor::calibrated(values, format)?.edit(|layout| layout.swap(0, 1))?;
/// assert_eq!(transposed.dequantize(DType::F32)?.to_vec::<f32>()?, [7.0, 70.0, -3.0, 20.0]);
/// # Ok::<(), himada_tensor::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct QuantizedTensor {
    /// Flat, dense `u8`.
    packed: Tensor,
    /// Flat, dense `f32`.
    scales: Tensor,
    /// The format, and the number, of the stored values.
    stored: Format,
    stored_len: usize,
    layout: Layout,
}

impl QuantizedTensor {
    /// Quantizes with the smallest scales that span each block's largest magnitude.
    pub fn calibrated(values: Tensor, format: Format) -> Result<Self> {
        let values = values.cast(DType::F32)?;
        let blocks = format.blocks(values.len())?;
        let scales = if values.is_empty() {
            Tensor::full(&blocks[..1], 1, DType::F32)?
        } else {
            let half_span = (format.codes().len() - 1) as f64 / 2.0;
            let largest = values.clone().reshape(&blocks)?.unary(UnaryOp::Abs)?.reduce(ReduceOp::Max, &[1])?;
            largest.binary_scalar(BinaryOp::Div, half_span)?
        };
        Self::with_scales(values, scales, format)
    }

    /// Quantizes with the given scales, one for each block.
    pub fn with_scales(values: Tensor, scales: Tensor, format: Format) -> Result<Self> {
        let [blocks, block_len] = format.blocks(values.len())?;
        let scales = check_scales(scales, blocks)?;
        let (shape, values) = (values.layout().clone(), values.cast(DType::F32)?.contiguous()?);
        let (values, factors) = (elements::<f32>(&values)?, elements::<f32>(&scales)?);
        let codes = Tensor::build(DType::I8, Layout::contiguous(shape.shape())?, |out| {
            let (codes, _) = out.typed::<i8>().into_parts();
            // A division, a rounding and a narrowing take a few cycles together.
            threads::for_chunks(codes, block_len, 4 * values.len(), &|blocks, codes| {
                for (block, codes) in blocks.zip(codes.chunks_mut(block_len)) {
                    quant::quantize(&values[block * block_len..][..block_len], factors[block], format.codes(), codes)
                        .expect("blocks have one length");
                }
            });
            Ok(())
        })?;
        Self::from_codes(codes, scales, format)
    }

    /// A tensor of the given `i8` codes, with one scale for each block.
    pub fn from_codes(codes: Tensor, scales: Tensor, format: Format) -> Result<Self> {
        if codes.dtype() != DType::I8 {
            return Err(Error::DTypeMismatch(codes.dtype(), DType::I8));
        }
        let codes = codes.contiguous()?;
        let packed = Tensor::build(DType::U8, Layout::contiguous(&[format.width.bytes(codes.len())])?, |out| {
            format.width.pack(elements(&codes)?, out.typed().into_parts().0)
        })?;
        Self::from_packed(packed, scales, format, codes.shape())
    }

    /// A tensor of codes that are packed, from the low bits up, in a `u8` tensor.
    pub fn from_packed(packed: Tensor, scales: Tensor, format: Format, shape: &[usize]) -> Result<Self> {
        if packed.dtype() != DType::U8 {
            return Err(Error::DTypeMismatch(packed.dtype(), DType::U8));
        }
        let layout = Layout::contiguous(shape)?;
        let packed = packed.reshape(&[format.width.bytes(layout.len())])?.contiguous()?;
        let scales = check_scales(scales, format.blocks(layout.len())?[0])?;
        Ok(Self { packed, scales, stored: format, stored_len: layout.len(), layout })
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The format of this view in its own row-major order. Its blocks are shorter than the stored
    /// ones if the view cuts across them: after a transpose, each element is a block.
    pub fn format(&self) -> Format {
        if self.layout.is_empty() {
            return self.stored;
        }
        let mut runs = merge_axes([&self.layout], 0..self.layout.rank());
        let (len, start) = match runs.pop() {
            Some(run) if run.strides == [1] => (run.size, self.layout.offset()),
            Some(run) if run.strides == [-1] => (run.size, self.layout.offset() + 1),
            Some(run) if run.strides == [0] => return self.stored.fitted_to(run.size),
            _ => (1, 0),
        };
        let steps = runs.iter().map(|run| run.strides[0].unsigned_abs());
        steps.chain([len, start]).fold(self.stored, Format::fitted_to)
    }

    /// The `i8` codes, in this tensor's shape.
    pub fn codes(&self) -> Result<Tensor> {
        let codes = Tensor::build(DType::I8, Layout::contiguous(&[self.stored_len])?, |out| {
            self.stored.width.unpack(elements(&self.packed)?, out.typed().into_parts().0)
        })?;
        self.view_of(codes)
    }

    /// One scale for each block of `format`, whose blocks must divide those of [`format`](Self::format).
    pub fn scales(&self, format: Format) -> Result<Tensor> {
        if self.format().fitted_to(format.block_len.unwrap_or(0)).block_len != format.block_len {
            return Err(Error::Invalid(format!("{format:?} does not refine {:?}", self.format())));
        }
        if format.block_len.is_none() || (format == self.stored && self.is_whole()) {
            return Ok(self.scales.clone());
        }
        block_starts(self.scale_of_each()?, format)
    }

    /// The view that `edit` makes of this tensor.
    pub fn edit(self, edit: impl FnOnce(Layout) -> Result<Layout>) -> Result<Self> {
        let layout = edit(self.layout)?;
        layout.check_bounds(self.stored_len)?;
        Ok(Self { layout, ..self })
    }

    /// The same elements, in row-major order, under another shape.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        match self.layout.reshape(shape)? {
            Some(layout) => Ok(Self { layout, ..self }),
            None => self.rearrange(&|tensor| tensor.reshape(shape)),
        }
    }

    /// Applies an op that only picks, repeats or reorders elements, such as a gather. No value changes.
    pub fn rearrange(self, op: &dyn Fn(Tensor) -> Result<Tensor>) -> Result<Self> {
        let codes = op(self.codes()?)?;
        if self.stored.block_len.is_none() {
            return Self::from_codes(codes, self.scales, self.stored);
        }
        let scales = op(self.scale_of_each()?)?.contiguous()?;
        let each = elements::<u32>(&scales)?;
        let changes = (1..each.len()).filter(|&index| each[index] != each[index - 1]);
        let format = changes.fold(self.stored.fitted_to(each.len()), Format::fitted_to);
        Self::from_codes(codes, block_starts(scales, format)?, format)
    }

    fn is_whole(&self) -> bool {
        self.layout.len() == self.stored_len && self.layout.is_contiguous()
    }

    /// This view of a flat tensor that has an element for each stored value.
    fn view_of(&self, flat: Tensor) -> Result<Tensor> {
        flat.edit(|_| Ok(self.layout.clone()))
    }

    fn scale_of_each(&self) -> Result<Tensor> {
        let blocks = self.stored.blocks(self.stored_len)?;
        let spread = self.scales.clone().reshape(&[blocks[0], 1])?.edit(|layout| layout.broadcast(&blocks))?;
        self.view_of(spread.copy_into(Layout::contiguous(&blocks)?)?)
    }
}

/// The elements of a row-major tensor.
fn elements<T: bytemuck::Pod>(tensor: &Tensor) -> Result<&[T]> {
    Ok(elements_of(&tensor.view()?))
}

fn elements_of<'a, T: bytemuck::Pod>(view: &AnyView<'a>) -> &'a [T] {
    let layout = view.layout();
    if layout.is_empty() { &[] } else { &view.typed().data()[layout.offset()..][..layout.len()] }
}

/// The first element of each block, in storage of their own.
fn block_starts(each: Tensor, format: Format) -> Result<Tensor> {
    let blocks = format.blocks(each.len())?;
    each.reshape(&blocks)?.edit(|layout| layout.narrow(1, 0, 1))?.copy_into(Layout::contiguous(&[blocks[0], 1])?)
}

/// The scales as flat, dense f32, computed now so that they pin nothing.
fn check_scales(scales: Tensor, blocks: usize) -> Result<Tensor> {
    if scales.len() != blocks {
        return Err(Error::shapes(scales.shape(), &[blocks], "each block has one scale"));
    }
    let scales = scales.cast(DType::F32)?.reshape(&[blocks])?.contiguous()?;
    scales.view()?;
    Ok(scales)
}
