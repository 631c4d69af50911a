//! Packed quantized values: signed codes of 8, 4 or 2 bits, and one f32 scale for each block of them.
//!
//! Value `i` is `code[i] * scales[i / block_len]`. Codes are two's complement, and fill each byte
//! from its low bits up.

use crate::index::{check_indices, read_indices};
use crate::packed::fill_packed;
use crate::simd::vectorized;
use crate::{AnyView, AnyViewMut, DType, Dims, Error, Layout, Result, block, threads};

/// The size of one code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// From -128 to 127.
    Eight = 8,
    /// From -8 to 7.
    Four = 4,
    /// From -2 to 1.
    Two = 2,
}

macro_rules! by_codes_per_byte {
    ($width:expr, $function:ident $arguments:tt) => {
        match $width {
            Width::Eight => $function::<1, _> $arguments,
            Width::Four => $function::<2, _> $arguments,
            Width::Two => $function::<4, _> $arguments,
        }
    };
}

impl Width {
    /// The largest code. The smallest is one below its negation.
    pub fn max(self) -> i8 {
        i8::MAX >> (8 - self as u32)
    }

    /// The bytes that `count` codes take.
    pub fn bytes(self, count: usize) -> usize {
        count.div_ceil(8 / self as usize)
    }

    /// Packs `codes`, each of which must fit this width.
    pub fn pack(self, codes: &[i8], packed: &mut [u8]) -> Result<()> {
        self.check_len(packed, codes.len())?;
        if let Some(code) = codes.iter().find(|code| !(-self.max() - 1..=self.max()).contains(code)) {
            return Err(Error::Invalid(format!("the code {code} does not fit in {} bits", self as u32)));
        }
        let (bits, mask) = (self as usize, u8::MAX >> (8 - self as u32));
        for (byte, codes) in packed.iter_mut().zip(codes.chunks(8 / bits)) {
            *byte =
                codes.iter().enumerate().fold(0, |byte, (place, &code)| byte | (code as u8 & mask) << (place * bits));
        }
        Ok(())
    }

    /// The reverse of [`pack`](Self::pack).
    pub fn unpack(self, packed: &[u8], codes: &mut [i8]) -> Result<()> {
        self.check_len(packed, codes.len())?;
        by_codes_per_byte!(self, decode(packed, 0, codes, |code| code));
        Ok(())
    }

    fn check_len(self, packed: &[u8], count: usize) -> Result<()> {
        if packed.len() == self.bytes(count) {
            Ok(())
        } else {
            Err(Error::Invalid(format!("{} bytes are not {count} codes of {} bits", packed.len(), self as u32)))
        }
    }
}

/// Writes `convert` of each code from number `start` on.
#[inline(always)]
fn decode<const PER_BYTE: usize, T>(packed: &[u8], start: usize, out: &mut [T], convert: impl Fn(i8) -> T) {
    let bits = 8 / PER_BYTE;
    let value = |byte: u8, place: usize| convert((byte << (8 - bits * (place + 1))) as i8 >> (8 - bits));
    let (head, rest) = out.split_at_mut((start.wrapping_neg() % PER_BYTE).min(out.len()));
    for (index, out) in (start..).zip(head) {
        *out = value(packed[index / PER_BYTE], index % PER_BYTE);
    }
    let (packed, (whole, tail)) = (&packed[start.div_ceil(PER_BYTE)..], rest.as_chunks_mut::<PER_BYTE>());
    for (out, &byte) in whole.iter_mut().zip(packed) {
        for (place, out) in out.iter_mut().enumerate() {
            *out = value(byte, place);
        }
    }
    for (place, out) in tail.iter_mut().enumerate() {
        *out = value(packed[whole.len()], place);
    }
}

/// A borrowed run of quantized values.
#[derive(Clone, Copy, Debug)]
pub struct Quantized<'a> {
    pub(crate) codes: &'a [u8],
    pub(crate) width: Width,
    pub(crate) scales: &'a [f32],
    pub(crate) block_len: usize,
}

impl<'a> Quantized<'a> {
    /// `block_len` values for each of `scales`.
    pub fn new(codes: &'a [u8], width: Width, scales: &'a [f32], block_len: usize) -> Result<Self> {
        let len = scales.len().checked_mul(block_len).ok_or_else(|| Error::TooLarge(vec![scales.len(), block_len]))?;
        width.check_len(codes, len)?;
        Ok(Self { codes, width, scales, block_len })
    }

    /// The number of values.
    pub(crate) fn len(&self) -> usize {
        self.scales.len() * self.block_len
    }

    /// Fills `out` with the values from number `start` on.
    ///
    /// # Panics
    /// If there are not that many.
    pub fn dequantize(&self, mut start: usize, mut out: &mut [f32]) {
        vectorized(
            #[inline(always)]
            || {
                let (mut block, mut used) = (start / self.block_len.max(1), start % self.block_len.max(1));
                while !out.is_empty() {
                    let (scale, count) = (self.scales[block], out.len().min(self.block_len - used));
                    let run = out.split_off_mut(..count).expect("the count is within the slice");
                    by_codes_per_byte!(self.width, decode(self.codes, start, run, |code| f32::from(code) * scale));
                    (start, block, used) = (start + count, block + 1, 0);
                }
            },
        );
    }

