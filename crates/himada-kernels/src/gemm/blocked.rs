//! The loops over cache blocks: columns, then depth, then rows.
//!
//! Each block of the right operand is packed once and stays in L2 for all the rows. The left operand
//! is read in place where its rows are dense. Whatever is read next is fetched while the tiles run.
//! Nothing decided here changes a bit of the result.

use std::ops::Range;

use super::ahead::Ahead;
use super::grouped::{group_rows, pack_groups};
use super::matrix::{Matrix, MatrixMut, chunks};
use super::pack::{pack, packed_len};
use super::plan::{FETCHING_ROWS, FINISHED_LEN, Form, Method, ROW_BLOCK, outruns_memory};
use super::serial::{Sequel, add};
use super::source::Operand;
use super::sparse::{is_finite, multiply_band};
use super::strip::{Chores, Panels, Start, multiply_block};
use super::tile::HEIGHT;
use crate::DType;
use crate::scratch::Scratch;
use crate::simd::Lane;

/// `out = start + left · right`, with a depth of at least one.
pub(super) struct Blocked<'a, T: Lane> {
    pub method: &'a Method,
    pub left: Operand<'a, T>,
    pub right: Operand<'a, T>,
    pub start: Start<Matrix<'a, T>>,
    pub out: MatrixMut<'a, T>,
    pub sequel: Sequel<'a>,
}

/// The depths and the columns of a block of the right operand.
type Block = [Range<usize>; 2];

impl<'a, T: Lane> Blocked<'a, T> {
    pub fn run(mut self) {
        let Method { depth_block, column_block, .. } = *self.method;
        let [depth, columns] = self.right.shape();
        let block = |k: usize, j: usize| [k..depth.min(k + depth_block), j..columns.min(j + column_block)];
        let (mut panels, mut left_copy) = (Scratch::default(), Scratch::default());
        let mut next = (columns > 0).then(|| block(0, 0));
        while let Some(current) = next {
            next = match &current {
                [depths, these] if depths.end < depth => Some(block(depths.end, these.start)),
                [_, these] => (these.end < columns).then(|| block(0, these.end)),
            };
            let scratch = [&mut panels, &mut left_copy];
            match self.method.form {
                Form::Grouped(2) if const { size_of::<T>() == 4 } => self.add_grouped::<2>(&current, scratch),
                Form::Grouped(4) if const { matches!(T::DTYPE, DType::I32) } => {
                    self.add_grouped::<4>(&current, scratch)
                }
                _ => self.add_block(&current, next.as_ref(), scratch),
            }
        }
        // In the reverse of the order of their first use, so that each comes back for the same job.
        drop((left_copy, panels));
    }

    #[inline]
    fn add_block(&mut self, block: &Block, next: Option<&Block>, scratch: [&mut Scratch<T>; 2]) {
        let ([depths, columns], [buffer, left_copy]) = (block, scratch);
        let (method, rows) = (self.method, self.out.shape()[0]);
        let right = self.right.block(depths.clone(), columns.clone());
        let trims = const { matches!(T::DTYPE, DType::F32) }
            && method.form == Form::Banded
            && right.stored().is_some_and(is_finite);
        let mut filled = Scratch::default();
        let fills = right.stored().is_none() && method.reads_right_as_made(rows, right.window);
        let right = if fills { right.with_dense_rows(&mut filled).into() } else { right };
        let in_place = right.stored().and_then(|right| Panels::in_place(right, method.tile));
        let stays = in_place.filter(|_| fills || method.reads_right_in_place(rows, right.window));
        let packs_first = trims || self.is_unfetched(block) && method.packs_right_by_rows(rows, right.window);
        if stays.is_none() {
            buffer.resize(packed_len::<T>(right.shape()));
            if packs_first {
                pack(right, buffer);
            }
        }

        let pace = |lines: Ahead, rows: usize| {
            // Trimmed tiles are about half as deep.
            let depth = if trims { depths.len() / 2 } else { depths.len() };
            lines.over(rows.div_ceil(HEIGHT) * columns.len().div_ceil(method.tile.width), depth)
        };
        let later_right = next.map_or(self.sequel.operands[1], |[k, j]| self.right.block(k.clone(), j.clone()).ahead());
        let (mut chores, mut later_right, mut finished) = (Chores::default(), Some(later_right), 0);
        let row_block = method.row_block(self.left, [depths.len(), columns.len()]);
        let fetches_output = outruns_memory(self.out.shape(), self.right.shape()[0]);
        for these in row_blocks(rows, row_block) {
            let left = self.left.block(these.clone(), depths.clone());
            let in_place = left.stored().filter(|_| !trims && method.reads_left_in_place(left.window, columns.len()));
            let left = in_place.unwrap_or_else(|| left.with_dense_rows(left_copy));
            let later = if these.end < rows { Some((these.end, depths)) } else { next.map(|next| (0, &next[0])) };
            let later = later.map(|(row, depths)| self.left.block(row..rows.min(row + row_block), depths.clone()));
            chores.ahead[0] = pace(later.map_or(self.sequel.operands[0], |later| later.ahead()), these.len());
            // The next block is asked for late, so that it does not push this one out of L2 for long.
            if rows - these.start <= FETCHING_ROWS
                && let Some(lines) = later_right.take()
            {
                chores.ahead[1] = pace(lines, rows - these.start);
            }
            if fetches_output && chores.ahead[1].is_done() {
                let shape = [row_block.min(rows - these.end), columns.len()];
                let lines = Ahead::runs(self.out.pointer(these.end, columns.start), shape, self.out.stride());
                chores.ahead[1] = pace(lines, these.len());
            }
            let panels = || stays.unwrap_or_else(|| Panels::packed(buffer, right.shape()));
            if trims {
                let start = self.start_of(these.clone(), block);
                multiply_band(left, panels(), start, self.out.block(these.clone(), columns.clone()), &mut chores);
            } else if stays.is_none() && !packs_first && these.start == 0 {
                self.pack_and_add(left, right, buffer, block, &mut chores);
            } else {
                self.add_rows::<1>(left, these.start, panels(), block, &mut chores);
            }
            let is_due = these.end == rows || (these.end - finished) * columns.len() >= FINISHED_LEN;
            if depths.end == self.right.shape()[0] && is_due {
                self.sequel.finish(finished..these.end, columns.clone());
                finished = these.end;
            }
        }
    }

