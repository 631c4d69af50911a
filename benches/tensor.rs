//! Single ops through Burn's `Tensor` API, with Himada beside Flex and NdArray.
//!
//! A benchmark is named `group/backend/shape`, and `cargo bench -- 'matmul.*/(himada|flex)'` picks some by a
//! regular expression. Products report floating-point operations as their elements, so Gelem/s reads as GFLOP/s.

mod common;

use std::cell::LazyCell;

use burn::prelude::*;
use burn::tensor::activation::{gelu, softmax};
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{Distribution, TensorPrimitive};
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, BenchmarkId, Criterion, SamplingMode, Throughput};

type Group<'a> = BenchmarkGroup<'a, WallTime>;

/// An op that can be timed on any backend.
trait Op {
    fn label(&self) -> String;

    /// How many operations or elements one call stands for.
    fn work(&self) -> usize;

    /// Makes the inputs, and returns the call.
    fn prepare<B: Backend>(&self) -> impl Fn() -> TensorPrimitive<B>;
}

fn compare(criterion: &mut Criterion, name: &str, ops: impl IntoIterator<Item = impl Op>) {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    for op in ops {
        group.throughput(Throughput::Elements(op.work() as u64));
        time::<himada_burn::HimadaBackend>(&mut group, "himada", &op);
        time::<burn_flex::Flex>(&mut group, "flex", &op);
        time::<burn_ndarray::NdArray>(&mut group, "ndarray", &op);
    }
}

fn time<B: Backend>(group: &mut Group, backend: &str, op: &impl Op) {
    // Criterion calls this for each sample, and not at all if the filter leaves the benchmark out.
    let call = LazyCell::new(|| op.prepare::<B>());
    group.bench_function(BenchmarkId::new(backend, op.label()), |bencher| {
        let call = &*call;
        bencher.iter(|| {
            // The result outlives the wait, so a lazy backend must compute it.
            let result = call();
            B::sync(&Default::default()).expect("the op succeeds");
            result
        });
    });
}

fn random<B: Backend, const D: usize>(shape: [usize; D]) -> Tensor<B, D> {
    // Through its data, or a lazy backend could fuse the drawing into the op that is timed.
    let device = Default::default();
    Tensor::from_data(Tensor::<B, D>::random(shape, Distribution::Uniform(-1.0, 1.0), &device).into_data(), &device)
}

/// `[m, k]` by `[k, n]`, and whether each side is a transposed view.
struct Matmul([usize; 3], [bool; 2]);

impl Op for Matmul {
    fn label(&self) -> String {
        let Self([m, k, n], transposed) = self;
        let [left, right] = transposed.map(|transposed| if transposed { 't' } else { 'n' });
        format!("{m}x{k}x{n} {left}{right}")
    }

    fn work(&self) -> usize {
        2 * self.0.iter().product::<usize>()
    }

    fn prepare<B: Backend>(&self) -> impl Fn() -> TensorPrimitive<B> {
        let Self([m, k, n], [left, right]) = *self;
        let matrix = |rows, columns, transposed| match transposed {
            true => random::<B, 2>([columns, rows]).transpose(),
            false => random([rows, columns]),
        };
        let (left, right) = (matrix(m, k, left), matrix(k, n, right));
        move || left.clone().matmul(right.clone()).into_primitive()
    }
}

/// A padded convolution with a square kernel.
struct Conv {
    input: [usize; 4],
    outputs: usize,
    kernel: usize,
    stride: usize,
    groups: usize,
}

impl Op for Conv {
    fn label(&self) -> String {
        let Self { input: [batch, channels, height, width], outputs, kernel, stride, groups } = self;
        format!("{batch}x{channels}x{height}x{width} to {outputs} k{kernel} s{stride} g{groups}")
    }

    fn work(&self) -> usize {
        let Self { input: [batch, channels, height, width], outputs, kernel, stride, groups } = *self;
        2 * batch * outputs * height.div_ceil(stride) * width.div_ceil(stride) * kernel * kernel * channels / groups
    }

