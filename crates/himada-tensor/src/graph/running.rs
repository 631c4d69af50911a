//! Running sums of shallow matrix products, which wait and are then taken by one kernel.
//!
//! That is how the gradient of a recurrent layer's weight grows, by one time step at a time. Nothing needs it before
//! the optimizer does, so the steps that wait for each other get ahead, and all threads share this work afterwards.

use std::any::Any;
use std::thread::{self, ThreadId};

use himada_kernels::Epilogue;
use himada_kernels::gemm::{add_products, gains_in_sum};

use super::node::Expression;
use super::{Producer, backlog, watch};
use crate::tune::{self, Operation};
use crate::{AnyView, AnyViewMut, DType, Result, Tensor};

/// The most bytes of operands that one term keeps alive, and that all the terms of one sum do.
const MOST_BYTES: [usize; 2] = [1 << 20, 8 << 20];

/// Its inputs are what it starts from, and then the two factors of each term.
struct ProductSum {
    bytes: usize,
    /// Only this thread's backlog knows the sum, so no other thread may add to it.
    owner: ThreadId,
}

impl Producer for ProductSum {
    fn run(&self, inputs: &[AnyView], out: AnyViewMut, epilogue: Option<&dyn Epilogue>) -> Result<()> {
        add_products(&inputs[0], inputs[1..].as_chunks().0, out, epilogue)
    }
}

impl Tensor {
    /// The sum of this matrix and `term`, if that is a waiting, shallow product that nothing else can see.
    pub(crate) fn plus_product(&self, term: &Self) -> Option<Result<Self>> {
        let factors = term.is_last().then(|| term.shallow_factors())??;
        let (bytes, owner) =
            (factors.iter().map(|factor| factor.node.len * size_of::<f32>()).sum(), thread::current().id());
        let lines_up = self.layout.is_whole && term.lines_up_with(self);
        if !(lines_up && bytes <= MOST_BYTES[0] && watch::is_idle() && tune::is_built_in()) {
            return None;
        }
        if self.is_last()
            && let Some(Expression::Produce(production)) = &mut *self.node.expression.lock()
            && let Some(sum) = (&mut *production.producer as &mut dyn Any).downcast_mut::<ProductSum>()
            && (production.layout.shape(), sum.owner) == (self.shape(), owner)
            && sum.bytes + bytes <= MOST_BYTES[1]
        {
            sum.bytes += bytes;
            production.inputs.extend(factors);
            return Some(Ok(self.clone()));
        }
        let is_sum = self.deferred(|_: &ProductSum, _| ()).is_some();
        (self.node.is_finished() || is_sum).then(|| {
            let inputs = [self.clone()].into_iter().chain(factors);
            let sum = Self::defer(DType::F32, self.layout().clone(), inputs, ProductSum { bytes, owner })?;
            backlog::add(&sum.node);
            Ok(sum)
        })
    }

    /// The factors of this f32 matrix, if it is just their product, and has yet to be computed.
    fn shallow_factors(&self) -> Option<[Self; 2]> {
        self.deferred(|operation: &Operation, inputs| match (operation, inputs) {
            (Operation::Product, [left, right])
                if self.dtype() == DType::F32
                    && gains_in_sum(left.layout(), right.layout())
                    && self.shape() == [left.shape()[0], right.shape()[1]] =>
            {
                Some([left.clone(), right.clone()])
            }
            _ => None,
        })?
    }
}
