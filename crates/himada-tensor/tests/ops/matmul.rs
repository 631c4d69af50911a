//! Matrix products and linear layers of tensors.

use std::assert_matches;

use himada_tensor::{BinaryOp, DType, Error, Result, Tensor};
use rand::prelude::*;

use crate::common::ramp;
use crate::{Sample, seeded};

fn swapped(tensor: Tensor, a: usize, b: usize) -> Tensor {
    tensor.edit(|layout| layout.swap(a, b)).unwrap()
}

/// The product of batches of matrices of one length, by plain loops.
fn reference(left: &Tensor, right: &Tensor) -> Vec<f32> {
    let (&[.., m, k], &[.., n]) = (left.shape(), right.shape()) else { panic!("not matrices") };
    let (a, b) = (left.to_vec::<f32>().unwrap(), right.to_vec::<f32>().unwrap());
    let element = |row: usize, column| (0..k).map(|at| a[row * k + at] * b[(row / m * k + at) * n + column]).sum();
    (0..a.len() / k * n).map(|position| element(position / n, position % n)).collect()
}

#[test]
fn a_linear_layer_and_its_gradients_fold_the_leading_axes() -> Result<()> {
    let (x, weight, bias) = (swapped(ramp(&[5, 3, 4]), 0, 1), ramp(&[4, 6]), ramp(&[6]));
    let (grad, rows) = (ramp(&[3, 5, 6]), x.clone().reshape(&[15, 4])?);
    let grad_rows = grad.clone().reshape(&[15, 6])?;

    let y = x.clone().linear(weight.clone(), Some(bias.clone()))?;
    let biases = bias.to_vec::<f32>()?.into_iter().cycle();
    let expected: Vec<f32> = reference(&rows, &weight).into_iter().zip(biases).map(|(sum, bias)| sum + bias).collect();
    assert_eq!((y.shape(), y.to_vec()?), (&[3, 5, 6][..], expected));

    let x_grad = Tensor::linear_x_backward(weight.clone(), grad.clone())?;
    assert_eq!((x_grad.shape(), x_grad.to_vec()?), (x.shape(), reference(&grad_rows, &swapped(weight.clone(), 0, 1))));
    let weight_grad = Tensor::linear_weight_backward(x, grad)?;
    assert_eq!(
        (weight_grad.shape(), weight_grad.to_vec()?),
        (weight.shape(), reference(&swapped(rows, 0, 1), &grad_rows))
    );
    assert_eq!(ramp(&[4]).linear(weight, None)?.shape(), [6]);
    Ok(())
}

#[test]
fn products_of_attention_heads_can_be_joined_without_a_copy() -> Result<()> {
    let (heads, scores) = (swapped(ramp(&[2, 40, 3, 16]), 1, 2), ramp(&[2, 3, 40, 40]));
    let transposed = swapped(heads.clone(), 2, 3);
    for (left, right, order) in
        [(&scores, &heads, [0, 2, 1, 3]), (&transposed, &scores, [0, 3, 1, 2]), (&heads, &transposed, [0, 1, 2, 3])]
    {
        let product = left.clone().matmul(right.clone())?;
        assert!(product.layout().is_dense_in(order), "{product:?}");
        let expected: Vec<f32> = reference(left, right).into_iter().map(|sum| sum.max(0.0)).collect();
        assert_eq!(product.relu()?.to_vec::<f32>()?, expected);
    }
    Ok(())
}

fn bits(tensor: &Tensor) -> Vec<u32> {
    tensor.to_vec().unwrap().into_iter().map(f32::to_bits).collect()
}

#[test]
fn short_products_have_the_bits_of_a_batch_of_one() -> Result<()> {
    let rng = &mut seeded();
    for [m, k, n] in [[1, 1, 1], [8, 16, 32], [17, 23, 51], [1, 700, 90], [32, 600, 128], [3, 5000, 4], [90, 7, 1]] {
        let [x, weight, grad, bias] =
            [&[m, k][..], &[k, n], &[m, n], &[n]].map(|shape| Sample::within(1.0, shape, DType::F32, rng).get());
        // The values are computed first, or the products would not be launched at their call.
        for operand in [&x, &weight, &grad, &bias] {
            operand.view()?;
        }
        let general = |left: Tensor, right: &Tensor| {
            let shape = [1, left.shape()[0], left.shape()[1]];
            left.edit(|layout| layout.broadcast(&shape))?.matmul(right.clone())
        };
        let product = general(x.clone(), &weight)?;
        assert_eq!(bits(&x.clone().matmul(weight.clone())?), bits(&product));
        let x_grad = Tensor::linear_x_backward(weight.clone(), grad.clone())?;
        assert_eq!(bits(&x_grad), bits(&general(grad.clone(), &swapped(weight.clone(), 0, 1))?));
        let weight_grad = Tensor::linear_weight_backward(x.clone(), grad.clone())?;
        assert_eq!(bits(&weight_grad), bits(&general(swapped(x.clone(), 0, 1), &grad)?));
        let biased = crate::values(&product.binary(BinaryOp::Add, bias.clone())?);
        crate::assert_close(&x.linear(weight, Some(bias))?, &biased, 1e-5);
    }
    Ok(())
}

