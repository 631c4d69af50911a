//! Cuts a program's index space into blocks and tasks, and runs them.
//!
//! The order in which a reduction combines its elements depends on its [`Fold`] and the tier alone,
//! never on the thread count.

use himada_core::HardwareDNA;
use smallvec::SmallVec;

use super::compile::Compiled;
use super::frame::Frame;
use super::machine::CHUNK;
use super::program::Definition;
use super::{Fold, Level, Program, ReduceOp, Value, rows};
use crate::memory::Buffer;
use crate::threads::{self, SharedSlice};
use crate::view::elements_in;
use crate::{DType, Epilogue, Error, Result};

/// The block length of a program with many registers: a dozen of them fit in a 32 KiB cache, and
/// binding a block is still small beside running it.
const SHORT_BLOCK: usize = 512;
/// The longest block that is made to fit whole periods and chunks.
const LONG_BLOCK: usize = 4 * SHORT_BLOCK;
/// The shortest program that fetches ahead. In a shorter one, most requests would fall past its end.
const FETCHED_LEN: usize = 4 * LONG_BLOCK;
/// How many blocks a reduction adds up one after another, before it starts a new partial result.
const BLOCKS_PER_PART: usize = 32;

/// Where an input's elements are.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// In storage of their own, aligned for their type.
    Bytes(&'a [u8]),
    /// In the output with this number, which overwrites them. Such an input has no pattern.
    Output(usize),
}

/// The least common multiple of `a` and `b`, unless it is longer than a block may be.
fn common_multiple(a: usize, b: usize) -> Option<usize> {
    let (mut divisor, mut rest) = (a, b);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (a / divisor).checked_mul(b).filter(|&multiple| multiple <= LONG_BLOCK)
}

/// A multiple of `unit` near `target`, in pieces as close to whole chunks as a block that is half as long again allows.
fn block_of(unit: usize, target: usize) -> usize {
    let mut multiples =
        [CHUNK, CHUNK / 2, CHUNK / 4, CHUNK / 16].into_iter().filter_map(|piece| common_multiple(unit, piece));
    let step = multiples.find(|&multiple| 2 * multiple <= 3 * target).unwrap_or(unit);
    step * (target / step).max(1)
}

impl Compiled<'_> {
    /// The block length for a program that does not accumulate: whole groups of a fold, or else
    /// whole periods of the inputs that repeat, so that each is gathered only once.
    fn block_len(&self) -> usize {
        let program = self.program;
        if program.len <= SHORT_BLOCK {
            return program.len;
        }
        let periods = program.inputs.iter().filter_map(|(_, pattern)| pattern.as_ref()?.period());
        let unit = match program.fold {
            Some(fold) => fold.rows * fold.columns,
            None => periods.fold(1, |unit, period| common_multiple(unit, period).unwrap_or(unit)),
        };
        let cache = HardwareDNA::get().caches.l1d_or_typical();
        let fitting = cache / 2 / self.width / (self.registers.count as usize + 2);
        // Each step costs a call for every block, which outweighs a few misses of L1.
        let least = (SHORT_BLOCK * self.steps.len().max(1)).min(LONG_BLOCK);
        block_of(unit, fitting.clamp(least, LONG_BLOCK * size_of::<f32>() / self.width.min(size_of::<f32>())))
            .min(program.len)
    }

    /// Has the inputs with storage of their own fetched ahead, and the outputs too if `with_outputs`.
    fn fetching(mut self, sources: &[Source], with_outputs: bool) -> Self {
        let is_wanted = |value: &Value| match self.program.entries[value.index()].definition {
            Definition::Input(input) => matches!(sources.get(input), Some(Source::Bytes(_))),
            _ => with_outputs,
        };
        // The requests would double the cost of a single op whose data is still in L2.
        let is_light = self.instructions.len() <= 3
            && self.program.len * 4 * self.width <= HardwareDNA::get().caches.l2_or_typical();
        if self.program.len >= FETCHED_LEN && !is_light {
            let is_full = |value: &Value| self.program.entries[value.index()].level == Level::Full;
            let streams: SmallVec<[Value; 8]> = self.streams().filter(is_full).filter(is_wanted).collect();
            self.fetch_ahead(&streams);
        }
        self
    }

    /// A frame for one task of a whole run.
    fn frame<'a>(&'a self, sources: &'a [Source<'a>], capacity: usize) -> Frame<'a> {
        let mut frame = Frame::new(self, sources, capacity);
        frame.share = self.program.len.div_ceil(threads::count_for(self.total_cost()));
        frame
    }

    fn total_cost(&self) -> usize {
        (self.program.len / 16).saturating_mul(self.cost)
    }
}

/// The outputs of a run, for its tasks to share.
struct Outputs<'a>(SmallVec<[(Value, SharedSlice<'a, u8>); 4]>);

