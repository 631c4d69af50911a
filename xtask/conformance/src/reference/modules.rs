//! Plain references for products and for the ops behind Burn's layers.

use burn_backend::DType;
use burn_backend::tensor::IndexingUpdateOp;

use super::{STEP, apply, difference};
use crate::array::{Array, Num, broadcast};
use crate::program::{Arg, Args};
use crate::tensor::UPDATES;

pub fn matmul(_: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    let (a, b) = (args.tensor(), args.tensor());
    if a.dtype.is_float() && !a.values.is_empty() && !b.values.is_empty() {
        return None;
    }
    let lead = a.shape.len() - 2;
    let (batch, rows, depth, columns) =
        (broadcast(&a.shape[..lead], &b.shape[..lead]), a.shape[lead], b.shape[lead], b.shape[lead + 1]);
    let [left, right, shape] =
        [[rows, depth], [depth, columns], [rows, columns]].map(|matrix| [&batch[..], &matrix].concat());
    Some(vec![Array::from_fn(a.dtype, &shape, |i| {
        let (row, first) = (i / columns, i / columns / rows * depth);
        let term =
            |k| a.broadcast_at(&left, row * depth + k) * b.broadcast_at(&right, (first + k) * columns + i % columns);
        (0..depth).map(term).fold(Num::Int(0), |sum, term| sum + term)
    })])
}

pub fn scatter_nd(_: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    let (mut x, indices, values) = (args.tensor(), args.tensor(), args.tensor());
    let update: fn(Num, Num) -> Num = match UPDATES[args.size()] {
        IndexingUpdateOp::Min => |old, new| if new.is_nan() || new < old { new } else { old },
        IndexingUpdateOp::Max => |old, new| if new.is_nan() || new > old { new } else { old },
        IndexingUpdateOp::Add if !x.dtype.is_float() => |old, new| old + new,
        IndexingUpdateOp::Mul if !x.dtype.is_float() => |old, new| old * new,
        _ => return None,
    };
    let run = x.shape[indices.shape[1]..].iter().product();
    for (place, values) in indices.values.chunks(indices.shape[1]).zip(values.values.chunks(run)) {
        let row = place.iter().zip(&x.shape).fold(0, |row, (i, size)| row * size + i.int() as usize);
        for (old, &new) in x.values[row * run..].iter_mut().zip(values) {
            *old = update(*old, new).to(x.dtype);
        }
    }
    Some(vec![x])
}

pub fn nearest(_: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    let (x, size) = (args.tensor(), args.sizes());
    let resize = |x: Array, (dim, len): (usize, usize)| {
        x.map_lanes(dim, len, x.dtype, &|lane| (0..len).map(|i| lane[i * lane.len() / len]).collect())
    };
    (args.size() == 0).then(|| vec![(2..).zip(size).fold(x, resize)])
}

/// The gradient of an op's first operand, element by element, from the forward op.
pub fn backward(op: &str, args: &mut Args<Array>) -> Option<Vec<Array>> {
    let (forward, x) = (op.trim_end_matches("_backward"), args.tensor());
    let mut rest: Vec<_> = args.0.by_ref().collect();
    let grad = rest.remove(rest.iter().rposition(|arg| arg.tensor().is_some())?).tensor()?.clone();
    let output = |input: Array| apply(forward, [vec![Arg::Tensor(input)], rest.clone()].concat()).remove(0);
    let slope = |moved: usize| {
        // A linear op is differentiated at zero, where nothing cancels.
        let value = |i: usize| if forward == "interpolate" { 0.0 } else { x.values[i].float() };
        let at = |step: f64| {
            output(Array::from_fn(DType::F64, &x.shape, |i| Num::Float(value(i) + step * f64::from(i == moved))))
        };
        Num::Float(difference(&at(STEP), &at(-STEP), STEP, &|i| grad.values[i].float()))
    };
    Some(vec![Array::from_fn(x.dtype, &x.shape, slope)])
}
