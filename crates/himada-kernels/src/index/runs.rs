//! The typed inner loops of gather and scatter, chosen once for each call.

use std::mem::MaybeUninit;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::Update;
use super::picks::{RUN_LEN, Run};
use crate::number::{Number, with_number};
use crate::simd::prefetch_run;
use crate::{DType, Result, with_width};

/// How many rows ahead a loop fetches, as they lie at random places, and the most of each. The hardware follows the rest.
const ROWS_AHEAD: usize = 8;
const FETCHED_BYTES: usize = 256;

/// Moves a run's elements to the first bytes from the second.
///
/// # Safety
/// Every element of the run must be valid on both sides, and those written must be the caller's alone.
pub(super) type Mover = unsafe fn(*mut u8, *const u8, &Run);

/// The loop from the table to the dense side.
pub(super) fn reader(dtype: DType) -> Mover {
    // SAFETY: the contract is that of `Mover`.
    with_width!(dtype, T => |to, from, run| unsafe { update::<T, T, false>(to, from, run, |_, new| new) })
}

/// The loop from the dense side to the table.
pub(super) fn writer(dtype: DType, how: Update) -> Result<Mover> {
    macro_rules! mover {
        ($combine:expr) => {
            // SAFETY: the contract is that of `Mover`.
            |to, from, run| unsafe { update::<T, T, true>(to, from, run, $combine) }
        };
    }
    Ok(match (how, dtype) {
        (Update::Assign, _) => with_width!(dtype, T => mover!(|_, new| new)),
        (Update::Max, _) | (Update::Add, DType::Bool) => with_number!(dtype, T => mover!(T::greater)),
        (Update::Min, _) => with_number!(dtype, T => mover!(T::lesser)),
        (Update::Add, _) => with_number!(dtype, T => mover!(T::plus)),
        (Update::Mul, _) => with_number!(dtype, T => mover!(T::times)),
    })
}

/// The loop that adds f32 values to a table of f64.
// SAFETY: the contract is that of `Mover`.
pub(super) const ADD_WIDENED: Mover =
    |to, from, run| unsafe { update::<f64, f32, true>(to, from, run, |sum, new| sum + f64::from(new)) };

#[inline(always)]
unsafe fn update<T: Copy, U: Copy, const TO_TABLE: bool>(
    to: *mut u8,
    from: *const u8,
    run: &Run,
    combine: impl Fn(T, U) -> T,
) {
    let sides = |dense: isize, table: isize| if TO_TABLE { (table, dense) } else { (dense, table) };
    let (len, steps) = (run.row.size, sides(run.row.strides[0], run.row.strides[1]));
    let (to, from, (start, step)) = (to.cast::<T>(), from.cast::<U>(), run.dense);
    let rows = run.table.iter().enumerate().map(|(row, &table)| sides(start + row as isize * step, table));
    // SAFETY: each arm visits exactly the run's elements, for which the caller vouches.
    unsafe {
        let one = |to_at: isize, from_at: isize| *to.offset(to_at) = combine(*to.offset(to_at), *from.offset(from_at));
        if len == 1 {
            return rows.for_each(|(to_at, from_at)| one(to_at, from_at));
        }
        // Whose a row is cannot be predicted, so this task's are picked without a branch.
        let (mut own, mut count) = ([MaybeUninit::uninit(); RUN_LEN], 0);
        for row in rows {
            own[count].write(row);
            count += usize::from(!TO_TABLE | ((run.owned.start <= row.0) & (row.0 < run.owned.end)));
        }
        let rows = own[..count].assume_init_ref();
        if steps != (1, 1) {
            for &(to_at, from_at) in rows {
                (0..len as isize).for_each(|at| one(to_at + at * steps.0, from_at + at * steps.1));
            }
            return;
        }
        let fetch = |&(to_at, from_at): &(isize, isize)| {
            let len = len.min(FETCHED_BYTES / size_of::<T>());
            prefetch_run(to.wrapping_offset(to_at), len);
            prefetch_run(from.wrapping_offset(from_at), len);
        };
        rows.iter().take(ROWS_AHEAD).for_each(fetch);
        for (row, &(to_at, from_at)) in rows.iter().enumerate() {
            rows.get(row + ROWS_AHEAD).into_iter().for_each(fetch);
            update_row(from_raw_parts_mut(to.offset(to_at), len), from_raw_parts(from.offset(from_at), len), &combine);
        }
    }
}

/// A function of slices, so that the compiler knows that they do not overlap.
#[inline]
fn update_row<T: Copy, U: Copy>(to: &mut [T], from: &[U], combine: impl Fn(T, U) -> T) {
    to.iter_mut().zip(from).for_each(|(old, &new)| *old = combine(*old, new));
}
