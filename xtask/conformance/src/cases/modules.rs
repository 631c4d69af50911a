//! Calls of matrix products and of the ops behind Burn's layers, forward and backward.
//!
//! The references are unoptimized, so sizes are cut to keep the multiplications of a trial few.

use burn_backend::DType;
use burn_backend::ops::conv::calculate_pool_output_size;

use crate::args;
use crate::array::{Array, Num, resized};
use crate::draw::Domain::*;
use crate::draw::{BOOL, Draw};
use crate::program::Id;
use crate::tolerance::Tolerance;

/// What the numerics allow a Winograd convolution.
const WINOGRAD: Tolerance = Tolerance::Share(1e-4);

fn moderate(g: &mut Draw, shape: &[usize]) -> Id {
    g.input(shape, Moderate)
}

fn maybe(g: &mut Draw, shape: &[usize]) -> Option<Id> {
    g.one_in(2).then(|| moderate(g, shape))
}

/// `N` sizes whose product is at most `times` the budget.
fn sizes<const N: usize>(g: &mut Draw, times: usize) -> [usize; N] {
    g.budget *= times;
    g.shape_of(N).try_into().expect("the rank was N")
}

pub fn matmul(g: &mut Draw) {
    let batch: Vec<_> = (0..g.between(0, 2)).map(|_| g.between(1, 3)).collect();
    let mut sizes: [_; 3] = sizes(g, if batch.is_empty() { 4 } else { 1 });
    if g.scheme.is_none() && !g.smooth() && g.one_in(12) {
        sizes[g.between(0, 2)] = 0;
    }
    let [left, right] = [&sizes[..2], &sizes[1..]].map(|matrix| [&g.part_of(&batch), matrix].concat());
    let x = if g.one_in(2) { g.input_of(g.dtype, &left, Moderate) } else { moderate(g, &left) };
    let args = args![x, moderate(g, &right)];
    g.test(args);
}

pub fn linear(g: &mut Draw) {
    let [batch, rows, inputs, outputs] = sizes(g, 4);
    let lead = if g.one_in(2) { vec![batch, rows] } else { vec![batch * rows] };
    let (x, weight, y) = ([&lead[..], &[inputs]].concat(), [inputs, outputs], [&lead[..], &[outputs]].concat());
    let args = match &*g.method {
        "linear" => args![moderate(g, &x), moderate(g, &weight), maybe(g, &[outputs])],
        "linear_x_backward" => args![moderate(g, &weight), moderate(g, &y)],
        "linear_weight_backward" => args![moderate(g, &x), moderate(g, &y)],
        _ => args![moderate(g, &y)],
    };
    g.test(args);
}

pub fn cross(g: &mut Draw) {
    let shape = g.shape();
    let axis = g.axis(&shape);
    let shape = resized(&shape, axis, 3);
    let args = args![moderate(g, &shape), moderate(g, &shape), axis];
    g.test(args);
}

pub fn layer_norm(g: &mut Draw) {
    let shape = g.shape();
    let width = [shape[shape.len() - 1]];
    let args = args![moderate(g, &shape), moderate(g, &width), maybe(g, &width), 1e-2];
    g.test(args);
}

pub fn attention(g: &mut Draw) {
    let (batch, heads, [queries, keys, depth]) = (g.between(1, 2), g.between(1, 3), sizes(g, 1));
    let (scores, width) = ([batch, heads, queries, keys], g.size(depth + 2));
    let [query, key, value] = [[queries, depth], [keys, depth], [keys, width]]
        .map(|[rows, columns]| g.input(&[batch, heads, rows, columns], Between(-1.0, 1.0)));
    let (mask, bias) = (g.one_in(2).then(|| g.input_of(BOOL, &scores, Wild)), maybe(g, &scores));
    let (scale, softcap) = (g.one_in(2).then_some(0.125), g.one_in(3).then_some(1.5));
    let args = args![query, key, value, mask, bias, scale, softcap, g.one_in(2)];
    g.test(args);
}

/// A window that slides over some spatial axes.
struct Window {
    input: Vec<usize>,
    kernel: Vec<usize>,
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
}

impl Window {
    /// A window that fits, on about `area` places, with as many axes as the method's name says.
    fn draw(g: &mut Draw, area: usize) -> Self {
        let axes = if g.is("1d") {
            1
        } else if g.is("3d") {
            3
        } else {
            2
        };
        let side = (area as f64).powf(1.0 / f64::from(axes)) as usize;
        // The kernels that have paths of their own come up more often than chance would have them.
        let common = g.pick(&[Some((3, 1)), Some((3, 1)), Some((3, 2)), Some((1, 1)), Some((2, 2)), None, None, None]);
        let mut window = Self { input: vec![], kernel: vec![], stride: vec![], padding: vec![], dilation: vec![] };
        for _ in 0..axes {
            let (kernel, stride) =
                common.unwrap_or_else(|| (g.between(1, if axes == 3 { 3 } else { 5 }), g.between(1, 3)));
            let dilation = if common.is_some() || g.is("avg") { 1 } else { g.between(1, 2) };
            let span = dilation * (kernel - 1) + 1;
            window.input.push(span - 1 + g.size(side));
            window.padding.push(g.between(0, if g.is("pool") || common.is_some() { kernel / 2 } else { span }));
            window.kernel.push(kernel);
            window.stride.push(stride);
            window.dilation.push(dilation);
        }
        window
    }

