//! Cuts a program's index space into blocks and tasks, and runs them.
//!
//! The order in which a reduction combines its elements depends on its [`Fold`] and the tier alone,
//! never on the thread count.

use himada_core::HardwareDNA;
use smallvec::SmallVec;

use super::compile::Compiled;
use super::frame::Frame;
use super::machine::chunk_len;
use super::program::Definition;
use super::{Fold, Level, Program, Source, Value};
use crate::memory::Buffer;
use crate::threads::{self, SharedSlice};
use crate::view::elements_in;
use crate::{Epilogue, Result};

/// The block length of a program with many registers: a dozen of them fit in a 32 KiB cache, and
/// binding a block is still small beside running it.
const SHORT_BLOCK: usize = 512;
/// The longest block that is made to fit whole periods and chunks.
const LONG_BLOCK: usize = 4 * SHORT_BLOCK;
/// The shortest program that fetches ahead. In a shorter one, most requests would fall past its end.
const FETCHED_LEN: usize = 4 * LONG_BLOCK;
/// The blocks that are worth a partial result of a reduction, and the most that are added one after another.
const PART_BLOCKS: [usize; 2] = [32, 64];
/// The partial results to aim at, so that threads end together. Each costs about as much as eight blocks of a plain sum.
const PARTS: usize = 16;

/// The least common multiple of `a` and `b`, unless it is longer than a block may be.
fn common_multiple(a: usize, b: usize) -> Option<usize> {
    let (mut divisor, mut rest) = (a, b);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (a / divisor).checked_mul(b).filter(|&multiple| multiple <= LONG_BLOCK)
}

/// A multiple of `unit` near `target`, in pieces as close to whole chunks as a block that is half as long again allows.
/// Failing that, it is whole or half cache lines, however long: a partial vector costs as much as hundreds of elements.
fn block_of(unit: usize, target: usize) -> usize {
    let chunk = chunk_len().max(16);
    let multiple = |piece: usize| common_multiple(unit, piece);
    let near = [chunk, chunk / 2, chunk / 4].into_iter().filter_map(multiple).find(|&len| 2 * len <= 3 * target);
    let step = near.or_else(|| [16, 8].into_iter().find_map(multiple)).unwrap_or(unit);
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
        let most = LONG_BLOCK * (size_of::<f32>() / self.width).max(1);
        block_of(unit, fitting.clamp(least, most)).min(program.len)
    }

    /// Has the inputs with storage of their own fetched ahead, and the outputs too if `with_outputs`.
    pub fn fetching(mut self, sources: &[Source], with_outputs: bool) -> Self {
        let is_wanted = |value: &Value| match self.program.entries[value.index()].definition {
            Definition::Input(input) => matches!(sources.get(input), Some(Source::Bytes(_))),
            _ => with_outputs,
        };
        // The requests would double the cost of a single op whose data is still in L2.
        let is_light = self.instructions.len() <= 4
            && self.program.len * 4 * self.width <= HardwareDNA::get().caches.l2_or_typical();
        if self.program.len >= FETCHED_LEN && !is_light {
            let is_full = |value: &Value| self.program.entries[value.index()].level == Level::Full;
            let streams: SmallVec<Value, 8> = self.streams().filter(is_full).filter(is_wanted).collect();
            self.fetch_ahead(&streams);
        }
        self
    }

    /// A frame for one thread's tasks in a whole run.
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
struct Outputs<'a>(SmallVec<(Value, SharedSlice<'a, u8>), 4>);

impl Outputs<'_> {
    fn addresses(&self) -> SmallVec<(Value, *mut u8), 4> {
        self.0.iter().map(|(value, bytes)| (*value, bytes.as_ptr())).collect()
    }
}

pub(super) fn run_blocks(compiled: &Compiled, sources: &[Source], outputs: &mut [(Value, &mut [u8])]) {
    let (len, block) = (compiled.program.len, compiled.block_len());
    let outputs = Outputs(outputs.iter_mut().map(|(value, bytes)| (*value, SharedSlice::new(bytes))).collect());
    threads::share_ranges(len.div_ceil(block), compiled.total_cost(), &|ranges| {
        let (mut frame, outputs) = (compiled.frame(sources, block), outputs.addresses());
        for blocks in ranges {
            // SAFETY: the outputs' sizes were checked, and tasks have disjoint blocks of whole groups.
            unsafe { frame.run(blocks.start * block..len.min(blocks.end * block), &outputs) };
        }
    });
}

/// Runs a program whose groups are too long for a block. Each group is cut into parts of rows and
/// strips of columns; each of those gives partial results, which further programs combine.
pub(super) fn run_accumulating(
    compiled: &Compiled,
    fold: Fold,
    sources: &[Source],
    outputs: &mut [(Value, &mut [u8])],
) -> Result<()> {
    let Fold { groups, rows, columns } = fold;
    let (block_rows, width) =
        if columns > LONG_BLOCK { (1, 2 * SHORT_BLOCK) } else { (block_of(columns, SHORT_BLOCK) / columns, columns) };
    let (blocks, strips) = (rows.div_ceil(block_rows), columns.div_ceil(width));
    let worthwhile = (blocks / PART_BLOCKS[0]).clamp(1, PARTS.div_ceil(groups * strips)).next_power_of_two();
    let part_rows = block_rows * blocks.div_ceil(worthwhile).min(PART_BLOCKS[1]);
    let parts = rows.div_ceil(part_rows);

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

    threads::share_ranges(groups * parts * strips, compiled.total_cost(), &|ranges| {
        let (mut frame, outputs) = (compiled.frame(sources, block_rows * width), targets.addresses());
        frame.ahead = frame.ahead.max(block_rows * columns);
        for item in ranges.flatten() {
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

/// The epilogue that replaces each element by the `output` of a checked program.
pub(super) fn in_place<'a>(compiled: Compiled<'a>, sources: &'a [Source<'a>], output: Value) -> impl Epilogue + 'a {
    InPlace { block: compiled.block_len().max(1), compiled, sources, output }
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
