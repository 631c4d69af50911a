//! Burn's op traits, as [tables](crate::forward). `T` is the primitive of every kind of tensor.
//!
//! A method that is missing here keeps Burn's default, which is then one or two of these rows.

mod activation;
mod bool;
mod float;
mod int;
mod module;
mod quantized;
mod shared;

/// The names that the tables use.
mod prelude {
    pub(crate) use std::future::{Future, ready};

    pub(crate) use burn_backend::tensor::IndexingUpdateOp;
    pub(crate) use burn_backend::{
        BoolDType, Distribution, ExecutionError, FloatDType, IntDType, Scalar, Shape, Slice, TensorData,
    };
    pub(crate) use himada_tensor::BinaryOp::*;
    pub(crate) use himada_tensor::CompareOp::*;
    pub(crate) use himada_tensor::Direction::{Ascending, Descending};
    pub(crate) use himada_tensor::UnaryOp::*;
    pub(crate) use himada_tensor::{
        DType, Direction, Element, Error, Indexing, Layout, ReduceOp, Result, Tensor, Update,
    };

    pub(super) use super::shared::{device_ops, every_kind_ops, numeric_ops};
    pub(crate) use crate::data::execution_error;
    pub(crate) use crate::forward::{forward, forward_kind};
    pub(crate) use crate::version::particular;
    pub(crate) use crate::{HimadaBackend, HimadaDevice as Device, HimadaTensor as T};
}

use burn_backend::{DeviceSettings, get_device_settings};
use himada_kernels::Dims;
use prelude::*;

/// One of the device's default dtypes.
fn default_dtype<D: Into<burn_backend::DType>>(pick: fn(DeviceSettings) -> D) -> DType {
    crate::tensor::Tags::default().absorb(pick(get_device_settings::<HimadaBackend>(&Device)).into())
}

fn default_float() -> DType {
    default_dtype(|settings| settings.float_dtype)
}

fn default_int() -> DType {
    default_dtype(|settings| settings.int_dtype)
}

/// `reduce` over every axis, as the one-element vector that Burn expects.
fn whole(x: Tensor, reduce: impl FnOnce(Tensor, &[usize]) -> Result<Tensor>) -> Result<Tensor> {
    let axes: Dims = (0..x.rank()).collect();
    reduce(x, &axes)?.reshape(&[1])
}

fn direction(descending: bool) -> Direction {
    if descending { Descending } else { Ascending }
}

/// The size of an axis, for an op that also takes the tensor itself.
fn with_size<R>(x: Tensor, axis: usize, op: impl FnOnce(Tensor, usize) -> Result<R>) -> Result<R> {
    let size = x.layout().size(axis)?;
    op(x, size)
}

/// A negative step walks the same range, from its end.
fn sliced(layout: Layout, slices: &[Slice]) -> Result<Layout> {
    slices.iter().enumerate().try_fold(layout, |layout, (axis, slice)| {
        if slice.step == 0 {
            return Err(Error::Invalid("the step of a slice must not be zero".into()));
        }
        let size = layout.size(axis)?;
        let range = slice.to_range(size);
        let start = if slice.is_reversed() { range.end.saturating_sub(1) } else { range.start };
        layout.slice(axis, start, slice.output_size(size), slice.step)
    })
}

fn flipped(layout: Layout, axes: &[usize]) -> Result<Layout> {
    axes.iter().copied().try_fold(layout, Layout::flip)
}
