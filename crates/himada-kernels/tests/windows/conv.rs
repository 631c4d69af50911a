//! The three passes of a convolution, by every algorithm.

use std::assert_matches;
use std::hash::{DefaultHasher, Hasher};

use himada_kernels::conv::{Algorithm, ConvOptions, Convolution};
use himada_kernels::{DType, Element, Epilogue, Error, Layout};
use rand::prelude::*;

use crate::{Array, assert_close, place, positions};

#[derive(Debug)]
struct Case {
    conv: Convolution,
    options: ConvOptions,
}

struct Operands<T> {
    x: Array<T>,
    weight: Array<T>,
    bias: Array<T>,
    gradient: Array<T>,
}

impl Case {
    fn new(x: &[usize], weight: &[usize], options: ConvOptions) -> Self {
        Self { conv: Convolution::new(x, weight, &options).unwrap(), options }
    }

    fn square(x: [usize; 4], outputs: usize, [kernel, stride, padding, groups]: [usize; 4]) -> Self {
        Self::new(
            &x,
            &[outputs, x[1] / groups, kernel, kernel],
            ConvOptions::new(&[stride; 2], &[padding; 2], &[1; 2], groups),
        )
    }

    /// Any options, around the given channels in a group and groups.
    fn random(channels: [usize; 3], rng: &mut StdRng) -> Self {
        Self::random_of(channels, [&[1, 7, 19, 70], &[1, 2, 5, 8, 11], &[1, 2, 3, 4]], rng)
    }

    /// The same, with the sides of an image of each rank among `sides`.
    fn random_of([sources, targets, groups]: [usize; 3], sides: [&[usize]; 3], rng: &mut StdRng) -> Self {
        loop {
            let rank = rng.random_range(1..=3);
            let mut list = |choices: &[usize]| (0..rank).map(|_| *choices.choose(rng).unwrap()).collect::<Vec<_>>();
            let mut options =
                ConvOptions::new(&list(&[1, 1, 2, 3]), &list(&[0, 0, 1, 2, 4]), &list(&[1, 1, 2, 3]), groups);
            options.padding_end = list(&[0, 1, 2]).into();
            let (extra, kernel) = (list(&[0, 0, 1, 3]), list(&[1, 2, 3, 3, 5][..6 - rank]));
            let size = list(sides[rank - 1]);
            let weight = [&[groups * targets, sources][..], &kernel].concat();
            let (options, channels) =
                if rng.random() { (options.transpose(&extra), targets) } else { (options, sources) };
            let x = [&[rng.random_range(1..4), groups * channels][..], &size].concat();
            if let Ok(conv) = Convolution::new(&x, &weight, &options) {
                return Self { conv, options };
            }
        }
    }

    fn operands<T: Element>(&self, rng: &mut StdRng) -> Operands<T> {
        let output = self.conv.output_shape();
        let shapes = [self.conv.input_shape(), self.conv.weight_shape(), &output[1..2], output];
        let [x, weight, bias, gradient] = shapes.map(|shape| Array::input(shape, rng));
        Operands { x, weight, bias, gradient }
    }

