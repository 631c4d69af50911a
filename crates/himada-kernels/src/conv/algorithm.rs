//! The ways to compute a convolution, what each can do, and the choice among them.
//!
//! The choice depends on the shapes and the tier alone, so it never changes a result's bits from one
//! call to the next.

use super::job::{Correlation, Geometry, WeightGradient};
use super::overlap::Overlap;
use super::winograd::Scheme;
use super::{depthwise, direct, groups, winograd};
use crate::gemm::TileShape;
use crate::simd::Real;
use crate::window::{Slide, fitting_tier};
use crate::{DType, Result};

/// A way to compute a convolution and its gradients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// A matrix product with the windows, which are gathered a block at a time. Computes anything.
    Direct,
    /// A plain matrix product, for a kernel of size 1 without stride or padding.
    Pointwise,
    /// Vectors of channels, for groups of one input channel and one output channel.
    Depthwise,
    /// Winograd's F(2x2, 3x3), for f32 and a 3x3 kernel without stride, dilation or groups. It has
    /// 2.25 times fewer products than the direct method.
    Winograd2x2,
    /// Winograd's F(4x4, 3x3), for the same. It has 4 times fewer products. It also takes a stride of 2 with a padding of 1,
    /// for which it has 1.8 times fewer.
    Winograd4x4,
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: [Self; 5] = [Self::Direct, Self::Pointwise, Self::Depthwise, Self::Winograd2x2, Self::Winograd4x4];

    pub(super) fn supports(self, geometry: &Geometry, dtype: DType) -> bool {
        let [depth, rows, columns] = geometry.slides;
        let is_plain = |slide: Slide, taps: usize| [slide.taps, slide.stride, slide.dilation] == [taps, 1, 1];
        let halves = |slide: Slide| (slide.taps, slide.stride, slide.dilation, slide.padding) == (3, 2, 1, 1);
        let is_flat = is_plain(depth, 1) && depth.sources == depth.targets;
        let suits_tiles = dtype == DType::F32 && geometry.groups == 1 && is_flat;
        matches!(dtype, DType::F32 | DType::F64)
            && match self {
                Self::Direct => true,
                Self::Pointwise => geometry.is_pointwise(),
                Self::Depthwise => geometry.sources == 1 && geometry.targets == 1,
                Self::Winograd2x2 => suits_tiles && is_plain(rows, 3) && is_plain(columns, 3),
                Self::Winograd4x4 => {
                    suits_tiles && (is_plain(rows, 3) && is_plain(columns, 3) || halves(rows) && halves(columns))
                }
            }
    }

    pub(super) fn fastest(geometry: &Geometry, dtype: DType) -> Self {
        let supported = |algorithm: &Self| algorithm.supports(geometry, dtype);
        let by_cost = [Self::Direct, Self::Winograd2x2, Self::Winograd4x4].into_iter().filter(supported);
        let cheapest = || by_cost.min_by_key(|algorithm| algorithm.cost(geometry)).unwrap_or(Self::Direct);
        [Self::Depthwise, Self::Pointwise].into_iter().find(supported).unwrap_or_else(cheapest)
    }

    /// About the cycles that one pass of a 3x3 layer takes in f32. The prices were fitted to timings of
    /// layers with 3 to 512 channels on Zen 3.
    fn cost(self, geometry: &Geometry) -> usize {
        let lanes = TileShape::of::<f32>().lanes;
        // The vectors in the weights of one tap. Multiplying one takes a little over half a cycle.
        let matrix = (geometry.sources * geometry.targets.div_ceil(lanes)) as f64;
        let cycles = match self.scheme::<f32>(geometry, false) {
            None => {
                let gathering = 3.0 + 3.0 * geometry.sources as f64 / lanes as f64;
                9.0 * (geometry.pixels() as f64 * (0.55 * matrix + gathering) + 20.0 * matrix)
            }
            Some(scheme) => {
                let vectors = |channels: usize| channels.div_ceil(fitting_tier::<f32>(channels).1) as f64;
                let transforms = 7.5 * (vectors(geometry.sources) + vectors(geometry.targets));
                let [tiles, points, kernel_points] =
                    [scheme.tile_count(geometry), scheme.points(), scheme.kernel_points()].map(|count| count as f64);
                let margin = match geometry.slides[2].stride {
                    1 => 1.0,
                    // With a stride, the direct method is close enough to win where it can skip the zeros of a ReLU.
                    _ if scheme.has_small_kernels(geometry) => 1.1,
                    // The sums at all 81 points then outgrow L2, which on Zen 5 doubles the time.
                    _ => 2.0,
                };
                margin
                    * (points * (tiles * (0.55 * matrix + transforms) + 200.0) + (4.5 * kernel_points + 75.0) * matrix)
            }
        };
        cycles as usize
    }

    /// The transforms of a Winograd algorithm. They are compiled for f32 only.
    fn scheme<T: Real>(self, geometry: &Geometry, backward: bool) -> Option<Scheme<T>> {
        let side = match self {
            Self::Winograd2x2 => 2,
            Self::Winograd4x4 => 4,
            _ => return None,
        };
        if const { matches!(T::DTYPE, DType::F32) } { Some(Scheme::new(geometry, side, backward)) } else { None }
    }

    pub(super) fn correlate<T: Real>(self, job: &Correlation<T>, out: &mut [T]) -> Result<()> {
        match (self, self.scheme(job.geometry, job.backward)) {
            (_, Some(scheme)) => winograd::correlate(&scheme, job, out),
            (Self::Depthwise, _) => depthwise::correlate(job, out),
            (Self::Pointwise, _) => direct::pointwise(job, out),
            _ if let Some(overlap) = Overlap::new(job.geometry, job.backward) => overlap.correlate(job, out),
            _ => groups::correlate(job, out),
        }
    }

    pub(super) fn weight_gradient<T: Real>(self, job: &WeightGradient<T>, out: &mut [T]) -> Result<()> {
        match (self, self.scheme(job.geometry, false)) {
            (_, Some(scheme)) => winograd::weight_gradient(&scheme, job, out),
            (Self::Depthwise, _) => depthwise::weight_gradient(job, out),
            _ if let Some(overlap) = Overlap::new(job.geometry, false) => overlap.weight_gradient(job, out),
            _ => groups::weight_gradient(job, out),
        }
    }
}