    fn prepare<B: Backend>(&self) -> impl Fn() -> TensorPrimitive<B> {
        let Self { input, outputs, kernel, stride, groups } = *self;
        let (weight, input) = (random::<B, 4>([outputs, input[1] / groups, kernel, kernel]), random(input));
        let options = ConvOptions::new([stride; 2], [kernel / 2; 2], [1; 2], groups);
        move || conv2d(input.clone(), weight.clone(), None, options.clone()).into_primitive()
    }
}

#[derive(Clone, Copy, Debug)]
enum Formula {
    Add,
    AddRow,
    Exp,
    Tanh,
    Gelu,
    Chain,
    Sum,
    SumRows,
    SumColumns,
    MaxRows,
    Softmax,
}

/// A formula on square matrices with the given side.
struct Pass(Formula, usize);

impl Op for Pass {
    fn label(&self) -> String {
        format!("{:?} {1}x{1}", self.0, self.1)
    }

    fn work(&self) -> usize {
        self.1 * self.1
    }

    fn prepare<B: Backend>(&self) -> impl Fn() -> TensorPrimitive<B> {
        let Self(formula, side) = *self;
        let (x, y, row) = (random::<B, 2>([side, side]), random([side, side]), random([1, side]));
        move || {
            let x = x.clone();
            let result = match formula {
                Formula::Add => x + y.clone(),
                Formula::AddRow => x + row.clone(),
                Formula::Exp => x.exp(),
                Formula::Tanh => x.tanh(),
                Formula::Gelu => gelu(x),
                Formula::Chain => (x * 0.9 + y.clone() * 0.1) / (y.clone().abs().sqrt() + 1e-5),
                Formula::Sum => x.sum().unsqueeze(),
                Formula::SumRows => x.sum_dim(1),
                Formula::SumColumns => x.sum_dim(0),
                Formula::MaxRows => x.max_dim(1),
                Formula::Softmax => softmax(x, 1),
            };
            result.into_primitive()
        }
    }
}

fn matmul(criterion: &mut Criterion) {
    let plain = |sizes| Matmul(sizes, [false; 2]);
    compare(criterion, "matmul square", [256, 512, 1024, 1536].map(|side| plain([side; 3])));
    let transposed = |side| [[true, false], [false, true], [true, true]].map(|sides| Matmul([side; 3], sides));
    compare(criterion, "matmul transposed", [512, 1024].into_iter().flat_map(transposed));
    compare(criterion, "matmul small", [[4; 3], [16; 3], [31, 47, 23], [64; 3], [128; 3]].map(plain));
    compare(
        criterion,
        "matmul skinny",
        [[8, 1024, 1024], [4096, 256, 10], [1024, 16, 1024], [32, 16384, 32]].map(plain),
    );
    let gemv =
        [plain([1, 768, 3072]), Matmul([1, 768, 3072], [false, true]), plain([1024, 1024, 1]), plain([1, 256, 256])];
    compare(criterion, "matmul gemv", gemv);
}

fn convolution(criterion: &mut Criterion) {
    let layers = [
        Conv { input: [16, 64, 32, 32], outputs: 64, kernel: 3, stride: 1, groups: 1 },
        Conv { input: [16, 64, 32, 32], outputs: 128, kernel: 3, stride: 2, groups: 1 },
        Conv { input: [16, 64, 32, 32], outputs: 256, kernel: 1, stride: 1, groups: 1 },
        Conv { input: [16, 96, 32, 32], outputs: 96, kernel: 3, stride: 1, groups: 96 },
        Conv { input: [1, 3, 224, 224], outputs: 64, kernel: 7, stride: 2, groups: 1 },
    ];
    compare(criterion, "convolution", layers);
}

fn passes(criterion: &mut Criterion) {
    use Formula::*;
    // One side that fits a level 2 cache, and one that does not.
    let sized = |formula| [128, 2048].map(|side| Pass(formula, side));
    compare(criterion, "elementwise", [Add, AddRow, Exp, Tanh, Gelu, Chain].into_iter().flat_map(sized));
    compare(criterion, "reduction", [Sum, SumRows, SumColumns, MaxRows, Softmax].into_iter().flat_map(sized));
}

fn main() {
    let mut criterion = common::criterion();
    for groups in [matmul, convolution, passes] {
        groups(&mut criterion);
    }
    criterion.final_summary();
}
