//! The accumulator machine, which runs chains of cheap f32 ops.
//!
//! Such ops cost less than the store and the load that would carry a value from one to the next.
//! So half of the registers hold one chunk from instruction to instruction, and the whole chain runs
//! on that chunk before it moves to the next. That spreads the cost of decoding an instruction over enough work.

use super::Value;
use super::code::{Code, gate, match_formula, truth};
use crate::simd::{F32s, Kernel, Tier, dispatch, prefetch};

/// The elements in a chunk on the widest tier.
pub(super) const CHUNK: usize = 256;
/// The elements in a cache line.
const LINE: usize = 16;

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
pub(super) struct Cursor<S, const N: usize> {
    simd: S,
    position: usize,
    len: usize,
    /// How many positions ahead to fetch.
    ahead: usize,
}

impl<S: Tier, const N: usize> Cursor<S, N> {
    /// A cursor that fetches nothing.
    #[inline(always)]
    pub fn at(simd: S, position: usize, len: usize) -> Self {
        Self { simd, position, len, ahead: 0 }
    }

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
    pub unsafe fn load(self, slot: Slot, vector: usize) -> F32s<S> {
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
    pub unsafe fn store(self, slot: Slot, vector: usize, value: F32s<S>) {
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
    unsafe fn execute(self, instructions: &[Instruction], slots: &[Slot], accumulator: &mut [F32s<S>; N]) {
        let zero = F32s::splat(self.simd, 0.0);
        let mut next = instructions.as_ptr();
        loop {
            // SAFETY: the last instruction is an end, and the caller gives every operand a slot that covers this position.
            unsafe {
                let instruction = &*next;
                next = next.add(1);
                let slot = *slots.get_unchecked(instruction.a.index());
                macro_rules! update {
                    (|$x:ident, $a:ident, $b:ident| $formula:expr) => {{
                        let other = *slots.get_unchecked(instruction.b.index());
                        for vector in 0..N {
                            let ($x, $a, $b) = (accumulator[vector], self.load(slot, vector), self.load(other, vector));
                            accumulator[vector] = $formula;
                        }
                    }};
                    (|$x:pat_param, $a:pat_param| $formula:expr) => {
                        for vector in 0..N {
                            let ($x, $a) = (accumulator[vector], self.load(slot, vector));
                            accumulator[vector] = $formula;
                        }
                    };
                    (|$x:ident| $formula:expr) => {
                        for $x in &mut *accumulator {
                            *$x = {
                                let $x = *$x;
                                $formula
                            };
                        }
                    };
                }
                match_formula!(instruction.code, update, {
                    Code::End => return,
                    Code::Load => update!(|_, a| a),
                    Code::Select => update!(|x, a, b| x.equal(zero).select(b, a)),
                    Code::AddProduct => update!(|x, a, b| x + a * b),
                    Code::SubProduct => update!(|x, a, b| x - a * b),
                    Code::SubFromProduct => update!(|x, a, b| a * b - x),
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
        let mut accumulator = [F32s::splat(simd, 0.0); N];
        while position + if N == 1 { 1 } else { N * S::F32_LANES } <= len {
            let cursor = Cursor::<S, N> { simd, position, len: len - position, ahead };
            // SAFETY: the caller of `run` vouches for the slots, and the cursor knows where the block ends.
            unsafe { cursor.execute(self.instructions, self.slots, &mut accumulator) };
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
    assert!(instructions.last().is_some_and(|last| last.code == Code::End));
    dispatch(Run { instructions, slots, span });
}
