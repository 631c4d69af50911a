//! The vectorized loops that carry squares of pixels, or of weights, to the transform's points and back.

use std::marker::PhantomData;
use std::ops::Range;

use super::transform::Transform;
use crate::simd::{Kernel, Real, Reals, Tier, dispatch_on};
use crate::threads::SharedSlice;
use crate::window::fitting_tier;

/// The squares that cover a batch of images, row by row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    pub images: usize,
    /// The tiles down and across one image.
    pub grid: [usize; 2],
    /// The distance from one tile to the next.
    pub side: usize,
}

impl Tiling {
    pub fn len(&self) -> usize {
        self.images * self.grid[0] * self.grid[1]
    }

    /// The image of each of `tiles`, and its first row and column.
    #[inline(always)]
    pub fn corners(self, tiles: Range<usize>) -> impl Iterator<Item = [usize; 3]> {
        let [down, across] = self.grid;
        let first = [tiles.start / across / down, tiles.start / across % down, tiles.start % across];
        let next = move |&[image, y, x]: &[usize; 3]| match () {
            _ if x + 1 < across => Some([image, y, x + 1]),
            _ if y + 1 < down => Some([image, y + 1, 0]),
            _ => Some([image + 1, 0, 0]),
        };
        let tiles = std::iter::successors(Some(first), next).take(tiles.len());
        tiles.map(move |[image, y, x]| [image, y * self.side, x * self.side])
    }
}

/// Some tiles and some channels of a batch of channels-last images.
#[derive(Clone, Debug)]
pub(super) struct Block {
    pub tiling: Tiling,
    /// The height, the width and the channels of an image.
    pub shape: [usize; 3],
    pub tiles: Range<usize>,
    pub channels: Range<usize>,
}

/// Where an array holds squares, each of which has a run of channels at each of its points.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spacing {
    pub square: usize,
    pub point: usize,
}

impl Spacing {
    /// Checks that a slice of `len` elements has room for the squares.
    fn check(self, len: usize, [squares, points, channels]: [usize; 3]) {
        assert!((squares - 1) * self.square + (points - 1) * self.point + channels <= len);
    }
}

/// The starts of the vectors that cover `channels`, which are at least one vector. The last is moved back to fit.
#[inline(always)]
fn vectors(channels: usize, lanes: usize) -> impl Iterator<Item = usize> {
    (0..channels.div_ceil(lanes)).map(move |vector| (vector * lanes).min(channels - lanes))
}

/// The arguments of a loop, with the transform `X` from squares of side `I` to squares of side `O`.
struct With<A, X, const I: usize, const O: usize>(A, PhantomData<X>);

/// Transforms the squares of an image that start `padding` before each tile. What lies outside it is zero.
pub(super) struct Gather<'a, T> {
    pub block: &'a Block,
    pub image: &'a [T],
    pub padding: [isize; 2],
    pub points: (&'a mut [T], Spacing),
}

pub(super) fn gather<T: Real, X: Transform<I, O>, const I: usize, const O: usize>(job: Gather<T>) {
    let Block { tiling, shape, tiles, channels } = job.block;
    job.points.1.check(job.points.0.len(), [tiles.len(), O * O, channels.len()]);
    assert!(tiles.end <= tiling.len() && channels.end <= shape[2]);
    assert!(tiling.images * shape[0] * shape[1] * shape[2] <= job.image.len());
    dispatch_on(fitting_tier::<T>(channels.len()).0, With::<_, X, I, O>(job, PhantomData));
}

impl<T: Real, X: Transform<I, O>, const I: usize, const O: usize> Kernel for With<Gather<'_, T>, X, I, O> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        let Gather { block, image, padding, points: (points, spacing) } = self.0;
        let [height, width, stride] = block.shape;
        for (tile, [index, y, x]) in block.tiling.corners(block.tiles.clone()).enumerate() {
            let (y, x) = (y as isize - padding[0], x as isize - padding[1]);
            // One bit for each point of the square that lies in the image.
            let inside = |first: isize, size: usize, bits: usize| {
                (0..I).fold(0u64, |mask, step| {
                    mask | u64::from(((first + step as isize) as usize) < size) << (step * bits)
                })
            };
            let inside = inside(y, height, I) * inside(x, width, 1);
            let pixel = ((index * height) as isize).wrapping_add(y).wrapping_mul(width as isize).wrapping_add(x);
            let from =
                image.as_ptr().wrapping_offset(pixel.wrapping_mul(stride as isize)).wrapping_add(block.channels.start);
            let to = points.as_mut_ptr().wrapping_add(tile * spacing.square);
            for channel in vectors(block.channels.len(), Reals::<T, S>::LANES) {
                X::apply_to_square(
                    simd,
                    #[inline(always)]
                    |row, column| match inside >> (row * I + column) & 1 {
                        0 => Reals::zero(simd),
                        // SAFETY: the pixel is in an image, and `gather` has checked the images and the channels.
                        _ => unsafe { Reals::read(simd, from.wrapping_add((row * width + column) * stride + channel)) },
                    },
                    // SAFETY: `gather` has checked the points.
                    #[inline(always)]
                    |row, column, value| unsafe { value.write(to.add((row * O + column) * spacing.point + channel)) },
                );
            }
        }
    }
}

