//! The operands of convolution and pooling: their checks, and their elements as typed slices.

use crate::packed::{Dense, fill_packed};
use crate::view::cast_bytes_mut;
use crate::{AnyView, AnyViewMut, Dims, Element, Result};

/// The axes of a `[batch, channels, spatial..]` shape with the channels innermost.
pub(crate) fn channels_last(rank: usize) -> Dims {
    [0].into_iter().chain(2..rank).chain([1]).collect()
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
