//! Whole runs of the machine that are compiled as plain loops.
//!
//! The machine finds its operands anew for every chunk, and one chunk fills the core's window, so the next cannot
//! overlap it. A listed run keeps its addresses in registers, and takes one cache line at a time through the same
//! instructions. That changes no bit, and on Zen 3 saves a third of the time on data in cache. Each stream then has a
//! load of its own, which the hardware's prefetchers follow.

use super::chain::place_in;
use super::code::Code;
use super::machine::{CHUNK, Cursor, Instruction, Slot};
use crate::simd::{F32s, Kernel, Tier, outline};

/// The elements in a cache line.
const LINE: usize = crate::simd::LINE / size_of::<f32>();

/// The number of a listed run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Straight(u8);

impl Straight {
    /// The listed run that consists of `instructions`, without their `End`.
    pub fn of(instructions: &[Instruction]) -> Option<Self> {
        let codes = || instructions.iter().map(|instruction| &instruction.code);
        RUNS.iter().position(|run| run.len() == instructions.len() && codes().eq(*run)).map(|number| Self(number as u8))
    }
}

/// The loop for the listed run `NUMBER`, over `len` positions that are whole lines.
struct Lines<'a, const NUMBER: u8> {
    instructions: &'a [Instruction],
    slots: &'a [Slot],
    len: usize,
}

/// One line's way through the instructions of a listed run.
trait Body {
    /// # Safety
    /// The instructions must be the run's, and their operands must have slots that cover the lines.
    unsafe fn repeat<S: Tier, const N: usize>(&self, simd: S, first: usize, count: usize);
}

impl<const NUMBER: u8> Kernel for Lines<'_, NUMBER>
where
    Self: Body,
{
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        // A constant or a temporary has only one chunk.
        for first in (0..self.len).step_by(CHUNK) {
            let count = CHUNK.min(self.len - first) / LINE;
            // SAFETY: only `Straight::run` makes this, whose caller has promised as much.
            unsafe {
                if const { S::F32_LANES == LINE } {
                    self.repeat::<S, 1>(simd, first, count);
                } else if const { S::F32_LANES == LINE / 2 } {
                    self.repeat::<S, 2>(simd, first, count);
                } else {
                    assert_eq!(S::F32_LANES, LINE / 4);
                    self.repeat::<S, 4>(simd, first, count);
                }
            }
        }
    }
}

macro_rules! runs {
    ($([$($code:ident)*])*) => {
        const RUNS: &[&[Code]] = &[$(&[$(Code::$code),*]),*];

        $(impl Body for Lines<'_, { place_in(RUNS, &[$(Code::$code),*]) }> {
            #[inline(always)]
            unsafe fn repeat<S: Tier, const N: usize>(&self, simd: S, first: usize, count: usize) {
                let (mut instructions, mut accumulator) = (self.instructions.iter(), [F32s::splat(simd, 0.0); N]);
                // SAFETY: the caller's promise. The code in each pair only drives the macro's repetition.
                unsafe {
                    let operands = [$((Code::$code, operands(instructions.next().unwrap_unchecked(), self.slots, first))),*];
                    for line in 0..count {
                        let (cursor, mut next) = (Cursor::<S, N>::at(simd, line * LINE, LINE), operands.iter());
                        $(cursor.step(Code::$code, next.next().unwrap_unchecked().1, &mut accumulator);)*
                    }
                }
            }
        })*

        impl Straight {
            /// Runs the whole lines among `len` positions, and returns where they end.
            ///
            /// # Safety
            /// The instructions must start with this run, and the slots be as [`run`](super::machine::run) asks.
            #[inline(always)]
            pub unsafe fn run<S: Tier>(self, simd: S, instructions: &[Instruction], slots: &[Slot], len: usize) -> usize {
                let len = len / LINE * LINE;
                match self.0 {
                    $(number if number == const { place_in(RUNS, &[$(Code::$code),*]) } => {
                        outline(simd, Lines::<{ place_in(RUNS, &[$(Code::$code),*]) }> { instructions, slots, len });
                    })*
                    _ => unreachable!("only listed runs have numbers"),
                }
                len
            }
        }
    };
}

/// The slots of an instruction's operands, for the chunk at `position`.
///
/// # Safety
/// Both must have one.
#[inline(always)]
unsafe fn operands(instruction: &Instruction, slots: &[Slot], position: usize) -> [Slot; 2] {
    // SAFETY: the caller's promise.
    unsafe {
        [
            slots.get_unchecked(instruction.a.index()).at(position),
            slots.get_unchecked(instruction.b.index()).at(position),
        ]
    }
}