    /// Whether a block of the right operand is the first of a stored one, which no earlier block has fetched.
    fn is_unfetched(&self, [depths, columns]: &Block) -> bool {
        depths.start == 0 && columns.start == 0 && self.right.stored().is_some()
    }

    /// Adds the product of the first rows and packs `right` into `buffer`. A block that has not been fetched goes a
    /// panel at a time, so that the rows hide the wait for the next.
    fn pack_and_add(
        &mut self,
        left: Matrix<T>,
        right: Operand<T>,
        buffer: &mut [T],
        block: &Block,
        chores: &mut Chores<T>,
    ) {
        let ([rows, depth], tile, [depths, columns]) = (left.shape(), self.method.tile, block);
        let step = if self.is_unfetched(block) { tile.width } else { columns.len() };
        for some in chunks(columns.len(), step) {
            let part = right.block(0..depth, some.clone());
            let block = &[depths.clone(), columns.start + some.start..columns.start + some.end];
            let panels = &mut buffer[some.start * depth..][..packed_len::<T>(part.shape())];
            let next = right.block(0..depth, some.end..columns.len().min(some.end + step)).ahead();
            let waiting = (some.end < columns.len())
                .then(|| std::mem::replace(&mut chores.ahead[1], next.over(rows / HEIGHT, depth)));
            // If the first strip can read the operand in place, it packs it for the others on the way.
            let done = match part.stored().and_then(|part| Panels::in_place(part, tile)).filter(|_| rows >= HEIGHT) {
                Some(unpacked) => {
                    let packing = &mut Chores { pack_to: Some(panels), ahead: chores.ahead };
                    self.add_rows::<1>(left.block(0..HEIGHT, 0..depth), 0, unpacked, block, packing);
                    chores.ahead = packing.ahead;
                    HEIGHT
                }
                None => {
                    pack(part, panels);
                    0
                }
            };
            self.add_rows::<1>(
                left.block(done..rows, 0..depth),
                done,
                Panels::packed(panels, part.shape()),
                block,
                chores,
            );
            chores.ahead[1] = waiting.unwrap_or(chores.ahead[1]);
        }
    }

    fn add_grouped<const GROUP: usize>(&mut self, block: &Block, scratch: [&mut Scratch<T>; 2]) {
        let ([depths, columns], [buffer, left_copy]) = (block, scratch);
        let (mut excess, mut left_groups, rows) = (Scratch::default(), Scratch::default(), self.out.shape()[0]);
        let panels = pack_groups::<T, GROUP>(self.right.block(depths.clone(), columns.clone()), buffer, &mut excess);
        for these in row_blocks(rows, ROW_BLOCK) {
            let left = self.left.block(these.clone(), depths.clone()).with_dense_rows(left_copy);
            let left = group_rows::<T, GROUP>(left, &mut left_groups);
            let later = self.left.block(these.end..rows.min(these.end + ROW_BLOCK), depths.clone()).ahead();
            let tiles = these.len() / HEIGHT * columns.len().div_ceil(self.method.tile.width);
            let chores = &mut Chores { ahead: [later.over(tiles, left.shape()[1]), Ahead::default()], pack_to: None };
            self.add_rows::<GROUP>(left, these.start, panels, block, chores);
            for row in these.clone().filter(|_| GROUP == 4) {
                add(&mut self.out.row(row)[columns.clone()], &excess);
            }
            if depths.end == self.right.shape()[0] {
                self.sequel.finish(these, columns.clone());
            }
        }
    }

    /// Adds the product of `left`, which starts at `row`, and the block `right`.
    #[inline]
    fn add_rows<const GROUP: usize>(
        &mut self,
        left: Matrix<T>,
        row: usize,
        right: Panels<T>,
        block: &Block,
        chores: &mut Chores<T>,
    ) {
        let rows = row..row + left.shape()[0];
        let start = self.start_of(rows.clone(), block);
        // SAFETY: only `group_size` puts a group in a method.
        unsafe { multiply_block::<T, GROUP>(left, right, start, self.out.block(rows, block[1].clone()), chores) };
    }

    /// What the product of `rows` and a block of the right operand is added to.
    #[inline]
    pub fn start_of(&self, rows: Range<usize>, [depths, columns]: &Block) -> Start<Matrix<'a, T>> {
        match self.start {
            _ if depths.start > 0 => Start::Output,
            Start::From(addend) => Start::From(addend.block(rows, columns.clone())),
            other => other,
        }
    }
}

/// Blocks of `size` rows. The last takes up a remainder that would make a poor block.
fn row_blocks(rows: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    let count = ((rows + size / 2) / size).max(1);
    (0..count).map(move |index| index * size..if index + 1 == count { rows } else { (index + 1) * size })
}
