//! Takes factors that are the same in every row out of long f32 sums.
//!
//! Autodiff scales a gradient by per-channel values, and only then sums it over the batch. In a BatchNorm,
//! those scalings are most of the pass's arithmetic, and without them four sums are two. A sum may
//! round differently for it, and terms below about 1e-28 may underflow. If a sum is not finite, or its factor
//! could lift an underflow any higher, the results are thrown away.

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use super::program::Definition;
use super::{BinaryOp, Fold, Level, Op, Program, ReduceOp, Source, UnaryOp, Value};
use crate::memory::Buffer;
use crate::{DType, Element, Result};

/// The largest factor that is taken out. What it could lift from below the normal numbers stays under 1e-28.
const LARGEST_FACTOR: f64 = (1 << 30) as f64;
/// The fewest rows for which the work on the results is small beside the pass.
const LEAST_ROWS: usize = 64;

/// A factor that was taken out of a sum.
#[derive(Clone, Copy)]
enum Factor {
    Number(f64),
    Times(Value),
    Over(Value),
}

type Factors = SmallVec<[Factor; 4]>;

impl Program {
    /// Whether `value` is a constant, or an input that has the same elements in every row.
    fn is_invariant(&self, value: Value, fold: Fold) -> bool {
        match self.entries[value.index()].definition {
            Definition::Constant(_) => true,
            Definition::Input(input) => {
                let period = self.pattern(input).and_then(|pattern| pattern.period());
                period.is_some_and(|period| fold.columns.is_multiple_of(period))
            }
            _ => false,
        }
    }

    /// What is left of `value` once the scalings around it have gone to `factors`.
    fn unscaled(&self, mut value: Value, fold: Fold, factors: &mut Factors) -> Value {
        loop {
            let entry = &self.entries[value.index()];
            let Definition::Apply(op) = entry.definition else { return value };
            let factor;
            (value, factor) = match (op, entry.operands()) {
                (Op::Unary(UnaryOp::Neg), &[x]) => (x, Factor::Number(-1.0)),
                (Op::Binary(BinaryOp::Add), &[x, y]) if x == y => (x, Factor::Number(2.0)),
                (Op::Binary(BinaryOp::Mul), &[x, y] | &[y, x]) if self.is_invariant(y, fold) => (x, Factor::Times(y)),
                (Op::Binary(BinaryOp::Div), &[x, y]) if self.is_invariant(y, fold) => (x, Factor::Over(y)),
                _ => return value,
            };
            factors.push(factor);
        }
    }

    /// The term whose sum `output` is a multiple of, if it is a sum. Scalings are taken from around its own
    /// term and, if that is a product, from around each side; a deeper product could magnify an underflow.
    fn bare_term(&mut self, output: Value, fold: Fold) -> Result<Option<(Value, Factors)>> {
        let entry = self.entries[output.index()];
        if !matches!((entry.definition, entry.dtype), (Definition::Reduce(ReduceOp::Sum), DType::F32)) {
            return Ok(None);
        }
        let mut factors = Factors::new();
        let mut term = self.unscaled(entry.operands()[0], fold, &mut factors);
        let entry = self.entries[term.index()];
        if let (Definition::Apply(op @ Op::Binary(BinaryOp::Mul)), &[x, y]) = (entry.definition, entry.operands()) {
            let [x, y] = [x, y].map(|side| self.unscaled(side, fold, &mut factors));
            term = self.apply(Level::Full, op, DType::F32, &[x.min(y), x.max(y)])?;
        }
        Ok((!self.is_invariant(term, fold)).then_some((term, factors)))
    }

    /// Multiplies each column's scale by `factor`.
    fn scale_by(&self, factor: Factor, sources: &[Source], scales: &mut [f64], values: &mut [f32]) {
        let value = match factor {
            Factor::Number(number) => return scales.iter_mut().for_each(|scale| *scale *= number),
            Factor::Times(value) | Factor::Over(value) => value,
        };
        match self.entries[value.index()].definition {
            Definition::Constant(constant) => values.fill(f32::from_scalar(constant)),
            Definition::Input(input) => match (self.pattern(input), sources[input]) {
                (Some(pattern), Source::Bytes(bytes)) => pattern.gather::<f32>(cast_slice(bytes), 0, values),
                _ => unreachable!("an invariant input has a pattern"),
            },
            _ => unreachable!("{value:?} is not invariant"),
        }
        let pairs = scales.iter_mut().zip(values.iter().map(|&value| f64::from(value)));
        match factor {
            Factor::Over(_) => pairs.for_each(|(scale, value)| *scale /= value),
            _ => pairs.for_each(|(scale, value)| *scale *= value),
        }
    }

    /// Tries to fill `outputs`, whose sizes have been checked, from bare sums. Returns whether it has.
    pub(super) fn run_factored(&self, sources: &[Source], outputs: &mut [(Value, &mut [u8])]) -> Result<bool> {
        let Some(fold) = self.fold.filter(|fold| !fold.is_local() && fold.rows >= LEAST_ROWS) else { return Ok(false) };
        // There is no second try once an input has been overwritten.
        if sources.iter().any(|source| matches!(source, Source::Output(_))) {
            return Ok(false);
        }
        let (mut program, mut terms, mut plans) = (self.clone(), SmallVec::<[Value; 4]>::new(), Vec::new());
        for &(output, _) in &*outputs {
            let Some((term, factors)) = program.bare_term(output, fold)? else { return Ok(false) };
            let known = terms.iter().position(|&known| known == term);
            terms.extend(known.is_none().then_some(term));
            plans.push((known.unwrap_or(terms.len() - 1), factors));
        }
        if plans.iter().all(|(_, factors)| factors.is_empty()) {
            return Ok(false);
        }

        let mut sums = Buffer::<f32>::new(terms.len() * fold.results())?;
        let mut targets = SmallVec::<[(Value, &mut [u8]); 4]>::new();
        for (&term, sums) in terms.iter().zip(sums.chunks_mut(fold.results())) {
            targets.push((program.reduce(ReduceOp::Sum, fold, term)?, cast_slice_mut(sums)));
        }
        program.run_plainly(sources, &mut targets)?;
        drop(targets);

        let (mut scales, mut values) = (Buffer::<f64>::new(fold.columns)?, Buffer::<f32>::new(fold.columns)?);
        let mut is_safe = sums.iter().all(|sum| sum.is_finite());
        for ((term, factors), (_, bytes)) in plans.into_iter().zip(outputs) {
            scales.fill(1.0);
            factors.into_iter().for_each(|factor| self.scale_by(factor, sources, &mut scales, &mut values));
            is_safe &= scales.iter().all(|scale| scale.abs() <= LARGEST_FACTOR);
            let sums = sums[term * fold.results()..].chunks(fold.columns);
            for (out, sums) in cast_slice_mut::<u8, f32>(bytes).chunks_mut(fold.columns).zip(sums) {
                for ((out, &sum), scale) in out.iter_mut().zip(sums).zip(&*scales) {
                    // A sum starts from +0, so it is never -0.
                    *out = (f64::from(sum) * scale + 0.0) as f32;
                }
            }
        }
        Ok(is_safe)
    }
}
