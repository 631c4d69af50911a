//! The way back to an image of a few channels: the input gradient of a first layer, or a last transposed one.
//!
//! Three channels would fill three lanes of a vector. So the taps along a row are taken as further channels, which
//! gives every window's share of its row, and neighbouring shares are then added up where they overlap.

use super::direct;
use super::job::{Correlation, Geometry};
use crate::memory::Buffer;
use crate::simd::{Real, vectorized};
use crate::window::Slide;
use crate::{Layout, Result, View, ViewMut, copy, threads};

/// The most channels without a stride, and with one. On Zen 3, eight that fill a vector gain only from longer rows.
const MOST_CHANNELS: [usize; 2] = [6, 8];
/// The most that the shares may take, as a multiple of the two images.
const MOST_GROWTH: usize = 4;

/// The same convolution, with each window of a row as one pixel.
fn widened(geometry: &Geometry) -> Geometry {
    let [planes, rows, line] = geometry.slides;
    let windows = Slide { sources: line.targets, targets: line.targets, ..Slide::UNIT };
    Geometry { sources: line.taps * geometry.sources, slides: [planes, rows, windows], ..*geometry }
}

/// Whether a pass is better computed here.
pub(super) fn suits<T>(job: &Correlation<T>) -> bool {
    let Geometry { groups, sources, slides: [_, _, line], .. } = *job.geometry;
    let images = (line.sources * sources).saturating_add(job.source.len() / rows_written(job.geometry));
    job.backward
        && groups == 1
        && line.taps > 1
        && sources <= MOST_CHANNELS[usize::from(line.stride > 1)]
        && line.targets.saturating_mul(line.taps * sources) / MOST_GROWTH <= images
}

fn rows_written(geometry: &Geometry) -> usize {
    geometry.batch * geometry.slides[0].sources * geometry.slides[1].sources
}

pub(super) fn correlate<T: Real>(job: &Correlation<T>, out: &mut [T]) -> Result<()> {
    let Geometry { sources: channels, targets, slides: [planes, rows, line], .. } = *job.geometry;
    let (shape, mut weight) = ([targets, channels, planes.taps * rows.taps, line.taps], Buffer::new(job.weight.len())?);
    let reordered = ViewMut::new(&mut weight, Layout::dense(&shape, [0, 3, 1, 2])?)?;
    copy(&View::contiguous(job.weight, &shape)?.into(), reordered.into())?;

    let geometry = &widened(job.geometry);
    let (row_len, shares_len) = (line.sources * channels, line.targets * geometry.sources);
    let mut shares = Buffer::new(rows_written(geometry) * shares_len)?;
    let inner = Correlation { geometry, weight: &weight, bias: None, epilogue: None, keeper: None, ..*job };
    direct::correlate(&inner, &mut shares)?;

    threads::for_chunks(out, row_len, shares.len(), &|rows, out| {
        job.start_from_bias(out);
        for (row, shares) in out.chunks_mut(row_len).zip(shares[rows.start * shares_len..].chunks(shares_len)) {
            add_shares(line, channels, shares, row);
        }
        job.finish(rows.start * row_len, out);
    });
    Ok(())
}

/// Adds the `[target, tap, channel]` shares of one row to it, but for those that fall in the padding.
fn add_shares<T: Real>(line: Slide, channels: usize, shares: &[T], row: &mut [T]) {
    let joined = if line.dilation == 1 { line.taps } else { 1 };
    vectorized(
        #[inline(always)]
        || {
            for (target, share) in shares.chunks(line.taps * channels).enumerate() {
                for tap in (0..line.taps).step_by(joined) {
                    let first = line.start(target) + (tap * line.dilation) as isize;
                    let [start, end] = [first, first + joined as isize].map(|at| at.clamp(0, line.sources as isize));
                    if start < end {
                        let terms = &share[(tap + (start - first) as usize) * channels..];
                        let sums = &mut row[start as usize * channels..end as usize * channels];
                        sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = *sum + term);
                    }
                }
            }
        },
    );
}
