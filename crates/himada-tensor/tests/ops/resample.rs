//! Interpolation, grid sampling and deformable convolution.

use std::f64::consts::PI;

use himada_tensor::{DeformConv, DeformOptions, Filter, Padding, Sampling};

use super::*;

fn samplings() -> impl Iterator<Item = Sampling> {
    let filters = [Filter::Nearest, Filter::Bilinear, Filter::Bicubic, Filter::Lanczos3];
    filters.into_iter().flat_map(|filter| [false, true].map(|align_corners| Sampling { filter, align_corners }))
}

/// The pixels around `position` on an endless axis, with their weights from the filter's definition.
fn around(filter: Filter, position: f64) -> Vec<(i64, f64)> {
    let weight = |pixel: i64| match (filter, (position - pixel as f64).abs()) {
        (Filter::Nearest, _) => f64::from(pixel as f64 == position.round_ties_even()),
        (Filter::Bilinear, x @ ..1.0) => 1.0 - x,
        (Filter::Bicubic, x @ ..1.0) => 1.25 * x.powi(3) - 2.25 * x * x + 1.0,
        (Filter::Bicubic, x @ ..2.0) => -0.75 * (x.powi(3) - 5.0 * x * x + 8.0 * x - 4.0),
        (Filter::Lanczos3, 0.0) => 1.0,
        (Filter::Lanczos3, x @ ..3.0) => 3.0 * (PI * x).sin() * (PI * x / 3.0).sin() / (PI * x).powi(2),
        _ => 0.0,
    };
    normalized(
        (position as i64 - 4..=position as i64 + 4)
            .map(|pixel| (pixel, weight(pixel)))
            .filter(|tap| tap.1 != 0.0)
            .collect(),
    )
}

fn normalized(taps: Vec<(i64, f64)>) -> Vec<(i64, f64)> {
    let total: f64 = taps.iter().map(|tap| tap.1).sum();
    taps.into_iter().map(|(pixel, weight)| (pixel, weight / total)).collect()
}

/// The blend of one channel of one image, which is zero outside.
fn blend(image: &Sample, plane: [usize; 2], rows: &[(i64, f64)], columns: &[(i64, f64)]) -> f64 {
    let inside = |axis: usize, pixel: i64| (0..image.tensor.shape()[axis] as i64).contains(&pixel);
    let pairs = rows.iter().flat_map(|row| columns.iter().map(move |column| (row.0, column.0, row.1 * column.1)));
    let pairs = pairs.filter(|&(y, x, _)| inside(2, y) && inside(3, x));
    pairs.map(|(y, x, weight)| weight * image.at(&[plane[0], plane[1], y as usize, x as usize])).sum()
}

fn resizing_taps(sampling: Sampling, from: usize, to: usize, at: usize) -> Vec<(i64, f64)> {
    let position = match sampling.filter {
        Filter::Nearest => (at * from / to) as f64,
        _ if sampling.align_corners => (at * (from - 1)) as f64 / (to - 1).max(1) as f64,
        _ => (at as f64 + 0.5) * from as f64 / to as f64 - 0.5,
    };
    let kept = around(sampling.filter, position)
        .into_iter()
        .filter(|tap| sampling.filter != Filter::Lanczos3 || (0..from as i64).contains(&tap.0));
    normalized(kept.map(|(pixel, weight)| (pixel.clamp(0, from as i64 - 1), weight)).collect())
}

#[test]
fn interpolation_matches_its_filter_in_either_layout_and_its_gradient_is_the_transpose() {
    let rng = &mut seeded();
    let cases = [
        ([1, 2, 37, 37], [18, 18]),
        ([2, 3, 5, 7], [11, 4]),
        ([1, 43, 9, 4], [4, 9]),
        ([1, 2, 1, 3], [2, 1]),
        ([1, 1, 30, 20], [45, 500]),
    ];
    for (shape, size) in cases {
        let out_shape = [shape[0], shape[1], size[0], size[1]];
        for sampling in samplings() {
            let (image, grad) =
                (Sample::within(1.0, &shape, DType::F64, rng), Sample::within(1.0, &out_shape, DType::F64, rng));
            let [rows, columns] = [0, 1].map(|axis| {
                (0..size[axis]).map(|at| resizing_taps(sampling, shape[2 + axis], size[axis], at)).collect::<Vec<_>>()
            });
            let expected: Vec<f64> =
                positions(&out_shape).map(|at| blend(&image, [at[0], at[1]], &rows[at[2]], &columns[at[3]])).collect();
            assert_close(&image.get().interpolate(size, sampling).unwrap(), &expected, 1e-12);

            let [planar, channels_last] = [[0, 1, 2, 3], [0, 2, 3, 1]].map(|order| {
                image.get().cast(DType::F32).unwrap().arrange(order).unwrap().interpolate(size, sampling).unwrap()
            });
            assert_close(&planar, &expected, 1e-5);
            assert_close(&channels_last, &values(&planar), 0.0);

            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            let back = grad.get().interpolate_backward([shape[2], shape[3]], sampling).unwrap();
            approx::assert_relative_eq!(
                dot(&values(&back), &image.values),
                dot(&grad.values, &expected),
                epsilon = 1e-9
            );
        }
    }
}

