//! A sparse matrix from sources to outputs, and the two loops that apply it.
//!
//! Both add an output's terms in the same order, without fusing, so the layout of an image changes no bit.

use std::ops::Range;

use num_traits::Float;

use crate::simd::{LINE, piece_starts, prefetch_run, vectorized};

/// The lines that share one pass over the taps when nothing is consecutive.
const LINES: usize = 4;

/// For each output, the sources that it blends and their weights.
pub(super) struct Taps<T> {
    /// Where each output's taps begin, and then where the last one's end.
    starts: Vec<usize>,
    taps: Vec<(usize, T)>,
}

impl<T: Float> Taps<T> {
    pub(super) fn with_capacity(outputs: usize, taps_each: usize) -> Self {
        let mut starts = Vec::with_capacity(outputs + 1);
        starts.push(0);
        Self { starts, taps: Vec::with_capacity(outputs * taps_each) }
    }

    pub(super) fn clear(&mut self) {
        self.starts.truncate(1);
        self.taps.clear();
    }

    /// Adds a tap to the output in progress.
    #[inline(always)]
    pub(super) fn push(&mut self, source: usize, weight: T) {
        self.taps.push((source, weight));
    }

    /// Adds a whole output.
    #[inline(always)]
    pub(super) fn push_output<const N: usize>(&mut self, taps: [(usize, T); N]) {
        self.taps.extend(taps);
        self.end_output();
    }

    /// Ends the output in progress. With no taps, it is zero.
    #[inline(always)]
    pub(super) fn end_output(&mut self) {
        self.starts.push(self.taps.len());
    }

    pub(super) fn outputs(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn len(&self) -> usize {
        self.taps.len()
    }

    #[inline(always)]
    fn each(&self, outputs: Range<usize>) -> impl Iterator<Item = &[(usize, T)]> {
        self.starts[outputs.start..=outputs.end].array_windows().map(|&[start, end]| &self.taps[start..end])
    }

    /// The sources that `outputs` read.
    pub(super) fn reach(&self, outputs: Range<usize>) -> Range<usize> {
        let sources = self.taps[self.starts[outputs.start]..self.starts[outputs.end]].iter().map(|tap| tap.0);
        sources.clone().min().unwrap_or(0)..sources.max().map_or(0, |last| last + 1)
    }

    /// The matrix that takes the outputs' gradients to those of the `sources`.
    pub(super) fn transposed(&self, sources: usize) -> Self {
        let mut starts = vec![0; sources + 1];
        self.taps.iter().for_each(|&(source, _)| starts[source + 1] += 1);
        (0..sources).for_each(|source| starts[source + 1] += starts[source]);
        let (mut next, mut taps) = (starts.clone(), self.taps.clone());
        for (output, own) in self.each(0..self.outputs()).enumerate() {
            for &(source, weight) in own {
                taps[next[source]] = (output, weight);
                next[source] += 1;
            }
        }
        Self { starts, taps }
    }

    /// Blends runs of consecutive elements into `outputs`, the first of which begins `out`.
    pub(super) fn blend_runs(&self, outputs: Range<usize>, input: &[T], out: &mut [T], runs: Runs) {
        vectorized(
            #[inline(always)]
            || match runs.len {
                32.. => self.blend_pieces::<32>(outputs, input, out, runs),
                16.. => self.blend_pieces::<16>(outputs, input, out, runs),
                8.. => self.blend_pieces::<8>(outputs, input, out, runs),
                2.. => self.blend_pieces::<2>(outputs, input, out, runs),
                _ => self.blend_pieces::<1>(outputs, input, out, runs),
            },
        );
    }

    #[inline(always)]
    fn blend_pieces<const N: usize>(&self, outputs: Range<usize>, input: &[T], out: &mut [T], runs: Runs) {
        for (taps, out) in self.each(outputs).zip(out.chunks_mut(runs.out_stride)) {
            for start in piece_starts(runs.len, N) {
                let sums = blend::<T, N>(
                    taps,
                    #[inline(always)]
                    |source| {
                        let piece = &input[(source - runs.first) * runs.in_stride + start..];
                        if N * size_of::<T>() >= 2 * LINE {
                            prefetch_run(piece.as_ptr().wrapping_add(runs.ahead), N);
                        }
                        *piece.first_chunk().expect("the run is in the input")
                    },
                );
                out[start..][..N].copy_from_slice(&sums);
            }
        }
    }

    /// Blends single elements, from each line of `input` to all the outputs of a line of `out`.
    pub(super) fn blend_lines<'a>(&self, mut lines: impl ExactSizeIterator<Item = (&'a [T], &'a mut [T])>)
    where
        T: 'a,
    {
        while lines.len() >= LINES {
            self.blend_together::<LINES>(std::array::from_fn(|_| lines.next().expect("enough lines are left")));
        }
        // The channels of a colour image.
        if lines.len() == 3 {
            self.blend_together::<3>(std::array::from_fn(|_| lines.next().expect("enough lines are left")));
        }
        lines.for_each(|line| self.blend_together([line]));
    }

    fn blend_together<const N: usize>(&self, lines: [(&[T], &mut [T]); N]) {
        // Equal lengths leave one bounds check for all the lines.
        let (sources, outputs) = (lines[0].0.len(), self.outputs());
        let mut lines = lines.map(|(input, out)| (&input[..sources], &mut out[..outputs]));
        for (at, taps) in (0..outputs).zip(self.each(0..outputs)) {
            let sums = blend::<T, N>(
                taps,
                #[inline(always)]
                |source| std::array::from_fn(|line| lines[line].0[source]),
            );
            lines.iter_mut().zip(sums).for_each(|((_, out), sum)| out[at] = sum);
        }
    }
}

/// Where the runs of [`Taps::blend_runs`] lie.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub len: usize,
    /// The source whose run begins the input.
    pub first: usize,
    pub in_stride: usize,
    pub out_stride: usize,
    /// How far past what it reads a long run fetches.
    pub ahead: usize,
}

impl Runs {
    /// Runs of `len` without gaps, from source `first` on.
    pub(super) fn packed(len: usize, first: usize) -> Self {
        Self { len, first, in_stride: len, out_stride: len, ahead: 0 }
    }
}

/// The sum of what `read` gives for each tap, times its weight.
#[inline(always)]
pub(super) fn blend<T: Float, const N: usize>(taps: &[(usize, T)], read: impl Fn(usize) -> [T; N]) -> [T; N] {
    // Adding to minus zero changes nothing, not even the sign of a zero.
    let mut sums = [if taps.is_empty() { T::zero() } else { T::neg_zero() }; N];
    for &(source, weight) in taps {
        let values = read(source);
        for lane in 0..N {
            sums[lane] = sums[lane] + weight * values[lane];
        }
    }
    sums
}
