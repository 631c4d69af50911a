//! Max and average pooling and their gradients, over sliding and adaptive windows.

use himada_kernels::pool::{PoolOptions, Pooling};
use himada_kernels::{DType, Element, Error, Layout};
use rand::prelude::*;

use crate::{Array, assert_close, place, positions};

/// The places of a window's taps in an image, and its divisor.
type Window = (Vec<usize>, usize);

fn sliding(input: &[usize], position: &[usize], options: &PoolOptions) -> Window {
    let (mut inside, mut padded) = (Vec::new(), 0);
    for tap in positions(&options.kernel) {
        let reach = |axis: usize| position[axis] * options.stride[axis] + tap[axis] * options.dilation[axis];
        inside.extend(place(input, |axis| reach(axis) as isize - options.padding[axis] as isize));
        let ends = |axis: usize| options.padding[axis] + input[axis] + options.padding_end[axis];
        padded += usize::from((0..input.len()).all(|axis| reach(axis) < ends(axis)));
    }
    let divisor = if options.count_include_pad { padded } else { inside.len() };
    (inside, divisor)
}

fn adaptive(input: &[usize], output: &[usize], position: &[usize]) -> Window {
    let covers = |axis: usize, index: usize| {
        (position[axis] * input[axis] / output[axis]..((position[axis] + 1) * input[axis]).div_ceil(output[axis]))
            .contains(&index)
    };
    let pixels = positions(input).into_iter().enumerate();
    let inside: Vec<usize> = pixels
        .filter(|(_, pixel)| (0..).zip(pixel).all(|(axis, &index)| covers(axis, index)))
        .map(|(place, _)| place)
        .collect();
    let divisor = inside.len();
    (inside, divisor)
}

/// Checks every pass against plain loops over `windows`, on values with ties, infinities and NaNs.
fn check<T: Element, I: Element>(pooling: &Pooling, windows: &[Window], rng: &mut StdRng) {
    let (input, output) = (pooling.input_shape(), pooling.output_shape());
    let x = Array::<T>::random(input, true, rng, |rng| match rng.random_range(0..200) {
        0 => f64::NAN,
        1..10 => f64::NEG_INFINITY,
        _ => rng.random_range(-3..4).into(),
    });
    let gradient = Array::<T>::input(output, rng);
    let (values, gradients, pixels) = (x.values(), gradient.values(), input[2..].iter().product::<usize>());
    let [mut maxima, mut places, mut means] = [vec![], vec![], vec![]];
    let [mut max_gradient, mut mean_gradient] = [0; 2].map(|_| vec![0.0; values.len()]);
    for (index, gradient) in gradients.iter().enumerate() {
        let (first, (taps, divisor)) = (index / windows.len() * pixels, &windows[index % windows.len()]);
        let value = |tap: usize| values[first + tap];
        let best = taps
            .iter()
            .copied()
            .reduce(|best, tap| if value(best).is_nan() || value(tap) <= value(best) { best } else { tap });
        maxima.push(best.map_or(f64::NEG_INFINITY, value));
        places.push(best.unwrap_or(0) as f64);
        max_gradient[first + best.unwrap_or(0)] += gradient;
        means.push(taps.iter().map(|&tap| value(tap)).sum::<f64>() / *divisor as f64);
        taps.iter().for_each(|tap| mean_gradient[first + tap] += gradient / *divisor as f64);
    }

    let (mut indices, tolerance) =
        (Array::<I>::random(output, false, rng, |_| -1.0), if T::DTYPE == DType::F32 { 1e-6 } else { 1e-14 });
    let found = Array::<T>::output(output, rng, |out| pooling.max(&x.view(), out, Some(indices.view_mut())));
    assert_close(&found.values(), &maxima, 0.0, pooling);
    assert_eq!(indices.values(), places, "{pooling:?}");
    let found = Array::<T>::output(output, rng, |out| pooling.max(&x.view(), out, None));
    assert_close(&found.values(), &maxima, 0.0, pooling);
    let found = Array::<T>::output(input, rng, |out| pooling.max_gradient(&gradient.view(), &indices.view(), out));
    assert_close(&found.values(), &max_gradient, tolerance, pooling);
    let found = Array::<T>::output(output, rng, |out| pooling.average(&x.view(), out));
    assert_close(&found.values(), &means, tolerance, pooling);
    let found = Array::<T>::output(input, rng, |out| pooling.average_gradient(&gradient.view(), out));
    assert_close(&found.values(), &mean_gradient, tolerance, pooling);
}

