//! The smallest or largest element of each lane, and its index.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::keys::{Key, Keys, with_key};
use super::{Direction, Lanes, Ranked, STRIP, Sinks, row_order};
use crate::packed::Packed;
use crate::simd::vectorized;
use crate::{AnyView, Result, threads};

/// Fewer columns than this do not fill a vector, so their lanes are made rows.
const FEW_COLUMNS: usize = 8;
/// A row is searched in blocks of this many elements for the best key, and only one block for its place.
const BLOCK: usize = 256;
/// The longest part of a row that one task searches.
const SEGMENT: usize = 1 << 15;
/// The rows whose results are written together.
const ROW_BATCH: usize = 64;

/// Finds the element of each lane that comes first in `direction`. A NaN comes before any number, and the
/// lowest index wins a tie. The outputs keep `axis`, with size 1.
pub fn extreme(input: &AnyView, axis: usize, direction: Direction, out: Ranked) -> Result<()> {
    out.check(input, axis, 1)?;
    if input.layout().is_empty() {
        return Ok(());
    }
    let mut order = input.layout().natural_order();
    let mut lanes = Lanes::new(input.shape(), &order, axis);
    if lanes.inner > 1 && (lanes.inner < FEW_COLUMNS || u32::try_from(lanes.len).is_err()) {
        order = row_order(input.layout(), axis);
        lanes = Lanes::new(input.shape(), &order, axis);
    }
    let (packed, cost) = (Packed::new(input, &order)?, input.layout().len() / 2 + 16 * lanes.outer);
    out.fill(&order, &|out| {
        with_key!(input.dtype(), K => {
            let search = Search { elements: packed.elements::<K>(), keys: Keys::new(input.dtype(), direction, true), lanes, out };
            if lanes.inner > 1 {
                lanes.for_strips(FEW_COLUMNS, cost, &|outer, columns| search.strip(outer, columns));
            } else if lanes.len > SEGMENT {
                search.long_rows(cost);
            } else {
                threads::for_ranges(lanes.outer, cost, &|rows| search.rows(rows));
            }
        });
    })
}

struct Search<'a, K> {
    elements: &'a [K],
    keys: Keys<K>,
    lanes: Lanes,
    out: &'a Sinks<'a, 'a>,
}

impl<K: Key> Search<'_, K> {
    fn rows(&self, rows: Range<usize>) {
        let (len, mut found) = (self.lanes.len, [0; ROW_BATCH]);
        for first in rows.clone().step_by(ROW_BATCH) {
            let found = &mut found[..ROW_BATCH.min(rows.end - first)];
            let elements = &self.elements[first * len..][..found.len() * len];
            first_of_rows(elements, len, self.keys, found);
            // SAFETY: each row belongs to one task.
            unsafe { self.out.write(first, found.iter().copied(), |row, index| elements[row * len + index]) };
        }
    }

    fn long_rows(&self, cost: usize) {
        let (len, segments) = (self.lanes.len, self.lanes.len.div_ceil(SEGMENT));
        let mut found = vec![0; self.lanes.outer * segments];
        threads::for_chunks(&mut found, 1, cost, &|items, found| {
            for (item, found) in items.zip(found.chunks_mut(1)) {
                let start = item % segments * SEGMENT;
                let segment = &self.elements[item / segments * len + start..][..SEGMENT.min(len - start)];
                first_of_rows(segment, segment.len(), self.keys, found);
                found[0] += start;
            }
        });
        for (at, (row, found)) in self.elements.chunks(len).zip(found.chunks(segments)).enumerate() {
            let best = found.iter().copied().min_by_key(|&index| self.keys.of(row[index]));
            // SAFETY: the tasks have ended.
            unsafe { self.out.write(at, best.into_iter(), |_, index| row[index]) };
        }
    }

    fn strip(&self, outer: usize, columns: Range<usize>) {
        let (Lanes { len, inner, .. }, keys) = (self.lanes, self.keys);
        let elements = &self.elements[outer * len * inner + columns.start..];
        let (mut least, mut found) = ([K::max_value(); STRIP], [0u32; STRIP]);
        let (least, found) = (&mut least[..columns.len()], &mut found[..columns.len()]);
        vectorized(
            #[inline(always)]
            || {
                (0..len).for_each(
                    #[inline(always)]
                    |index| improve(least, found, &elements[index * inner..], keys, index as u32),
                )
            },
        );
        let indices = found.iter().map(|&index| index as usize);
        // SAFETY: each strip belongs to one task.
        unsafe {
            self.out.write(outer * inner + columns.start, indices, |column, index| elements[index * inner + column])
        };
    }
}

#[inline(always)]
fn improve<K: Key>(least: &mut [K], found: &mut [u32], row: &[K], keys: Keys<K>, index: u32) {
    for ((least, found), &bits) in least.iter_mut().zip(found).zip(row) {
        let key = keys.of(bits);
        // Indices only grow, so this is a select that cannot become a masked store, which is slow on AMD.
        *found = (*found).max(if key < *least { index } else { 0 });
        *least = key.min(*least);
    }
}

/// Finds the first place of the smallest key in each row of `len` elements.
fn first_of_rows<K: Key>(elements: &[K], len: usize, keys: Keys<K>, found: &mut [usize]) {
    vectorized(
        #[inline(always)]
        move || {
            for (row, found) in elements.chunks_exact(len).zip(found) {
                let (mut least, mut start) = (K::max_value(), 0);
                for (at, block) in row.chunks(BLOCK).enumerate() {
                    let key = keys.least(block);
                    (least, start) = if key < least { (key, at * BLOCK) } else { (least, start) };
                }
                // A minimum over the matching places vectorizes, where a search that stops early would not.
                let mut place = u32::MAX;
                for (&bits, at) in row[start..len.min(start + BLOCK)].iter().zip(0..BLOCK as u32) {
                    place = place.min(select_unpredictable(keys.of(bits) == least, at, u32::MAX));
                }
                *found = start + place as usize;
            }
        },
    );
}
