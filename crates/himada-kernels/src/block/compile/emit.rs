//! The machine's instructions for a run of ops, and what its accumulator holds between them.

use smallvec::SmallVec;

use super::{Compiled, Step};
use crate::block::BinaryOp::Add;
use crate::block::code::Code;
use crate::block::machine::Instruction;
use crate::block::program::Definition;
use crate::block::straight::Straight;
use crate::block::{Level, Op, ReduceOp, Value};
use crate::threads::share;

impl Compiled<'_> {
    /// Spreads requests for the next block of `streams` evenly among the machine's chains, but for straight runs.
    ///
    /// All streams go through the same few loads of the machine, in bursts, which hides them from the hardware's
    /// prefetchers. On Zen 5, this makes a long program on data from memory four times as fast, and a sum twice.
    pub fn fetch_ahead(&mut self, streams: &[Value]) {
        let size = |stream: &Value| (*stream, self.program.entries[stream.index()].dtype.size());
        self.fetched = streams.iter().take(u8::MAX.into()).map(size).collect();
        let mut chains = SmallVec::<usize, 16>::new();
        for step in &self.steps {
            let Step::Machine(Level::Full, run) = step else { continue };
            if self.instructions[run.start].straight.is_some() {
                continue;
            }
            let next = |&first: &usize| Some(first + self.instructions[first].chain_len()).filter(|&at| at < run.end);
            chains.extend(std::iter::successors(Some(run.start), next));
        }
        for (place, &first) in chains.iter().enumerate() {
            let own = share(self.fetched.len(), chains.len(), place);
            self.instructions[first].fetches = [own.start as u8, own.end as u8];
        }
    }

    pub(super) fn end_run(&mut self) {
        self.store_held(0);
        if std::mem::take(&mut self.run) != 0 {
            if let Some(Step::Machine(_, run)) = self.steps.last()
                && let run @ [_, ..] = &mut self.instructions[run.clone()]
            {
                run[0].straight = Straight::of(run);
            }
            self.emit(Code::End, Value(0), Value(0));
        }
    }

    fn emit(&mut self, code: Code, a: Value, b: Value) {
        self.instructions.push(Instruction::new(code, a, b));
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
        if let Some(term) = self.term_of(value) {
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
        for sum in (value.0..=self.usage[value.index()].last_reader.0).map(Value) {
            if self.term_of(sum) == Some(value) && self.is_summed_early(sum) {
                self.emit_sum(sum, value);
            }
        }
    }

    /// What `value` adds up, if it is a sum.
    fn term_of(&self, value: Value) -> Option<Value> {
        let entry = &self.program.entries[value.index()];
        matches!(entry.definition, Definition::Reduce(ReduceOp::Sum)).then(|| entry.operands()[0])
    }

    /// Whether `value` is a running sum that takes its term as soon as that is in the accumulator.
    pub(super) fn is_summed_early(&self, value: Value) -> bool {
        let run = self.usage[value.index()].run;
        let is_alongside = |term: Value| self.usage[term.index()].run == run && self.term_of(term).is_none();
        run != 0 && self.term_of(value).is_some_and(is_alongside)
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
                Instruction::new(if op == Op::Binary(Add) { Code::AddProduct } else { subtracting }, a, b),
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
        (first, taken, Instruction::new(code, a, b))
    }
}
