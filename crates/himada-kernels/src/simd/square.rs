//! Transposition of one square whose rows are registers, by interleaving them.

use bytemuck::{Pod, cast};

/// The register that every tier has.
pub(super) type SquareRow = [u8; 16];

/// Interleaves the elements of two rows: first their low halves, then their high halves.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn zip<T: Pod>(a: SquareRow, b: SquareRow) -> [SquareRow; 2] {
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
pub(super) fn zip<T: Pod>(a: SquareRow, b: SquareRow) -> [SquareRow; 2] {
    let width = size_of::<T>();
    cast::<[u8; 32], _>(std::array::from_fn(|byte| [a, b][byte / width % 2][byte / width / 2 * width + byte % width]))
}

/// The same for 4-byte elements in the registers of AVX-512.
///
/// # Safety
/// The CPU must have them.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) unsafe fn zip_wide(
    a: std::arch::x86_64::__m512,
    b: std::arch::x86_64::__m512,
) -> [std::arch::x86_64::__m512; 2] {
    use std::arch::x86_64::_mm512_permutex2var_ps as pick;
    const LOW: [u32; 16] = [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23];
    const HIGH: [u32; 16] = [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31];
    // SAFETY: the caller's promise.
    unsafe { [pick(a, cast(LOW), b), pick(a, cast(HIGH), b)] }
}

/// Writes the transpose of a square whose rows are each one `R`. Each pointer comes with the distance between its rows.
///
/// # Safety
/// The rows at `from` must be readable, and those at `to` writable.
#[inline(always)]
pub(super) unsafe fn transpose_square<T, R: Pod>(
    from: (*const T, isize),
    to: (*mut T, isize),
    zip: impl Fn(R, R) -> [R; 2],
) {
    let side = size_of::<R>() / size_of::<T>();
    let mut rows = [R::zeroed(); 16];
    for (index, row) in (0..).zip(&mut rows[..side]) {
        // SAFETY: the caller's promise.
        *row = unsafe { from.0.offset(index * from.1).cast::<R>().read_unaligned() };
    }
    // A perfect shuffle rotates the bits of each element's index by one, so these rounds exchange row and column.
    for _ in 0..side.ilog2() {
        let last = rows;
        for index in 0..side / 2 {
            [rows[2 * index], rows[2 * index + 1]] = zip(last[index], last[index + side / 2]);
        }
    }
    for (index, &row) in (0..).zip(&rows[..side]) {
        // SAFETY: the caller's promise.
        unsafe { to.0.offset(index * to.1).cast::<R>().write_unaligned(row) };
    }
}
