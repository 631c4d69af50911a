//! Plain references for ops that slide a window over an image.

use std::iter::zip;

use burn_backend::ops::conv::calculate_pool_output_size;

use super::INDEX;
use crate::array::{Array, Num};
use crate::program::Args;

/// The coordinates of every element of `shape`, in row-major order.
fn places(shape: &[usize]) -> Vec<Vec<usize>> {
    let extend = |places: Vec<Vec<usize>>, &size: &usize| {
        places.iter().flat_map(|place| (0..size).map(move |i| [&place[..], &[i]].concat())).collect()
    };
    shape.iter().fold(vec![vec![]], extend)
}

struct Window {
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
}

impl Window {
    fn take(args: &mut Args<Array>) -> Self {
        Self { stride: args.sizes(), padding: args.sizes(), dilation: args.sizes() }
    }

    /// The input coordinate along `axis` that a tap of the window at `output` falls on.
    fn coordinate(&self, axis: usize, output: &[usize], tap: &[usize]) -> isize {
        (output[axis] * self.stride[axis] + tap[axis] * self.dilation[axis]) as isize - self.padding[axis] as isize
    }

    /// Where in a plane of `input` a tap falls, unless that is in the padding.
    fn source(&self, input: &[usize], output: &[usize], tap: &[usize]) -> Option<usize> {
        (0..input.len()).try_fold(0, |at, axis| {
            let i = usize::try_from(self.coordinate(axis, output, tap)).ok().filter(|&i| i < input[axis])?;
            Some(at * input[axis] + i)
        })
    }
}

/// The elements of one channel of one sample.
fn plane(array: &Array, sample: usize, channel: usize) -> &[Num] {
    let area: usize = array.shape[2..].iter().product();
    &array.values[(sample * array.shape[1] + channel) * area..][..area]
}

pub fn max_pool(op: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    let (x, kernel, window, ceil) = (args.tensor(), args.sizes(), Window::take(args), args.flag());
    let (input, Window { stride, padding, dilation }) = (&x.shape[2..], &window);
    let size = |i: usize| calculate_pool_output_size(kernel[i], stride[i], padding[i], dilation[i], input[i], ceil);
    let shape: Vec<_> = x.shape[..2].iter().copied().chain((0..input.len()).map(size)).collect();
    let taps = places(&kernel);
    let winner = |place: &Vec<usize>| {
        let plane = plane(&x, place[0], place[1]);
        let sources = taps.iter().filter_map(|tap| window.source(input, &place[2..], tap)).map(|at| (plane[at], at));
        sources.reduce(|best, next| if !best.0.is_nan() && (next.0.is_nan() || next.0 > best.0) { next } else { best })
    };
    let winners: Vec<_> = places(&shape).iter().map(winner).collect::<Option<_>>()?;
    let mut results = vec![Array::from_fn(x.dtype, &shape, |i| winners[i].0)];
    if op.ends_with("indices") {
        results.push(Array::from_fn(INDEX, &shape, |i| Num::Int(winners[i].1 as i128)));
    }
    Some(results)
}

pub fn average_gradient(_: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    let (x, grad, kernel) = (args.tensor(), args.tensor(), args.sizes());
    let window = Window { stride: args.sizes(), padding: args.sizes(), dilation: vec![1; kernel.len()] };
    let (counts_padding, input, taps) = (args.flag(), &x.shape[2..], places(&kernel));
    let (area, mut sums) = (input.iter().product::<usize>(), vec![0.0; x.values.len()]);
    for (place, grad) in zip(places(&grad.shape), &grad.values) {
        let sources: Vec<_> = taps.iter().filter_map(|tap| window.source(input, &place[2..], tap)).collect();
        let is_padded = |tap: &&Vec<usize>| {
            (0..input.len()).all(|i| window.coordinate(i, &place[2..], tap) < (input[i] + window.padding[i]) as isize)
        };
        let count = if counts_padding { taps.iter().filter(is_padded).count() } else { sources.len() };
        for source in sources {
            sums[(place[0] * x.shape[1] + place[1]) * area + source] += grad.float() / count as f64;
        }
    }
    Some(vec![Array::from_fn(x.dtype, &x.shape, |i| Num::Float(sums[i]))])
}