    /// The output, the input gradient and the weight gradient, by plain loops.
    fn expected<T: Element>(&self, operands: &Operands<T>) -> [Vec<f64>; 3] {
        let [x, weight, bias, gradient] =
            [&operands.x, &operands.weight, &operands.bias, &operands.gradient].map(Array::values);
        let (input, output, weight_shape) =
            (self.conv.input_shape(), self.conv.output_shape(), self.conv.weight_shape());
        let (options, transposed) = (&self.options, self.options.transposed.is_some());
        let (wide, narrow) = if transposed { (output, input) } else { (input, output) };
        let [wide_len, narrow_len] = [wide, narrow].map(|shape| shape[2..].iter().product::<usize>());
        let pixels: usize = output[2..].iter().product();
        let mut y: Vec<f64> = (0..gradient.len()).map(|index| bias[index / pixels % output[1]]).collect();
        let (mut dx, mut dw, taps) = (vec![0.0; x.len()], vec![0.0; weight.len()], positions(&weight_shape[2..]));
        for (narrow_place, position) in positions(&narrow[2..]).iter().enumerate() {
            for (tap_place, tap) in taps.iter().enumerate() {
                let reach = |axis: usize| position[axis] * options.stride[axis] + tap[axis] * options.dilation[axis];
                let Some(wide_place) = place(&wide[2..], |axis| reach(axis) as isize - options.padding[axis] as isize)
                else {
                    continue;
                };
                for (image, target) in (0..wide[0]).flat_map(|image| (0..narrow[1]).map(move |target| (image, target)))
                {
                    let first = target / (narrow[1] / options.groups) * weight_shape[1];
                    for source in 0..weight_shape[1] {
                        let in_wide = (image * wide[1] + first + source) * wide_len + wide_place;
                        let in_narrow = (image * narrow[1] + target) * narrow_len + narrow_place;
                        let (from, to) = if transposed { (in_narrow, in_wide) } else { (in_wide, in_narrow) };
                        let at = (target * weight_shape[1] + source) * taps.len() + tap_place;
                        y[to] += x[from] * weight[at];
                        dx[from] += gradient[to] * weight[at];
                        dw[at] += gradient[to] * x[from];
                    }
                }
            }
        }
        [y, dx, dw]
    }

    fn computed<T: Element>(&self, algorithm: Algorithm, operands: &Operands<T>, rng: &mut StdRng) -> [Vec<f64>; 3] {
        let conv = self.conv.clone().with_algorithm(algorithm);
        let [x, weight, bias, gradient] =
            [&operands.x, &operands.weight, &operands.bias, &operands.gradient].map(Array::view);
        [
            Array::<T>::output(conv.output_shape(), rng, |out| conv.forward(&x, &weight, Some(&bias), out, None)),
            Array::output(conv.input_shape(), rng, |out| conv.input_gradient(&weight, &gradient, out, None)),
            Array::output(conv.weight_shape(), rng, |out| conv.weight_gradient(&x, &gradient, out)),
        ]
        .map(|array| array.values())
    }

    fn algorithms(&self, dtype: DType) -> impl Iterator<Item = Algorithm> {
        Algorithm::ALL.into_iter().filter(move |&algorithm| self.conv.supports(algorithm, dtype))
    }

    /// Checks the three passes with every algorithm that supports them.
    fn check<T: Element>(&self, rng: &mut StdRng) {
        let operands = self.operands::<T>(rng);
        let expected = self.expected(&operands);
        for algorithm in self.algorithms(T::DTYPE) {
            for (pass, found) in self.computed(algorithm, &operands, rng).iter().enumerate() {
                let tolerance = if T::DTYPE == DType::F32 { 1e-5 } else { 1e-13 };
                assert_close(found, &expected[pass], tolerance, &(algorithm, pass, self));
            }
        }
    }
}

