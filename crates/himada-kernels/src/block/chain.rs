//! The sequences of instructions that the machine runs as one.
//!
//! Decoding an instruction costs more than its arithmetic, so a sequence that is listed here takes one jump, and
//! is straight code from there. That changes no bit. A program that is written from other pieces than these
//! only takes more jumps.

use std::sync::LazyLock;

use super::code::Code;
use super::machine::Instruction;

/// Gives `$then!` the chains: first each code alone, in the order of their declaration, and then the longer ones.
macro_rules! with_chains {
    ($then:ident) => {
        $then! {
            [Load] [Store] [Accumulate] [Deduct] [Neg] [Abs] [Sqrt] [Square] [Double] [Rectify] [Add] [Sub] [SubFrom]
            [Mul] [Div] [DivInto] [Min] [Max] [Gate] [GateBy] [Equal] [NotEqual] [Less] [LessEqual] [Greater]
            [GreaterEqual] [Select] [AddProduct] [SubProduct] [SubFromProduct] [End]
            // An op with the load before it, the store after it, or both.
            [Load Add] [Load Sub] [Load Mul] [Load Div] [Load Neg] [Load Square] [Load Gate] [Load Select]
            [Load AddProduct] [Load Accumulate]
            [Add Store] [Sub Store] [Mul Store] [Div Store] [Neg Store] [Rectify Store] [Gate Store] [GateBy Store]
            [Select Store] [AddProduct Store] [SubFromProduct Store]
            [Load Add Store] [Load Sub Store] [Load Mul Store] [Load Div Store] [Load Neg Store] [Load Less Store]
            [Load Rectify Store] [Load Gate Store] [Load Select Store]
            // Products, and sums of them.
            [Mul Add] [Mul Mul] [Mul Mul Store] [Load Mul Mul Store] [Mul Accumulate] [Mul Mul Accumulate]
            [Load Mul AddProduct Store] [Load Square Mul AddProduct Store] [Load Mul Add Add Store]
            // Centred and normalized values.
            [Load Sub Mul] [Load Sub Mul Mul Accumulate] [Load Div Mul Add Store] [Load Sub Div Mul Add]
            [Load Sub Store Div Mul Add] [Load Sub Store Square Store] [Div Sqrt Add DivInto Mul]
            // The gradients of a quotient, of a square, of a logistic curve and of a rectifier.
            [Load Neg Div Mul Store] [Load Div Mul Accumulate] [Load Sub Mul Double AddProduct Add Store]
            [Load Neg Add Mul] [Load Add GateBy Accumulate Store] [Gate Accumulate Store]
        }
    };
}
pub(super) use with_chains;

macro_rules! list {
    ($([$($code:ident)*])*) => { &[$(&[$(Code::$code),*]),*] };
}

const CHAINS: &[&[Code]] = with_chains!(list);

/// The number of the chain that consists of `codes`.
pub(super) const fn number_of(codes: &[Code]) -> u8 {
    place_in(CHAINS, codes)
}

/// Where `codes` stand in a list that has them.
pub(super) const fn place_in(list: &[&[Code]], codes: &[Code]) -> u8 {
    let (mut number, mut index) = (0, 0);
    while index < codes.len() {
        if list[number].len() == codes.len() && list[number][index] as u8 == codes[index] as u8 {
            index += 1;
        } else {
            (number, index) = (number + 1, 0);
        }
    }
    number as u8
}

/// The chains as a tree of their prefixes, whose root is the first branch.
static BRANCHES: LazyLock<Vec<Branch>> = LazyLock::new(|| {
    let mut branches = vec![Branch::default()];
    for (number, codes) in (0..).zip(CHAINS) {
        let mut at = 0;
        for &code in *codes {
            if branches[at].next[code as usize] == 0 {
                branches[at].next[code as usize] = branches.len().try_into().expect("there are few prefixes");
                branches.push(Branch::default());
            }
            at = branches[at].next[code as usize].into();
        }
        branches[at].chain = Some(number);
    }
    branches
});

#[derive(Default)]
struct Branch {
    /// For each code, the branch of this prefix with it added, or zero.
    next: [u8; Code::End as usize + 1],
    chain: Option<u8>,
}

impl Instruction {
    /// The instructions that run with this one, itself among them.
    pub(super) fn chain_len(&self) -> usize {
        CHAINS[usize::from(self.chain)].len()
    }
}

/// Has each instruction start the longest chain that it can. No chain runs past an end.
pub(super) fn link(instructions: &mut [Instruction]) {
    let (branches, mut first) = (&**BRANCHES, 0);
    while first < instructions.len() {
        let (mut at, mut chain) = (0, instructions[first].chain);
        for instruction in &instructions[first..] {
            at = branches[at].next[instruction.code as usize].into();
            if at == 0 {
                break;
            }
            chain = branches[at].chain.unwrap_or(chain);
        }
        instructions[first].chain = chain;
        first += instructions[first].chain_len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block::Value;
    use crate::block::machine::{self, CHUNK, Slot, Span};

    #[test]
    fn a_code_alone_has_its_own_number() {
        for (number, codes) in CHAINS.iter().enumerate() {
            assert_eq!(usize::from(number_of(codes)), number, "{codes:?} is listed twice");
            assert_eq!(codes.len() == 1 && codes[0] as usize == number, number <= Code::End as usize, "{codes:?}");
        }
    }

    /// The bits of every operand, after `codes` have run between a load and a store with operands of their own.
    fn outcome(codes: &[Code], prepare: fn(&mut [Instruction])) -> Vec<u32> {
        const LEN: usize = 2 * CHUNK + 43;
        let all = [Code::Load, Code::Abs].iter().chain(codes).chain(&[Code::Abs, Code::Store, Code::End]);
        let mut instructions: Vec<_> =
            (0..).zip(all).map(|(at, &code)| Instruction::new(code, Value(2 * at), Value(2 * at + 1))).collect();
        prepare(&mut instructions);
        let mut values: Vec<f32> =
            (0..2 * instructions.len() * LEN).map(|at| (at * at % 23) as f32 / 3.0 - 2.0).collect();
        let mut slots: Vec<_> =
            values.chunks_mut(LEN).map(|block| Slot { start: block.as_mut_ptr().cast(), advance: !0 }).collect();
        let span = Span { len: LEN, block: LEN, strides: &[], streams: &[], ahead: 0, reach: 0 };
        // SAFETY: every operand has a block of its own.
        unsafe { machine::run(&instructions, &mut slots, &span) };
        values.into_iter().map(|value| if value.is_nan() { u32::MAX } else { value.to_bits() }).collect()
    }

    #[test]
    fn a_chain_is_found_and_gives_the_bits_of_its_instructions() {
        for codes in CHAINS.iter().filter(|codes| codes.len() > 1) {
            let mut instructions: Vec<_> =
                codes.iter().map(|&code| Instruction::new(code, Value(0), Value(0))).collect();
            link(&mut instructions);
            assert_eq!(instructions[0].chain_len(), codes.len(), "{codes:?}");
            assert!(outcome(codes, link) == outcome(codes, |_| ()), "{codes:?}");
        }
    }
}
