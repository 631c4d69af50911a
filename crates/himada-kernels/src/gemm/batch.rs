//! From layouts to a batch of products: the shape rules, broadcasting, and the folding of axes.

use super::matrix::Window;
use crate::walk::nest;
use crate::{Axes, Axis, Dims, Error, Layout, Result};

/// The places of the four matrices in the arrays of a [`Batch`].
pub(super) const LEFT: usize = 0;
pub(super) const RIGHT: usize = 1;
pub(super) const BIAS: usize = 2;
pub(super) const OUT: usize = 3;

/// The shape of the product of operands of shapes `[.., m, k]` and `[.., k, n]`: their leading axes
/// broadcast together, then `[m, n]`.
pub fn matmul_shape(left: &[usize], right: &[usize]) -> Result<Dims> {
    let ([left_batch @ .., rows, depth], [right_batch @ .., right_depth, columns]) = (left, right) else {
        return Err(Error::shapes(left, right, "matmul needs at least two axes on each side"));
    };
    if depth != right_depth {
        return Err(Error::shapes(left, right, "matmul needs as many columns on the left as rows on the right"));
    }
    if left_batch.is_empty() && right_batch.is_empty() {
        return Ok(Dims::from([*rows, *columns]));
    }
    let mut shape = Layout::broadcast_shapes(left_batch, right_batch)
        .map_err(|_| Error::shapes(left, right, "matmul needs batch sizes that are equal or 1"))?;
    shape.extend([*rows, *columns]);
    Ok(shape)
}

/// The stride of the axis that is `back` places before the last, once `layout` is broadcast.
#[inline]
fn broadcast_stride(layout: &Layout, back: usize) -> isize {
    let axis = layout.rank().checked_sub(back + 1).filter(|&axis| layout.shape()[axis] != 1);
    axis.map_or(0, |axis| layout.strides()[axis])
}

/// The matrices of the first product, and the loops that lead to the others.
pub(super) struct Batch {
    pub windows: [Window; 4],
    pub axes: Axes<4>,
}

impl Batch {
    pub fn new(left: &Layout, right: &Layout, bias: Option<&Layout>, out: &Layout) -> Result<Self> {
        let shape = matmul_shape(left.shape(), right.shape())?;
        if *shape != *out.shape() {
            return Err(Error::shapes(&shape, out.shape(), "matmul needs an output of the product's shape"));
        }
        if let Some(bias) = bias.map(Layout::shape)
            && (bias.len() > shape.len() || bias.iter().rev().zip(shape.iter().rev()).any(|(&a, &b)| a != 1 && a != b))
        {
            return Err(Error::shapes(bias, &shape, "matmul needs a bias that broadcasts to the product's shape"));
        }
        let bias_stride = |back| bias.map_or(0, |bias| broadcast_stride(bias, back));
        let bias = Window {
            origin: bias.map_or(0, Layout::offset),
            strides: [bias_stride(1), bias_stride(0)],
            ..Window::of(out)
        };
        let mut batch =
            Self { windows: [Window::of(left), Window::of(right), bias, Window::of(out)], axes: Axes::new() };
        let mut inner_first = Axes::new();
        for (&size, back) in shape.iter().rev().zip(0..).skip(2).filter(|(size, _)| **size != 1) {
            let stride = |layout| broadcast_stride(layout, back);
            let axis = Axis { size, strides: [stride(left), stride(right), bias_stride(back), stride(out)] };
            if !batch.fold(axis) {
                inner_first.push(axis);
            }
        }
        inner_first.into_iter().rev().for_each(|axis| nest(&mut batch.axes, axis));
        Ok(batch)
    }

    /// Makes `axis` part of the rows, if it shares the right operand and continues the rows of the others.
    fn fold(&mut self, axis: Axis<4>) -> bool {
        let rows = self.windows[OUT].shape[0];
        let continues = |index: usize| {
            rows == 1 || axis.strides[index] == self.windows[index].strides[0].wrapping_mul(rows as isize)
        };
        let folds = axis.strides[RIGHT] == 0 && [LEFT, BIAS, OUT].into_iter().all(continues);
        for index in [LEFT, BIAS, OUT].into_iter().filter(|_| folds) {
            let window = &mut self.windows[index];
            window.shape[0] *= axis.size;
            if rows == 1 {
                window.strides[0] = axis.strides[index];
            }
        }
        folds
    }

    /// Turns each product into `rightᵀ · leftᵀ`.
    pub fn transpose(&mut self) {
        self.windows = self.windows.map(Window::transposed);
        self.windows.swap(LEFT, RIGHT);
        self.axes.iter_mut().for_each(|axis| axis.strides.swap(LEFT, RIGHT));
    }

    /// The number of products.
    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// The matrices of one product.
    #[inline]
    pub fn windows(&self, index: usize) -> [Window; 4] {
        let origins = crate::Offsets::new(&self.axes, self.windows.map(|window| window.origin), index).next();
        let origins = origins.expect("the product is one of the batch");
        std::array::from_fn(|matrix| Window { origin: origins[matrix], ..self.windows[matrix] })
    }
}