/// Transforms squares of points into the tiles of an image, and adds a bias for each of the block's channels.
pub(super) struct Scatter<'a, T> {
    pub block: &'a Block,
    pub points: (&'a [T], Spacing),
    pub bias: Option<&'a [T]>,
    pub image: &'a SharedSlice<'a, T>,
}

/// Returns whether every value is finite. A sum of them that overflows counts as one that is not.
///
/// # Safety
/// The image must have the block's shape, and nothing else may touch the block meanwhile.
pub(super) unsafe fn scatter<T: Real, X: Transform<I, O>, const I: usize, const O: usize>(job: Scatter<T>) -> bool {
    let Block { tiles, channels, .. } = job.block;
    job.points.1.check(job.points.0.len(), [tiles.len(), I * I, channels.len()]);
    dispatch_on(fitting_tier::<T>(channels.len()).0, With::<_, X, I, O>(job, PhantomData))
}

impl<T: Real, X: Transform<I, O>, const I: usize, const O: usize> Kernel for With<Scatter<'_, T>, X, I, O> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) -> bool {
        let Scatter { block, points: (points, spacing), bias, image } = self.0;
        let [height, width, stride] = block.shape;
        let mut total = Reals::zero(simd);
        for (tile, [index, y, x]) in block.tiling.corners(block.tiles.clone()).enumerate() {
            let from = points.as_ptr().wrapping_add(tile * spacing.square);
            let to = image.as_ptr().wrapping_add(((index * height + y) * width + x) * stride + block.channels.start);
            for channel in vectors(block.channels.len(), Reals::<T, S>::LANES) {
                let bias = match bias {
                    Some(bias) => Reals::load(simd, &bias[channel..]),
                    None => Reals::zero(simd),
                };
                let mut row_total = bias;
                X::apply_to_square(
                    simd,
                    // SAFETY: `scatter` has checked the points.
                    #[inline(always)]
                    |row, column| unsafe { Reals::read(simd, from.add((row * I + column) * spacing.point + channel)) },
                    #[inline(always)]
                    |row, column, value| {
                        row_total = if column == 0 { value } else { row_total + value };
                        if column == O - 1 {
                            total = total + row_total;
                        }
                        if y + row < height && x + column < width {
                            // SAFETY: the element is in the block, for which the caller of `scatter` vouches.
                            unsafe { (value + bias).write(to.add((row * width + column) * stride + channel)) };
                        }
                    },
                );
            }
        }
        T::total(simd, total.1).is_finite()
    }
}

/// Transforms `squares` squares of `channels` from one array to another.
pub(super) struct Convert<'a, T> {
    pub squares: usize,
    pub channels: usize,
    pub from: (&'a [T], Spacing),
    pub to: (&'a mut [T], Spacing),
    /// Whether the squares that are read are turned by half a circle.
    pub turned: bool,
}

pub(super) fn convert<T: Real, X: Transform<I, O>, const I: usize, const O: usize>(job: Convert<T>) {
    job.from.1.check(job.from.0.len(), [job.squares, I * I, job.channels]);
    job.to.1.check(job.to.0.len(), [job.squares, O * O, job.channels]);
    dispatch_on(fitting_tier::<T>(job.channels).0, With::<_, X, I, O>(job, PhantomData));
}

impl<T: Real, X: Transform<I, O>, const I: usize, const O: usize> Kernel for With<Convert<'_, T>, X, I, O> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        let Convert { squares, channels, from: (from, read), to: (to, written), turned } = self.0;
        let (first, step) =
            if turned { ((I * I - 1) * read.point, -(read.point as isize)) } else { (0, read.point as isize) };
        for square in 0..squares {
            for channel in vectors(channels, Reals::<T, S>::LANES) {
                let from = from.as_ptr().wrapping_add(square * read.square + first + channel);
                let to = to.as_mut_ptr().wrapping_add(square * written.square + channel);
                X::apply_to_square(
                    simd,
                    // SAFETY: `convert` has checked both arrays.
                    #[inline(always)]
                    |row, column| unsafe { Reals::read(simd, from.offset((row * I + column) as isize * step)) },
                    // SAFETY: as above.
                    #[inline(always)]
                    |row, column, value| unsafe { value.write(to.add((row * O + column) * written.point)) },
                );
            }
        }
    }
}