impl Outputs<'_> {
    fn addresses(&self) -> SmallVec<[(Value, *mut u8); 4]> {
        self.0.iter().map(|(value, bytes)| (*value, bytes.as_ptr())).collect()
    }
}

impl Program {
    fn check_outputs(&self, outputs: &[Value]) -> Result<()> {
        let is_missing = |output: &&Value| {
            let definition = self.entries.get(output.index()).map(|entry| entry.definition);
            matches!(definition, None | Some(Definition::Input(_) | Definition::Constant(_)))
        };
        match outputs.iter().find(is_missing) {
            Some(output) => Err(Error::Invalid(format!("{output:?} is not a value that the program computes"))),
            None => Ok(()),
        }
    }

    fn check_sources(&self, sources: &[Source], outputs: &[Value]) -> Result<()> {
        if sources.len() != self.inputs.len() {
            return Err(Error::shapes(&[self.inputs.len()], &[sources.len()], "each input needs a source"));
        }
        for (source, (value, pattern)) in sources.iter().zip(&self.inputs) {
            let entry = &self.entries[value.index()];
            let len = self.len_at(entry.level);
            match (*source, pattern) {
                (Source::Bytes(bytes), Some(pattern)) => pattern.check(len, elements_in(bytes, entry.dtype)?)?,
                (Source::Bytes(bytes), None) => {
                    let found = elements_in(bytes, entry.dtype)?;
                    if found < len {
                        return Err(Error::OutOfBounds { element: len as i128 - 1, len: found });
                    }
                }
                (Source::Output(output), _) => {
                    let output = outputs.get(output).map(|output| &self.entries[output.index()]);
                    let fits = output
                        .is_some_and(|output| (output.level, output.dtype.size()) == (entry.level, entry.dtype.size()));
                    if !fits || pattern.is_some() {
                        return Err(Error::Invalid(format!("input {value:?} does not line up with its output")));
                    }
                }
            }
        }
        Ok(())
    }

    /// Runs the program with one source for each input, and writes each of `outputs` to its bytes.
    pub fn run(&self, sources: &[Source], outputs: &mut [(Value, &mut [u8])]) -> Result<()> {
        let values: SmallVec<[Value; 4]> = outputs.iter().map(|&(value, _)| value).collect();
        self.check_outputs(&values)?;
        self.check_sources(sources, &values)?;
        for (value, bytes) in &*outputs {
            let entry = &self.entries[value.index()];
            let (len, found) = (self.len_at(entry.level), elements_in(bytes, entry.dtype)?);
            if found != len {
                return Err(Error::shapes(&[len], &[found], "an output has one element for each of its value's"));
            }
        }
        if self.run_factored(sources, outputs)? { Ok(()) } else { self.run_plainly(sources, outputs) }
    }

    /// Runs every op as it is written, with sources and outputs that have been checked.
    pub(super) fn run_plainly(&self, sources: &[Source], outputs: &mut [(Value, &mut [u8])]) -> Result<()> {
        let values: SmallVec<[Value; 4]> = outputs.iter().map(|&(value, _)| value).collect();
        if let [(output, out)] = outputs
            && let Some((op, len, input)) = self.long_rows(*output, sources)
        {
            return rows::reduce_long(op, len, input, bytemuck::cast_slice_mut(out));
        }
        let compiled = Compiled::new(self, sources, &values)?.fetching(sources, true);
        match self.fold {
            _ if self.len == 0 => {}
            Some(fold) if compiled.accumulates => return run_accumulating(&compiled, fold, sources, outputs),
            _ => run_blocks(&compiled, sources, outputs),
        }
        Ok(())
    }

    /// The op, the length of a row and the elements, if `output` reduces long f32 rows just as they are stored.
    fn long_rows<'a>(&self, output: Value, sources: &[Source<'a>]) -> Option<(ReduceOp, usize, &'a [f32])> {
        let (entry, fold) =
            (&self.entries[output.index()], self.fold.filter(|fold| !fold.is_local() && fold.columns == 1)?);
        let (Definition::Reduce(op), DType::F32) = (entry.definition, entry.dtype) else { return None };
        let Definition::Input(input) = self.entries[entry.operands()[0].index()].definition else { return None };
        let (Source::Bytes(bytes), None) = (sources[input], self.pattern(input)) else { return None };
        (op != ReduceOp::Prod).then(|| (op, fold.rows, &bytemuck::cast_slice(bytes)[..self.len]))
    }

    /// The program as the epilogue of a kernel whose result is `Source::Output(0)`, which `output` replaces.
    pub fn epilogue<'a>(&'a self, sources: &'a [Source<'a>], output: Value) -> Result<impl Epilogue + 'a> {
        if self.fold.is_some() {
            return Err(Error::Invalid("an epilogue cannot reduce".into()));
        }
        self.check_outputs(&[output])?;
        self.check_sources(sources, &[output])?;
        let compiled = Compiled::new(self, sources, &[output])?.fetching(sources, false);
        Ok(InPlace { block: compiled.block_len().max(1), compiled, sources, output })
    }
}

