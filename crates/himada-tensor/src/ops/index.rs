//! Gather and scatter in all their forms. Indices have any integer dtype, and each is checked at the call.

use himada_kernels::Dims;
use himada_kernels::index::{self, Indexing, Nonzero, Update};

use crate::profile::recorder::Watch;
use crate::{DType, Layout, Result, Tensor};

impl Tensor {
    /// The elements that `indices` picks. An embedding is [`Indexing::Slices`] of axis 0.
    pub fn gather(self, indexing: Indexing, indices: Self) -> Result<Self> {
        let shape = indexing.picked_shape(self.layout(), indices.shape())?;
        if indexing == Indexing::Slices(0)
            && let Some(rows) = self.gather_packed_rows(&indices, &shape)
        {
            return rows;
        }
        let order: Dims = match indexing {
            Indexing::Elements(_) => indices.layout().natural_order(),
            Indexing::Slices(_) if indices.rank() == 1 => self.layout().natural_order(),
            _ => (0..shape.len()).collect(),
        };
        let (table, indices) = (self.view()?, indices.view()?);
        Self::build(self.dtype(), Layout::dense(&shape, order)?, |out| index::gather(&table, indexing, &indices, out))
    }

    /// The tensor with the elements that `indices` picks updated by `values`, in place if nothing shares it.
    /// Values that land on one element do so in row-major order.
    pub fn scatter(self, indexing: Indexing, indices: Self, values: Self, update: Update) -> Result<Self> {
        let dtype = self.common_dtype(&values)?;
        let wide = if update == Update::Assign { dtype } else { dtype.compute() };
        let (mut table, values) = (self.cast(wide)?, values.cast(wide)?);
        // Computing these first lets go of any hold that they had on the table.
        let (indices, values) = (indices.view()?, values.view()?);
        let _watch = Watch::named("index::scatter", wide, table.shape());
        index::scatter(table.view_mut()?, indexing, &indices, &values, update)?;
        table.cast(dtype)
    }

    /// The gradient of a table of `shape`, given `self`, the gradient of what `indices` gathered from it.
    pub fn gather_backward(self, indexing: Indexing, indices: Self, shape: &[usize]) -> Result<Self> {
        Self::full(shape, 0, self.dtype())?.scatter(indexing, indices, self, Update::Add)
    }

    /// The coordinates of the elements that are not zero, a row for each, in row-major order.
    pub fn argwhere(self, index_dtype: DType) -> Result<Self> {
        let mask = self.cast(DType::Bool)?;
        let found = Nonzero::count(&mask.view()?)?;
        Self::build(index_dtype, Layout::contiguous(&found.shape())?, |out| found.write(out))
    }
}