/// Layers that take each algorithm's every way of cutting the work.
fn large_cases() -> [Case; 20] {
    [
        Case::square([4, 67, 13, 26], 70, [3, 2, 1, 1]),
        Case::square([3, 3, 64, 61], 32, [5, 2, 2, 1]),
        Case::square([2, 9, 40, 41], 21, [3, 2, 1, 1]),
        Case::square([9, 19, 10, 9], 70, [3, 1, 1, 1]),
        Case::square([1, 131, 7, 6], 67, [3, 1, 1, 1]),
        Case::square([3, 4, 64, 45], 5, [3, 1, 1, 1]),
        Case::square([3, 9, 21, 23], 24, [3, 2, 1, 1]),
        Case::square([2, 3, 30, 35], 16, [7, 2, 3, 1]),
        Case::square([2, 40, 23, 29], 40, [3, 1, 1, 40]),
        Case::square([2, 40, 25, 30], 40, [5, 2, 2, 40]),
        Case::square([1, 20, 7, 7], 70, [3, 2, 1, 2]),
        Case::square([2, 24, 12, 11], 48, [3, 1, 1, 12]),
        Case::square([3, 3, 50, 70], 3, [5, 1, 2, 3]),
        Case::square([4, 24, 24, 25], 24, [3, 2, 1, 24]),
        Case::square([146, 150, 1, 1], 147, [3, 1, 1, 1]),
        Case::square([3, 24, 15, 16], 50, [1, 1, 0, 2]),
        Case::square([2, 3, 50, 67], 40, [8, 8, 0, 1]),
        Case::square([2, 12, 40, 45], 3, [5, 1, 2, 1]),
        Case::square([3, 36, 20, 21], 36, [7, 1, 3, 36]),
        Case::square([2, 96, 25, 24], 96, [3, 1, 1, 24]),
    ]
}

#[test]
fn any_options_and_layouts_match_plain_loops() {
    let rng = &mut StdRng::seed_from_u64(1);
    for _ in 0..150 {
        let sizes = [&[1, 2, 3, 9][..], &[1, 2, 5, 17], &[1, 1, 2, 3]].map(|sizes| *sizes.choose(rng).unwrap());
        let case = Case::random(sizes, rng);
        if rng.random_ratio(1, 4) { case.check::<f64>(rng) } else { case.check::<f32>(rng) }
    }
}

#[test]
fn large_images_with_few_channels_match_plain_loops() {
    let rng = &mut StdRng::seed_from_u64(12);
    for _ in 0..80 {
        let sizes = [&[1, 3, 8, 9][..], &[2, 8, 16, 17, 32], &[1, 1, 2]].map(|sizes| *sizes.choose(rng).unwrap());
        let case = Case::random_of(sizes, [&[250, 777], &[19, 26, 33], &[7, 9]], rng);
        if rng.random_ratio(1, 4) { case.check::<f64>(rng) } else { case.check::<f32>(rng) }
    }
}

#[test]
fn depthwise_matches_plain_loops_around_every_vector_width() {
    let rng = &mut StdRng::seed_from_u64(2);
    for channels in [1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 40, 49] {
        (0..4).for_each(|_| Case::random([1, 1, channels], rng).check::<f32>(rng));
        Case::random([1, 1, channels], rng).check::<f64>(rng);
    }
}

#[test]
fn depthwise_rows_match_plain_loops_at_every_edge() {
    let rng = &mut StdRng::seed_from_u64(10);
    for position in positions(&[2, 3, 4, 6, 2]) {
        let [stride, before, after, width, transposed] = position[..] else { unreachable!() };
        let mut options =
            ConvOptions::new(&[rng.random_range(1..4), stride + 1], &[rng.random_range(1..4), before], &[1, 1], 9);
        options.padding_end[1] = after;
        let options = if transposed == 1 { options.transpose(&[4, rng.random_range(0..4)]) } else { options };
        if let Ok(conv) = Convolution::new(&[2, 9, 3, width + 1], &[9, 1, 3, 3], &options) {
            Case { conv, options }.check::<f32>(rng);
        }
    }
}

#[test]
fn wide_depthwise_rows_match_plain_loops_at_every_edge() {
    let rng = &mut StdRng::seed_from_u64(13);
    for position in positions(&[3, 8, 2, 8]) {
        let [kind, before, transposed, _] = position[..] else { unreachable!() };
        let ([taps, stride], channels) = ([[5, 1], [5, 2], [7, 1]][kind], *[2, 8, 19, 32].choose(rng).unwrap());
        let mut options =
            ConvOptions::new(&[rng.random_range(1..3), stride], &[rng.random_range(0..4), before], &[1, 1], channels);
        options.padding_end[1] = rng.random_range(0..8);
        let options = if transposed == 1 { options.transpose(&[2, rng.random_range(0..4)]) } else { options };
        let (x, weight) = ([2, channels, 4, rng.random_range(1..28)], [channels, 1, rng.random_range(1..6), taps]);
        if let Ok(conv) = Convolution::new(&x, &weight, &options) {
            let case = Case { conv, options };
            if rng.random_ratio(1, 4) { case.check::<f64>(rng) } else { case.check::<f32>(rng) }
        }
    }
}

