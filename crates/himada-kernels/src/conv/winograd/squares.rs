//! The vectorized loops that carry squares of pixels, or of weights, to the transform's points and back.

use std::marker::PhantomData;

use super::lines::{HALFWAY, Halfway, channel_ranges, transform_even, transform_lines};
use super::tiling::{Block, Squares};
use super::transform::Transform;
use crate::gemm::chunks;
use crate::simd::{Kernel, Real, Reals, Tier, dispatch_on};
use crate::threads::SharedSlice;
use crate::window::fitting_tier;

/// The runs and the length that `pixels` with `channels` each come to, in an image that has `stride` channels.
#[inline(always)]
fn flattened(pixels: usize, channels: usize, stride: usize) -> [usize; 2] {
    if channels == stride { [1, pixels * channels] } else { [pixels, channels] }
}

/// The arguments of a loop, with the transform `X` from squares of side `I` to squares of side `O`.
struct With<A, X, const I: usize, const O: usize>(A, PhantomData<X>);

/// Transforms the squares of an image that start `padding` before each tile. What lies outside it is zero.
pub(super) struct Gather<'a, T> {
    pub block: &'a Block,
    pub image: &'a [T],
    pub padding: [isize; 2],
    pub points: Squares<&'a mut [T]>,
}

pub(super) fn gather<T: Real, X: Transform<I, O>, const I: usize, const O: usize>(job: Gather<T>) {
    let Block { tiling, shape, tiles, channels } = job.block;
    job.points.check([tiles.len(), O * O, channels.len()]);
    assert!(tiles.end <= tiling.len() && channels.end <= shape[2] && (I - 2..=I).contains(&tiling.side));
    assert!(tiling.images * shape[0] * shape[1] * shape[2] <= job.image.len());
    dispatch_on(fitting_tier::<T>(channels.len()).0, With::<_, X, I, O>(job, PhantomData));
}

impl<T: Real, X: Transform<I, O>, const I: usize, const O: usize> Kernel for With<Gather<'_, T>, X, I, O> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        static ZEROS: [u64; HALFWAY] = [0; HALFWAY];
        let Gather { block, image, padding, points: Squares { data: points, spacing } } = self.0;
        let ([height, width, stride], side, mut halfway) = (block.shape, block.tiling.side, Halfway::<T>::new());
        let (halfway, points) = (halfway.addresses(), points.as_mut_ptr());
        for channels in channel_ranges(block.channels.len()) {
            let (len, overlap) = (channels.len(), I - side);
            let image = image[block.channels.start + channels.start..].as_ptr().cast_mut();
            for strip in block.tiling.strips(block.tiles.clone(), (HALFWAY / len - overlap) / side) {
                let ([y, x], columns) =
                    ([0, 1].map(|axis| strip.corner[axis] as isize - padding[axis]), strip.len * side + overlap);
                let [start, end] = [-x, width as isize - x].map(|edge| edge.clamp(0, columns as isize) as usize);
                let from = std::array::from_fn(|row| match (y as usize).wrapping_add(row) {
                    y if y < height => (
                        image.wrapping_add(
                            ((strip.image * height + y) * width)
                                .wrapping_add_signed(x + start as isize)
                                .wrapping_mul(stride),
                        ),
                        stride,
                    ),
                    _ => (ZEROS.as_ptr().cast_mut().cast(), 0),
                });
                // SAFETY: the pixels that are read lie in an image, which `gather` has checked, as it has the
                // points. The strip's columns fit in a row of the buffer, and all are written before they are read.
                unsafe {
                    if start < end {
                        let to = std::array::from_fn(|row| (halfway(row, start * len), len));
                        transform_lines::<T, S, X, I, O>(
                            simd,
                            flattened(end - start, len, stride),
                            from,
                            to,
                            |_, _| (),
                        );
                    }
                    for column in (0..start).chain(end..columns) {
                        for at in (0..len).step_by(Reals::<T, S>::LANES) {
                            let at = column * len + at.min(len - Reals::<T, S>::LANES);
                            for row in 0..O {
                                Reals::zero(simd).write(halfway(row, at));
                            }
                        }
                    }
                    for row in 0..O {
                        let to = points.add(row * O * spacing.point + strip.index * spacing.square + channels.start);
                        let (from, to) =
                            (((halfway(row, 0), side * len), len as isize), ((to, spacing.square), spacing.point));
                        transform_even::<T, S, X, I, O>(simd, [strip.len, len], from, to);
                    }
                }
            }
        }
    }
}

/// Transforms squares of points into the tiles of an image, and adds a bias for each of the block's channels.
pub(super) struct Scatter<'a, T> {
    pub block: &'a Block,
    pub points: Squares<&'a [T]>,
    pub bias: Option<&'a [T]>,
    pub image: &'a SharedSlice<'a, T>,
}

