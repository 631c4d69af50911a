//! The cases that are tuned when no step is given: common layers, forward and backward.

use himada_kernels::conv::Convolution;

use super::case::Case;
use super::{Operation, Pass};
use crate::{ConvOptions, DType, Layout, Result};

const DOT_LENGTHS: [usize; 7] = [16, 64, 256, 1 << 10, 1 << 12, 1 << 14, 1 << 20];
/// The rows, inputs and outputs of linear layers, from decoding one token to a transformer's batch.
const LINEAR: [[usize; 3]; 12] = [
    [1, 1024, 1024],
    [1, 1024, 4096],
    [16, 1024, 1024],
    [32, 256, 1024],
    [64, 256, 256],
    [128, 1024, 512],
    [256, 512, 512],
    [256, 1024, 1024],
    [1024, 256, 256],
    [1024, 256, 1024],
    [1024, 1024, 256],
    [1024, 1024, 1024],
];
/// The batch, channels and side of 3x3 layers: the stages of residual networks.
const CONVOLUTIONS: [[usize; 3]; 9] = [
    [32, 16, 32],
    [32, 32, 32],
    [32, 32, 16],
    [32, 64, 16],
    [32, 128, 8],
    [1, 64, 56],
    [1, 128, 28],
    [1, 256, 14],
    [1, 512, 7],
];

/// The product of row-major matrices, either of which may be a transposed view.
fn product(dtype: DType, [rows, depth, columns]: [usize; 3], turned: [bool; 2]) -> Result<Case> {
    let matrix = |shape: [usize; 2], turned| Layout::dense(&shape, if turned { [1, 0] } else { [0, 1] });
    let inputs = vec![matrix([rows, depth], turned[0])?, matrix([depth, columns], turned[1])?];
    Ok(Case { operation: Operation::Product, dtype, inputs, out: Layout::contiguous(&[rows, columns])? })
}

/// Products are made for each of `dtypes`, and convolutions for f32.
pub(super) fn cases(dtypes: &[DType]) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for &dtype in dtypes {
        for len in DOT_LENGTHS {
            cases.push(product(dtype, [1, len, 1], [false; 2])?);
        }
        for [rows, inputs, outputs] in LINEAR {
            cases.push(product(dtype, [rows, inputs, outputs], [false, false])?);
            cases.push(product(dtype, [rows, outputs, inputs], [false, true])?);
            cases.push(product(dtype, [inputs, rows, outputs], [true, false])?);
        }
    }
    for [batch, channels, side] in CONVOLUTIONS {
        let image = Layout::channels_last(&[batch, channels, side, side])?;
        let weight = Layout::contiguous(&[channels, channels, 3, 3])?;
        let conv = Convolution::new(image.shape(), weight.shape(), &ConvOptions::new(&[1; 2], &[1; 2], &[1; 2], 1))?;
        for (pass, other, out) in [
            (Pass::Forward, &weight, &image),
            (Pass::InputGradient, &weight, &image),
            (Pass::WeightGradient, &image, &weight),
        ] {
            let (operation, inputs) = (pass.of(conv.clone()), vec![image.clone(), other.clone()]);
            cases.push(Case { operation, dtype: DType::F32, inputs, out: out.clone() });
        }
    }
    Ok(cases)
}
