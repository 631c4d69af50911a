//! What packing needs from a tier: transposition in its widest useful registers, and prefetching.

use bytemuck::Pod;

use super::Tier;
use super::square::{SquareRow, transpose_square, zip};

/// The side of the squares that any tier transposes at full speed: a 256-bit vector of 4-byte elements.
pub const SQUARE: usize = 8;
/// The side of a square of 4-byte elements whose rows are whole cache lines. Smaller ones come back to each line,
/// and rows that are a power of two apart have pushed it out of L1 by then.
const WIDE_SQUARE: usize = 16;

/// The side of the smallest square of `T`.
pub const fn least_square<T>() -> usize {
    size_of::<SquareRow>() / size_of::<T>()
}

const fn has_wide_squares<S: Tier, T>() -> bool {
    size_of::<T>() == 4 && matches!(S::ISA, himada_core::Isa::Avx512)
}

/// The side of the squares that should cover a matrix of this shape, which must have room for the [least](least_square).
#[inline(always)]
pub fn square_side<S: Tier, T>([rows, columns]: [usize; 2]) -> usize {
    match rows.min(columns) {
        WIDE_SQUARE.. if has_wide_squares::<S, T>() => WIDE_SQUARE,
        SQUARE.. => SQUARE.max(least_square::<T>()),
        _ => least_square::<T>(),
    }
}

/// Writes the transpose of the square at `from` to the one at `to`. Each pointer comes with the distance between its rows.
///
/// # Safety
/// The side must be one that [`square_side`] gives. The rows at `from` must be readable, and those at `to` writable
/// and apart from them.
#[inline(always)]
pub unsafe fn transpose_block<S: Tier, T: Pod>(_: S, side: usize, from: (*const T, isize), to: (*mut T, isize)) {
    // SAFETY: the caller vouches for the rows, and a value of `S` for the instructions.
    unsafe {
        if side == least_square::<T>() {
            return transpose_square(from, to, zip::<T>);
        }
        #[cfg(target_arch = "x86_64")]
        if const { has_wide_squares::<S, T>() } && side == WIDE_SQUARE {
            return transpose_square(
                from,
                to,
                #[inline(always)]
                |a, b| super::square::zip_wide(a, b),
            );
        } else if const { size_of::<T>() == 4 && !S::IS_SCALAR } {
            return shuffle(from.0.cast(), from.1, to.0.cast(), to.1);
        }
        for top in (0..SQUARE as isize).step_by(least_square::<T>()) {
            for left in (0..SQUARE as isize).step_by(least_square::<T>()) {
                let (source, target) = (from.0.offset(top * from.1 + left), to.0.offset(left * to.1 + top));
                transpose_square((source, from.1), (target, to.1), zip::<T>);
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

/// The bytes in a cache line, or fewer.
pub const LINE: usize = 64;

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

/// [`prefetch`] for `len` consecutive elements. If they start within a line, the last line may be left out.
#[inline(always)]
pub fn prefetch_run<T>(first: *const T, len: usize) {
    (0..len * size_of::<T>()).step_by(LINE).for_each(|byte| prefetch(first.wrapping_byte_add(byte)));
}