/// Returns whether every value is finite. A sum of them that overflows counts as one that is not.
///
/// # Safety
/// The image must have the block's shape, and nothing else may touch the block meanwhile.
pub(super) unsafe fn scatter<T: Real, X: Transform<I, O>, const I: usize, const O: usize>(job: Scatter<T>) -> bool {
    let Block { tiling, tiles, channels, .. } = job.block;
    job.points.check([tiles.len(), I * I, channels.len()]);
    assert_eq!(tiling.side, O);
    dispatch_on(fitting_tier::<T>(channels.len()).0, With::<_, X, I, O>(job, PhantomData))
}

impl<T: Real, X: Transform<I, O>, const I: usize, const O: usize> Kernel for With<Scatter<'_, T>, X, I, O> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) -> bool {
        let Scatter { block, points: Squares { data: points, spacing }, bias, image } = self.0;
        let ([height, width, stride], mut halfway) = (block.shape, Halfway::<T>::new());
        let (halfway, points) = (halfway.addresses(), points.as_ptr().cast_mut());
        let (mut total, mut biases) = (Reals::zero(simd), [T::zero(); HALFWAY]);
        for channels in channel_ranges(block.channels.len()) {
            let (len, image) = (channels.len(), image.as_ptr().wrapping_add(block.channels.start + channels.start));
            if let Some(bias) = bias {
                let pixels = biases.chunks_exact_mut(len).take(flattened(width, len, stride)[1] / len);
                pixels.for_each(|pixel| pixel.copy_from_slice(&bias[channels.clone()]));
            }
            for strip in block.tiling.strips(block.tiles.clone(), HALFWAY / len / O) {
                let [y, x] = strip.corner;
                let to = std::array::from_fn(|row| match y + row {
                    y if y < height => (image.wrapping_add(((strip.image * height + y) * width + x) * stride), stride),
                    _ => (halfway(Halfway::<T>::SPARE, 0), 0),
                });
                // SAFETY: `scatter` has checked the points, and its caller vouches for the block. The strip's
                // columns fit in a row of the buffer, and in `biases`, and all are written before they are read.
                unsafe {
                    for row in 0..I {
                        let from = points.add(row * I * spacing.point + strip.index * spacing.square + channels.start);
                        let (from, to) =
                            (((from, spacing.square), spacing.point as isize), ((halfway(row, 0), O * len), len));
                        transform_even::<T, S, X, I, O>(simd, [strip.len, len], from, to);
                    }
                    transform_lines::<T, S, X, I, O>(
                        simd,
                        flattened((strip.len * O).min(width - x), len, stride),
                        std::array::from_fn(|row| (halfway(row, 0), len)),
                        to,
                        #[inline(always)]
                        |at, results| {
                            let (bias, mut sum) = (Reals::read(simd, biases.as_ptr().add(at)), results[0]);
                            for &result in &results[1..] {
                                sum = sum + result;
                            }
                            total = total + sum;
                            for result in results {
                                *result = *result + bias;
                            }
                        },
                    );
                }
            }
        }
        T::total(simd, total.1).is_finite()
    }
}

/// Transforms `squares` squares of `channels` from one array to another.
pub(super) struct Convert<'a, T> {
    pub squares: usize,
    pub channels: usize,
    pub from: Squares<&'a [T]>,
    pub to: Squares<&'a mut [T]>,
    /// Whether the squares that are read are turned by half a circle.
    pub turned: bool,
}

pub(super) fn convert<T: Real, X: Transform<I, O>, const I: usize, const O: usize>(job: Convert<T>) {
    job.from.check([job.squares, I * I, job.channels]);
    job.to.check([job.squares, O * O, job.channels]);
    dispatch_on(fitting_tier::<T>(job.channels).0, With::<_, X, I, O>(job, PhantomData));
}

impl<T: Real, X: Transform<I, O>, const I: usize, const O: usize> Kernel for With<Convert<'_, T>, X, I, O> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        let (Convert { squares, channels, from, to, turned }, mut halfway) = (self.0, Halfway::<T>::new());
        let (read, written) = (from.spacing, to.spacing);
        let (first, step) =
            if turned { ((I * I - 1) * read.point, -(read.point as isize)) } else { (0, read.point as isize) };
        let (halfway, from, to) = (halfway.addresses(), from.data[first..].as_ptr().cast_mut(), to.data.as_mut_ptr());
        for channels in channel_ranges(channels) {
            let len = channels.len();
            for squares in chunks(squares, HALFWAY / len / I) {
                let from = from.wrapping_add(squares.start * read.square + channels.start);
                let (to, shape) =
                    (to.wrapping_add(squares.start * written.square + channels.start), [squares.len(), len]);
                // SAFETY: `convert` has checked both arrays, and these squares' columns fit in a row of the buffer.
                unsafe {
                    for column in 0..I {
                        let from = ((from.offset(column as isize * step), read.square), I as isize * step);
                        transform_even::<T, S, X, I, O>(
                            simd,
                            shape,
                            from,
                            ((halfway(0, column * len), I * len), HALFWAY),
                        );
                    }
                    for row in 0..O {
                        let to = ((to.add(row * O * written.point), written.square), written.point);
                        transform_even::<T, S, X, I, O>(simd, shape, ((halfway(row, 0), I * len), len as isize), to);
                    }
                }
            }
        }
    }
}
