//! Groups that are too narrow to fill a register tile are computed several at a time, as one group
//! whose weight has theirs on its diagonal and zeros elsewhere.

use super::direct;
use super::job::{Correlation, Geometry, WeightGradient, all_finite};
use crate::gemm::TileShape;
use crate::memory::Buffer;
use crate::simd::Real;
use crate::{Layout, Result, View, ViewMut, copy};

/// The channels that a merged group grows to on its wider side, unless a vector holds more.
const MERGED_CHANNELS: usize = 8;

/// A convolution with its groups merged, and where the original weight lies in the merged one.
struct Merged {
    geometry: Geometry,
    diagonal: Layout,
}

impl Merged {
    fn new(geometry: &Geometry) -> Result<Option<Self>> {
        let Geometry { groups, sources, targets, .. } = *geometry;
        let merged_channels = MERGED_CHANNELS.max(TileShape::of::<f32>().lanes);
        let Some(count) = (2..=merged_channels / sources.max(targets)).rfind(|&count| groups.is_multiple_of(count))
        else {
            return Ok(None);
        };
        let (row, merged) = (sources * geometry.taps(), groups / count);
        let strides = [count * targets * count * row, targets * count * row + row, count * row, 1];
        let diagonal = Layout::new(&[merged, count, targets, row], &strides.map(|stride| stride as isize), 0)?;
        let geometry = Geometry { groups: merged, sources: count * sources, targets: count * targets, ..*geometry };
        Ok(Some(Self { geometry, diagonal }))
    }

    fn weight<T: Real>(&self) -> Result<Buffer<T>> {
        Buffer::zeroed(self.diagonal.len() * self.diagonal.shape()[1])
    }
}

pub(super) fn correlate<T: Real>(job: &Correlation<T>, out: &mut [T]) -> Result<()> {
    // A zero times an infinity would carry NaN into the other groups.
    let Some(merged) = Merged::new(job.geometry)?.filter(|_| all_finite(job.source)) else {
        return direct::correlate(job, out);
    };
    let mut weight = merged.weight()?;
    let original = View::contiguous(job.weight, merged.diagonal.shape())?;
    copy(&original.into(), ViewMut::new(&mut weight, merged.diagonal.clone())?.into())?;
    direct::correlate(&Correlation { geometry: &merged.geometry, weight: &weight, keeper: None, ..*job }, out)
}

pub(super) fn weight_gradient<T: Real>(job: &WeightGradient<T>, out: &mut [T]) -> Result<()> {
    let Some(merged) = Merged::new(job.geometry)? else { return direct::weight_gradient(job, out) };
    let mut weight = merged.weight()?;
    direct::weight_gradient(&WeightGradient { geometry: &merged.geometry, ..*job }, &mut weight)?;
    let out = ViewMut::contiguous(out, merged.diagonal.shape())?;
    copy(&View::new(&weight, merged.diagonal)?.into(), out.into())
}
