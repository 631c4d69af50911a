//! What packing needs from a tier: transposition in its widest useful registers, and prefetching.

use bytemuck::Pod;

use super::{SquareRow, Tier, transpose_square};

/// The side of the squares that are transposed at once: a 256-bit vector of 4-byte elements.
pub const SQUARE: usize = 8;

/// Writes the transpose of the [`SQUARE`] rows of [`SQUARE`] elements at `from` to the rows at `to`.
/// The strides are the distances between rows, in elements.
///
/// # Safety
/// The rows at `from` must be readable, and those at `to` writable and apart from them.
#[inline(always)]
pub unsafe fn transpose_block<S: Tier, T: Pod>(_: S, from: *const T, from_stride: isize, to: *mut T, to_stride: isize) {
    const { assert!(size_of::<SquareRow>() <= SQUARE * size_of::<T>()) };
    // SAFETY: the caller vouches for the rows, and a value of `S` for the instructions.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if const { size_of::<T>() == 4 && !S::IS_SCALAR } {
            return shuffle(from.cast(), from_stride, to.cast(), to_stride);
        }
        let side = size_of::<SquareRow>() / size_of::<T>();
        for top in (0..SQUARE as isize).step_by(side) {
            for left in (0..SQUARE as isize).step_by(side) {
                transpose_square::<T>(
                    |row| from.offset((top + row as isize) * from_stride + left).cast::<SquareRow>().read(),
                    |row, run| to.offset((left + row as isize) * to_stride + top).cast::<SquareRow>().write(run),
                );
            }
        }
    }
}

/// Loads pair the halves of rows `i` and `i + 4`, which leaves only shuffles within 128-bit lanes.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn shuffle(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) {
    use std::arch::x86_64::*;
    for half in [0, 4] {
        // SAFETY: as for `transpose_block`.
        unsafe {
            let mut rows = [_mm256_setzero_ps(); 4];
            for (row, pair) in (0..).zip(&mut rows) {
                let low = from.offset(row * from_stride + half);
                *pair = _mm256_loadu2_m128(low.offset(4 * from_stride), low);
            }
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            let columns = [
                _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                _mm256_shuffle_ps::<0xEE>(ab_low, cd_low),
                _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                _mm256_shuffle_ps::<0xEE>(ab_high, cd_high),
            ];
            for (row, column) in (half..).zip(columns) {
                _mm256_storeu_ps(to.offset(row * to_stride), column);
            }
        }
    }
}

/// Asks for the cache line of `address`, which may be any address at all.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch never faults, and every x86-64 has it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
