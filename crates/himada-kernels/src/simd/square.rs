//! Transposition of a small square in 16-byte registers, which every tier has without dispatch.

use bytemuck::{Pod, cast};

/// One row of a square: `16 / size_of::<T>()` elements.
pub type SquareRow = [u8; 16];

/// Interleaves the elements of two rows: first their low halves, then their high halves.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn zip<T: Pod>(a: SquareRow, b: SquareRow) -> [SquareRow; 2] {
    use std::arch::x86_64::*;
    let (a, b) = (cast(a), cast(b));
    // SAFETY: SSE2 is part of x86-64.
    cast(unsafe {
        match size_of::<T>() {
            1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        }
    })
}

/// Interleaves the elements of two rows: first their low halves, then their high halves.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn zip<T: Pod>(a: SquareRow, b: SquareRow) -> [SquareRow; 2] {
    let width = size_of::<T>();
    cast::<[u8; 32], _>(std::array::from_fn(|byte| [a, b][byte / width % 2][byte / width / 2 * width + byte % width]))
}

/// Transposes the square of `16 / size_of::<T>()` rows that `load` gives, and hands its rows to `store`.
#[inline(always)]
pub fn transpose_square<T: Pod>(load: impl Fn(usize) -> SquareRow, mut store: impl FnMut(usize, SquareRow)) {
    let side = size_of::<SquareRow>() / size_of::<T>();
    let mut rows = [SquareRow::default(); 16];
    for (index, row) in rows[..side].iter_mut().enumerate() {
        *row = load(index);
    }
    // A perfect shuffle rotates the bits of each element's index by one, so these rounds exchange row and column.
    for _ in 0..side.ilog2() {
        let last = rows;
        for index in 0..side / 2 {
            [rows[2 * index], rows[2 * index + 1]] = zip::<T>(last[index], last[index + side / 2]);
        }
    }
    for (index, &row) in rows[..side].iter().enumerate() {
        store(index, row);
    }
}
