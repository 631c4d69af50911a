//! Operands as plain slices. A view in another order than the kernel's is copied, once.

use std::ops::Deref;

use crate::memory::Buffer;
use crate::{AnyView, AnyViewMut, DType, Dims, Element, Error, Layout, Result, View, ViewMut, copy};

/// The axes of a `[batch, channels, spatial..]` shape with the channels innermost.
pub(crate) fn channels_last(rank: usize) -> Dims {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// Checks that an operand has the dtype and the shape that the other operands imply.
pub(crate) fn check_operand(found: (DType, &[usize]), expected: (DType, &[usize]), rule: &'static str) -> Result<()> {
    if found.0 != expected.0 {
        return Err(Error::DTypeMismatch(found.0, expected.0));
    }
    if found.1 == expected.1 { Ok(()) } else { Err(Error::shapes(found.1, expected.1, rule)) }
}

/// The elements of a view, consecutive in some order of its axes.
pub(crate) enum Dense<'a, T> {
    Borrowed(&'a [T]),
    Copied(Buffer<T>),
}

impl<'a, T: Element> Dense<'a, T> {
    /// The elements of `view` with its axes in `order`, outermost first.
    pub(crate) fn new(view: &AnyView<'a>, order: &[usize]) -> Result<Self> {
        let layout = view.layout();
        if layout.is_empty() {
            return Ok(Self::Borrowed(&[]));
        }
        if layout.is_dense_in(order.iter().copied()) {
            return Ok(Self::Borrowed(&view.typed().data()[layout.offset()..][..layout.len()]));
        }
        let mut buffer = Buffer::new(layout.len())?;
        copy(view, ViewMut::new(&mut buffer, Layout::dense(layout.shape(), order.iter().copied())?)?.into())?;
        Ok(Self::Copied(buffer))
    }

    /// The elements of an image, channels last.
    pub(crate) fn image(view: &AnyView<'a>) -> Result<Self> {
        Self::new(view, &channels_last(view.shape().len()))
    }
}

impl<T: Element> Deref for Dense<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Borrowed(elements) => elements,
            Self::Copied(buffer) => buffer,
        }
    }
}

/// Lets `fill` write the elements of `out` with its axes in `order`. It is not called if there are none.
pub(crate) fn fill_in_order<T: Element>(
    out: AnyViewMut,
    order: &[usize],
    fill: &mut dyn FnMut(&mut [T]) -> Result<()>,
) -> Result<()> {
    if out.layout().is_empty() {
        return Ok(());
    }
    if out.layout().is_dense_in(order.iter().copied()) {
        let (data, layout) = out.typed().into_parts();
        return fill(&mut data[layout.offset()..][..layout.len()]);
    }
    let mut buffer = Buffer::new(out.layout().len())?;
    fill(&mut buffer)?;
    copy(&View::new(&buffer, Layout::dense(out.shape(), order.iter().copied())?)?.into(), out)
}
