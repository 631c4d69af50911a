//! Fetching the operands of the next block while this one is multiplied.
//!
//! A block's rows are too short for the hardware's prefetchers, which would otherwise leave all
//! packing waiting for memory.

use super::matrix::Window;
use crate::simd::{LINE, prefetch};

/// The steps of depth that a tile takes between two batches of requests. The end of a loop this short is also
/// predicted, which on Zen 3 saves 1%.
pub(super) const STRETCH: usize = 32;
/// More requests at once than this would only wait for the core's miss buffers.
const FASTEST_PACE: usize = 32;

/// The cache lines of a matrix that have yet to be asked for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ahead {
    /// The address of the current run of consecutive elements.
    run: usize,
    run_stride: isize,
    run_bytes: usize,
    offset: usize,
    lines: usize,
    /// The lines that one step asks for.
    pace: usize,
}

impl Ahead {
    /// The lines of a matrix of `bits`-bit values at `address`, if it has dense rows or columns.
    #[inline]
    pub fn new(address: *const u8, bits: usize, window: Window) -> Self {
        let window = if window.strides[1] == 1 { window } else { window.transposed() };
        let [runs, len] = if window.strides[0] == window.shape[1] as isize { [1, window.len()] } else { window.shape };
        let run_stride = window.strides[0].wrapping_mul(bits as isize) / 8;
        // A run that starts within a line may reach into one more.
        let slack = if (address.addr() | run_stride.cast_unsigned()).is_multiple_of(LINE) { 0 } else { LINE - 1 };
        let run_bytes = if window.strides[1] == 1 && len > 0 { len * bits / 8 + slack } else { 0 };
        let lines = runs * run_bytes.div_ceil(LINE);
        Self { run: address.addr(), run_stride, run_bytes, offset: 0, lines, pace: 0 }
    }

    /// The lines of `shape[0]` runs of `shape[1]` elements that are `stride` apart. They may be at any address.
    #[inline]
    pub fn runs<T>(first: *const T, shape: [usize; 2], stride: isize) -> Self {
        Self::new(first.cast(), 8 * size_of::<T>(), Window { origin: 0, shape, strides: [stride, 1] })
    }

    /// Spreads the lines over so many tiles of this depth.
    #[inline]
    pub fn over(self, tiles: usize, depth: usize) -> Self {
        Self { pace: self.lines.div_ceil((tiles * depth.div_ceil(STRETCH)).max(1)).min(FASTEST_PACE), ..self }
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.lines == 0
    }

    #[inline(always)]
    pub fn step(&mut self) {
        let (count, mut run, mut offset) = (self.pace.min(self.lines), self.run, self.offset);
        for _ in 0..count {
            prefetch(std::ptr::without_provenance::<u8>(run.wrapping_add(offset)));
            offset += LINE;
            if offset >= self.run_bytes {
                (run, offset) = (run.wrapping_add_signed(self.run_stride), 0);
            }
        }
        (self.lines, self.run, self.offset) = (self.lines - count, run, offset);
    }
}
