//! Views as consecutive elements in a chosen order of axes, for kernels that want plain slices.
//!
//! A view that already lies that way is used as it is. Any other goes through a pooled copy.

use std::ops::{Deref, Range};

use bytemuck::Pod;

use crate::memory::Buffer;
use crate::view::cast_bytes;
use crate::{AnyView, AnyViewMut, Layout, Result, copy};

/// The elements of a view, consecutive in some order of its axes.
pub(crate) enum Dense<'a, T> {
    Borrowed(&'a [T]),
    Copied(Buffer<T>),
}

/// The same as bytes, for a kernel that picks its type later.
pub(crate) type Packed<'a> = Dense<'a, u8>;

impl<'a, T: Pod> Dense<'a, T> {
    /// The elements of `view` with its axes in `order`, outermost first.
    pub(crate) fn new(view: &AnyView<'a>, order: &[usize]) -> Result<Self> {
        let (layout, width) = (view.layout(), view.dtype().size());
        if layout.is_dense_in(order.iter().copied()) {
            return Ok(Self::Borrowed(cast_bytes(&view.bytes()[byte_range(layout, width)])));
        }
        let (mut buffer, packed) =
            (Buffer::new(layout.len() * width / size_of::<T>())?, Layout::dense(view.shape(), order.iter().copied())?);
        copy(view, AnyViewMut::new(bytemuck::cast_slice_mut(&mut buffer), view.dtype(), packed)?)?;
        Ok(Self::Copied(buffer))
    }
}

impl Packed<'_> {
    pub(crate) fn elements<T: Pod>(&self) -> &[T] {
        cast_bytes(self)
    }
}

impl<T: Pod> Deref for Dense<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Borrowed(elements) => elements,
            Self::Copied(buffer) => buffer,
        }
    }
}

/// Has `fill` write the bytes of all of `out`'s elements, with its axes in `order`.
pub(crate) fn fill_packed<R>(out: AnyViewMut, order: &[usize], fill: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
    let dtype = out.dtype();
    if out.layout().is_dense_in(order.iter().copied()) {
        let (bytes, layout) = out.into_parts();
        return Ok(fill(&mut bytes[byte_range(&layout, dtype.size())]));
    }
    let mut buffer = Buffer::new(out.layout().len() * dtype.size())?;
    let result = fill(&mut buffer);
    copy(&AnyView::new(&buffer, dtype, Layout::dense(out.shape(), order.iter().copied())?)?, out)?;
    Ok(result)
}

/// The bytes of a dense layout. An empty one may have any offset.
fn byte_range(layout: &Layout, width: usize) -> Range<usize> {
    if layout.is_empty() { 0..0 } else { layout.offset() * width..(layout.offset() + layout.len()) * width }
}
