//! The cut of outputs into tasks. It follows the number and the speed of the threads, and changes no bit.

use std::ops::Range;

use smallvec::SmallVec;

use super::code::SPAN;
use super::plan::{Form, Method, ROW_BLOCK, share_units};
use super::tile::HEIGHT;
use crate::threads::{self, TASKS_PER_THREAD};

/// The most rows in a task, when there are threads to balance. Packing the right operand again for
/// each costs under 1%.
const TASK_ROWS: usize = 1024;
/// With few tasks, the least rows that are cut off for a faster thread: a little more than their packing costs.
const LEAST_ROWS: usize = 2 * HEIGHT;
/// The cycles for each thread beside which timing them is noise.
const TIMED_COST: usize = 50_000;

/// The cut of one output into blocks that tasks compute.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    shape: [usize; 2],
    units: [usize; 2],
    counts: [usize; 2],
    /// The neighbouring outputs whose rows lie side by side, as the groups of a convolution do. They share cache
    /// lines, so a thread takes the same block of each in turn.
    interleaved: usize,
}

impl Grid {
    /// The cut for `threads` that share `products` of this shape.
    pub fn new(method: &Method, shape: [usize; 2], depth: usize, products: usize, threads: usize) -> Self {
        // Thin forms finish with scalar code, which must fall to the same columns however they are cut.
        let units = [2, method.tile.width.max(if matches!(method.form, Form::Thin(_)) { SPAN } else { 1 })];
        let mut counts = [1, 1];
        if threads > 1 {
            counts = [shape[0].div_ceil(TASK_ROWS), shape[1].div_ceil(method.column_block)];
            // Tasks side by side pull each other's output into their caches by prefetching past the ends of
            // their rows. That costs about as much, for each row, as packing a thousand elements.
            let is_tall = shape[0] >= threads * 2 * ROW_BLOCK || shape[0] * 1024 >= depth * shape[1];
            if is_tall
                && shape[0] >= threads * HEIGHT
                && products < TASKS_PER_THREAD * threads
                && !products.is_multiple_of(threads)
            {
                counts[0] = counts[0].next_multiple_of(threads);
            }
            // Each cut makes both sides read one operand whole, so the longer side is cut.
            while let tasks = products * counts[0] * counts[1]
                && tasks < TASKS_PER_THREAD * threads
                && tasks % threads != 0
            {
                let [rows, columns] = [0, 1].map(|axis| shape[axis] / (counts[axis] + 1));
                match (rows >= HEIGHT, shape[1].div_ceil(units[1]) > counts[1]) {
                    (true, true) => counts[usize::from(2 * columns > rows)] += 1,
                    (true, false) => counts[0] += 1,
                    (false, true) => counts[1] += 1,
                    (false, false) => break,
                }
            }
        }
        Self { shape, units, counts, interleaved: 1 }
    }

    pub fn interleaving(self, outputs: usize) -> Self {
        Self { interleaved: outputs, ..self }
    }

    pub fn len(&self) -> usize {
        self.counts[0] * self.counts[1]
    }

    /// Calls `task` on all threads, with the number of an output and the rows and columns of a block of it.
    pub fn run(&self, outputs: usize, cost: usize, task: &(dyn Fn(usize, [Range<usize>; 2]) + Sync)) {
        let (tasks, threads) = (outputs * self.len(), threads::count_for(cost));
        let is_coarse = tasks < TASKS_PER_THREAD * threads && self.shape[0] >= 4 * LEAST_ROWS * self.counts[0];
        if threads == 1 || !is_coarse || cost < TIMED_COST * threads {
            let run = |index: usize| task(self.output(index), self.block(index));
            return threads::for_ranges(tasks, cost, &|indices| indices.for_each(run));
        }
        let shapes: SmallVec<_, 16> = (0..tasks).map(|index| self.block(index).map(|range| range.len())).collect();
        threads::run_balanced(&shapes, LEAST_ROWS, cost, &|index, some| {
            let [rows, columns] = self.block(index);
            task(self.output(index), [rows.start + some.start..rows.start + some.end, columns]);
        });
    }

    fn output(&self, task: usize) -> usize {
        task / (self.interleaved * self.len()) * self.interleaved + task % self.interleaved
    }

    /// The rows and the columns of a task's block.
    fn block(&self, task: usize) -> [Range<usize>; 2] {
        let index = task / self.interleaved % self.len();
        let position = [index / self.counts[1], index % self.counts[1]];
        [0, 1].map(|axis| share_units(self.shape[axis], self.units[axis], self.counts[axis], position[axis]))
    }
}
