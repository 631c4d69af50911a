//! Short products of two f32 matrices, which are launched at once, with no views, no program and no choice of kernel.
//!
//! They give the bits of the general way, which takes over whenever anything is unusual or anyone is watching.

use himada_kernels::gemm::PlainProduct;
use himada_kernels::queue::{Storage, launch};

use super::record::EPILOGUE_LEN;
use super::{backlog, watch};
use crate::{DType, Layout, Result, Tensor, tune};

impl Tensor {
    #[inline]
    fn ready_f32(&self) -> Option<&Storage> {
        self.node.storage().filter(|_| self.dtype() == DType::F32)
    }

    /// The product of two matrices, each perhaps `turned`, plus a row of biases, if it is short and all are ready.
    pub(crate) fn short_product(
        [left, right]: [&Self; 2],
        turned: [bool; 2],
        bias: Option<&Self>,
    ) -> Option<Result<Self>> {
        let product = PlainProduct::new([left.layout(), right.layout()], turned, bias.map(Self::layout))?;
        let inputs = [left.ready_f32()?, right.ready_f32()?, bias.unwrap_or(left).ready_f32()?];
        let [rows, columns] = product.shape();
        (rows * columns <= EPILOGUE_LEN && watch::is_idle() && tune::is_idle()).then(|| {
            let (inputs, mut out) =
                (&inputs[..2 + usize::from(bias.is_some())], Storage::new(rows * columns * size_of::<f32>()));
            launch(inputs, &mut [&mut out], move |inputs, outputs| product.run(inputs, outputs[0]))?;
            backlog::finish_sinks();
            Ok(Self::from_storage(out, DType::F32, Layout::contiguous(&[rows, columns])?))
        })
    }
}
