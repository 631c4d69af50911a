//! Reductions within one block.
//!
//! No element passes through more than a few hundred additions here, and longer reductions combine
//! partial results level by level, so rounding error grows with the logarithm of the length.

use bytemuck::{cast_slice, cast_slice_mut};
use num_traits::Bounded;

use super::loops::{by_kind, over};
use super::{ReduceOp, rows};
use crate::number::Number;
use crate::{DType, Element, Scalar};

/// The largest group that is reduced within one block, where later ops can use the result at once.
/// A few such f32 blocks fit in the level 2 cache with ease.
const LOCAL_GROUP: usize = 8192;
/// Independent running results along a row.
const LANES: usize = 16;
/// Up to this many rows are combined one after another; more are halved first.
const SEQUENTIAL_ROWS: usize = 8;

/// The shape of a reduction: the flat index is `[groups, rows, columns]`, and the rows are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fold {
    /// The size of the kept axes outside the reduced ones.
    pub groups: usize,
    /// The size of the reduced axes.
    pub rows: usize,
    /// The size of the kept axes inside the reduced ones.
    pub columns: usize,
}

impl Fold {
    /// The number of results.
    pub fn results(self) -> usize {
        self.groups * self.columns
    }

    /// Whether a whole group fits in a block, so that the program can go on to use its result.
    pub fn is_local(self) -> bool {
        self.rows * self.columns <= LOCAL_GROUP
    }

    /// The one fold that does what `next` does to the results of `self`, if their rows touch.
    pub fn then(self, next: Fold) -> Option<Fold> {
        let touch = self.groups.is_multiple_of(next.groups) && self.columns.is_multiple_of(next.columns);
        touch.then_some(Fold { rows: self.rows * next.rows, ..next })
    }
}

impl ReduceOp {
    /// The value that changes nothing when it is combined with another.
    pub(super) fn neutral(self, dtype: DType) -> Scalar {
        match self {
            Self::Sum => Scalar::Int(0),
            Self::Prod => Scalar::Int(1),
            Self::Min => by_kind!(dtype, T => float: T::INFINITY.into(), int: <T as Bounded>::max_value().into()),
            Self::Max => {
                by_kind!(dtype, T => float: T::NEG_INFINITY.into(), int: <T as Bounded>::min_value().into())
            }
        }
    }
}

/// What to do with a block.
pub(super) enum Task<'a> {
    /// Combine it, element by element, into the output.
    Accumulate,
    /// Reduce each of its groups, of this shape, into the output. `spare` is as long as the block.
    Fold { rows: usize, columns: usize, spare: &'a mut [u8] },
}

#[inline(always)]
fn accumulate<T: Copy>(out: &mut [T], input: &[T], combine: impl Fn(T, T) -> T) {
    for (out, &input) in out.iter_mut().zip(input) {
        *out = combine(*out, input);
    }
}

#[inline(always)]
fn fold_row<T: Copy>(row: &[T], combine: impl Fn(T, T) -> T + Copy) -> T {
    let (chunks, tail) = row.as_chunks::<LANES>();
    let Some((&(mut lanes), chunks)) = chunks.split_first() else {
        return tail[1..].iter().fold(tail[0], |result, &x| combine(result, x));
    };
    for chunk in chunks {
        accumulate(&mut lanes, chunk, combine);
    }
    for level in (0..LANES.ilog2()).rev() {
        let (low, high) = lanes.split_at_mut(1 << level);
        accumulate(low, high, combine);
    }
    tail.iter().fold(lanes[0], |result, &x| combine(result, x))
}

/// Combines the rows of `group`, each as long as `out`. It sees only bytes, so that one copy serves every type.
fn fold_columns<'a>(out: &mut [u8], mut group: &'a [u8], spare: &'a mut [u8], accumulate: &dyn Fn(&mut [u8], &[u8])) {
    let row = out.len();
    if group.len() > SEQUENTIAL_ROWS * row {
        let (low, high) = group.split_at((group.len() / row).div_ceil(2) * row);
        let mut rest = &mut spare[..low.len()];
        rest.copy_from_slice(low);
        accumulate(rest, high);
        while rest.len() > SEQUENTIAL_ROWS * row {
            let (low, high) = rest.split_at_mut((rest.len() / row).div_ceil(2) * row);
            accumulate(low, high);
            rest = low;
        }
        group = rest;
    }
    out.copy_from_slice(&group[..row]);
    accumulate(out, &group[row..]);
}

fn run<T: Element>(task: Task, out: &mut [u8], input: &[u8], combine: impl Fn(T, T) -> T + Copy) {
    // An input that is longer than the output is several rows, which are taken in turn.
    let accumulate: &dyn Fn(&mut [u8], &[u8]) = &|out, input| {
        over::<T>(
            #[inline(always)]
            || {
                let out = cast_slice_mut(out);
                for row in cast_slice(input).chunks(out.len()) {
                    accumulate(out, row, combine);
                }
            },
        );
    };
    match task {
        Task::Accumulate => accumulate(out, input),
        Task::Fold { rows, columns: 1, .. } => over::<T>(
            #[inline(always)]
            || {
                for (out, row) in cast_slice_mut(out).iter_mut().zip(cast_slice(input).chunks_exact(rows)) {
                    *out = fold_row(row, combine);
                }
            },
        ),
        Task::Fold { rows, columns, spare } => {
            let row = columns * size_of::<T>();
            for (out, group) in out.chunks_exact_mut(row).zip(input.chunks_exact(rows * row)) {
                fold_columns(out, group, spare, accumulate);
            }
        }
    }
}

/// Does `task` with `input`, a block of `dtype`.
pub(super) fn reduce(op: ReduceOp, dtype: DType, task: Task, out: &mut [u8], input: &[u8]) {
    if let Task::Fold { rows: len @ rows::SHORTEST.., columns: 1, .. } = task
        && dtype == DType::F32
        && op != ReduceOp::Prod
    {
        return rows::reduce(op, len, cast_slice(input), cast_slice_mut(out));
    }
    by_kind!(dtype, T => match op {
        ReduceOp::Sum => run(task, out, input, T::plus),
        ReduceOp::Prod => run(task, out, input, T::times),
        ReduceOp::Min => run(task, out, input, T::lesser),
        ReduceOp::Max => run(task, out, input, T::greater),
    });
}
