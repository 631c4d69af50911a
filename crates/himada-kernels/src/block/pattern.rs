//! How an input's elements line up with a program's flat index, and fetching a block of them.

use std::ops::Range;

use bytemuck::Pod;

use crate::layout::check_reach;
use crate::simd::vectorized;
use crate::{Axes, Axis, Error, Layout, Offsets, Result, merge_axes};

/// A walk through storage: a program's element `i` is the `i`th that it visits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    outer: Axes<1>,
    inner: Axis<1>,
    offset: usize,
}

impl Pattern {
    /// Visits `layout` with its axes in `order`, outermost first.
    pub fn new(layout: &Layout, order: impl IntoIterator<Item = usize>) -> Self {
        let mut outer = merge_axes([layout], order);
        let inner = outer.pop().unwrap_or(Axis { size: 1, strides: [1] });
        Self { outer, inner, offset: layout.offset() }
    }

    /// Visits each of `count` consecutive elements `times` times in a row.
    pub(super) fn repeating(count: usize, times: usize) -> Self {
        let outer = Axes::from_slice(&[Axis { size: count, strides: [1] }]);
        Self { outer, inner: Axis { size: times, strides: [0] }, offset: 0 }
    }

    /// Whether this visits the elements `0..len` in order.
    pub fn is_identity(&self, len: usize) -> bool {
        self.outer.is_empty() && self.offset == 0 && self.inner == Axis { size: len, strides: [1] }
    }

    /// If this visits the elements `0..len` in order, each several times in a row: how many times.
    pub fn repeats(&self, len: usize) -> Option<usize> {
        (*self == Self::repeating(len, self.inner.size)).then_some(self.inner.size)
    }

    /// Whether neighbours in storage are far apart in the walk, so that a blocked copy reads them faster.
    pub fn is_transposed(&self) -> bool {
        let step = self.inner.strides[0].unsigned_abs();
        self.outer.iter().any(|axis| (1..step).contains(&axis.strides[0].unsigned_abs()))
    }

    /// Checks that the walk takes `steps` steps, all inside storage of `len` elements.
    pub(super) fn check(&self, steps: usize, len: usize) -> Result<()> {
        let axes = self.outer.iter().chain([&self.inner]);
        let own_steps = axes.clone().map(|axis| axis.size).product();
        if own_steps != steps {
            return Err(Error::shapes(&[own_steps], &[steps], "a pattern has one step for each position"));
        }
        if steps == 0 { Ok(()) } else { check_reach(self.offset, axes.map(|axis| (axis.size, axis.strides[0])), len) }
    }

    /// The number of steps after which the walk starts over, if it does.
    pub(super) fn period(&self) -> Option<usize> {
        match self.outer.split_first() {
            None => (self.inner.strides == [0]).then_some(1),
            Some((first, rest)) => {
                (first.strides == [0]).then(|| rest.iter().fold(self.inner.size, |len, axis| len * axis.size))
            }
        }
    }

    /// Where the elements `range` start in storage, if they are consecutive there.
    #[inline]
    pub(super) fn consecutive(&self, range: &Range<usize>) -> Option<usize> {
        if self.inner.strides != [1] || range.len() > self.inner.size {
            return None;
        }
        let (row, column) = (range.start / self.inner.size, range.start % self.inner.size);
        let [start] = Offsets::new(&self.outer, [self.offset], row).next()?;
        (column + range.len() <= self.inner.size).then_some(start + column)
    }

    /// Fills `out` with the elements of `storage` from step `start` of the walk on.
    pub(super) fn gather<T: Pod>(&self, storage: &[T], start: usize, mut out: &mut [T]) {
        let Axis { size, strides: [stride] } = self.inner;
        let mut column = start % size;
        let mut rows = Offsets::new(&self.outer, [self.offset], start / size);
        vectorized(
            #[inline(always)]
            move || {
                while !out.is_empty() {
                    let [row] = rows.next().expect("a pattern covers its program");
                    let first = row.wrapping_add_signed(stride * column as isize);
                    let (run, rest) = out.split_at_mut(out.len().min(size - column));
                    match stride {
                        0 => run.fill(storage[first]),
                        1 => run.copy_from_slice(&storage[first..][..run.len()]),
                        _ => {
                            for (step, out) in run.iter_mut().enumerate() {
                                *out = storage[first.wrapping_add_signed(stride * step as isize)];
                            }
                        }
                    }
                    (out, column) = (rest, 0);
                }
            },
        );
    }
}