    /// [`dequantize`](Self::dequantize) to the aligned bytes of a float `dtype`.
    #[doc(hidden)] // For `himada-tensor`.
    pub fn dequantize_as(&self, dtype: DType, start: usize, out: &mut [u8]) {
        const RUN: usize = 256;
        if dtype == DType::F32 {
            return self.dequantize(start, crate::view::cast_bytes_mut(out));
        }
        for (start, out) in (start..).step_by(RUN).zip(out.chunks_mut(RUN * dtype.size())) {
            let floats = &mut [0.0; RUN][..out.len() / dtype.size()];
            self.dequantize(start, floats);
            block::cast(DType::F32, dtype, out, bytemuck::cast_slice(floats));
        }
    }

    /// Fills `out`, of shape `[indices.., columns]` and a float dtype, with the rows that `indices` picks
    /// from the matrix `table` of these values.
    #[doc(hidden)] // For `himada-tensor`.
    pub fn gather_rows(&self, table: &Layout, indices: &AnyView, out: AnyViewMut) -> Result<()> {
        let (dtype, order): (_, Dims) = (out.dtype(), (0..out.shape().len()).collect());
        let (&[rows, columns], &[row_stride, step]) = (table.shape(), table.strides()) else {
            return Err(Error::shapes(table.shape(), indices.shape(), "rows are picked from a matrix"));
        };
        if out.shape().split_last() != Some((&columns, indices.shape())) {
            return Err(Error::shapes(indices.shape(), out.shape(), "the output has a row for each index"));
        }
        if !dtype.is_float() {
            return Err(Error::Unsupported(dtype));
        }
        table.check_bounds(self.len())?;
        check_indices(indices, rows)?;
        let (indices, run) = (read_indices(indices), if step == 1 { columns } else { 1 });
        fill_packed(out, &order, |out| {
            threads::for_chunks(out, columns * dtype.size(), indices.len() * columns, &|picks, out| {
                for (&index, out) in indices[picks].iter().zip(out.chunks_mut(columns * dtype.size())) {
                    for (column, out) in (0..).zip(out.chunks_mut(run * dtype.size())) {
                        let start = table.offset().wrapping_add_signed(index as isize * row_stride + column * step);
                        self.dequantize_as(dtype, start, out);
                    }
                }
            });
        })
    }
}

/// Writes each value over `scale`, rounded half away from zero and clamped to `range`. NaN gives 0.
pub fn quantize(values: &[f32], scale: f32, range: std::ops::RangeInclusive<i8>, codes: &mut [i8]) -> Result<()> {
    if values.len() != codes.len() {
        return Err(Error::shapes(&[values.len()], &[codes.len()], "each value has one code"));
    }
    let (least, most) = range.into_inner();
    vectorized(
        #[inline(always)]
        || {
            for (value, code) in values.iter().zip(codes) {
                *code = ((value / scale).round() as i8).max(least).min(most);
            }
        },
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_survives_packing_from_any_start() {
        for width in [Width::Eight, Width::Four, Width::Two] {
            let codes: Vec<i8> = (-width.max() - 1..=width.max()).cycle().take(7 * 37).collect();
            let (mut packed, mut unpacked) = (vec![0; width.bytes(codes.len())], vec![0; codes.len()]);
            width.pack(&codes, &mut packed).unwrap();
            width.unpack(&packed, &mut unpacked).unwrap();
            assert_eq!(unpacked, codes);

            let scales = [0.5, 1.0, 3.0, 0.0, 7.0, 100.0, 0.1];
            let expected: Vec<f32> = (0..codes.len()).map(|i| f32::from(codes[i]) * scales[i / 37]).collect();
            let quantized = Quantized::new(&packed, width, &scales, 37).unwrap();
            for start in 0..=codes.len() {
                for count in [0, 1, 2, 75, codes.len()].map(|count| count.min(codes.len() - start)) {
                    let mut values = vec![f32::NAN; count];
                    quantized.dequantize(start, &mut values);
                    assert_eq!(values, expected[start..][..count], "{width:?} from {start}");
                }
            }
        }
    }

    #[test]
    fn codes_fill_a_byte_from_its_low_bits() {
        let mut packed = [0; 2];
        Width::Four.pack(&[1, -2, 7], &mut packed).unwrap();
        assert_eq!(packed, [0xe1, 0x07]);
        assert!(Width::Four.pack(&[8, 0, 0], &mut packed).is_err());
        assert!(Width::Two.pack(&[0, 0, 0], &mut packed).is_err());
    }

    #[test]
    fn values_round_half_away_and_saturate() {
        let mut codes = [9; 6];
        quantize(&[1.0, -5.0, 0.9, 1e9, f32::NEG_INFINITY, f32::NAN], 2.0, -7..=7, &mut codes).unwrap();
        assert_eq!(codes, [1, -3, 0, 7, -7, 0]);
    }
}
