//! Sums of f32 for the elements of a table that very many values land on, which are kept in f64.
//!
//! Added one after another in f32, they would lose a rounding with each value, and stop growing at 2^24 of them.

use super::picks::{Picks, Run};
use super::{Indexing, runs};
use crate::block::{cast, split_key};
use crate::memory::Buffer;
use crate::packed::{Packed, fill_packed};
use crate::view::{cast_bytes, cast_bytes_mut};
use crate::{AnyView, AnyViewMut, DType, Layout, Result};

/// With this many values for each element, as in a histogram, converting the whole table costs next to nothing.
const CROWDED: usize = 64;
/// The most values that may be added in f32 unchecked. Samples would tell little about fewer.
const LONGEST_CHAIN: usize = 2048;
/// A row is crowded if at least this many samples pick it, with one taken from every so many picks. With 4,096 picks at
/// random places it is then missed once in 700 times, and with 8,192 once in 10^8. With 64, it is all but never suspected.
const CROWDED_SAMPLES: usize = 6;
const SAMPLED_PICKS: usize = 256;

/// [`scatter`](super::scatter) for sums of f32.
pub(super) fn add(table: AnyViewMut, indexing: Indexing, indices: &AnyView, values: &AnyView) -> Result<()> {
    let (len, (bytes, layout)) = (table.layout().len(), table.into_parts());
    if !(1..=values.layout().len() / CROWDED).contains(&len) {
        let picks = Picks::new(&layout, indexing, indices, values.layout())?;
        let crowds = Crowds::sum(&picks, cast_bytes(bytes), cast_bytes(values.bytes()));
        // SAFETY: both sides are f32, and their layouts lie within their bytes.
        unsafe { picks.write(runs::writer(DType::F32, super::Update::Add)?, bytes, DType::F32, values) };
        crowds.store(cast_bytes_mut(bytes));
        return Ok(());
    }
    let (order, mut sums) = (layout.natural_order(), Buffer::<u8>::new(len * size_of::<f64>())?);
    let dense = Layout::dense(layout.shape(), order.iter().copied())?;
    let picks = Picks::new(&dense, indexing, indices, values.layout())?;
    cast(DType::F32, DType::F64, &mut sums, &Packed::new(&AnyView::new(bytes, DType::F32, layout.clone())?, &order)?);
    // SAFETY: the sums are a whole f64 table in that order.
    unsafe { picks.write(runs::ADD_WIDENED, &mut sums, DType::F64, values) };
    fill_packed(AnyViewMut::new(bytes, DType::F32, layout)?, &order, |out| cast(DType::F64, DType::F32, out, &sums))
}

/// The few crowded rows of a large table, such as an embedding's for its padding.
#[derive(Default)]
struct Crowds {
    /// Where each starts, in rising order, and its final elements.
    rows: Vec<(isize, Vec<f64>)>,
    step: isize,
}

impl Crowds {
    fn sum(picks: &Picks, table: &[f32], values: &[f32]) -> Self {
        if picks.most_on_one_element() <= LONGEST_CHAIN || picks.row().size == 0 {
            return Self::default();
        }
        let (len, [value_step, step]) = (picks.row().size, picks.row().strides);
        let mut samples = picks.sample(SAMPLED_PICKS, |stretch| split_key(0, stretch as u64) as usize);
        samples.sort_unstable();
        let at = |start: isize, step: isize, column: usize| (start + column as isize * step) as usize;
        let mut rows: Vec<(isize, Vec<f64>)> = samples
            .chunk_by(isize::eq)
            .filter(|same| same.len() >= CROWDED_SAMPLES)
            .map(|same| (same[0], (0..len).map(|column| table[at(same[0], step, column)].into()).collect()))
            .collect();
        if !rows.is_empty() {
            picks.for_runs_in_order(&mut |&Run { table, dense: (first, apart), .. }| {
                for (pick, start) in table.iter().enumerate() {
                    let Ok(row) = rows.binary_search_by_key(start, |row| row.0) else { continue };
                    for (column, sum) in rows[row].1.iter_mut().enumerate() {
                        *sum += f64::from(values[at(first + pick as isize * apart, value_step, column)]);
                    }
                }
            });
        }
        Self { rows, step }
    }

    fn store(self, table: &mut [f32]) {
        for (start, sums) in self.rows {
            (0..).zip(sums).for_each(|(column, sum)| table[(start + column * self.step) as usize] = sum as f32);
        }
    }
}
