//! Fetching the operands of the next block while this one is multiplied.
//!
//! A block's rows are too short for the hardware's prefetchers, which would otherwise leave all
//! packing waiting for memory.

use super::matrix::Window;
use crate::simd::prefetch;

/// The bytes in a cache line, or fewer.
pub(super) const LINE: usize = 64;

/// More requests at once than this would only wait for the core's two or three dozen miss buffers.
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
        let run_bytes = if window.strides[1] == 1 { window.shape[1] * bits / 8 } else { 0 };
        let run_stride = window.strides[0].wrapping_mul(bits as isize) / 8;
        let lines = window.shape[0] * run_bytes.div_ceil(LINE);
        Self { run: address.addr(), run_stride, run_bytes, offset: 0, lines, pace: 0 }
    }

    /// The lines of `shape[0]` runs of `shape[1]` elements that are `stride` apart. They may be at any address.
    #[inline]
    pub fn runs<T>(first: *const T, shape: [usize; 2], stride: isize) -> Self {
        Self::new(first.cast(), 8 * size_of::<T>(), Window { origin: 0, shape, strides: [stride, 1] })
    }

    /// Spreads the lines over so many steps.
    #[inline]
    pub fn over(self, steps: usize) -> Self {
        Self { pace: self.lines.div_ceil(steps.max(1)).min(FASTEST_PACE), ..self }
    }

    #[inline(always)]
    pub fn step(&mut self) {
        let count = self.pace.min(self.lines);
        self.lines -= count;
        for _ in 0..count {
            prefetch(std::ptr::without_provenance::<u8>(self.run.wrapping_add(self.offset)));
            self.offset += LINE;
            if self.offset >= self.run_bytes {
                (self.run, self.offset) = (self.run.wrapping_add_signed(self.run_stride), 0);
            }
        }
    }
}
