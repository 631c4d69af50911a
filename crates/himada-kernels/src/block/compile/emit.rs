//! The machine's instructions for a run of ops, and what its accumulator holds between them.

use super::{Compiled, Step};
use crate::block::BinaryOp::Add;
use crate::block::code::Code;
use crate::block::machine::Instruction;
use crate::block::program::Definition;
use crate::block::{Level, Op, ReduceOp, Value};

impl Compiled<'_> {
    /// Spreads requests for the next block of `streams` evenly among the machine's instructions.
    ///
    /// All streams go through the same few loads of the machine, in bursts, which hides them from the hardware's
    /// prefetchers. On Zen 5, this makes a long program on data from memory four times as fast, and a sum twice.
    pub fn fetch_ahead(&mut self, streams: &[Value]) {
        let is_full = |step: &Step| if let Step::Machine(Level::Full, run) = step { run.len() } else { 0 };
        let (places, fetches) = (self.steps.iter().map(is_full).sum::<usize>(), 2 * streams.len());
        let (plain, mut place, mut fetch) = (std::mem::take(&mut self.instructions), 0, 0);
        for step in &mut self.steps {
            let Step::Machine(level, run) = step else { continue };
            let start = self.instructions.len();
            for &instruction in &plain[run.clone()] {
                place += usize::from(*level == Level::Full);
                while fetch * places < place * fetches {
                    let stream = streams[fetch / 2];
                    let size = self.program.entries[stream.index()].dtype.size() as u8;
                    let code = Code::Fetch { half: fetch as u8 % 2, size };
                    self.instructions.push(Instruction { code, a: stream, b: stream });
                    fetch += 1;
                }
                self.instructions.push(instruction);
            }
            *run = start..self.instructions.len();
        }
    }

    pub(super) fn end_run(&mut self) {
        self.store_held(0);
        if std::mem::take(&mut self.run) != 0 {
            self.emit(Code::End, Value(0), Value(0));
        }
    }

    fn emit(&mut self, code: Code, a: Value, b: Value) {
        self.instructions.push(Instruction { code, a, b });
        if let Some(Step::Machine(_, instructions)) = self.steps.last_mut() {
            instructions.end = self.instructions.len();
        }
    }

    /// Stores the accumulator's value, unless the `taken` reads that the next op makes from there are all that it has.
    fn store_held(&mut self, taken: u32) {
        if let Some(value) = self.held.take()
            && self.usage[value.index()].reads > taken
        {
            self.give_home(value);
            self.emit(Code::Store, value, value);
        }
    }

    /// Adds `term` to the running `sum`. The term stays in the accumulator, where the next op may well want it.
    fn emit_sum(&mut self, sum: Value, term: Value) {
        let mut code = Code::Accumulate;
        if self.held == Some(term) {
            self.usage[term.index()].reads -= 1;
            if self.usage[term.index()].reads == 0
                && self.instructions.last().is_some_and(|last| last.code == Code::Neg)
            {
                self.instructions.pop();
                (code, self.held) = (Code::Deduct, None);
            }
        } else {
            self.store_held(0);
            self.emit(Code::Load, term, term);
        }
        self.emit(code, sum, sum);
    }

    pub(super) fn emit_op(&mut self, value: Value, op: Op, level: Level) {
        let run = self.usage[value.index()].run;
        if self.run != run {
            self.end_run();
            self.steps.push(Step::Machine(level, self.instructions.len()..self.instructions.len()));
            self.run = run;
        }
        let entry = &self.program.entries[value.index()];
        if let (Definition::Reduce(ReduceOp::Sum), &[term]) = (entry.definition, entry.operands()) {
            return self.emit_sum(value, term);
        }
        let (first, taken, instruction) = self.select(value, op);
        if self.held == Some(first) {
            self.store_held(taken);
        } else {
            self.store_held(0);
            self.emit(Code::Load, first, first);
        }
        self.emit(instruction.code, instruction.a, instruction.b);
        self.held = Some(value);
    }

    /// The operand that the accumulator must hold for `value`, how many reads that serves, and the instruction.
    fn select(&self, value: Value, op: Op) -> (Value, u32, Instruction) {
        let operands = self.program.entries[value.index()].operands();
        if let (&[left, right], Some([a, b])) = (operands, self.absorbed_factors(value)) {
            let (other, subtracting) = match self.usage[left.index()].is_absorbed {
                true => (right, Code::SubFromProduct),
                false => (left, Code::SubProduct),
            };
            return (
                other,
                1,
                Instruction { code: if op == Op::Binary(Add) { Code::AddProduct } else { subtracting }, a, b },
            );
        }
        let code = |swapped| Code::of(op, swapped).expect("the op runs on the machine");
        let (first, taken, code, a, b) = match *operands {
            [yes, no, condition] => (condition, 1, code(false), yes, no),
            [left, right] if left == right && code(false) == Code::Mul => (left, 2, Code::Square, value, value),
            [left, right] if left == right && code(false) == Code::Add => (left, 2, Code::Double, value, value),
            [left, right] if code(false) == Code::Max && self.program.is_zero(right) => {
                (left, 1, Code::Rectify, value, value)
            }
            [left, right] if self.held == Some(right) => (right, 1, code(true), left, left),
            [left, right] => (left, 1, code(false), right, right),
            // A unary op ignores its operand; a reduction's is its own running result.
            [only] => (only, 1, code(false), value, value),
            _ => unreachable!("an elementwise op has operands"),
        };
        (first, taken, Instruction { code, a, b })
    }
}
