//! The operands of convolution and pooling: their checks, and their elements as typed slices.

use crate::packed::{Dense, fill_packed};
use crate::view::cast_bytes_mut;
use crate::{AnyView, AnyViewMut, DType, Dims, Element, Error, Result};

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

impl<'a, T: Element> Dense<'a, T> {
    /// The elements of an image, channels last.
    pub(crate) fn image(view: &AnyView<'a>) -> Result<Self> {
        Self::new(view, &channels_last(view.shape().len()))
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
    fill_packed(out, order, |bytes| fill(cast_bytes_mut(bytes)))?
}
