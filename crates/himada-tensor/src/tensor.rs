//! The tensor handle: making one, reading it, and viewing it anew.
//!
//! A tensor is a layout over a node's storage, and the layout is always within the node's length.
//! The storage may not have been computed yet. Its order is fixed when the node is recorded, so a
//! view of a pending result is as free as any other.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use himada_kernels::queue::{self, Storage};
use himada_kernels::{ViewMut, copy, memory, with_element};
use smallvec::SmallVec;

use crate::graph::Node;
use crate::profile::recorder::{self, Watch};
use crate::{AnyView, AnyViewMut, DType, Element, Error, Layout, Result, Scalar};

/// Up to about an L2 cache, one thread copies into a new vector sooner than several could once it was zeroed.
const SERIAL_COPY_BYTES: usize = 512 << 10;

/// An immutable array of any rank and element type. Clones and views share storage.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) node: Arc<Node>,
    /// Shared, which keeps the handle in two registers: Burn moves and clones it many times for each op.
    pub(crate) layout: Arc<Placement>,
}

/// A layout over a node.
pub(crate) struct Placement {
    layout: Layout,
    /// Whether it is all of the node, in row-major order.
    pub is_whole: bool,
}

impl Deref for Placement {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        &self.layout
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor").field("dtype", &self.dtype()).field("layout", self.layout()).finish_non_exhaustive()
    }
}

impl Tensor {
    /// The view `layout`, which must be in bounds, of `node`.
    #[inline]
    pub(crate) fn new(node: Arc<Node>, layout: Layout) -> Self {
        let is_whole = layout.len() == node.len && layout.offset() == 0 && layout.is_contiguous();
        Self { node, layout: Arc::new(Placement { layout, is_whole }) }
    }

    #[inline]
    pub(crate) fn from_storage(storage: Storage, dtype: DType, layout: Layout) -> Self {
        Self::new(Node::ready(dtype, storage), layout)
    }

    /// A tensor with the dense `layout`, whose every element `fill` must write.
    pub fn build<F: FnOnce(AnyViewMut) -> Result<()>>(dtype: DType, layout: Layout, fill: F) -> Result<Self> {
        let _watch = Watch::kernel::<F>(dtype, layout.shape());
        let mut storage = Storage::new(layout.len() * dtype.size());
        fill(AnyViewMut::new(storage.write()?, dtype, layout.clone())?)?;
        let tensor = Self::from_storage(storage, dtype, layout);
        recorder::note(|draft| draft.stores(&tensor.node));
        Ok(tensor)
    }

    /// A tensor with the dense `layout` and arbitrary elements, for a kernel to fill.
    #[inline]
    pub(crate) fn unfilled(dtype: DType, layout: Layout) -> Self {
        Self::from_storage(Storage::new(layout.len() * dtype.size()), dtype, layout)
    }

    /// [`build`](Self::build) for a kernel with several outputs.
    pub(crate) fn build_each<const N: usize>(
        outputs: [(DType, Layout); N],
        fill: impl FnOnce([AnyViewMut; N]) -> Result<()>,
    ) -> Result<[Self; N]> {
        fn all<T, const N: usize>(results: [Result<T>; N]) -> Result<[T; N]> {
            let values = results.into_iter().collect::<Result<SmallVec<T, N>>>()?;
            Ok(values.into_inner().unwrap_or_else(|_| unreachable!("there are N results")))
        }
        let mut tensors = outputs.map(|(dtype, layout)| Self::unfilled(dtype, layout));
        let _watch = Watch::named(std::any::type_name_of_val(&fill), tensors[0].dtype(), tensors[0].shape());
        fill(all(tensors.each_mut().map(Self::view_mut))?)?;
        Ok(tensors)
    }

    /// A tensor with `value` at every position. It stores one element.
    pub fn full(shape: &[usize], value: impl Into<Scalar>, dtype: DType) -> Result<Self> {
        let (layout, mut value) = (Layout::dense(shape, [])?, value.into());
        if dtype == DType::Bool {
            value = (f64::from_scalar(value) != 0.0).into();
        }
        let mut storage = Storage::new(dtype.size());
        with_element!(dtype, T => storage.write()?.copy_from_slice(bytemuck::bytes_of(&T::from_scalar(value))));
        Ok(Self::from_storage(storage, dtype, layout))
    }

