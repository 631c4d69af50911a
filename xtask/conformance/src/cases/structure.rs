//! Calls of ops that move, index, reduce, scan or sort.

use burn_backend::DType;

use crate::args;
use crate::array::{Array, Num, resized};
use crate::draw::Domain::{self, *};
use crate::draw::{BOOL, Draw};
use crate::program::split_kind;
use crate::tensor::UPDATES;

/// A shape with as many elements as `shape`: neighbouring axes merged, split or padded with ones.
pub fn regrouped(g: &mut Draw, shape: &[usize]) -> Vec<usize> {
    let mut sizes = vec![1];
    for &size in shape {
        let factor = (2..8).find(|factor| size % factor == 0).filter(|_| g.one_in(3)).unwrap_or(1);
        for size in [factor, size / factor] {
            if sizes.len() < 5 && g.one_in(if size == 1 { 8 } else { 2 }) {
                sizes.push(size)
            } else {
                *sizes.last_mut().unwrap() *= size
            }
        }
    }
    sizes
}

pub fn view(g: &mut Draw) {
    let op = split_kind(&g.method).1.to_owned();
    let mut shape = if op.contains("slice") || op == "unfold" { g.shape() } else { g.shape_or_empty() };
    if op == "transpose" && shape.len() == 1 {
        shape.push(2);
    }
    let axis = g.axis(&shape);
    let source = match &*op {
        "expand" => g.part_of(&shape),
        // Burn's autodiff sums the wrong elements for any longer axis, on every backend.
        "repeat_dim" if g.smooth() => resized(&shape, axis, 1),
        _ => shape.clone(),
    };
    let x = g.input(&source, Wild);
    let args = match &*op {
        "reshape" => args![x, regrouped(g, &shape)],
        "expand" if g.one_in(4) => args![x, [&[2], &shape[..]].concat()],
        "expand" => args![x, shape],
        "swap_dims" => args![x, axis, g.axis(&shape)],
        "permute" => args![x, g.permutation(shape.len())],
        "flip" => args![x, g.permutation(shape.len())[..=axis].to_vec()],
        "repeat_dim" => args![x, axis, g.between(1, 3)],
        "unfold" => args![x, axis, g.size(shape[axis].min(5)), g.between(1, 4)],
        "slice" => args![x, g.slices(&shape).0],
        "slice_assign" => {
            let (slices, selected) = g.slices(&shape);
            args![x, slices, g.input(&selected, Wild)]
        }
        _ => args![x],
    };
    g.test(args);
}

pub fn cat(g: &mut Draw) {
    let shape = g.shape();
    let (axis, mut args) = (g.axis(&shape), vec![]);
    for _ in 0..g.between(1, 4) {
        let size = g.size(shape[axis]);
        args.push(g.input(&resized(&shape, axis, size), Wild).into());
    }
    args.push(axis.into());
    g.test(args);
}

/// Values that NdArray can add up without an overflow.
fn summands(g: &Draw) -> Domain {
    if g.dtype.is_float() { Moderate } else { Ties }
}

/// Gather and select, and the scatters that undo them.
pub fn gather(g: &mut Draw) {
    let shape = g.shape();
    let axis = g.axis(&shape);
    let picked = resized(&shape, axis, g.size(2 * shape[axis]));
    let writes = g.is("_add") || g.is("_or");
    let domain = if writes { summands(g) } else { Wild };
    let x = g.input(&shape, domain);
    let mut args = match g.is("select") {
        true => args![x, axis, g.indices(&[picked[axis]], shape[axis])],
        false => args![axis, x, g.indices(&picked, shape[axis])],
    };
    args.extend(writes.then(|| g.input(&picked, domain).into()));
    g.test(args);
}

pub fn gather_nd(g: &mut Draw) {
    let shape = g.shape();
    let (indexed, rest) = shape.split_at(g.axis(&shape) + 1);
    let (places, update) = (indexed.iter().product(), g.between(0, UPDATES.len() - 1));
    // Burn defines repeated indices only for adding.
    let mut rows = g.permutation(places)[..g.between(1, places)].to_vec();
    if update == 1 {
        rows.extend_from_within(..rows.len() / 2);
    }
    let coordinate = |i: usize| {
        let (row, axis) = (rows[i / indexed.len()], i % indexed.len());
        Num::Int((row / indexed[axis + 1..].iter().product::<usize>() % indexed[axis]) as i128)
    };
    let indices = Array::from_fn(g.index_dtype(places), &[rows.len(), indexed.len()], coordinate);
    let domain = if update < 3 { summands(g) } else { Ties };
    let mut args = args![g.input(&shape, domain), g.load(indices, false)];
    if g.is("scatter") {
        args.extend(args![g.input(&[&[rows.len()], rest].concat(), domain), update]);
    }
    g.test(args);
}

pub fn argwhere(g: &mut Draw) {
    let (shape, domain) = (g.shape_or_empty(), g.pick(&[Wild, Sparse]));
    let args = args![g.input(&shape, domain), g.index_dtype(g.budget)];
    g.test(args);
}

pub fn embedding(g: &mut Draw) {
    let shape = g.shape_of(3);
    let words = g.size(2 * shape[0] * shape[1]);
    let (table, indices) = (g.input(&[words, shape[2]], Moderate), g.indices(&shape[..2], words));
    let args = if g.is("backward") { args![table, g.input(&shape, Moderate), indices] } else { args![table, indices] };
    g.test(args);
}

/// Ops over a whole tensor or along one axis. The name tells which arguments each takes.
pub fn along(g: &mut Draw) {
    let op = split_kind(&g.method).1.to_owned();
    let has = |parts: &[&str]| parts.iter().any(|part| op.contains(part));
    let (domain, may_be_empty) = match () {
        () if has(&["soft"]) => (Between(-6.0, 6.0), false),
        () if has(&["sum", "mean"]) => (Moderate, g.dtype.is_float() || has(&["sum"])),
        () if has(&["prod"]) => (Factors, true),
        () if has(&["any", "all"]) => (Sparse, true),
        () => (g.pick(&[Wild, Ties, Ties]), false),
    };
    if g.scheme.is_some() && has(&["prod"]) {
        g.budget = g.budget.min(12);
    }
    let shape = if may_be_empty { g.shape_or_empty() } else { g.shape() };
    let (mut args, axis) = (args![g.input(&shape, domain)], g.axis(&shape));
    if has(&["dim", "arg", "cum", "sort", "topk", "soft"]) {
        args.push(axis.into());
    }
    if has(&["topk"]) {
        args.push(g.size(shape[axis]).into());
    }
    if has(&["sort"]) {
        args.push(g.one_in(2).into());
    }
    if g.dtype.is_float() && has(&["arg", "indices"]) {
        args.push(g.pick(&[DType::I32, DType::I64, DType::U32]).into());
    }
    if has(&["any", "all"]) {
        args.push(BOOL.into());
    }
    g.test(args);
}
