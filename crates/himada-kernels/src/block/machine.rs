//! The accumulator machine, which runs chains of cheap f32 ops.
//!
//! Such ops cost less than the store and the load that would carry a value from one to the next.
//! So half of the registers hold one chunk from instruction to instruction, and the whole chain runs
//! on that chunk before it moves to the next. That spreads the cost of decoding an instruction over enough work.

use super::Value;
use super::chain::{number_of, with_chains};
use super::code::{Code, gate, match_formula, truth};
use super::straight::Straight;
use crate::simd::{F32s, Kernel, Tier, dispatch, prefetch_run};

/// The elements in a chunk on the widest tier.
pub(super) const CHUNK: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub code: Code,
    /// The number of the [chain](super::chain) that it starts.
    pub chain: u8,
    /// The loop that stands in for the whole run, if there is one and this instruction is its first.
    pub straight: Option<Straight>,
    /// The first and the end of the [streams](Span::streams) of which it first asks for a later chunk.
    pub fetches: [u8; 2],
    pub a: Value,
    pub b: Value,
}

impl Instruction {
    pub fn new(code: Code, a: Value, b: Value) -> Self {
        Self { code, chain: code as u8, straight: None, fetches: [0; 2], a, b }
    }
}

/// Where a value's current block lies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub start: *mut u8,
    /// All ones for a whole block. Zero for one chunk that serves every position: a constant or a temporary.
    pub advance: usize,
}

impl Slot {
    /// The slot of the [`CHUNK`] that starts at `position`.
    #[inline(always)]
    pub fn at(self, position: usize) -> Self {
        Self { start: self.start.wrapping_add((position & self.advance) * size_of::<f32>()), advance: !0 }
    }
}

/// The vectors in the longest chunk of a tier.
const fn full_chunk<S: Tier>() -> usize {
    if S::REGISTER_COUNT >= 32 { 16 } else { 8 }
}

/// The elements in the longest chunk of the configured tier.
pub(super) fn chunk_len() -> usize {
    struct Ask;

    impl Kernel for Ask {
        type Output = usize;

        #[inline(always)]
        fn run<S: Tier>(self, _: S) -> usize {
            full_chunk::<S>() * S::F32_LANES
        }
    }

    dispatch(Ask)
}

/// `N` vectors at one position of the block, of which only `len` elements exist.
#[derive(Clone, Copy)]
pub(super) struct Cursor<S, const N: usize> {
    simd: S,
    position: usize,
    len: usize,
}

impl<S: Tier, const N: usize> Cursor<S, N> {
    #[inline(always)]
    pub fn at(simd: S, position: usize, len: usize) -> Self {
        Self { simd, position, len }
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

    /// Runs one instruction, whose code is a constant wherever this is inlined.
    ///
    /// # Safety
    /// The slots that the code uses must cover this position.
    #[inline(always)]
    pub unsafe fn step(self, code: Code, [first, second]: [Slot; 2], accumulator: &mut [F32s<S>; N]) {
        for (vector, held) in accumulator.iter_mut().enumerate() {
            macro_rules! formula {
                (|$x:pat_param $(, $a:ident $(, $b:ident)?)?| $formula:expr) => {{
                    let $x = *held;
                    $(let $a = self.load(first, vector); $(let $b = self.load(second, vector);)?)?
                    $formula
                }};
            }
            macro_rules! update {
                ($($formula:tt)*) => { *held = formula!($($formula)*) };
            }
            // SAFETY: the caller's promise.
            unsafe {
                match_formula!(code, update, {
                    Code::End => {}
                    Code::Load => update!(|_, a| a),
                    Code::Select => update!(|x, a, b| x.equal(F32s::splat(self.simd, 0.0)).select(b, a)),
                    Code::AddProduct => update!(|x, a, b| x + a * b),
                    Code::SubProduct => update!(|x, a, b| x - a * b),
                    Code::SubFromProduct => update!(|x, a, b| a * b - x),
                    Code::Store => self.store(first, vector, *held),
                    Code::Accumulate => self.store(first, vector, formula!(|x, a| x + a)),
                    Code::Deduct => self.store(first, vector, formula!(|x, a| a - x)),
                });
            }
        }
    }

    /// Runs every instruction on this chunk, and asks for the one that is `ahead`.
    ///
    /// # Safety
    /// As for [`run`].
    #[inline(always)]
    unsafe fn execute(self, Run { instructions, slots, span }: &Run, ahead: usize, accumulator: &mut [F32s<S>; N]) {
        let mut next = instructions.as_ptr();
        // The ends of a block are not worth the code of longer chains.
        let has_chains = const { N == full_chunk::<S>() && !S::IS_SCALAR };
        loop {
            // SAFETY: the last instruction is an end, a chain's instructions are all there, and the caller gives every
            // operand and stream a slot that covers this position.
            unsafe {
                let Instruction { code, chain, fetches: [start, end], .. } = *next;
                for &(stream, size) in span.streams.get_unchecked(start.into()..end.into()) {
                    let first = slots.get_unchecked(stream.index()).start.wrapping_add((self.position + ahead) * size);
                    prefetch_run(first.cast::<f32>(), N * S::F32_LANES);
                }
                let slot_of = |value: Value| *slots.get_unchecked(value.index());
                macro_rules! decode {
                    ($([$($code:ident)*])*) => {
                        match if has_chains { chain } else { code as u8 } {
                            number if number == Code::End as u8 => return,
                            $(number if number == const { number_of(&[$(Code::$code),*]) }
                                && (has_chains || number < Code::End as u8) => {$(
                                self.step(Code::$code, [slot_of((*next).a), slot_of((*next).b)], accumulator);
                                next = next.add(1);
                            )*})*
                            _ => std::hint::unreachable_unchecked(),
                        }
                    };
                }
                with_chains!(decode);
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
    /// The values that are fetched ahead, and the size of their elements.
    pub streams: &'a [(Value, usize)],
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
            let cursor = Cursor::<S, N>::at(simd, position, len - position);
            // SAFETY: the caller of `run` vouches for the slots, and the cursor knows where the block ends.
            unsafe { cursor.execute(self, ahead, &mut accumulator) };
            position += N * S::F32_LANES;
        }
        position
    }
}

impl Kernel for Run<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        let (Span { len, block, strides, ahead, reach, .. }, mut end) = (*self.span, 0);
        loop {
            let len_now = block.min(len - end);
            end += len_now;
            let block = [len_now, if end + ahead <= reach { ahead } else { 0 }];
            let position = match self.instructions[0].straight {
                // SAFETY: it was found for these instructions, and the caller of `run` vouches for the slots.
                Some(straight) if const { !S::IS_SCALAR } => unsafe {
                    straight.run(simd, self.instructions, self.slots, len_now)
                },
                _ if const { full_chunk::<S>() == 16 } => self.chunks::<S, 16>(simd, 0, block),
                _ => 0,
            };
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