#[test]
fn positions_on_a_pixel_are_exact() {
    let nearest = Sampling { filter: Filter::Nearest, align_corners: true };
    assert_eq!(values(&floats(&[0.0, 1.0], &[1, 1, 1, 2]).interpolate([1, 98], nearest).unwrap())[48..50], [0.0, 1.0]);
    let row = [1.0, f64::INFINITY, 3.0];
    for sampling in samplings() {
        assert_close(&floats(&row, &[1, 1, 1, 3]).interpolate([1, 3], sampling).unwrap(), &row, 0.0);
    }
    let grid = floats(&[-0.5, 0.0, 0.5, 0.0, f64::NAN, 0.0, f64::INFINITY, 0.0], &[1, 1, 4, 2]);
    let sampled = floats(&[1.0, 2.0, 3.0], &[1, 1, 1, 3]).grid_sample(grid, nearest, Padding::Zeros).unwrap();
    assert_close(&sampled, &[1.0, 3.0, f64::NAN, 0.0], 0.0);
}

#[test]
fn grid_sampling_reads_the_padded_image() {
    let rng = &mut seeded();
    for (sampling, padding) in samplings()
        .flat_map(|sampling| [Padding::Zeros, Padding::Border, Padding::Reflection].map(|padding| (sampling, padding)))
    {
        let (image, grid) =
            (Sample::within(1.0, &[2, 5, 4, 6], DType::F64, rng), Sample::within(3.5, &[2, 9, 30, 2], DType::F64, rng));
        let taps = |coordinate: f64, size: i64| {
            let edge = i64::from(!sampling.align_corners);
            let position = (coordinate + 1.0) / 2.0 * (size - 1 + edge) as f64 - edge as f64 / 2.0;
            let padded = |mut pixel: i64| {
                while padding == Padding::Reflection && !(0..size).contains(&pixel) {
                    pixel = if pixel < 0 { -edge - pixel } else { 2 * size - 2 + edge - pixel };
                }
                if padding == Padding::Border { pixel.clamp(0, size - 1) } else { pixel }
            };
            around(sampling.filter, position)
                .into_iter()
                .map(|(pixel, weight)| (padded(pixel), weight))
                .collect::<Vec<_>>()
        };
        let sample = |at: Vec<usize>| {
            let [x, y] = [0, 1].map(|axis| grid.at(&[at[0], at[2], at[3], axis]));
            blend(&image, [at[0], at[1]], &taps(y, 4), &taps(x, 6))
        };
        let expected: Vec<f64> = positions(&[2, 5, 9, 30]).map(sample).collect();
        assert_close(&image.get().grid_sample(grid.get(), sampling, padding).unwrap(), &expected, 1e-11);
        let [planar, channels_last] = [[0, 1, 2, 3], [0, 2, 3, 1]]
            .map(|order| image.get().arrange(order).unwrap().grid_sample(grid.get(), sampling, padding).unwrap());
        assert_close(&channels_last, &values(&planar), 0.0);
    }
}

#[test]
fn deformable_convolution_matches_its_definition_and_its_gradients_match_differences() {
    let rng = &mut seeded();
    for (channels, weight_groups, offset_groups) in [(9, 1, 1), (6, 2, 3)] {
        let options = DeformOptions { stride: [2, 1], padding: [1, 0], dilation: [1, 2], weight_groups, offset_groups };
        let (per_group, out_shape) = (channels / weight_groups, [2, 4, 2, 2]);
        let shapes: [&[usize]; 5] = [
            &[2, channels, 3, 4],
            &[2, offset_groups * 8, 2, 2],
            &[4, per_group, 2, 2],
            &[2, offset_groups * 4, 2, 2],
            &[4],
        ];
        let operands = shapes.map(|shape| Sample::within(1.5, shape, DType::F64, rng));
        let conv = |[input, offset, weight, mask, bias]: [Tensor; 5]| DeformConv {
            input,
            offset,
            weight,
            mask: Some(mask),
            bias: Some(bias),
            options,
        };
        let [image, offset, weight, mask, bias] = &operands;
        let output = |at: Vec<usize>| {
            let term = |tap: Vec<usize>| {
                let channel = at[1] / (4 / weight_groups) * per_group + tap[0];
                let plane = channel / (channels / offset_groups) * 4 + 2 * tap[1] + tap[2];
                let [down, across] = [0, 1].map(|axis| offset.at(&[at[0], 2 * plane + axis, at[2], at[3]]));
                let (y, x) = ((2 * at[2] + tap[1]) as f64 - 1.0 + down, (at[3] + 2 * tap[2]) as f64 + across);
                let sample = blend(image, [at[0], channel], &around(Filter::Bilinear, y), &around(Filter::Bilinear, x));
                sample * mask.at(&[at[0], plane, at[2], at[3]]) * weight.at(&[at[1], tap[0], tap[1], tap[2]])
            };
            bias.values[at[1]] + positions(&[per_group, 2, 2]).map(term).sum::<f64>()
        };
        let tensors = || operands.each_ref().map(Sample::get);
        assert_close(
            &conv(tensors()).forward().unwrap(),
            &positions(&out_shape).map(output).collect::<Vec<_>>(),
            1e-12,
        );

        let grad = Sample::within(1.0, &out_shape, DType::F64, rng);
        let found = conv(tensors()).backward(grad.get()).unwrap();
        for (index, found) in
            [found.input, found.offset, found.weight, found.mask.unwrap(), found.bias.unwrap()].iter().enumerate()
        {
            let expected = numerical_gradient(&operands[index], &grad.values, |moved| {
                let mut tensors = tensors();
                tensors[index] = moved;
                conv(tensors).forward().unwrap()
            });
            assert_eq!(found.shape(), shapes[index]);
            assert_close(found, &expected, 1e-6);
        }
    }
}
