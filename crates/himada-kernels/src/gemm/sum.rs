//! A matrix plus many shallow products, such as the gradient of a recurrent layer's weight.
//!
//! One product at a time would read and write the whole sum for very little arithmetic. Here a block of its rows
//! stays in cache while it takes them all.

use himada_core::{HardwareDNA, Precision, config};

use super::matrix::{Matrix, MatrixMut, Window};
use super::plan::{Method, share_units};
use super::serial::Sequel;
use super::sink::Epilogue;
use super::source::Operand;
use super::strip::Start;
use super::tile::HEIGHT;
use crate::threads::{self, SharedSlice};
use crate::view::cast_bytes;
use crate::{AnyView, AnyViewMut, DType, Error, Layout, Result};

/// The deepest term. Beside a deeper one, the sum's traffic is small.
const DEEPEST: usize = 128;
/// The fewest rows and columns. With fewer, a product alone may take a thin form, which sums in another order.
const LEAST_SIDE: usize = 16;

/// The rows, columns and depth of the product of these layouts, if it can be a term of [`add_products`].
fn sizes(left: &Layout, right: &Layout) -> Option<[usize; 3]> {
    let (&[rows, depth], &[right_depth, columns]) = (left.shape(), right.shape()) else { return None };
    (depth == right_depth && (1..=DEEPEST).contains(&depth) && rows.min(columns) >= LEAST_SIDE)
        .then_some([rows, columns, depth])
}

/// Whether [`add_products`] gives that product the bits that it has alone, and as many threads, and keeps its sums in cache.
pub fn gains_in_sum(left: &Layout, right: &Layout) -> bool {
    sizes(left, right).is_some_and(|sizes @ [rows, columns, _]| {
        config().precision == Precision::Exact
            && rows / LEAST_SIDE >= threads::count_for(Method::one_block::<f32>().cost(sizes))
            && columns <= block_len() / LEAST_SIDE
    })
}

/// The elements in a block of rows.
fn block_len() -> usize {
    HardwareDNA::get().caches.l2_or_typical() / size_of::<f32>()
}

/// `out = start + left · right + ..` in f32, for one or more shallow `terms`, then the `epilogue`. `out` must be all of
/// its storage, in row-major order. Each product is summed from zero, and then added.
pub fn add_products<'a>(
    start: &AnyView<'a>,
    terms: &[[AnyView<'a>; 2]],
    out: AnyViewMut,
    epilogue: Option<&dyn Epilogue>,
) -> Result<()> {
    let (dtype, (bytes, layout)) = (out.dtype(), out.into_parts());
    let fits = |[left, right]: &[AnyView; 2]| {
        sizes(left.layout(), right.layout()).is_some_and(|sizes| sizes[..2] == *layout.shape())
            && [left.dtype(), right.dtype(), dtype] == [DType::F32; 3]
    };
    start.check(DType::F32, layout.shape())?;
    if terms.is_empty()
        || !terms.iter().all(fits)
        || !layout.is_contiguous()
        || bytes.len() != size_of::<f32>() * layout.len()
    {
        return Err(Error::Invalid(format!("these are not shallow f32 products that fill {layout:?}")));
    }
    let ([rows, columns], method) = (Window::of(&layout).shape, Method::one_block::<f32>());
    let cost = method.cost([rows, columns, terms.iter().map(|[left, _]| left.shape()[1]).sum()]);
    let blocks = layout.len().div_ceil(block_len()).next_multiple_of(threads::count_for(cost)).min(rows / LEAST_SIDE);
    let out = SharedSlice::new(bytemuck::cast_slice_mut::<u8, f32>(bytes));
    threads::run(blocks, cost, &|block| {
        let rows = share_units(rows, HEIGHT, blocks, block);
        // SAFETY: these rows are this task's.
        let sums = unsafe { out.slice_mut(rows.start * columns..rows.end * columns) };
        let operands =
            |[left, right]: &[AnyView<'a>; 2]| [matrix(left).block(rows.clone(), 0..left.shape()[1]), matrix(right)];
        for (index, term) in terms.iter().enumerate() {
            let start =
                if index == 0 { Start::From(matrix(start).block(rows.clone(), 0..columns)) } else { Start::Output };
            let next = terms.get(index + 1).map_or_default(|next| operands(next).map(|operand| operand.ahead()));
            let ([left, right], out) = (operands(term), MatrixMut::row_major(sums, [rows.len(), columns], columns));
            method.multiply(left, right, start, out, Sequel { finished: None, operands: next });
        }
        if let Some(epilogue) = epilogue {
            epilogue.apply(&mut std::iter::once((rows.start * columns, bytemuck::cast_slice_mut(sums))));
        }
    });
    Ok(())
}

fn matrix<'a>(view: &AnyView<'a>) -> Operand<'a, f32> {
    Matrix::new(cast_bytes(view.bytes()), Window::of(view.layout())).into()
}
