//! The accumulator machine, which runs chains of cheap f32 ops.
//!
//! Such ops cost less than the store and the load that would carry a value from one to the next.
//! So half of the registers hold one chunk from instruction to instruction, and the whole chain runs
//! on that chunk before it moves to the next. That spreads the cost of decoding an instruction over enough work.

use super::{BinaryOp, CompareOp, Op, UnaryOp, Value};
use crate::simd::{F32s, Kernel, Mask, Tier, dispatch, prefetch};

/// The elements in a chunk on the widest tier.
pub(super) const CHUNK: usize = 256;
/// The elements in a cache line.
const LINE: usize = 16;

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
    /// `x = if x <= 0 { 0 } else { a }`
    Gate,
    /// `x = if a <= 0 { 0 } else { x }`
    GateBy,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    /// `x = if x != 0 { a } else { b }`
    Select,
    /// Asks for this half of a later chunk of `a`, whose elements have this size.
    Fetch {
        half: u8,
        size: u8,
    },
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
            Op::Binary(BinaryOp::Gate) if swapped => Self::GateBy,
            Op::Binary(BinaryOp::Gate) => Self::Gate,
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

/// A `match` that gives `$update!` the formula of each arithmetic code, and has the arms `$others` too.
macro_rules! match_formula {
    ($code:expr, $update:ident, { $($others:tt)* }) => {
        match $code {
            Code::Neg => $update!(|x| -x),
            Code::Abs => $update!(|x| x.abs()),
            Code::Sqrt => $update!(|x| x.sqrt()),
            Code::Square => $update!(|x| x * x),
            Code::Double => $update!(|x| x + x),
            Code::Add => $update!(|x, a| x + a),
            Code::Sub => $update!(|x, a| x - a),
            Code::SubFrom => $update!(|x, a| a - x),
            Code::Mul => $update!(|x, a| x * a),
            Code::Div => $update!(|x, a| x / a),
            Code::DivInto => $update!(|x, a| a / x),
            Code::Min => $update!(|x, a| x.minimum(a)),
            Code::Max => $update!(|x, a| x.maximum(a)),
            Code::Gate => $update!(|x, a| gate(x, a)),
            Code::GateBy => $update!(|x, a| gate(a, x)),
            Code::Equal => $update!(|x, a| truth(x.equal(a))),
            Code::NotEqual => $update!(|x, a| F32s::splat(x.0, 1.0) - truth(x.equal(a))),
            Code::Less => $update!(|x, a| truth(x.less(a))),
            Code::LessEqual => $update!(|x, a| truth(x.less_equal(a))),
            Code::Greater => $update!(|x, a| truth(a.less(x))),
            Code::GreaterEqual => $update!(|x, a| truth(a.less_equal(x))),
            $($others)*
        }
    };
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
    /// How many positions ahead to fetch.
    ahead: usize,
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
        let zero = F32s::splat(self.simd, 0.0);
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
                match_formula!(instruction.code, update, {
                    Code::Load => update!(|_, a| a),
                    Code::Select => {
                        let other = *slots.get_unchecked(instruction.b.index());
                        for (vector, x) in accumulator.iter_mut().enumerate() {
                            *x = x.equal(zero).select(self.load(other, vector), self.load(slot, vector));
                        }
                    }
                    Code::Fetch { half, size } => {
                        let len = N * S::F32_LANES / 2;
                        let first = (self.position + self.ahead + usize::from(half) * len) * usize::from(size);
                        (0..len.div_ceil(LINE)).for_each(|line| prefetch(slot.start.wrapping_add(first + 64 * line)));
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
                });
            }
        }
    }
}

#[inline(always)]
fn truth<S: Tier>(mask: Mask<S>) -> F32s<S> {
    mask.select(F32s::splat(mask.0, 1.0), F32s::splat(mask.0, 0.0))
}

#[inline(always)]
fn gate<S: Tier>(x: F32s<S>, value: F32s<S>) -> F32s<S> {
    let zero = F32s::splat(x.0, 0.0);
    x.less_equal(zero).select(zero, value)
}

