//! Gather and scatter in all their forms. Indices have any integer dtype, and each is checked at the call.

use himada_kernels::Dims;
use himada_kernels::index::{self, Indexing, Nonzero, Update};
use himada_kernels::queue::{self, Pause};

use crate::{AnyView, AnyViewMut, DType, Layout, Result, Tensor};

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
        self.node.force()?;
        let _pause = self.check_now(indexing, &indices, &shape)?;
        Self::launch(self.dtype(), Layout::dense(&shape, order)?, &[&self, &indices], move |inputs, out| {
            index::gather(&inputs[0], indexing, &inputs[1], out)
        })
    }

    /// Makes sure that bad indices are refused at the call: by checking them now, or by keeping the kernel, which
    /// checks them too, out of the queue.
    fn check_now(&self, indexing: Indexing, indices: &Self, picked: &[usize]) -> Result<Option<Pause>> {
        if !queue::is_in_use() {
            return Ok(Some(Pause::start()));
        }
        index::check(self.layout(), indexing, &indices.peek()?, picked).map(|()| None)
    }

    /// The tensor with the elements that `indices` picks updated by `values`, in place if nothing shares it.
    /// Values that land on one element do so in row-major order.
    pub fn scatter(self, indexing: Indexing, indices: Self, values: Self, update: Update) -> Result<Self> {
        let dtype = self.common_dtype(&values)?;
        let wide = if update == Update::Assign { dtype } else { dtype.compute() };
        let (table, values) = (self.cast(wide)?, values.cast(wide)?);
        values.node.force()?;
        let _pause = table.check_now(indexing, &indices, values.shape())?;
        let kernel = move |inputs: &[AnyView], table: AnyViewMut| {
            index::scatter(table, indexing, &inputs[0], &inputs[1], update)
        };
        table.update(&[&indices, &values], |_| Ok(kernel))?.cast(dtype)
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