    /// A copy of `values`, which are in row-major order.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        Self::copy_bytes(bytemuck::cast_slice(values), T::DTYPE, shape)
    }

    /// A tensor over row-major `bytes`, which it keeps without a copy if they are aligned for `dtype`.
    /// The bytes of a bool tensor must be 0 or 1.
    pub fn from_bytes(
        bytes: impl DerefMut<Target = [u8]> + Send + Sync + 'static,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        let (bytes, layout) = (Box::new(bytes), Layout::contiguous(shape)?);
        if bytes.len() == layout.len() * dtype.size() && bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            Ok(Self::from_storage(Storage::adopt(bytes), dtype, layout))
        } else {
            Self::copy_bytes(&bytes, dtype, shape)
        }
    }

    fn copy_bytes(bytes: &[u8], dtype: DType, shape: &[usize]) -> Result<Self> {
        let layout = Layout::contiguous(shape)?;
        if bytes.len() != layout.len() * dtype.size() {
            return Err(Error::Invalid(format!("{} bytes are not a {dtype} tensor of shape {shape:?}", bytes.len())));
        }
        let mut storage = Storage::new(bytes.len());
        storage.write()?.copy_from_slice(bytes);
        Ok(Self::from_storage(storage, dtype, layout))
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.node.dtype
    }

    /// Where each position lies in storage.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of positions.
    #[inline]
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether some axis has size zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.layout.is_empty()
    }

    /// Whether no other handle, and no other position of this one, sees an element's storage.
    pub fn is_unshared(&self) -> bool {
        self.is_last() && self.layout.is_injective()
    }

    /// The one value at every position, if that is known without computing anything.
    pub(crate) fn as_constant(&self) -> Option<Scalar> {
        let bytes = (self.node.len == 1).then(|| self.node.storage()).flatten()?.read().ok()?;
        Some(with_element!(self.dtype(), T => bytemuck::pod_read_unaligned::<T>(bytes).to_scalar()))
    }

    /// The elements, computed now if they were pending.
    #[inline]
    pub fn view(&self) -> Result<AnyView<'_>> {
        self.peek().inspect(|_| queue::note_read())
    }

    /// [`view`](Self::view) for an op's own checks, which say nothing about how soon its caller reads results.
    #[inline]
    pub(crate) fn peek(&self) -> Result<AnyView<'_>> {
        recorder::viewed(self);
        AnyView::new(self.node.force()?.read()?, self.dtype(), self.layout().clone())
    }

    /// The elements, to change. They are copied first, which changes the layout, if anything else can see them.
    pub fn view_mut(&mut self) -> Result<AnyViewMut<'_>> {
        self.unshare()?;
        let (storage, dtype, layout) = self.parts_mut();
        AnyViewMut::new(storage.write()?, dtype, layout.clone())
    }

    /// The parts of a tensor that has been [unshared](Self::unshare).
    #[inline]
    pub(crate) fn parts_mut(&mut self) -> (&mut Storage, DType, &Layout) {
        let dtype = self.dtype();
        (Node::exclusive_storage(&mut self.node).expect("the tensor is unshared"), dtype, &self.layout)
    }

    /// Makes this the only handle to its storage, and gives each position an element of its own.
    pub(crate) fn unshare(&mut self) -> Result<()> {
        self.node.force()?;
        if !self.layout.is_injective() || Node::exclusive_storage(&mut self.node).is_none() {
            *self = self.copy_into(Layout::dense(self.shape(), self.layout.natural_order())?)?;
        }
        recorder::note(|draft| draft.changes(&self.node));
        Ok(())
    }

    /// The elements in row-major order. A bool tensor gives `u8`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if self.dtype().stored() != T::DTYPE {
            return Err(Error::DTypeMismatch(self.dtype(), T::DTYPE));
        }
        let _watch = Watch::named("read", self.dtype(), self.shape());
        let from = self.view()?.typed::<T>();
        if (1..=SERIAL_COPY_BYTES).contains(&(self.len() * size_of::<T>())) && self.layout.is_contiguous() {
            return Ok(from.data()[self.layout.offset()..][..self.len()].to_vec());
        }
        let from = AnyView::from(from);
        let mut values = memory::zeroed_vec(self.len())?;
        copy(&from, ViewMut::contiguous(&mut values, self.shape())?.into())?;
        Ok(values)
    }

    /// The view that `edit` makes of this tensor: `tensor.edit(|layout| layout.swap(0, 1))`.
    #[inline]
    pub fn edit(self, edit: impl FnOnce(Layout) -> Result<Layout>) -> Result<Self> {
        let layout = edit(self.layout().clone())?;
        layout.check_bounds(self.node.len)?;
        Ok(Self::new(self.node, layout))
    }

    /// The same elements, in row-major order, under another shape. It copies only if no strides can express that.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        if self.shape().iter().eq(shape) {
            return Ok(self);
        }
        match self.layout.reshape(shape)? {
            Some(layout) => Ok(Self::new(self.node, layout)),
            None => Ok(Self::new(self.contiguous()?.node, Layout::contiguous(shape)?)),
        }
    }

    /// The same tensor with its elements consecutive in row-major order. They may start at an offset.
    pub fn contiguous(self) -> Result<Self> {
        let rank = self.rank();
        self.arrange(0..rank)
    }

    /// The same tensor with its elements consecutive, taking the axes in `order`, outermost first.
    /// They may start at an offset.
    pub fn arrange(
        self,
        order: impl IntoIterator<Item = usize, IntoIter: DoubleEndedIterator + Clone>,
    ) -> Result<Self> {
        let order = order.into_iter();
        let layout = Layout::dense(self.shape(), order.clone())?;
        if self.layout.is_dense_in(order) { Ok(self) } else { self.copy_into(layout) }
    }

    pub(crate) fn copy_into(&self, layout: Layout) -> Result<Self> {
        Self::launch(self.dtype(), layout, &[self], |from, to| copy(&from[0], to))
    }

    /// The view in which each broadcast axis that `shrinks` accepts has size 1.
    pub(crate) fn unbroadcast(mut self, shrinks: impl Fn(usize) -> bool) -> Result<Self> {
        for axis in 0..self.rank() {
            if self.layout.strides()[axis] == 0 && self.shape()[axis] > 1 && shrinks(axis) {
                self = self.edit(|layout| layout.narrow(axis, 0, 1))?;
            }
        }
        Ok(self)
    }
}