/// An operand of a [`Single`] op.
#[derive(Clone, Copy)]
pub(super) enum Side<'a> {
    Constant(f32),
    Elements(&'a [f32]),
    Output,
}

/// One arithmetic instruction on whole slices, which is too short a program to be worth decoding for each chunk.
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
        let whole = len - len % S::F32_LANES;
        let at = |position, len| Cursor::<S, 1> { simd, position, len, ahead: 0 };
        macro_rules! update {
            (|$x:ident| $formula:expr) => {
                update!(|$x, _| $formula)
            };
            (|$x:ident, $a:pat_param| $formula:expr) => {{
                // SAFETY: each slot has `len` elements or one vector, only `out` is written, and the cursor knows
                // where they end.
                let step = std::convert::identity(#[inline(always)] |cursor: Cursor<S, 1>| unsafe {
                    let ($x, $a) = (cursor.load(slots[0], 0), cursor.load(slots[1], 0));
                    cursor.store(out, 0, $formula);
                });
                for vector in 0..whole / S::F32_LANES {
                    step(at(vector * S::F32_LANES, S::F32_LANES));
                }
                if whole < len {
                    step(at(whole, len - whole));
                }
            }};
        }
        match_formula!(self.code, update, { other => unreachable!("{other:?} is no arithmetic") })
    }
}

/// The positions that one call of the machine covers.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub len: usize,
    /// The positions in a block, after which each of `strides` moves its slot on by so many bytes.
    pub block: usize,
    pub strides: &'a [(Value, usize)],
    /// How many positions ahead to fetch.
    pub ahead: usize,
    /// Where fetching stops, because what follows is likely to be another thread's.
    pub reach: usize,
}

impl Span<'_> {
    /// One block, with nothing to fetch.
    #[inline]
    pub fn of(len: usize) -> Self {
        Self { len, block: len, strides: &[], ahead: 0, reach: 0 }
    }
}

/// Made only by [`run`].
struct Run<'a> {
    instructions: &'a [Instruction],
    slots: &'a mut [Slot],
    span: &'a Span<'a>,
}

impl Run<'_> {
    /// Runs chunks of `N` vectors from `position` on while they fit in a block of `len`, or for single vectors to
    /// its end. Returns where they stop.
    #[inline(always)]
    fn chunks<S: Tier, const N: usize>(&self, simd: S, mut position: usize, [len, ahead]: [usize; 2]) -> usize {
        while position + if N == 1 { 1 } else { N * S::F32_LANES } <= len {
            let cursor = Cursor::<S, N> { simd, position, len: len - position, ahead };
            // SAFETY: the caller of `run` vouches for the slots, and the cursor knows where the block ends.
            unsafe { cursor.execute(self.instructions, self.slots) };
            position += N * S::F32_LANES;
        }
        position
    }
}

impl Kernel for Run<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        let (Span { len, block, strides, ahead, reach }, mut end) = (*self.span, 0);
        loop {
            let len_now = block.min(len - end);
            end += len_now;
            let block = [len_now, if end + ahead <= reach { ahead } else { 0 }];
            let position = if const { S::REGISTER_COUNT >= 32 } { self.chunks::<S, 16>(simd, 0, block) } else { 0 };
            let position = self.chunks::<S, 8>(simd, position, block);
            let position = self.chunks::<S, 4>(simd, position, block);
            self.chunks::<S, 1>(simd, position, block);
            if end == len {
                return;
            }
            advance(self.slots, strides);
        }
    }
}

/// Moves slots on to the next block.
#[inline(always)]
pub(super) fn advance(slots: &mut [Slot], strides: &[(Value, usize)]) {
    for &(value, bytes) in strides {
        slots[value.index()].start = slots[value.index()].start.wrapping_add(bytes);
    }
}

/// Runs `instructions` over `span`, and leaves the slots at its last block.
///
/// # Safety
/// In each block, every operand needs a slot of aligned f32: the whole block if it advances, and up to
/// [`CHUNK`] if not. The slots that are stored to must be writable, and no other thread may use them.
#[inline]
pub(super) unsafe fn run(instructions: &[Instruction], slots: &mut [Slot], span: &Span) {
    dispatch(Run { instructions, slots, span });
}
