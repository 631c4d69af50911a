//! Views as consecutive elements in a chosen order of axes, for kernels that want plain slices.
//!
//! A view that already lies that way is used as it is. Any other goes through a pooled copy.

use bytemuck::Pod;

use crate::memory::Buffer;
use crate::view::cast_bytes;
use crate::{AnyView, AnyViewMut, Layout, Result, copy};

/// The elements of a view, consecutive in some order of its axes.
pub(crate) enum Packed<'a> {
    Borrowed(&'a [u8]),
    Copied(Buffer),
}

impl<'a> Packed<'a> {
    /// The elements of `view` with its axes in `order`, outermost first.
    pub(crate) fn new(view: &AnyView<'a>, order: &[usize]) -> Result<Self> {
        let (layout, width) = (view.layout(), view.dtype().size());
        if layout.is_dense_in(order.iter().copied()) {
            return Ok(Self::Borrowed(&view.bytes()[byte_range(layout, width)]));
        }
        let mut buffer = Buffer::new(layout.len() * width)?;
        copy(view, AnyViewMut::new(&mut buffer, view.dtype(), Layout::dense(view.shape(), order.iter().copied())?)?)?;
        Ok(Self::Copied(buffer))
    }

    pub(crate) fn elements<T: Pod>(&self) -> &[T] {
        cast_bytes(match self {
            Self::Borrowed(bytes) => bytes,
            Self::Copied(buffer) => buffer,
        })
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
fn byte_range(layout: &Layout, width: usize) -> std::ops::Range<usize> {
    if layout.is_empty() { 0..0 } else { layout.offset() * width..(layout.offset() + layout.len()) * width }
}