    fn output(&self, ceil: bool) -> Vec<usize> {
        let Self { input, kernel, stride, padding, dilation } = self;
        (0..input.len())
            .map(|i| calculate_pool_output_size(kernel[i], stride[i], padding[i], dilation[i], input[i], ceil))
            .collect()
    }
}

fn with_lead(batch: usize, channels: usize, spatial: &[usize]) -> Vec<usize> {
    [&[batch, channels], spatial].concat()
}

pub fn conv(g: &mut Draw) {
    let room = if g.is("3d") { g.budget / 16 } else { g.budget };
    let (batch, width) = (g.between(1, 2), (room as f64).powf(0.32) as usize + 1);
    let (groups, inputs, outputs) = match g.between(0, 3) {
        _ if g.is("unfold") => (1, g.size(width / 4), 1),
        0 => (g.size(2 * width), 1, g.pick(&[1, 1, 2])),
        1 => (g.between(2, 3), g.size(width / 2), g.size(width / 2)),
        _ => (1, g.size(width), g.size(width)),
    };
    let window = Window::draw(g, (room / 2 / (batch * groups * inputs * outputs)).clamp(1, 600));
    let Window { input, kernel, stride, padding, dilation } = &window;
    let mut options = args![stride.clone(), padding.clone(), dilation.clone(), groups];
    let mut x = with_lead(batch, groups * inputs, input);
    let mut y = with_lead(batch, groups * outputs, &window.output(false));
    let (weight, transposed) = (with_lead(groups * outputs, inputs, kernel), g.is("transpose"));
    if transposed {
        // The transpose of a convolution has its shapes, the other way round.
        let left_over = |i: usize| (input[i] + 2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1) % stride[i];
        options.push((0..input.len()).map(left_over).collect::<Vec<_>>().into());
        std::mem::swap(&mut x, &mut y);
    }
    if g.dtype != DType::F64 && kernel[..] == [3, 3] && stride[..] == [1, 1] && !g.is("bias") {
        g.trial.tolerance = Some(WINOGRAD);
    }
    let operands = match () {
        () if g.is("unfold") => args![moderate(g, &x), kernel.clone()],
        () if g.is("bias") => args![moderate(g, &x), moderate(g, &y[1..2]), moderate(g, &y)],
        () if g.is("x_backward") && transposed => args![moderate(g, &weight), moderate(g, &y)],
        () if g.is("backward") => args![moderate(g, &x), moderate(g, &weight), moderate(g, &y)],
        () => args![moderate(g, &x), moderate(g, &weight), maybe(g, &y[1..2])],
    };
    g.test([operands, options].concat());
}

pub fn deform_conv(g: &mut Draw) {
    let (batch, groups, offset_groups) = (g.between(1, 2), g.between(1, 2), g.between(1, 2));
    let (inputs, outputs) = (offset_groups * g.between(1, 2), groups * g.between(1, 3));
    let window = Window::draw(g, g.budget.min(30));
    let (output, taps) = (window.output(false), offset_groups * window.kernel.iter().product::<usize>());
    let Window { input, kernel, stride, padding, dilation } = window;
    // Offsets keep away from whole numbers, where the sample has a kink.
    let offset = Array::from_fn(g.dtype, &with_lead(batch, 2 * taps, &output), |_| {
        Num::Float((2 * g.between(0, 31) + 1) as f64 / 16.0 - 2.0)
    });
    let mut args = args![
        moderate(g, &with_lead(batch, groups * inputs, &input)),
        g.load(offset, true),
        moderate(g, &with_lead(outputs, inputs, &kernel)),
        maybe(g, &with_lead(batch, taps, &output)),
        maybe(g, &[outputs]),
    ];
    args.extend(g.is("backward").then(|| moderate(g, &with_lead(batch, outputs, &output)).into()));
    g.test([args, args![stride, padding, dilation, groups, offset_groups]].concat());
}

/// A batch size, a number of channels, and the area that is left of the budget.
fn planes(g: &mut Draw) -> (usize, usize, usize) {
    let (batch, channels) = (g.between(1, 2), g.size(g.budget.isqrt().min(40)));
    (batch, channels, (g.budget.min(12_000) / (batch * channels)).max(1))
}

