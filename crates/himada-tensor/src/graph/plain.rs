//! Products of two f32 matrices that are launched at once, with no views, no program and no choice of kernel.
//!
//! They give the bits of the general way, which takes over whenever anything is unusual or anyone is watching.

use himada_kernels::gemm::PlainProduct;
use himada_kernels::queue::{Storage, launch};

use super::node::Node;
use super::record::EPILOGUE_LEN;
use super::{backlog, watch};
use crate::tune::{self, Operation};
use crate::{DType, Layout, Result, Tensor};

/// The deepest product that is added in place. Beside a deeper one, an epilogue's traffic is small.
const ADDED_DEPTH: usize = 128;

fn is_unwatched() -> bool {
    watch::is_idle() && tune::is_idle()
}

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
        (rows * columns <= EPILOGUE_LEN && is_unwatched()).then(|| {
            let (inputs, mut out) =
                (&inputs[..2 + usize::from(bias.is_some())], Storage::new(rows * columns * size_of::<f32>()));
            launch(inputs, &mut [&mut out], move |inputs, outputs| product.run(inputs, outputs[0]))?;
            backlog::finish_sinks();
            Ok(Self::from_storage(out, DType::F32, Layout::contiguous(&[rows, columns])?))
        })
    }

    /// Adds `term` to this tensor in place, if it is a waiting, shallow product, and nothing else can see either.
    /// That is how the gradient of a recurrent layer's weight grows, by one time step at a time.
    pub(crate) fn absorb(&mut self, term: &Self) -> Option<Result<()>> {
        let lines_up = self.layout.is_whole && term.lines_up_with(self);
        if !(term.is_last() && self.is_last() && self.ready_f32()?.is_pooled() && lines_up && is_unwatched()) {
            return None;
        }
        let factors = term.deferred(|operation: &Operation, factors| match (operation, factors) {
            (Operation::Product, [left, right]) => Some([left.clone(), right.clone()]),
            _ => None,
        });
        let [left, right] = factors??;
        let product = PlainProduct::new([left.layout(), right.layout()], [false; 2], None)?;
        let (inputs, sum) = ([left.ready_f32()?, right.ready_f32()?], Node::exclusive_storage(&mut self.node)?);
        (left.shape()[1] <= ADDED_DEPTH).then(|| {
            launch(&inputs, &mut [sum], move |inputs, outputs| product.add_to([inputs[0], inputs[1]], outputs[0]))
        })
    }
}
