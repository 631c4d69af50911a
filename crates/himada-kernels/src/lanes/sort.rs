//! Stable sorting, whole or of the first few elements.
//!
//! An element's key and its index are joined in one integer. All are distinct, so any way to sort them is stable.

use std::ops::Range;

use bytemuck::Pod;
use num_traits::{AsPrimitive, PrimInt};

use super::keys::{Key, Keys, with_key};
use super::{Direction, Ranked, Sinks, row_order};
use crate::memory::Buffer;
use crate::packed::Packed;
use crate::simd::vectorized;
use crate::{AnyView, Error, Result, threads};
use parking_lot::Mutex;

/// A radix sort pays from this many elements for each byte of the key.
const RADIX_LEN_PER_BYTE: usize = 64;
/// The elements that are ruled out together while the first few are collected.
const BLOCK: usize = 32;

/// Gives the first `count` elements of each lane in `direction`. Equal elements keep their order, and NaN is
/// larger than any number. Outputs that lie in [`row_order`] are written directly.
pub fn sort(input: &AnyView, axis: usize, direction: Direction, count: usize, out: Ranked) -> Result<()> {
    out.check(input, axis, count)?;
    if input.layout().is_empty() || count == 0 {
        return Ok(());
    }
    let (order, len, total) = (row_order(input.layout(), axis), input.shape()[axis], input.layout().len());
    let (packed, failure) = (Packed::new(input, &order)?, Mutex::new(None::<Error>));
    out.fill(&order, &|out| {
        threads::for_ranges(total / len, total + 24 * count * (total / len), &|rows| {
            let sorted = with_key!(input.dtype(), K => {
                let keys = Keys::new(input.dtype(), direction, direction == Direction::Descending);
                let sorter = Sorter { elements: packed.elements::<K>(), keys, len, count, out };
                if const { size_of::<K>() <= 4 } && u32::try_from(len).is_ok() { sorter.run::<u64>(rows) } else { sorter.run::<u128>(rows) }
            });
            if let Err(error) = sorted {
                *failure.lock() = Some(error);
            }
        });
    })?;
    failure.into_inner().map_or(Ok(()), Err)
}

/// A key in the high half, and an index in the low half.
trait Entry: Pod + PrimInt + AsPrimitive<usize> + From<u64> {
    const HALF: usize = 4 * size_of::<Self>();

    #[inline(always)]
    fn new<K: Key>(key: K, index: usize) -> Self {
        let unsigned = (key ^ K::min_value()).as_() & (u64::MAX >> (64 - 8 * size_of::<K>()));
        <Self as From<u64>>::from(unsigned) << Self::HALF | (index as u64).into()
    }

    #[inline(always)]
    fn index(self) -> usize {
        (self & Self::max_value() >> Self::HALF).as_()
    }

    #[inline(always)]
    fn digit(self, byte: usize) -> usize {
        (self >> (Self::HALF + 8 * byte)).as_() & 0xff
    }
}

impl Entry for u64 {}
impl Entry for u128 {}

struct Sorter<'a, K> {
    elements: &'a [K],
    keys: Keys<K>,
    len: usize,
    count: usize,
    out: &'a Sinks<'a, 'a>,
}

impl<K: Key> Sorter<'_, K> {
    fn run<E: Entry>(&self, rows: Range<usize>) -> Result<()> {
        let room = self.len.min(2 * self.count + 2 * BLOCK);
        let mut buffer = Buffer::<E>::new(2 * room)?;
        let (entries, spare) = buffer.split_at_mut(room);
        for at in rows {
            let row = &self.elements[at * self.len..][..self.len];
            let sorted = if room < self.len {
                let kept = self.collect_first(row, entries);
                entries[..kept].sort_unstable();
                &*entries
            } else {
                self.enter(row, entries);
                sort_entries(entries, spare, size_of::<K>())
            };
            let indices = sorted[..self.count].iter().map(|entry| entry.index());
            // SAFETY: each row belongs to one task.
            unsafe { self.out.write(at * self.count, indices, |_, index| row[index]) };
        }
        Ok(())
    }

    fn enter<E: Entry>(&self, row: &[K], entries: &mut [E]) {
        for (index, (entry, &bits)) in entries.iter_mut().zip(row).enumerate() {
            *entry = E::new(self.keys.of(bits), index);
        }
    }

    /// Fills the start of `entries` with some that include the first `count` of `row`, and says how many.
    fn collect_first<E: Entry>(&self, row: &[K], entries: &mut [E]) -> usize {
        self.enter(row, entries);
        let (mut kept, mut next) = (entries.len(), entries.len());
        while next < row.len() {
            // A later element must beat the last of the best so far, as it would lose a tie.
            let bar = self.keys.of(row[entries[..kept].select_nth_unstable(self.count - 1).1.index()]);
            kept = self.count;
            while next < row.len() && kept + BLOCK <= entries.len() {
                next += skip_blocks(&row[next..], self.keys, bar);
                for &bits in row[next..].iter().take(BLOCK) {
                    let key = self.keys.of(bits);
                    entries[kept] = E::new(key, next);
                    (kept, next) = (kept + usize::from(key < bar), next + 1);
                }
            }
        }
        kept
    }
}

/// The length of the leading whole blocks in which no key is below `bar`.
fn skip_blocks<K: Key>(elements: &[K], keys: Keys<K>, bar: K) -> usize {
    vectorized(
        #[inline(always)]
        move || {
            let mut skipped = 0;
            while let Some(block) = elements[skipped..].first_chunk::<BLOCK>()
                && keys.least(block) >= bar
            {
                skipped += BLOCK;
            }
            skipped
        },
    )
}

/// Sorts entries that are in order of index, into either slice.
fn sort_entries<'a, E: Entry>(mut entries: &'a mut [E], mut spare: &'a mut [E], key_bytes: usize) -> &'a [E] {
    if entries.len() < RADIX_LEN_PER_BYTE * key_bytes {
        entries.sort_unstable();
        return entries;
    }
    let mut counts = [[0usize; 256]; 8];
    for &entry in &*entries {
        counts.iter_mut().take(key_bytes).enumerate().for_each(|(byte, counts)| counts[entry.digit(byte)] += 1);
    }
    for (byte, places) in counts.iter_mut().enumerate().take(key_bytes) {
        if places[entries[0].digit(byte)] == entries.len() {
            continue;
        }
        places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
        for &entry in &*entries {
            let place = &mut places[entry.digit(byte)];
            spare[*place] = entry;
            *place += 1;
        }
        std::mem::swap(&mut entries, &mut spare);
    }
    entries
}
