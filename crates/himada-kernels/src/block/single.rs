//! One of the machine's formulas on whole slices: too short a program to be worth decoding for each chunk.

use super::Op;
use super::code::{Code, gate, match_formula, truth};
use super::machine::{Cursor, Slot};
use crate::simd::{F32s, Kernel, Tier, dispatch};

/// The vectors in one turn of the loop, which would otherwise be mostly counting.
const UNROLLED: usize = 4;

/// Where an operand of a [`Formula`] is.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    /// The same value at every position.
    Constant(f32),
    /// In the next of the inputs.
    Input,
    /// In the output, before the result replaces it.
    Output,
}

/// A cheap op on f32, with the places of its one or two operands.
#[derive(Clone, Copy, Debug)]
pub struct Formula {
    code: Code,
    sides: [Side; 2],
}

impl Formula {
    /// The formula for `op`, if it has one. An op of one operand ignores the second side.
    #[inline(always)]
    pub fn new(op: Op, [first, second]: [Side; 2]) -> Option<Self> {
        let code = Code::of(op, false).filter(|&code| code != Code::Select)?;
        Some(Self { code, sides: [first, if op.arity() == 2 { second } else { Side::Output }] })
    }

    /// Fills `out` with the results.
    ///
    /// # Panics
    /// If an input is missing or shorter than `out`, or `out` is not whole, aligned elements.
    #[inline(always)]
    pub fn apply(&self, inputs: &[&[u8]], out: &mut [u8]) {
        dispatch(&mut Single { formula: self, inputs, out: bytemuck::cast_slice_mut(out) });
    }
}

struct Single<'a> {
    formula: &'a Formula,
    inputs: &'a [&'a [u8]],
    out: &'a mut [f32],
}

// By reference, as copying it just after it was written would stall.
impl Kernel for &mut Single<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        let (len, out) = (self.out.len(), Slot { start: self.out.as_mut_ptr().cast(), advance: !0 });
        let (mut constants, mut slots, mut inputs) = ([None; 2], [out; 2], self.inputs.iter());
        for ((side, constant), slot) in self.formula.sides.iter().zip(&mut constants).zip(&mut slots) {
            match *side {
                Side::Constant(value) => {
                    let vectors = constant.insert([simd.splat_f32s(value); UNROLLED]);
                    *slot = Slot { start: vectors.as_mut_ptr().cast(), advance: 0 };
                }
                Side::Input => {
                    let bytes = inputs.next().expect("each side has its input");
                    slot.start = bytemuck::cast_slice::<u8, f32>(bytes)[..len].as_ptr().cast_mut().cast();
                }
                Side::Output => {}
            }
        }
        macro_rules! update {
            (|$x:ident| $formula:expr) => {
                update!(|$x, _| $formula)
            };
            (|$x:ident, $a:pat_param| $formula:expr) => {
                // SAFETY: each slot has `len` elements or the vectors of one turn, and only `out` is written.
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
        match_formula!(self.formula.code, update, { other => unreachable!("{other:?} is no arithmetic") })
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
    let (lanes, mut position) = (S::F32_LANES, 0);
    // SAFETY: the caller's promise, and each cursor knows how many elements are left.
    unsafe {
        while len - position >= UNROLLED * lanes {
            let cursor = Cursor::<S, UNROLLED>::at(simd, position, UNROLLED * lanes);
            for vector in 0..UNROLLED {
                cursor.store(out, vector, formula(cursor.load(slots[0], vector), cursor.load(slots[1], vector)));
            }
            position += UNROLLED * lanes;
        }
        while position < len {
            let cursor = Cursor::<S, 1>::at(simd, position, len - position);
            cursor.store(out, 0, formula(cursor.load(slots[0], 0), cursor.load(slots[1], 0)));
            position += lanes;
        }
    }
}