#[test]
fn a_running_sum_of_products_has_the_bits_of_its_steps() -> Result<()> {
    let rng = &mut seeded();
    for [m, n] in [[128, 128], [111, 45], [17, 300], [400, 16], [390, 410], [5, 900]] {
        let start = Sample::within(1.0, &[m, n], DType::F32, rng).get().to_vec::<f32>()?;
        let (mut sum, mut expected, mut held) = (Tensor::from_slice(&start, &[m, n])?, start, Vec::new());
        for (step, depth) in [19, 1, 128, 32, 200, 7, 64, 64].into_iter().enumerate() {
            let zeros = if step == 2 { 0.9 } else { 0.0 };
            let value = |rng: &mut StdRng| if rng.random_bool(zeros) { 0.0 } else { rng.random_range(-1.0..1.0) };
            let [left, right] = [[m, depth], [depth, n]].map(|shape| Sample::new(&shape, DType::F32, rng, value).get());
            let product = || left.clone().matmul(right.clone());
            expected.iter_mut().zip(product()?.to_vec::<f32>()?).for_each(|(sum, term)| *sum += term);
            sum = if rng.random() {
                sum.binary(BinaryOp::Add, product()?)
            } else {
                product()?.binary(BinaryOp::Add, sum)
            }?;
            // A sum that something else holds must not take the later terms.
            held.extend((step == 1).then(|| (sum.clone(), expected.clone())));
        }
        held.push((sum.relu()?, expected.iter().map(|sum| sum.max(0.0)).collect()));
        for (sum, expected) in held {
            assert!(bits(&sum).into_iter().eq(expected.into_iter().map(f32::to_bits)), "{:?}", [m, n]);
        }
    }
    Ok(())
}

#[test]
fn a_product_under_another_shape_is_added_position_by_position() -> Result<()> {
    let (left, right) = (ramp(&[90, 20]), ramp(&[20, 70]));
    let product = || left.clone().matmul(right.clone());
    let start = ramp(&[70, 90]).to_vec::<f32>()?;
    for view in [|x: Tensor| x.reshape(&[70, 90]).unwrap(), |x| swapped(x, 0, 1)] {
        let expected: Vec<f32> = view(product()?).to_vec::<f32>()?.iter().zip(&start).map(|(a, b)| a + b).collect();
        assert_eq!(ramp(&[70, 90]).binary(BinaryOp::Add, view(product()?))?.to_vec::<f32>()?, expected);
    }
    let sum = || ramp(&[90, 70]).binary(BinaryOp::Add, product()?)?.reshape(&[70, 90]);
    let other = || ramp(&[70, 20]).matmul(ramp(&[20, 90]));
    let expected: Vec<f32> =
        sum()?.to_vec::<f32>()?.iter().zip(other()?.to_vec::<f32>()?).map(|(a, b)| a + b).collect();
    assert_eq!(sum()?.binary(BinaryOp::Add, other()?)?.to_vec::<f32>()?, expected);

    let square = || ramp(&[70, 20]).matmul(right.clone());
    let turned = swapped(square()?, 0, 1).binary(BinaryOp::Add, Tensor::from_slice(&[0.0f32; 4900], &[70, 70])?)?;
    assert_eq!(turned.to_vec::<f32>()?, swapped(square()?, 0, 1).to_vec::<f32>()?);
    Ok(())
}

#[test]
fn an_empty_depth_gives_zeros() -> Result<()> {
    assert_eq!(ramp(&[2, 0]).matmul(ramp(&[0, 3]))?.to_vec::<f32>()?, [0.0; 6]);
    Ok(())
}

#[test]
fn bad_operands_are_refused_at_the_call() -> Result<()> {
    for refused in [
        ramp(&[200, 3]).matmul(ramp(&[4, 200])),
        ramp(&[2, 3]).linear(ramp(&[4, 5]), None),
        ramp(&[200, 3]).linear(ramp(&[3, 200]), Some(ramp(&[4]))),
        Tensor::linear_weight_backward(ramp(&[2, 3, 4]), ramp(&[3, 2, 4])),
    ] {
        assert_matches!(refused, Err(Error::ShapeMismatch { .. }));
    }
    let (ones, truths) = (Tensor::full(&[200, 200], 1, DType::I32)?, Tensor::full(&[200, 200], true, DType::Bool)?);
    assert_eq!(ramp(&[200, 200]).matmul(ones).unwrap_err(), Error::DTypeMismatch(DType::F32, DType::I32));
    assert_eq!(truths.clone().matmul(truths).unwrap_err(), Error::Unsupported(DType::Bool));
    Ok(())
}
