//! Operands for the tiles that multiply two or four narrow values in each lane.
//!
//! A group of consecutive depths takes the place of one 32-bit element, so panels and strips keep
//! their form and only get shallower. A last group that is not whole is filled with zeros.

use half::bf16;

use super::matrix::{Matrix, chunks};
use super::pack::{pack, packed_len};
use super::source::Operand;
use super::strip::Panels;
use super::tile::TileShape;
use crate::scratch::Scratch;
use crate::simd::{Lane, vectorized};

/// The columns that are packed at a time before they are grouped: long runs of a row, and a small part of L2.
const PACKED_COLUMNS: usize = 64;
/// What is added to the left operand's bytes, as the instruction takes them to be unsigned.
const BYTE_OFFSET: i32 = 128;

/// The bits of `value` in a group of `GROUP`. Floats round to nearest.
#[inline(always)]
fn narrowed<T: Lane, const GROUP: usize>(value: T) -> u32 {
    match T::DTYPE.is_float() {
        true => bf16::from_f32(bytemuck::cast(value)).to_bits().into(),
        false => bytemuck::cast::<T, u32>(value) & (u32::MAX >> (32 - 32 / GROUP)),
    }
}

/// Packs a right operand into `buffer`. For quads, `excess` gets what must be added to each row of a
/// product to undo the left operand's offset.
pub(super) fn pack_groups<'a, T: Lane, const GROUP: usize>(
    right: Operand<T>,
    buffer: &'a mut Scratch<T>,
    excess: &mut Scratch<T>,
) -> Panels<'a, T> {
    let ([depth, columns], width) = (right.shape(), TileShape::of::<T>().width);
    let groups = depth.div_ceil(GROUP);
    buffer.resize(packed_len::<T>([groups, columns]));
    excess.resize(if GROUP == 4 { packed_len::<T>([1, columns]) } else { 0 });
    excess.fill(T::default());
    let mut plain = Scratch::new(packed_len::<T>([depth, PACKED_COLUMNS]));
    for some in chunks(columns, PACKED_COLUMNS) {
        pack(right.block(0..depth, some.clone()), &mut plain);
        for (first, panel) in some.step_by(width).zip(plain.chunks(depth * width)) {
            let words: &mut [u32] = bytemuck::cast_slice_mut(&mut buffer[first * groups..][..groups * width]);
            vectorized(
                #[inline(always)]
                || {
                    for (words, rows) in words.chunks_exact_mut(width).zip(panel.chunks(GROUP * width)) {
                        for (place, row) in rows.chunks_exact(width).enumerate() {
                            for (word, &value) in words.iter_mut().zip(row) {
                                *word = if place == 0 { 0 } else { *word }
                                    | narrowed::<T, GROUP>(value) << (place * 32 / GROUP);
                            }
                        }
                    }
                    for row in panel.chunks_exact(width).filter(|_| GROUP == 4) {
                        let offset = bytemuck::cast(-BYTE_OFFSET);
                        excess[first..]
                            .iter_mut()
                            .zip(row)
                            .for_each(|(sum, value)| *sum = sum.plus(value.times(offset)));
                    }
                },
            );
        }
    }
    Panels::packed(buffer, [groups, columns])
}

/// A left operand with dense rows, in groups.
pub(super) fn group_rows<'a, T: Lane, const GROUP: usize>(
    left: Matrix<T>,
    buffer: &'a mut Scratch<T>,
) -> Matrix<'a, T> {
    let ([rows, depth], groups) = (left.shape(), left.shape()[1].div_ceil(GROUP));
    buffer.resize(rows * groups);
    vectorized(
        #[inline(always)]
        || {
            for (row, words) in buffer.chunks_exact_mut(groups).enumerate() {
                words[groups - 1] = T::default();
                if GROUP == 2 {
                    let halves = bytemuck::cast_slice_mut::<T, u16>(words)[..depth].iter_mut();
                    halves.zip(left.row(row)).for_each(|(half, &value)| *half = narrowed::<T, GROUP>(value) as u16);
                } else {
                    let bytes = bytemuck::cast_slice_mut::<T, u8>(words)[..depth].iter_mut();
                    bytes
                        .zip(left.row(row))
                        .for_each(|(byte, &value)| *byte = (narrowed::<T, GROUP>(value) + BYTE_OFFSET as u32) as u8);
                }
            }
        },
    );
    Matrix::row_major(buffer, [rows, groups], groups)
}