#[test]
fn any_window_and_layout_match_plain_loops() {
    let rng = &mut StdRng::seed_from_u64(1);
    for _ in 0..300 {
        let (rank, channels) = (rng.random_range(1..=3), *[0, 1, 3, 4, 8, 9, 16, 17, 24, 40].choose(rng).unwrap());
        let mut list = |choices: &[usize]| (0..rank).map(|_| *choices.choose(rng).unwrap()).collect::<Vec<_>>();
        let size = list([&[1, 7, 30, 101][..], &[1, 2, 7, 12], &[1, 3, 5]][rank - 1]);
        let output = list([&[1, 2, 9, 40][..], &[1, 3, 7], &[1, 2, 4]][rank - 1]);
        let mut options = PoolOptions::new(&list(&[1, 2, 3, 4]), &list(&[1, 2, 3]), &list(&[0, 1, 2]));
        (options.padding_end, options.dilation) = (list(&[0, 1]).into(), list(&[1, 1, 2]).into());
        options.count_include_pad = rng.random();
        let (input, places) = ([&[2, channels][..], &size].concat(), positions(&output));
        let (pooling, windows): (_, Vec<Window>) = match rng.random_ratio(1, 3) {
            true => {
                (Pooling::adaptive(&input, &output), places.iter().map(|at| adaptive(&size, &output, at)).collect())
            }
            false => (
                Pooling::new(&input, &output, &options),
                places.iter().map(|at| sliding(&size, at, &options)).collect(),
            ),
        };
        let check = if rng.random_ratio(1, 4) { check::<f64, i64> } else { check::<f32, i32> };
        check(&pooling.unwrap(), &windows, rng);
    }
}

#[test]
fn images_that_are_cut_among_threads_match_plain_loops() {
    let (rng, options) = (&mut StdRng::seed_from_u64(2), PoolOptions::new(&[3, 3], &[2, 2], &[1, 1]));
    for input in [[1usize, 70, 45, 50], [40, 16, 15, 14]] {
        let output = [input[2].div_ceil(2), input[3].div_ceil(2)];
        let windows: Vec<Window> = positions(&output).iter().map(|at| sliding(&input[2..], at, &options)).collect();
        check::<f32, i32>(&Pooling::new(&input, &output, &options).unwrap(), &windows, rng);
    }
}

#[test]
fn a_long_window_keeps_its_precision() {
    let x =
        Array { data: vec![0.1f32], layout: Layout::contiguous(&[1]).unwrap().broadcast(&[1, 1, 1000, 1001]).unwrap() };
    let (pooling, rng) = (Pooling::adaptive(x.layout.shape(), &[2, 1]).unwrap(), &mut StdRng::seed_from_u64(3));
    let means = Array::<f32>::output(&[1, 1, 2, 1], rng, |out| pooling.average(&x.view(), out));
    assert_close(&means.values(), &[0.1, 0.1], 1e-6, &pooling);
}

#[test]
fn an_index_outside_the_image_is_refused() {
    let (pooling, rng) = (Pooling::adaptive(&[1, 2, 6], &[3]).unwrap(), &mut StdRng::seed_from_u64(4));
    let (gradient, mut out) =
        (Array::<f32>::input(&[1, 2, 3], rng), Array::<f32>::random(&[1, 2, 6], false, rng, |_| 0.0));
    for index in [6, -1, 1 << 32] {
        let indices = Array::<i64>::random(&[1, 2, 3], true, rng, |_| index as f64);
        let refusal = pooling.max_gradient(&gradient.view(), &indices.view(), out.view_mut());
        assert_eq!(refusal, Err(Error::Index { index, size: 6 }));
    }
}
