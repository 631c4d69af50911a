//! The ops that take matrices, each at sizes that fit in a few registers, in the caches and only in memory.

use super::{Op, OpCase, Operand, Type, Values};

const SIZES: [(&str, [usize; 2]); 3] = [("tiny", [8, 16]), ("cache", [256, 256]), ("memory", [2048, 4096])];

/// The axes, by the names that rows give them.
const AXES: [(&str, usize); 2] = [("outer", 0), ("inner", 1)];

pub(super) fn cases() -> Vec<OpCase> {
    let mut cases = Vec::new();
    for (size, shape) in SIZES {
        let add = &mut |name: &str, op, operands: &[&Operand]| {
            let operands: Vec<_> = operands.iter().copied().cloned().collect();
            cases.push(OpCase::new(format!("{name}/{size}"), op, &operands));
        };
        for family in [elementwise, reductions, indexing, copies] {
            family(&Operand::floats(&shape), add);
        }
    }
    cases
}

type Add<'a> = &'a mut dyn FnMut(&str, Op, &[&Operand]);

fn name(dtype: Type) -> String {
    format!("{dtype:?}").to_lowercase()
}

fn elementwise(x: &Operand, add: Add) {
    let (positive, mask) = (&x.with(Values::Positive), &x.of(Type::Bool));
    for dtype in [Type::F32, Type::F64, Type::F16, Type::BF16, Type::I32, Type::I64, Type::U8] {
        add(&format!("map/add/{}", name(dtype)), Op::Add, &[&x.of(dtype), &x.of(dtype)]);
    }
    add("map/add/transposed", Op::Add, &[x, &x.transposed()]);
    add("map/add/row", Op::Add, &[x, &Operand::floats(&[1, x.shape[1]])]);
    add("map/add/column", Op::Add, &[x, &Operand::floats(&[x.shape[0], 1])]);
    add("map/div", Op::Div, &[x, positive]);
    add("map/pow", Op::Pow, &[positive, x]);
    let functions = [Op::MulScalar, Op::Exp, Op::Tanh, Op::Erf, Op::Sin, Op::Relu, Op::Gelu, Op::Sigmoid, Op::Clamp];
    for (op, operand) in functions.map(|op| (op, x)).into_iter().chain([(Op::Log, positive), (Op::Sqrt, positive)]) {
        add(&format!("map/{op:?}").to_lowercase(), op, &[operand]);
    }
    for dtype in [Type::F64, Type::F16] {
        add(&format!("map/exp/{}", name(dtype)), Op::Exp, &[&x.of(dtype)]);
    }
    add("mask/greater", Op::Greater, &[x, x]);
    add("mask/and", Op::And, &[mask, mask]);
    add("mask/fill", Op::MaskFill, &[x, mask]);
    add("mask/where", Op::MaskWhere, &[x, mask, x]);
    for other in [Type::F64, Type::F16, Type::BF16, Type::I32] {
        add(&format!("cast/to-{}", name(other)), Op::Cast { to: other }, &[positive]);
    }
    for other in [Type::F16, Type::I32, Type::Bool] {
        add(&format!("cast/from-{}", name(other)), Op::Cast { to: Type::F32 }, &[&x.of(other)]);
    }
    add("random/uniform", Op::Uniform, &[x]);
    add("random/normal", Op::Normal, &[x]);
}

fn reductions(x: &Operand, add: Add) {
    for dtype in [Type::F32, Type::F64, Type::BF16, Type::I32] {
        add(&format!("reduce/sum/{}", name(dtype)), Op::Sum, &[&x.of(dtype)]);
    }
    add("reduce/any", Op::Any, &[&x.of(Type::Bool).with(Values::Whole(0, 1))]);
    add("reduce/sum/transposed", Op::SumDim { axis: 1 }, &[&x.transposed()]);
    for (side, axis) in AXES {
        let ops = [
            ("reduce/sum", Op::SumDim { axis }),
            ("reduce/max", Op::MaxDim { axis }),
            ("reduce/var", Op::Var { axis }),
            ("reduce/softmax", Op::Softmax { axis }),
            ("rank/argmax", Op::Argmax { axis }),
            ("rank/sort", Op::Sort { axis }),
            ("scan/cumsum", Op::Cumsum { axis }),
            ("scan/cummax", Op::Cummax { axis }),
            ("fft/rfft", Op::Rfft { axis }),
        ];
        ops.into_iter().for_each(|(name, op)| add(&format!("{name}/{side}"), op, &[x]));
    }
    add("rank/argmax/i32", Op::Argmax { axis: 1 }, &[&x.of(Type::I32)]);
    add("rank/sort/f64", Op::Sort { axis: 1 }, &[&x.of(Type::F64)]);
    add("rank/topk", Op::Topk { count: 5 }, &[x]);
    add("scan/cumsum/f64", Op::Cumsum { axis: 1 }, &[&x.of(Type::F64)]);
    add("scan/cumsum/i32", Op::Cumsum { axis: 1 }, &[&x.of(Type::I32)]);
}

fn indexing(x: &Operand, add: Add) {
    for (side, axis) in AXES {
        let size = x.shape[axis];
        let (each, some) = (&Operand::indices(&x.shape, size), &Operand::indices(&[size], size));
        add(&format!("index/gather/{side}"), Op::Gather { axis }, &[x, each]);
        add(&format!("index/scatter/{side}"), Op::ScatterAdd { axis }, &[x, each, x]);
        add(&format!("index/select/{side}"), Op::Select { axis }, &[x, some]);
        add(&format!("index/select-add/{side}"), Op::SelectAdd { axis }, &[x, some, x]);
    }
    let rows = x.shape[0];
    add("index/select/f16", Op::Select { axis: 0 }, &[&x.of(Type::F16), &Operand::indices(&[rows], rows)]);
    add("index/gather-nd", Op::GatherNd, &[x, &Operand::indices(&[x.elements() / 4, 2], rows)]);
    add("index/argwhere", Op::Argwhere, &[&x.of(Type::Bool)]);
}

fn copies(x: &Operand, add: Add) {
    for (side, axis) in AXES {
        add(&format!("copy/cat/{side}"), Op::Cat { axis }, &[x, x]);
        add(&format!("copy/repeat/{side}"), Op::Repeat { axis }, &[x]);
    }
    add("copy/slice-assign", Op::SliceAssign, &[x, &Operand::floats(&[x.shape[0] / 2, x.shape[1] / 2])]);
    for dtype in [Type::F32, Type::F64, Type::F16, Type::U8] {
        add(&format!("copy/transpose/{}", name(dtype)), Op::Flatten, &[&x.of(dtype).transposed()]);
    }
    add("copy/from-data", Op::FromData, &[x]);
    add("copy/into-data", Op::IntoData, &[x]);
}