fn run_blocks(compiled: &Compiled, sources: &[Source], outputs: &mut [(Value, &mut [u8])]) {
    let (len, block) = (compiled.program.len, compiled.block_len());
    let outputs = Outputs(outputs.iter_mut().map(|(value, bytes)| (*value, SharedSlice::new(bytes))).collect());
    threads::for_ranges(len.div_ceil(block), compiled.total_cost(), &|blocks| {
        let span = blocks.start * block..len.min(blocks.end * block);
        // SAFETY: the outputs' sizes were checked, and tasks have disjoint blocks of whole groups.
        unsafe { compiled.frame(sources, block).run(span, &outputs.addresses()) };
    });
}

/// Runs a program whose groups are too long for a block. Each group is cut into parts of rows and
/// strips of columns; each of those gives partial results, which further programs combine.
fn run_accumulating(
    compiled: &Compiled,
    fold: Fold,
    sources: &[Source],
    outputs: &mut [(Value, &mut [u8])],
) -> Result<()> {
    let Fold { groups, rows, columns } = fold;
    let (block_rows, width) =
        if columns > LONG_BLOCK { (1, 2 * SHORT_BLOCK) } else { (block_of(columns, SHORT_BLOCK) / columns, columns) };
    let part_rows = block_rows * BLOCKS_PER_PART;
    let (parts, strips) = (rows.div_ceil(part_rows), columns.div_ceil(width));

    let entry = |value: Value| &compiled.program.entries[value.index()];
    let is_reduction = |value: Value| entry(value).level == Level::Reduced;
    let partial = |&(value, _): &(Value, _)| {
        let len = groups * parts * columns * entry(value).dtype.size();
        (is_reduction(value) && parts > 1).then(|| Buffer::new(len)).transpose()
    };
    let mut partials = outputs.iter().map(partial).collect::<Result<Vec<Option<Buffer>>>>()?;
    let targets = outputs.iter_mut().zip(&mut partials);
    let targets = Outputs(
        targets
            .map(|((value, bytes), partial)| (*value, SharedSlice::new(partial.as_deref_mut().unwrap_or(bytes))))
            .collect(),
    );
    let reductions = || targets.0.iter().filter(|(value, _)| is_reduction(*value));

    threads::for_ranges(groups * parts * strips, compiled.total_cost(), &|items| {
        let (mut frame, outputs) = (compiled.frame(sources, block_rows * width), targets.addresses());
        frame.ahead = frame.ahead.max(block_rows * columns);
        for item in items {
            let (part, column) = (item / strips, item % strips * width);
            let (group_start, row) = (part / parts * rows, part % parts * part_rows);
            let width = width.min(columns - column);
            reductions().for_each(|&(value, _)| frame.reset(value));
            // Whole rows follow one another in memory; those of a strip do not.
            let (end, step) = (rows.min(row + part_rows), if strips == 1 { part_rows } else { 1 });
            for row in (row..end).step_by(step) {
                let start = (group_start + row) * columns + column;
                // SAFETY: the outputs' sizes were checked, and items have disjoint positions.
                unsafe { frame.run(start..start + step.min(end - row) * width, &outputs) };
            }
            for (value, results) in reductions() {
                let (size, start) = (entry(*value).dtype.size(), part * columns + column);
                // SAFETY: each item has its own part and strip.
                frame.finish(*value, block_rows, width, unsafe {
                    results.slice_mut(start * size..(start + width) * size)
                });
            }
        }
    });
    drop(targets);

    for ((value, bytes), partial) in outputs.iter_mut().zip(&partials) {
        if let (Definition::Reduce(op), Some(partial)) = (entry(*value).definition, partial) {
            let mut program = Program::new(groups * parts * columns);
            let input = program.input(Level::Full, entry(*value).dtype, None);
            let result = program.reduce(op, Fold { rows: parts, ..fold }, input)?;
            program.run(&[Source::Bytes(partial)], &mut [(result, bytes)])?;
        }
    }
    Ok(())
}

struct InPlace<'a> {
    compiled: Compiled<'a>,
    sources: &'a [Source<'a>],
    output: Value,
    block: usize,
}

impl Epilogue for InPlace<'_> {
    fn apply(&self, runs: &mut dyn Iterator<Item = (usize, &mut [u8])>) {
        let dtype = self.compiled.program.entries[self.output.index()].dtype;
        let mut frame = Frame::new(&self.compiled, self.sources, self.block);
        for (start, bytes) in runs {
            let len = elements_in(bytes, dtype).expect("a kernel hands over whole elements");
            let origin = bytes.as_mut_ptr().wrapping_sub(start * dtype.size());
            // SAFETY: from `origin`, these positions are those of `bytes`, which is ours alone.
            unsafe { frame.run(start..start + len, &[(self.output, origin)]) };
        }
    }
}