#[test]
fn layers_between_many_channels_and_few_match_plain_loops() {
    let rng = &mut StdRng::seed_from_u64(14);
    for _ in 0..120 {
        let mut sizes = [*[1, 3, 6, 8].choose(rng).unwrap(), *[15, 20].choose(rng).unwrap()];
        sizes.shuffle(rng);
        let case = Case::random([sizes[0], sizes[1], 1], rng);
        if rng.random_ratio(1, 4) { case.check::<f64>(rng) } else { case.check::<f32>(rng) }
    }
}

#[test]
fn an_infinity_at_an_edge_reaches_only_the_taps_that_meet_it() {
    let rng = &mut StdRng::seed_from_u64(15);
    for (outputs, window) in [(3, [5, 1, 0, 1]), (16, [5, 1, 0, 16]), (16, [5, 2, 0, 16]), (16, [7, 1, 0, 16])] {
        let case = Case::square([1, 16, 9, 15], outputs, window);
        for corner in [0, 16 * 9 * 15 - 1] {
            let mut operands = case.operands::<f32>(rng);
            operands.x.data[crate::common::offset_of(&operands.x.layout, corner)] = f32::INFINITY;
            let expected = case.expected(&operands);
            for algorithm in case.algorithms(DType::F32) {
                for (found, expected) in case.computed(algorithm, &operands, rng).iter().zip(&expected) {
                    let finite = |values: &[f64]| values.iter().map(|value| value.is_finite()).collect::<Vec<_>>();
                    assert!(finite(found) == finite(expected), "{algorithm:?} {case:?}");
                }
            }
        }
    }
}

#[test]
fn an_infinity_stays_in_its_group() {
    let (case, rng) = (Case::square([1, 8, 5, 5], 8, [3, 1, 0, 4]), &mut StdRng::seed_from_u64(11));
    let mut operands = case.operands::<f32>(rng);
    operands.x.data[operands.x.layout.offset()] = f32::INFINITY;
    for (found, expected) in case.computed(Algorithm::Direct, &operands, rng).iter().zip(case.expected(&operands)) {
        assert_close(found, &expected, 1e-5, &case);
    }
}

#[test]
fn winograd_and_pointwise_match_plain_loops_at_any_size() {
    let rng = &mut StdRng::seed_from_u64(3);
    for _ in 0..60 {
        let [inputs, outputs] = [0; 2].map(|_| *[1, 3, 8, 9, 16, 17, 24, 40].choose(rng).unwrap());
        let [height, width] = [0; 2].map(|_| rng.random_range(3..11));
        let mut options = ConvOptions::new(&[1, 1], &[rng.random_range(0..4), 1], &[1, 1], 1);
        options.padding_end[1] = rng.random_range(0..3);
        let (options, weight) = match rng.random() && height > 4 {
            true => (options.transpose(&[0, 1]), [inputs, outputs, 3, 3]),
            false => (options, [outputs, inputs, 3, 3]),
        };
        Case::new(&[2, inputs, height, width], &weight, options).check::<f32>(rng);
        Case::square([2, inputs, height, width], outputs, [1, 1, 0, 1]).check::<f32>(rng);
    }
}

