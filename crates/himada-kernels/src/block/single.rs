//! One of the machine's formulas on whole slices: too short a program to be worth decoding for each chunk.

use super::code::{Code, gate, match_formula, truth};
use super::machine::{Cursor, Slot};
use crate::simd::{F32s, Kernel, Tier};

/// An operand of a [`Single`] op.
#[derive(Clone, Copy)]
pub(super) enum Side<'a> {
    Constant(f32),
    Elements(&'a [f32]),
    Output,
}

pub(super) struct Single<'a> {
    pub code: Code,
    /// The accumulator, and the operand if there is one.
    pub sides: [Side<'a>; 2],
    pub out: &'a mut [f32],
}

// By reference, as copying it just after it was written would stall.
impl Kernel for &mut Single<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        let (len, out) = (self.out.len(), Slot { start: self.out.as_mut_ptr().cast(), advance: !0 });
        let (mut constants, mut slots) = ([simd.splat_f32s(0.0); 2], [out; 2]);
        for ((side, constant), slot) in self.sides.iter().zip(&mut constants).zip(&mut slots) {
            match *side {
                Side::Constant(value) => {
                    *constant = simd.splat_f32s(value);
                    *slot = Slot { start: std::ptr::from_mut(constant).cast(), advance: 0 };
                }
                Side::Elements(elements) => slot.start = elements[..len].as_ptr().cast_mut().cast(),
                Side::Output => {}
            }
        }
        macro_rules! update {
            (|$x:ident| $formula:expr) => {
                update!(|$x, _| $formula)
            };
            (|$x:ident, $a:pat_param| $formula:expr) => {
                // SAFETY: each slot has `len` elements or one vector, and only `out` is written.
                unsafe {
                    each(
                        simd,
                        len,
                        slots,
                        out,
                        #[inline(always)]
                        |$x, $a| $formula,
                    )
                }
            };
        }
        match_formula!(self.code, update, { other => unreachable!("{other:?} is no arithmetic") })
    }
}

/// Stores `formula` of `len` elements of the two `slots` to `out`.
///
/// # Safety
/// As for [`machine::run`](super::machine::run).
#[inline(always)]
unsafe fn each<S: Tier>(
    simd: S,
    len: usize,
    slots: [Slot; 2],
    out: Slot,
    formula: impl Fn(F32s<S>, F32s<S>) -> F32s<S>,
) {
    let (lanes, whole) = (S::F32_LANES, len / S::F32_LANES);
    // SAFETY: the caller's promise, and each cursor knows how many elements are left.
    unsafe {
        for vector in 0..whole {
            let cursor = Cursor::<S, 1>::at(simd, vector * lanes, lanes);
            cursor.store(out, 0, formula(cursor.load(slots[0], 0), cursor.load(slots[1], 0)));
        }
        if whole * lanes < len {
            let cursor = Cursor::<S, 1>::at(simd, whole * lanes, len % lanes);
            cursor.store(out, 0, formula(cursor.load(slots[0], 0), cursor.load(slots[1], 0)));
        }
    }
}
