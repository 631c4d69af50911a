//! Values that are a function of their index alone, so that any block can be made on any thread.

use bytemuck::cast_slice_mut;

use crate::DType;
use crate::simd::vectorized;

/// A source of values that reads no memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generator {
    /// The index itself, as i64.
    Index,
    /// Random values from the stream with this key: f32 or f64 uniform in `[0, 1)`, or any u64.
    Random(u64),
}

impl Generator {
    /// Whether the generator makes values of `dtype`.
    pub fn supports(self, dtype: DType) -> bool {
        match self {
            Self::Index => dtype == DType::I64,
            Self::Random(_) => matches!(dtype, DType::F32 | DType::F64 | DType::U64),
        }
    }

    /// Fills `out` with the values from index `start` on.
    ///
    /// # Panics
    /// If the bytes are not whole, aligned elements of `dtype`, which must be [supported](Self::supports).
    pub fn fill(self, dtype: DType, start: usize, out: &mut [u8]) {
        match (self, dtype) {
            (Self::Index, _) => (start as i64..).zip(cast_slice_mut(out)).for_each(|(index, out)| *out = index),
            (Self::Random(key), DType::F32) => {
                draw(key, start, cast_slice_mut(out), |bits| (bits >> 40) as i32 as f32 / (1 << 24) as f32)
            }
            (Self::Random(key), DType::F64) => {
                draw(key, start, cast_slice_mut(out), |bits| (bits >> 11) as i64 as f64 / (1i64 << 53) as f64)
            }
            (Self::Random(key), _) => draw(key, start, cast_slice_mut(out), |bits| bits),
        }
    }
}

/// The step between the states of SplitMix64 (Steele, Lea and Flood, 2014). Its `n`th output
/// depends on the seed and `n` alone, which generators with a long state cannot offer.
const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn mix(state: u64) -> u64 {
    let state = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ (state >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ (state >> 31)
}

/// The key of the `index`th stream that `seed` gives rise to.
pub fn split_key(seed: u64, index: u64) -> u64 {
    mix(mix(seed).wrapping_add(index.wrapping_add(1).wrapping_mul(GAMMA)))
}

fn draw<T>(key: u64, start: usize, out: &mut [T], shape: impl Fn(u64) -> T) {
    vectorized(
        #[inline(always)]
        || {
            let mut state = key.wrapping_add((start as u64).wrapping_mul(GAMMA));
            for out in out {
                *out = shape(mix(state));
                state = state.wrapping_add(GAMMA);
            }
        },
    );
}
