//! Dot products along the last axis, alone or with the clamp and the reduction that follow them.
//!
//! A fused pass has one shape of reduction, and these ops have two. So they are a kernel of their own, which
//! makes a block of dot products at a time and reduces it while it is in cache.

use himada_core::config;
use himada_kernels::block::{Fold, Level, Op, Program, Source};
use himada_kernels::memory::Buffer;
use himada_kernels::{Dims, Epilogue};

use crate::graph::Producer;
use crate::profile::recorder;
use crate::tune::{Call, Operation};
use crate::{AnyView, AnyViewMut, BinaryOp, DType, Error, Layout, ReduceOp, Result, Scalar, Tensor};

/// The dot products in a block: 16 KiB of f32, half of a small level 1 cache.
const BLOCK: usize = 4096;

/// The shape that both operands broadcast to, and that of their dot products.
fn shapes(left: &Tensor, right: &Tensor) -> Result<[Dims; 2]> {
    if left.rank() == 0 || left.shape().last() != right.shape().last() {
        return Err(Error::shapes(left.shape(), right.shape(), "dot needs last axes of one length"));
    }
    let shape = Layout::broadcast_shapes(left.shape(), right.shape())?;
    let result = shape[..shape.len() - 1].iter().copied().chain([1]).collect();
    Ok([shape, result])
}

/// The operands as a batch of rows and a batch of columns.
fn as_matrices([left, right]: [Tensor; 2], shape: &[usize]) -> Result<[Tensor; 2]> {
    let (count, len) = (shape[..shape.len() - 1].iter().product(), shape[shape.len() - 1]);
    let spread = |operand: Tensor, sizes| operand.edit(|layout| layout.broadcast(shape))?.reshape(sizes);
    Ok([spread(left, &[count, 1, len])?, spread(right, &[count, len, 1])?])
}

pub(super) fn dot(left: Tensor, right: Tensor) -> Result<Tensor> {
    let [shape, result] = shapes(&left, &right)?;
    let [rows, columns] = as_matrices([left, right], &shape)?;
    rows.matmul(columns)?.reshape(&result)
}

pub(super) fn dot_clamp_reduce(
    operands: [Tensor; 2],
    bounds: [Scalar; 2],
    op: ReduceOp,
    axes: &[usize],
) -> Result<Tensor> {
    let [left, right] = operands;
    let ([shape, result], dtype) = (shapes(&left, &right)?, left.common_dtype(&right)?);
    let takes_all = axes.iter().all(|&axis| axis < result.len())
        && (0..result.len()).all(|axis| result[axis] == 1 || axes.contains(&axis));
    if !(takes_all && matches!(dtype, DType::F32 | DType::F64) && !result.contains(&0) && config().fusion) {
        return dot(left, right)?.clamp(bounds[0], bounds[1])?.reduce(op, axes);
    }
    let layout = Layout::contiguous(&vec![1; result.len()])?;
    Tensor::produce(dtype, layout, as_matrices([left, right], &shape)?.iter(), ReducedDots { bounds, op })
}

struct ReducedDots {
    bounds: [Scalar; 2],
    op: ReduceOp,
}

impl ReducedDots {
    /// Reduces `values`, clamped first if there are `bounds`, to one.
    fn reduce(&self, dtype: DType, values: &[u8], bounds: &[Scalar], out: &mut [u8]) -> Result<()> {
        let rows = values.len() / dtype.size();
        let mut program = Program::new(rows);
        let mut value = program.input(Level::Full, dtype, None);
        for (op, &bound) in [BinaryOp::Max, BinaryOp::Min].into_iter().zip(bounds) {
            let bound = program.constant(dtype, bound);
            value = program.apply(Level::Full, Op::Binary(op), dtype, &[value, bound])?;
        }
        let result = program.reduce(self.op, Fold { groups: 1, rows, columns: 1 }, value)?;
        program.run(&[Source::Bytes(values)], &mut [(result, out)])
    }
}

impl Producer for ReducedDots {
    fn run(&self, inputs: &[AnyView], out: AnyViewMut, epilogue: Option<&dyn Epilogue>) -> Result<()> {
        let (dtype, count, size) = (out.dtype(), inputs[0].shape()[0], out.dtype().size());
        let mut dots: Buffer = Buffer::new(count.min(BLOCK) * size)?;
        let mut partials: Buffer = Buffer::new(count.div_ceil(BLOCK) * size)?;
        for (start, partial) in (0..count).step_by(BLOCK).zip(partials.chunks_mut(size)) {
            let len = BLOCK.min(count - start);
            let block = |side: usize| inputs[side].clone().edit(|layout| layout.narrow(0, start, len));
            let dots = &mut dots[..len * size];
            let out = AnyViewMut::new(dots, dtype, Layout::contiguous(&[len, 1, 1])?)?;
            Call { operation: &Operation::Product, inputs: &[block(0)?, block(1)?], out, epilogue: None }.dispatch()?;
            self.reduce(dtype, dots, &self.bounds, partial)?;
        }
        let (out, _) = out.into_parts();
        self.reduce(dtype, &partials, &[], out)?;
        epilogue.inspect(|epilogue| epilogue.apply(&mut std::iter::once((0, out))));
        recorder::note(|draft| {
            draft.kernel = vec!["dot".into(), "clamp".into(), self.op.name()];
            draft.launch.shapes = recorder::describe(dtype, &[count, inputs[0].shape()[2]]);
            draft.launch.flops = Some(2.0 * inputs[0].layout().len() as f64);
        });
        Ok(())
    }
}