pub fn pool(g: &mut Draw) {
    let (batch, channels, area) = planes(g);
    let window = Window::draw(g, area);
    // Rounding up can add a window that holds no element, and so has no index and no gradient. Burn 0.22 drops it.
    let starts_inside = |(i, size): (usize, usize)| (size - 1) * window.stride[i] < window.padding[i] + window.input[i];
    let may_be_empty = g.is("avg") && !g.smooth() && !g.burn_0_22;
    let ceil = g.one_in(2) && (may_be_empty || window.output(true).into_iter().enumerate().all(starts_inside));
    let y = with_lead(batch, channels, &window.output(ceil));
    let x = g.input(&with_lead(batch, channels, &window.input), if g.is("max") { Ties } else { Moderate });
    let mut options = args![window.kernel, window.stride, window.padding];
    options.extend(if g.is("max") { args![window.dilation, ceil] } else { args![g.one_in(2), ceil] });
    let forward = [args![x], options.clone()].concat();
    let args = match (g.is("backward"), g.is("max")) {
        (true, true) => {
            let pooled = g.call(&g.method.replace("_backward", ""), forward.clone());
            [forward, args![moderate(g, &y), Id { output: 1, ..pooled }]].concat()
        }
        (true, false) => [args![x, moderate(g, &y)], options].concat(),
        (false, _) => forward,
    };
    g.test(args);
}

/// An image, and other sizes for its `axes` spatial axes.
fn resizing(g: &mut Draw, axes: usize) -> (Id, Vec<usize>) {
    let (batch, channels, area) = planes(g);
    // NdArray finds the bounds of a window in f32, which misplaces them on longer axes.
    let side = if axes == 1 { area.min(2000) } else { area.isqrt() + 2 };
    let [x, y] = [(); 2].map(|()| with_lead(batch, channels, &(0..axes).map(|_| g.size(side)).collect::<Vec<_>>()));
    (moderate(g, &x), y)
}

pub fn adaptive_pool(g: &mut Draw) {
    let (x, y) = resizing(g, if g.is("1d") { 1 } else { 2 });
    let args = if g.is("backward") { args![x, moderate(g, &y)] } else { args![x, y[2..].to_vec()] };
    g.test(args);
}

pub fn interpolate(g: &mut Draw) {
    g.budget = g.budget.min(if g.is("backward") { 140 } else { 4200 });
    let (x, y) = resizing(g, 2);
    let operands = if g.is("backward") { args![x, moderate(g, &y)] } else { args![x] };
    let options = args![y[2..].to_vec(), g.between(0, 3), g.one_in(2)];
    g.test([operands, options].concat());
}

pub fn grid_sample(g: &mut Draw) {
    let (batch, channels, area) = planes(g);
    let [height, width, rows, columns] = [12, 12, area.isqrt(), area.isqrt()].map(|most| g.size(most));
    let x = moderate(g, &[batch, channels, height, width]);
    let grid = g.input(&[batch, rows, columns, 2], Between(-1.6, 1.6));
    let args = args![x, grid, 1, g.one_in(2), g.between(0, 2)];
    g.test(args);
}

pub fn fourier(g: &mut Draw) {
    g.budget = g.budget.min(2100);
    let shape = g.shape();
    let axis = g.axis(&shape);
    let points = shape[axis].next_power_of_two().clamp(2, 256);
    let len = if g.is("irfft") { points / 2 + 1 } else { points };
    let (len, points) = if g.one_in(2) { (len, None) } else { (g.size(2 * len), Some(points)) };
    let shape = resized(&shape, axis, len);
    let mut args = args![moderate(g, &shape)];
    args.extend(g.is("irfft").then(|| moderate(g, &shape).into()));
    g.test([args, args![axis, points]].concat());
}

pub fn ctc(g: &mut Draw) {
    if g.is("has_") {
        return g.test(vec![]);
    }
    if g.is("backward") && g.dtype == DType::F64 {
        // The reference is a finite difference.
        g.trial.tolerance = Some(Tolerance::Share(1e-6));
    }
    let most = if g.is("backward") || g.smooth() { 2 } else { 6 };
    let (batch, classes, labels) = (g.between(1, 3), g.between(2, 2 + most), g.between(1, most));
    // Enough steps for a blank between all labels, so that every target can be aligned.
    let steps = 2 * labels + g.between(0, most);
    let blank = g.pick(&[0, classes - 1]);
    let logits = moderate(g, &[steps, batch, classes]);
    let first = i64::from(blank == 0);
    let mut args = args![
        g.call("log_softmax", args![logits, 2]),
        g.input_of(DType::I32, &[batch, labels], Whole(first, first + classes as i64 - 1)),
        g.input_of(DType::I32, &[batch], Whole(2 * labels as i64, steps as i64 + 1)),
        g.input_of(DType::I32, &[batch], Whole(0, labels as i64 + 1)),
    ];
    args.extend(g.is("backward").then(|| moderate(g, &[batch]).into()));
    g.test([args, args![blank]].concat());
}