runs! {
    // Short ones.
    [Load Add Store] [Load Sub Store] [Load Mul Store] [Load Div Store] [Load Neg Store] [Load Rectify Store]
    [Load Gate Store] [Load AddProduct Store] [Load Add Add Store] [Load Mul Add Store] [Load Mul Mul Store]
    [Load Mul Mul Mul Store] [Load Accumulate] [Load Mul Accumulate] [Load Square Accumulate]
    // Normalized values, with a rectifier or a shortcut.
    [Load Sub Store Square Store] [Load Sub Square Accumulate] [Load Div Mul Add Store] [Load Sub Div Mul Add Store]
    [Load Sub Div Mul Add Rectify Store] [Load Sub Div Mul Add Rectify Add Store]
    [Load Sub Div Mul Add Add Rectify Store] [Load Sub Div Mul Add Add Store Rectify Store]
    [Load Sub Div Mul Add Store Load Sub Div Mul Add Add Store Rectify Store]
    // The sums in their gradients.
    [Load Sub Div Mul Accumulate Load Accumulate] [Load Sub Mul Mul Accumulate Load Accumulate]
    [Load Add GateBy Accumulate Store Load Sub Mul Mul Accumulate]
    [Load Sub Store Div Mul Add Gate Accumulate Store Mul Mul Accumulate]
    [Load Sub Store Div Mul Add Store Load Add GateBy Accumulate Store Mul Mul Accumulate]
    // The gradients of a quotient, of a variance and of a logistic curve.
    [Load Neg Div Mul Store] [Load Mul Store Load Neg Div Mul Store] [Load Mul Store Load Sub Store Neg Div Mul Store]
    [Load Sub Mul Double AddProduct Add Store] [Load Mul Store Load Sub Mul Double AddProduct Add Store]
    [Load Mul Store Load Mul Add Add Store Neg Store] [Load Mul Store Load Mul Add Add Add Store]
    [Load Neg Add Mul Store Load Mul Store Mul Store Load Mul AddProduct Store]
    // Masks and dropout.
    [Load Div Store Load Select Store] [Load AddProduct Mul Mul Store] [Load AddProduct Mul Store Load Select Mul Store]
    [Load Less Store Mul Mul Store] [Load Less Store Mul Mul Add Store] [Load Mul Store Load Less Select Store]
    // Steps with two moments, and a decay of the weights or none.
    [Load Mul AddProduct Store Div Store Load Square Mul AddProduct Store Div Sqrt Add DivInto Mul SubFromProduct Store]
    [Load Mul Store Mul AddProduct Store Mul Store Load Square Mul AddProduct Store Sqrt Add DivInto Mul SubFrom Store]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block::Value;
    use crate::block::machine::{self, Span};

    /// The bits of every operand after a run. As in a program, some are only one chunk: a constant, and the first value
    /// that is stored for the run's own use. What lies past such a chunk is NaN.
    fn outcome(codes: &[Code], len: usize, is_straight: bool) -> Vec<u32> {
        let (constant, temporary, count) = (Value(0), Value(1), 2 * codes.len() + 2);
        let first_store = codes[..codes.len() - 1].iter().position(|&code| code == Code::Store);
        let operand = |at: usize| match codes[at] {
            _ if first_store.is_some_and(|store| at == store || at > store && codes[at] == Code::Mul) => temporary,
            Code::Add | Code::Div => constant,
            _ => Value(2 * at as u32 + 2),
        };
        let instruction = |(at, &code)| Instruction::new(code, operand(at), Value(2 * at as u32 + 3));
        let mut instructions: Vec<_> = codes.iter().enumerate().map(instruction).collect();
        instructions[0].straight = is_straight.then(|| Straight::of(&instructions).expect("it is listed"));
        instructions.push(Instruction::new(Code::End, Value(0), Value(0)));

        let value = |at: usize| match at / len {
            0 | 1 if at % len >= CHUNK => f32::NAN,
            0 | 1 => 1.5,
            _ => (at * at % 23) as f32 / 3.0 - 2.5,
        };
        let mut values: Vec<f32> = (0..count * len).map(value).collect();
        let slot = |(index, block): (usize, &mut [f32])| Slot {
            start: block.as_mut_ptr().cast(),
            advance: if index < 2 { 0 } else { !0 },
        };
        let mut slots: Vec<_> = values.chunks_mut(len).enumerate().map(slot).collect();
        let span = Span { len, block: len, strides: &[], streams: &[], ahead: 0, reach: 0 };
        // SAFETY: every operand has a block of its own.
        unsafe { machine::run(&instructions, &mut slots, &span) };
        // What the temporary is left with depends on the length of a chunk.
        values[len..][..len.min(CHUNK)].fill(0.0);
        values.into_iter().map(|value| if value.is_nan() { u32::MAX } else { value.to_bits() }).collect()
    }

    #[test]
    fn a_straight_run_gives_the_bits_of_its_instructions() {
        for codes in RUNS {
            for len in [5, LINE, CHUNK - 1, 2 * CHUNK + 43] {
                assert!(outcome(codes, len, true) == outcome(codes, len, false), "{codes:?} over {len}");
            }
        }
    }
}