/// Only for grouped convolutions.
pub fn weight_gradient(op: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    let (mut x, weight, mut grad) = (args.tensor(), args.tensor(), args.tensor());
    let (window, groups) = (Window::take(args), args.size());
    if op.contains("transpose") {
        std::mem::swap(&mut x, &mut grad);
    }
    let (elements, outputs) = (places(&weight.shape), places(&grad.shape[2..]));
    let element = |i: usize| {
        let (filter, tap) = (elements[i][0], &elements[i][2..]);
        let channel = filter / (weight.shape[0] / groups) * weight.shape[1] + elements[i][1];
        let terms = (0..x.shape[0]).flat_map(|sample| {
            let (x, input, window) = (plane(&x, sample, channel), &x.shape[2..], &window);
            zip(&outputs, plane(&grad, sample, filter))
                .filter_map(move |(output, &grad)| Some(grad * x[window.source(input, output, tap)?]))
        });
        Num::Float(terms.map(Num::float).sum())
    };
    (groups > 1).then(|| vec![Array::from_fn(weight.dtype, &weight.shape, element)])
}

/// The output is a sum of terms `weight * mask * corner's share * x`. The backward op differentiates each term.
pub fn deform_conv(op: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    let (x, offset, weight) = (args.tensor(), args.tensor(), args.tensor());
    let (mask, bias) = (args.optional(Args::tensor), args.optional(Args::tensor));
    let grad = op.ends_with("backward").then(|| args.tensor());
    let (window, groups, offset_groups) = (Window::take(args), args.size(), args.size());
    let (channels, height, width) = (x.shape[1], x.shape[2], x.shape[3]);
    let shape = [&[x.shape[0], weight.shape[0]], &offset.shape[2..]].concat();
    let (taps, area) = (places(&weight.shape[2..]), shape[2] * shape[3]);

    let operands = [Some(&x), Some(&offset), Some(&weight), mask.as_ref(), bias.as_ref()];
    let mut grads = operands.map(|operand| vec![0.0; operand.map_or(0, |operand| operand.values.len())]);
    let mut output = vec![];
    for (i, place) in places(&shape).iter().enumerate() {
        let (sample, filter, upstream) = (place[0], place[1], grad.as_ref().map_or(0.0, |grad| grad.values[i].float()));
        let mut sum = bias.as_ref().map_or(0.0, |bias| bias.values[filter].float());
        let mut credit = |operand: usize, at: usize, slope: f64| {
            grads[operand].get_mut(at).into_iter().for_each(|grad| *grad += upstream * slope);
        };
        credit(4, filter, 1.0);
        for term in 0..weight.shape[1] * taps.len() {
            let (channel, tap) =
                (filter / (shape[1] / groups) * weight.shape[1] + term / taps.len(), term % taps.len());
            let field = (sample * offset_groups + channel / (channels / offset_groups)) * taps.len() + tap;
            let (at_weight, at_mask) = (filter * weight.shape[1] * taps.len() + term, field * area + i % area);
            let at_offset = [0, 1].map(|axis| (2 * field + axis) * area + i % area);
            let [row, column] = [0, 1].map(|axis| {
                window.coordinate(axis, &place[2..], &taps[tap]) as f64 + offset.values[at_offset[axis]].float()
            });
            let (w, m) =
                (weight.values[at_weight].float(), mask.as_ref().map_or(1.0, |mask| mask.values[at_mask].float()));
            for (down, right) in [(0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0)] {
                let (r, c) = (row.floor() + down, column.floor() + right);
                if !(0.0..height as f64).contains(&r) || !(0.0..width as f64).contains(&c) {
                    continue;
                }
                let at_x = ((sample * channels + channel) * height + r as usize) * width + c as usize;
                let (value, row_share, column_share) =
                    (x.values[at_x].float(), 1.0 - (r - row).abs(), 1.0 - (c - column).abs());
                sum += w * m * row_share * column_share * value;
                credit(0, at_x, w * m * row_share * column_share);
                credit(1, at_offset[0], w * m * (2.0 * down - 1.0) * column_share * value);
                credit(1, at_offset[1], w * m * row_share * (2.0 * right - 1.0) * value);
                credit(2, at_weight, m * row_share * column_share * value);
                credit(3, at_mask, w * row_share * column_share * value);
            }
        }
        output.push(sum);
    }
    let array = |shape: &[usize], values: Vec<f64>| Array::from_fn(x.dtype, shape, |i| Num::Float(values[i]));
    Some(match grad {
        Some(_) => zip(operands, grads).filter_map(|(operand, grad)| Some(array(&operand?.shape, grad))).collect(),
        None => vec![array(&shape, output)],
    })
}