#[test]
fn strided_winograd_matches_plain_loops_at_every_edge() {
    let rng = &mut StdRng::seed_from_u64(13);
    for position in positions(&[18, 3, 2]) {
        let [width, after, transposed] = position[..] else { unreachable!() };
        let [inputs, outputs] = [0; 2].map(|_| *[1, 3, 8, 17, 33].choose(rng).unwrap());
        let mut options = ConvOptions::new(&[2, 2], &[1, 1], &[1, 1], 1);
        options.padding_end[1] = after;
        let (options, weight) = match transposed {
            0 => (options, [outputs, inputs, 3, 3]),
            _ => (options.transpose(&[rng.random_range(0..2), rng.random_range(0..4)]), [inputs, outputs, 3, 3]),
        };
        if let Ok(conv) = Convolution::new(&[2, inputs, rng.random_range(1..11), width + 1], &weight, &options) {
            assert!(conv.supports(Algorithm::Winograd4x4, DType::F32));
            Case { conv, options }.check::<f32>(rng);
        }
    }
}

#[test]
fn winograd_matches_the_direct_method_across_blocks_of_tiles_and_channels() {
    let rng = &mut StdRng::seed_from_u64(14);
    for (x, outputs, stride) in [([3, 33, 80, 72], 17, 2), ([33, 70, 16, 15], 66, 1), ([19, 150, 15, 9], 147, 2)] {
        let case = Case::square(x, outputs, [3, stride, 1, 1]);
        let operands = case.operands::<f32>(rng);
        let [found, expected] =
            [Algorithm::Winograd4x4, Algorithm::Direct].map(|way| case.computed(way, &operands, rng));
        (0..3).for_each(|pass| assert_close(&found[pass], &expected[pass], 1e-5, &(x, pass)));
    }
}

#[test]
fn large_layers_match_plain_loops() {
    large_cases().iter().for_each(|case| case.check::<f32>(&mut StdRng::seed_from_u64(4)));
}

/// The test of every tier compares the digest among processes.
#[test]
fn large_layers_are_finite_and_print_a_digest() {
    let (rng, mut digest) = (&mut StdRng::seed_from_u64(5), DefaultHasher::new());
    for case in large_cases() {
        let operands = case.operands::<f32>(rng);
        let values =
            case.algorithms(DType::F32).flat_map(|algorithm| case.computed(algorithm, &operands, rng)).flatten();
        let values: Vec<f64> = values.collect();
        assert!(values.iter().all(|value| value.is_finite()));
        digest.write(bytemuck::cast_slice(&values));
    }
    println!("digest {}", digest.finish());
}

#[test]
fn winograd_gives_what_the_direct_method_does_when_a_value_is_not_finite() {
    let rng = &mut StdRng::seed_from_u64(6);
    for position in positions(&[2, 2, 3]) {
        let (batch, stride, spoiled) = ([1, 20][position[0]], position[1] + 1, position[2]);
        for value in [f32::INFINITY, f32::NAN, -3e38] {
            let case = Case::square([batch, 16, 9, 10], 20, [3, stride, 1, 1]);
            let mut operands = case.operands::<f32>(rng);
            let array =
                [&mut operands.x, &mut operands.weight, &mut operands.gradient].into_iter().nth(spoiled).unwrap();
            array.data[crate::offset_of(&array.layout, array.layout.len() / 3)] = value;
            let expected = case.computed(Algorithm::Direct, &operands, rng);
            for algorithm in case.algorithms(DType::F32).filter(|&algorithm| algorithm != Algorithm::Direct) {
                for (pass, found) in case.computed(algorithm, &operands, rng).iter().enumerate() {
                    assert_close(found, &expected[pass], 1e-5, &(algorithm, pass, spoiled, value));
                }
            }
        }
    }
}

