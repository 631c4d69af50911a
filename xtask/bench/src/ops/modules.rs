//! The ops whose operands have shapes of their own: products, convolutions, images and sequences.

use super::{Filter, Op, OpCase, Operand, Type, Values, Window};

pub(super) fn cases() -> Vec<OpCase> {
    let mut cases = Vec::new();
    let add = &mut |name: &str, op, operands: &[Operand]| cases.push(OpCase::new(name.into(), op, operands));
    for family in [products, convolutions, images, sequences] {
        family(add);
    }
    cases
}

type Add<'a> = &'a mut dyn FnMut(&str, Op, &[Operand]);

fn products(add: Add) {
    let shapes = [
        ("tiny", [1, 8, 16, 8]),
        ("cache", [1, 128, 128, 128]),
        ("large", [1, 768, 768, 768]),
        ("vector", [1, 1, 2048, 2048]),
        ("deep", [1, 32, 16384, 32]),
        ("batched", [64, 32, 64, 32]),
    ];
    for (size, [batch, rows, depth, columns]) in shapes {
        let (left, right) = (Operand::floats(&[batch, rows, depth]), Operand::floats(&[batch, depth, columns]));
        add(&format!("matmul/f32/{size}"), Op::Matmul, &[left.clone(), right.clone()]);
        add(&format!("matmul/transposed/{size}"), Op::Matmul, &[left.clone(), right.transposed()]);
        for dtype in [Type::F64, Type::F16, Type::BF16, Type::I32].into_iter().filter(|_| size == "cache") {
            add(&format!("matmul/{dtype:?}/{size}").to_lowercase(), Op::Matmul, &[left.of(dtype), right.of(dtype)]);
        }
    }
}

fn convolutions(add: Add) {
    let plain = Window { stride: 1, padding: 1, dilation: 1, groups: 1, transposed: false };
    let cases: [(&str, &[usize], &[usize], Window); 11] = [
        ("2d/tiny", &[1, 2, 6, 6], &[4, 2, 3, 3], plain),
        ("2d", &[8, 32, 32, 32], &[32, 32, 3, 3], plain),
        ("stem", &[4, 3, 96, 96], &[32, 3, 7, 7], Window { stride: 2, padding: 3, ..plain }),
        ("pointwise", &[8, 64, 28, 28], &[128, 64, 1, 1], Window { padding: 0, ..plain }),
        ("grouped", &[8, 64, 16, 16], &[64, 8, 3, 3], Window { groups: 8, ..plain }),
        ("depthwise", &[8, 64, 32, 32], &[64, 1, 3, 3], Window { groups: 64, ..plain }),
        ("dilated", &[4, 32, 32, 32], &[32, 32, 3, 3], Window { padding: 2, dilation: 2, ..plain }),
        ("1d", &[8, 32, 1024], &[64, 32, 5], plain),
        ("3d", &[2, 8, 16, 16, 16], &[16, 8, 3, 3, 3], plain),
        ("transposed-1d", &[8, 64, 256], &[64, 32, 4], Window { stride: 2, transposed: true, ..plain }),
        ("transposed-2d", &[4, 64, 16, 16], &[64, 32, 4, 4], Window { stride: 2, transposed: true, ..plain }),
    ];
    for (name, input, weight, window) in cases {
        let Window { stride, padding, dilation, transposed, .. } = window;
        let sizes = input[2..].iter().zip(&weight[2..]).map(|(size, kernel)| match (kernel - 1) * dilation + 1 {
            reach if transposed => (size - 1) * stride + reach - 2 * padding,
            reach => (size + 2 * padding - reach) / stride + 1,
        });
        let output: Vec<usize> = [input[0], weight[usize::from(transposed)]].into_iter().chain(sizes).collect();
        let operands = [input, weight, &output].map(Operand::floats);
        add(&format!("conv/forward/{name}"), Op::Conv(window), &operands[..2]);
        add(&format!("conv/input-grad/{name}"), Op::ConvInputGrad(window), &operands);
        add(&format!("conv/weight-grad/{name}"), Op::ConvWeightGrad(window), &operands);
    }
    let operands: [&[usize]; 3] = [&[4, 32, 24, 24], &[4, 18, 24, 24], &[32, 32, 3, 3]];
    add("conv/forward/deformable", Op::DeformConv, &operands.map(Operand::floats));
}

fn images(add: Add) {
    for (size, [batch, channels, side]) in
        [("tiny", [1, 2, 8]), ("cache", [4, 16, 32]), ("photo", [2, 3, 256]), ("memory", [8, 64, 64])]
    {
        let image = |side| Operand::floats(&[batch, channels, side, side]);
        let mut add =
            |name: &str, op, operands: &[Operand]| add(&format!("{name}/{size}").to_lowercase(), op, operands);
        add("pool/max", Op::MaxPool { kernel: 3, stride: 2 }, &[image(side)]);
        add("pool/average", Op::AvgPool { kernel: 2, stride: 2 }, &[image(side)]);
        add("pool/global", Op::AdaptivePool { size: 1 }, &[image(side)]);
        for filter in [Filter::Nearest, Filter::Bilinear, Filter::Bicubic] {
            add(&format!("resample/{filter:?}"), Op::Interpolate { size: 2 * side, filter }, &[image(side)]);
            add(&format!("resample/{filter:?}-grad"), Op::InterpolateGrad { filter }, &[image(side), image(2 * side)]);
        }
        add("resample/shrink", Op::Interpolate { size: side * 3 / 8, filter: Filter::Bilinear }, &[image(side)]);
        add("resample/grid", Op::GridSample, &[image(side), Operand::floats(&[batch, side, side, 2])]);
        add("copy/unfold", Op::Unfold { kernel: 3 }, &[image(side)]);
    }
}

fn sequences(add: Add) {
    for (size, [heads, queries, keys, depth]) in [
        ("tiny", [1, 4, 4, 8]),
        ("decode", [12, 1, 512, 64]),
        ("short", [32, 64, 64, 32]),
        ("long", [4, 1024, 1024, 64]),
    ] {
        let operands = [queries, keys, keys].map(|len| Operand::floats(&[1, heads, len, depth]));
        add(&format!("attention/full/{size}"), Op::Attention { causal: false }, &operands);
        if queries == keys {
            add(&format!("attention/causal/{size}"), Op::Attention { causal: true }, &operands);
        }
    }
    add("copy/append", Op::Append { steps: 32 }, &[256, 1].map(|len| Operand::floats(&[12, len, 64])));
    for (size, [steps, batch, classes, labels]) in [("tiny", [8, 2, 5, 3]), ("cache", [100, 16, 32, 20])] {
        let whole = |shape: &[usize], start, end| Operand::indices(shape, end).with(Values::Whole(start, end));
        let lengths = |most| whole(&[batch], most, most + 1);
        let operands = [
            Operand::floats(&[steps, batch, classes]),
            whole(&[batch, labels], 1, classes),
            lengths(steps),
            lengths(labels),
        ];
        add(&format!("ctc/loss/{size}"), Op::Ctc, &operands);
    }
}
