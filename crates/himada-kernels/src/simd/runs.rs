//! Covering a run of elements with pieces of a fixed size, of which the last overlaps, so that none is partial.

/// Where the pieces of `size` start that cover `len` elements, which must have room for one.
#[inline(always)]
pub(crate) fn piece_starts(len: usize, size: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(size)).map(move |piece| (piece * size).min(len - size))
}

/// Copies `shape[0]` runs of `shape[1]` elements. Each pointer comes with the distance between its runs.
/// Runs are often too short to pay for a call of `memcpy` each.
///
/// # Safety
/// The runs at `from` must be readable, and those at `to` writable and apart from them.
#[inline(always)]
pub(crate) unsafe fn copy_runs<T: Copy>(from: (*const T, isize), to: (*mut T, isize), [count, len]: [usize; 2]) {
    #[inline(always)]
    unsafe fn in_pieces<T>(from: (*const T, isize), to: (*mut T, isize), [count, len]: [usize; 2], size: usize) {
        for run in 0..count as isize {
            // SAFETY: each piece lies within its run.
            unsafe {
                let (from, to, mut at) = (from.0.offset(run * from.1), to.0.offset(run * to.1), 0);
                loop {
                    to.add(at).copy_from_nonoverlapping(from.add(at), size);
                    if at == len - size {
                        break;
                    }
                    at = (at + size).min(len - size);
                }
            }
        }
    }

    // SAFETY: the caller's promise.
    unsafe {
        match len {
            0 => {}
            1 => in_pieces(from, to, [count, 1], 1),
            2..4 => in_pieces(from, to, [count, len], 2),
            4..8 => in_pieces(from, to, [count, len], 4),
            8..16 => in_pieces(from, to, [count, len], 8),
            16..256 => in_pieces(from, to, [count, len], 16),
            _ => in_pieces(from, to, [count, len], len),
        }
    }
}