#[test]
fn the_epilogue_sees_each_finished_element_once() {
    struct AddOffset;

    impl Epilogue for AddOffset {
        fn apply(&self, runs: &mut dyn Iterator<Item = (usize, &mut [u8])>) {
            for (offset, run) in runs {
                let values = bytemuck::cast_slice_mut::<u8, f32>(run);
                (offset..).zip(values).for_each(|(offset, value)| *value = 2.0 * *value + offset as f32);
            }
        }
    }

    let rng = &mut StdRng::seed_from_u64(7);
    for case in large_cases() {
        let mut operands = case.operands::<f32>(rng);
        operands.x.data[operands.x.layout.offset()] = f32::INFINITY;
        let [x, weight, gradient] = [&operands.x, &operands.weight, &operands.gradient].map(Array::view);
        for (algorithm, backward) in
            case.algorithms(DType::F32).flat_map(|algorithm| [(algorithm, false), (algorithm, true)])
        {
            let conv = case.conv.clone().with_algorithm(algorithm);
            let [mut plain, fused] = [None, Some(&AddOffset as &dyn Epilogue)].map(|epilogue| {
                let layout =
                    Layout::channels_last(if backward { conv.input_shape() } else { conv.output_shape() }).unwrap();
                let mut out = Array { data: vec![0.0f32; layout.len()], layout };
                match backward {
                    true => conv.input_gradient(&weight, &gradient, out.view_mut(), epilogue).unwrap(),
                    false => conv.forward(&x, &weight, None, out.view_mut(), epilogue).unwrap(),
                }
                out
            });
            AddOffset.apply(&mut std::iter::once((0, bytemuck::cast_slice_mut(&mut plain.data))));
            assert_close(&fused.values(), &plain.values(), 0.0, &(algorithm, backward, &case));
        }
    }
}

#[test]
fn empty_shapes_give_the_bias_and_zero_gradients() {
    let rng = &mut StdRng::seed_from_u64(8);
    for (x, outputs, padding) in
        [([0, 2, 4, 4], 3, 1), ([2, 0, 4, 4], 3, 1), ([2, 2, 4, 4], 0, 1), ([2, 2, 0, 4], 3, 1), ([2, 2, 0, 4], 3, 2)]
    {
        Case::square(x, outputs, [3, 1, padding, 1]).check::<f32>(rng);
        Case::square(x, outputs, [3, 2, padding, 1]).check::<f64>(rng);
    }
}

#[test]
fn arguments_that_do_not_fit_are_refused() {
    let options = |stride, groups| ConvOptions::new(&[stride], &[0], &[1], groups);
    let refusal =
        |x: &[usize], weight: &[usize], options| Convolution::new(x, weight, &options).unwrap_err().to_string();
    assert!(refusal(&[1, 3, 8], &[4, 2, 3], options(1, 1)).contains("channels"));
    assert!(refusal(&[1, 4, 8], &[3, 2, 3], options(1, 2)).contains("equal groups"));
    assert!(refusal(&[1, 2, 8], &[4, 2, 3], options(0, 1)).contains("must be positive"));
    assert!(refusal(&[1, 2, 2], &[4, 2, 3], options(2, 1)).contains("larger than the padded image"));
    assert!(refusal(&[1, 2, 8, 8], &[4, 2, 3, 3], options(1, 1)).contains("each spatial axis"));
    assert!(refusal(&[1, 4, 8], &[4, 2, 3], options(usize::MAX / 2, 1).transpose(&[0])).contains("too large"));

    let conv = Convolution::new(&[1, 2, 8], &[4, 2, 3], &options(1, 1)).unwrap();
    assert_matches!(conv.clone().with_algorithm(Algorithm::Winograd4x4).algorithm(DType::F32), Err(Error::Invalid(_)));
    assert_eq!(conv.algorithm(DType::I32), Err(Error::Unsupported(DType::I32)));
    let rng = &mut StdRng::seed_from_u64(9);
    let [x, weight] = [conv.input_shape(), conv.weight_shape()].map(|shape| Array::<f32>::input(shape, rng));
    let mut out = Array::<f32>::random(&[1, 4, 7], false, rng, |_| 0.0);
    assert_matches!(
        conv.forward(&x.view(), &weight.view(), None, out.view_mut(), None),
        Err(Error::ShapeMismatch { .. })
    );
}
