//! What the kernels' tests share.

use himada_kernels::Layout;
use rand::prelude::*;

/// A layout of `shape` in a shuffled order, with some axes stepped, flipped or (if allowed) broadcast,
/// and the length of its storage.
pub fn random_layout(shape: &[usize], may_broadcast: bool, rng: &mut StdRng) -> (Layout, usize) {
    let steps: Vec<isize> = shape.iter().map(|_| *[1, 1, 1, 1, 1, -1, 2, 0].choose(rng).unwrap()).collect();
    let steps: Vec<isize> = steps.iter().map(|&step| if step == 0 && !may_broadcast { 1 } else { step }).collect();
    let stored: Vec<usize> = shape.iter().zip(&steps).map(|(size, step)| (size * step.unsigned_abs()).max(1)).collect();
    let mut order: Vec<usize> = (0..shape.len()).collect();
    order.shuffle(rng);
    let mut layout = Layout::dense(&stored, order).unwrap();
    for (axis, &step) in steps.iter().enumerate() {
        layout = layout.slice(axis, if step < 0 { stored[axis] - 1 } else { 0 }, shape[axis], step).unwrap();
    }
    (layout, stored.iter().product())
}

/// Where the `position`th element, in row-major order, lies.
pub fn offset_of(layout: &Layout, mut position: usize) -> usize {
    let mut offset = layout.offset() as isize;
    for (size, stride) in layout.shape().iter().zip(layout.strides()).rev() {
        offset += (position % size) as isize * stride;
        position /= size;
    }
    offset as usize
}
