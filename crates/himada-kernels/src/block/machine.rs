//! The accumulator machine, which runs chains of cheap f32 ops.
//!
//! Such ops cost less than the store and the load that would carry a value from one to the next.
//! So eight vectors stay in registers from instruction to instruction, and the whole chain runs on
//! one such chunk before it moves to the next. Eight leaves AVX2 registers for operands, and
//! spreads the cost of decoding an instruction over enough work.

use super::{BinaryOp, CompareOp, Op, UnaryOp, Value};
use crate::simd::{F32s, Kernel, Mask, Tier, dispatch};

const VECTORS: usize = 8;
/// The elements in a chunk on the widest tier.
pub(super) const CHUNK: usize = VECTORS * 16;

/// What an instruction does to the accumulator `x`, with the operands `a` and `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Code {
    /// `x = a`
    Load,
    /// `a = x`
    Store,
    /// `a += x`
    Accumulate,
    /// `a -= x`
    Deduct,
    Neg,
    Abs,
    Sqrt,
    Square,
    Double,
    Add,
    Sub,
    /// `x = a - x`
    SubFrom,
    Mul,
    Div,
    /// `x = a / x`
    DivInto,
    Min,
    Max,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    /// `x = if x != 0 { a } else { b }`
    Select,
}

impl Code {
    /// The instruction for `op`, if there is one. `swapped` puts the accumulator on the right of a binary op.
    #[inline]
    pub(super) fn of(op: Op, swapped: bool) -> Option<Self> {
        Some(match op {
            Op::Unary(UnaryOp::Neg) => Self::Neg,
            Op::Unary(UnaryOp::Abs) => Self::Abs,
            Op::Unary(UnaryOp::Sqrt) => Self::Sqrt,
            Op::Binary(BinaryOp::Add) => Self::Add,
            Op::Binary(BinaryOp::Sub) if swapped => Self::SubFrom,
            Op::Binary(BinaryOp::Sub) => Self::Sub,
            Op::Binary(BinaryOp::Mul) => Self::Mul,
            Op::Binary(BinaryOp::Div) if swapped => Self::DivInto,
            Op::Binary(BinaryOp::Div) => Self::Div,
            Op::Binary(BinaryOp::Min) => Self::Min,
            Op::Binary(BinaryOp::Max) => Self::Max,
            Op::Compare(op) => match if swapped { op.mirrored() } else { op } {
                CompareOp::Equal => Self::Equal,
                CompareOp::NotEqual => Self::NotEqual,
                CompareOp::Less => Self::Less,
                CompareOp::LessEqual => Self::LessEqual,
                CompareOp::Greater => Self::Greater,
                CompareOp::GreaterEqual => Self::GreaterEqual,
            },
            Op::Select => Self::Select,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub code: Code,
    pub a: Value,
    pub b: Value,
}

/// Where a value's current block lies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub start: *mut u8,
    /// All ones for a whole block. Zero for one chunk that serves every position: a constant or a temporary.
    pub advance: usize,
}

/// `N` vectors at one position of the block, of which only `len` elements exist.
#[derive(Clone, Copy)]
struct Cursor<S, const N: usize> {
    simd: S,
    position: usize,
    len: usize,
}

impl<S: Tier, const N: usize> Cursor<S, N> {
    #[inline(always)]
    fn is_partial(self) -> bool {
        N == 1 && self.len < S::F32_LANES
    }

    #[inline(always)]
    fn address(self, slot: Slot) -> *mut f32 {
        slot.start.cast::<f32>().wrapping_add(self.position & slot.advance)
    }

    /// # Safety
    /// `slot` must be readable at this position.
    #[inline(always)]
    unsafe fn load(self, slot: Slot, vector: usize) -> F32s<S> {
        let address = self.address(slot);
        // SAFETY: only the `len` elements that exist are read.
        F32s(self.simd, unsafe {
            if self.is_partial() {
                self.simd.partial_load_f32s(std::slice::from_raw_parts(address, self.len))
            } else {
                address.cast::<S::f32s>().add(vector).read_unaligned()
            }
        })
    }

    /// # Safety
    /// `slot` must be writable at this position.
    #[inline(always)]
    unsafe fn store(self, slot: Slot, vector: usize, value: F32s<S>) {
        let address = self.address(slot);
        // SAFETY: only the `len` elements that exist are written.
        unsafe {
            if self.is_partial() {
                self.simd.partial_store_f32s(std::slice::from_raw_parts_mut(address, self.len), value.1);
            } else {
                address.cast::<S::f32s>().add(vector).write_unaligned(value.1);
            }
        }
    }

    /// # Safety
    /// As for [`run`].
    #[inline(always)]
    unsafe fn execute(self, instructions: &[Instruction], slots: &[Slot]) {
        let (zero, one) = (F32s::splat(self.simd, 0.0), F32s::splat(self.simd, 1.0));
        let mut accumulator = [zero; N];
        for instruction in instructions {
            // SAFETY: the caller gives every operand a slot that covers this position.
            unsafe {
                let slot = *slots.get_unchecked(instruction.a.index());
                macro_rules! update {
                    (|$x:pat_param, $a:pat_param| $formula:expr) => {
                        for vector in 0..N {
                            let ($x, $a) = (accumulator[vector], self.load(slot, vector));
                            accumulator[vector] = $formula;
                        }
                    };
                    (|$x:ident| $formula:expr) => {
                        for $x in &mut accumulator {
                            *$x = {
                                let $x = *$x;
                                $formula
                            };
                        }
                    };
                }
                match instruction.code {
                    Code::Load => update!(|_, a| a),
                    Code::Neg => update!(|x| -x),
                    Code::Abs => update!(|x| x.abs()),
                    Code::Sqrt => update!(|x| x.sqrt()),
                    Code::Square => update!(|x| x * x),
                    Code::Double => update!(|x| x + x),
                    Code::Add => update!(|x, a| x + a),
                    Code::Sub => update!(|x, a| x - a),
                    Code::SubFrom => update!(|x, a| a - x),
                    Code::Mul => update!(|x, a| x * a),
                    Code::Div => update!(|x, a| x / a),
                    Code::DivInto => update!(|x, a| a / x),
                    Code::Min => update!(|x, a| minimum(x, a)),
                    Code::Max => update!(|x, a| maximum(x, a)),
                    Code::Equal => update!(|x, a| truth(x.equal(a))),
                    Code::NotEqual => update!(|x, a| one - truth(x.equal(a))),
                    Code::Less => update!(|x, a| truth(x.less(a))),
                    Code::LessEqual => update!(|x, a| truth(x.less_equal(a))),
                    Code::Greater => update!(|x, a| truth(a.less(x))),
                    Code::GreaterEqual => update!(|x, a| truth(a.less_equal(x))),
                    Code::Select => {
                        let other = *slots.get_unchecked(instruction.b.index());
                        for (vector, x) in accumulator.iter_mut().enumerate() {
                            *x = x.equal(zero).select(self.load(other, vector), self.load(slot, vector));
                        }
                    }
                    Code::Accumulate => {
                        for (vector, &x) in accumulator.iter().enumerate() {
                            self.store(slot, vector, x + self.load(slot, vector));
                        }
                    }
                    Code::Deduct => {
                        for (vector, &x) in accumulator.iter().enumerate() {
                            self.store(slot, vector, self.load(slot, vector) - x);
                        }
                    }
                    Code::Store => {
                        for (vector, &x) in accumulator.iter().enumerate() {
                            self.store(slot, vector, x);
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn truth<S: Tier>(mask: Mask<S>) -> F32s<S> {
    mask.select(F32s::splat(mask.0, 1.0), F32s::splat(mask.0, 0.0))
}

/// IEEE 754's `minimum`, the same bits in either order. The two picks differ only for a NaN or
/// for zeros of both signs, and joining their bits then gives NaN or -0.
#[inline(always)]
fn minimum<S: Tier>(a: F32s<S>, b: F32s<S>) -> F32s<S> {
    (a.less(b).select(a, b).to_bits() | b.less(a).select(b, a).to_bits()).to_float()
}

#[inline(always)]
fn maximum<S: Tier>(a: F32s<S>, b: F32s<S>) -> F32s<S> {
    -minimum(-a, -b)
}

struct Run<'a> {
    instructions: &'a [Instruction],
    slots: &'a [Slot],
    len: usize,
}

impl Kernel for Run<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        let Self { instructions, slots, len } = self;
        let mut position = 0;
        while position + VECTORS * S::F32_LANES <= len {
            // SAFETY: only `run` makes this kernel, and the chunk lies inside the block.
            unsafe { Cursor::<S, VECTORS> { simd, position, len: len - position }.execute(instructions, slots) };
            position += VECTORS * S::F32_LANES;
        }
        if position + VECTORS / 2 * S::F32_LANES <= len {
            // SAFETY: as above.
            unsafe {
                Cursor::<S, { VECTORS / 2 }> { simd, position, len: len - position }.execute(instructions, slots)
            };
            position += VECTORS / 2 * S::F32_LANES;
        }
        while position < len {
            // SAFETY: as above; the cursor knows where the block ends.
            unsafe { Cursor::<S, 1> { simd, position, len: len - position }.execute(instructions, slots) };
            position += S::F32_LANES;
        }
    }
}

/// Runs `instructions` over a block of `len` elements.
///
/// # Safety
/// Every operand needs a slot of aligned f32: `len` of them if it advances, and [`CHUNK`] if not.
/// The slots that are stored to must be writable, and no other thread may use them.
pub(super) unsafe fn run(instructions: &[Instruction], slots: &[Slot], len: usize) {
    dispatch(Run { instructions, slots, len });
}
