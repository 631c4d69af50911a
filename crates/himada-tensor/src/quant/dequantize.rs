//! Dequantizing, deferred until something needs the floats.
//!
//! The deferred node stands for all the stored values, and the result's layout indexes them. A
//! kernel that can read packed values asks [`Tensor::packed_form`] for the inputs,
//! and reads [`Dequantize::values`] through that layout, so that the floats are never made.

use himada_kernels::quant::{Quantized, Width};
use himada_kernels::{Epilogue, threads};

use super::{QuantizedTensor, elements_of};
use crate::graph::Producer;
use crate::{AnyView, AnyViewMut, DType, Error, Layout, Result, Tensor};

/// The values that are made before an epilogue sees them: 16 KiB, half of the smallest level 1 cache.
const RUN_LEN: usize = 4096;

/// Makes f32 or a half type from two inputs: the packed codes and the scales.
#[derive(Clone, Copy)]
pub(crate) struct Dequantize {
    width: Width,
    block_len: usize,
}

impl Dequantize {
    pub fn values<'a>(&self, inputs: &[AnyView<'a>]) -> Result<Quantized<'a>> {
        Quantized::new(elements_of(&inputs[0]), self.width, elements_of(&inputs[1]), self.block_len)
    }
}

impl Producer for Dequantize {
    fn run(&self, inputs: &[AnyView], out: AnyViewMut, epilogue: Option<&dyn Epilogue>) -> Result<()> {
        let (values, dtype, (out, _)) = (self.values(inputs)?, out.dtype(), out.into_parts());
        let (run_bytes, cost) = (RUN_LEN * dtype.size(), out.len() / 8);
        threads::for_chunks(out, run_bytes, cost, &|runs, out| {
            for (run, out) in runs.zip(out.chunks_mut(run_bytes)) {
                values.dequantize_as(dtype, run * RUN_LEN, out);
                if let Some(epilogue) = epilogue {
                    epilogue.apply(&mut std::iter::once((run * RUN_LEN, out)));
                }
            }
        });
        Ok(())
    }
}

impl Tensor {
    /// What this view is dequantized from, if its floats have not been made.
    pub(crate) fn packed_form(&self) -> Option<(Dequantize, [Tensor; 2])> {
        self.deferred(|&dequantize: &Dequantize, inputs| (dequantize, [inputs[0].clone(), inputs[1].clone()]))
    }

    /// The rows of an embedding table, as `shape`, if they can be read from its packed form.
    pub(crate) fn gather_packed_rows(&self, indices: &Self, shape: &[usize]) -> Option<Result<Self>> {
        let (dequantize, [codes, scales]) = self.packed_form().filter(|_| self.rank() == 2)?;
        let gather = || {
            let (values, indices) = (dequantize.values(&[codes.view()?, scales.view()?])?, indices.view()?);
            Self::build(self.dtype(), Layout::contiguous(shape)?, |out| {
                values.gather_rows(self.layout(), &indices, out)
            })
        };
        Some(gather())
    }
}

impl QuantizedTensor {
    /// Each code times its scale, in f32, then converted to the float type `dtype`.
    pub fn dequantize(&self, dtype: DType) -> Result<Tensor> {
        if !dtype.is_float() {
            return Err(Error::Unsupported(dtype));
        }
        if self.layout.is_empty() {
            return Tensor::full(self.shape(), 0, dtype);
        }
        let producer = Dequantize { width: self.stored.width, block_len: self.stored.blocks(self.stored_len)?[1] };
        let inputs = [self.packed.clone(), self.scales.clone()];
        let made = if dtype == DType::F64 { DType::F32 } else { dtype };
        self.view_of(Tensor::defer(made, Layout::contiguous(&[self.stored_len])?, inputs, producer)?)?.cast(dtype)
    }
}
