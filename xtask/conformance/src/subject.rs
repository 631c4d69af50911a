//! Runs a program on Himada as a user's code would: nothing is read or kept that the program does not name.

use burn_autodiff::Autodiff;
use burn_backend::ops::FloatTensorOps;
use burn_backend::tensor::FloatTensor;
use burn_backend::{AutodiffBackend, Backend, Slice, TensorData, TensorMetadata};

use crate::array::{Array, Num, resized};
use crate::methods::{call, call_differentiable};
use crate::program::{Arg, Args, Form, Program, Step, weight};
use crate::tensor::Tensor;
use crate::version::{self, HimadaBackend};

type Subject = HimadaBackend;
type Training = Autodiff<Subject>;
type Call<B> = fn(&str, &mut Args<Tensor<B>>) -> Vec<Tensor<B>>;

/// The program's results.
pub fn run(program: &Program) -> Vec<TensorData> {
    Subject::seed(&Default::default(), program.steps.len() as u64);
    if program.differentiate {
        return gradients(program);
    }
    let mut results = vec![];
    interpret(program, call, &mut |input| input, &mut |tensor| results.push(tensor.read()));
    results
}

fn gradients(program: &Program) -> Vec<TensorData> {
    let (mut leaves, mut terms) = (vec![], vec![]);
    let mut lift = |input| match input {
        Tensor::<Subject>::Float(tensor) => {
            let leaf = Training::float_set_require_grad(Training::from_inner(tensor), true);
            leaves.push(leaf.clone());
            Tensor::Float(leaf)
        }
        Tensor::Int(tensor) => Tensor::Int(tensor),
        Tensor::Bool(tensor) => Tensor::Bool(tensor),
        Tensor::Quantized(tensor) => Tensor::Quantized(tensor),
    };
    interpret::<Training>(program, call_differentiable, &mut lift, &mut |tensor| {
        let Tensor::Float(tensor) = tensor else { return };
        let weights = Array::from_fn(tensor.dtype(), &tensor.shape(), |i| Num::Float(weight(i)));
        let weights = Training::float_from_data(weights.to_data(), &Default::default());
        terms.push(Training::float_sum(Training::float_mul(tensor, weights)));
    });
    let grads = Training::backward(terms.into_iter().reduce(Training::float_add).expect("the program reads no float"));
    let gradient = |leaf: &FloatTensor<Training>| {
        let zeros = || Subject::float_zeros(leaf.shape(), &Default::default(), leaf.dtype().into());
        Tensor::<Subject>::Float(Training::grad(leaf, &grads).unwrap_or_else(zeros)).read()
    };
    leaves.iter().map(gradient).collect()
}

fn interpret<B: Backend>(
    program: &Program,
    call: Call<B>,
    lift: &mut dyn FnMut(Tensor<Subject>) -> Tensor<B>,
    read: &mut dyn FnMut(Tensor<B>),
) {
    let mut last_use: Vec<usize> = (0..program.steps.len()).collect();
    for (at, step) in program.steps.iter().enumerate() {
        step.operands().iter().for_each(|id| last_use[id.step] = at);
    }
    let mut live: Vec<Vec<Tensor<B>>> = vec![];
    for (at, step) in program.steps.iter().enumerate() {
        let args: Vec<_> = match step {
            Step::Call(_, args) => args.iter().map(|arg| arg.map(|id| live[id.step][id.output].clone())).collect(),
            Step::Read(id) => live[id.step].iter().cloned().map(Arg::Tensor).collect(),
            _ => vec![],
        };
        step.operands().iter().filter(|id| last_use[id.step] == at).for_each(|id| live[id.step].clear());
        let mut args = Args(args.into_iter());
        let outputs = match step {
            Step::Input(data, form) => vec![lift(load(data, form))],
            Step::Call(method, _) => call(method, &mut args),
            Step::Read(_) | Step::Drop(_) => {
                args.list(Args::tensor).into_iter().for_each(&mut *read);
                vec![]
            }
        };
        live.push(if last_use[at] > at { outputs } else { vec![] });
    }
}

/// A tensor with the values of `data`, in the given form.
fn load(data: &TensorData, form: &Form) -> Tensor<Subject> {
    let (dtype, shape) = (version::dtype(data), version::shape(data).to_vec());
    let kind = if dtype.is_float() {
        "float"
    } else if dtype.is_bool() {
        "bool"
    } else {
        "int"
    };
    let op = |op: &str, args: Vec<_>| call(&format!("{kind}_{op}"), &mut Args(args.into_iter())).remove(0);
    let edit = |name: &str, tensor, arg| op(name, vec![Arg::Tensor(tensor), arg]);
    let stored = |tensor: Tensor<Subject>| Tensor::load(tensor.read());
    let tensor = Tensor::load(data.clone());
    match form {
        Form::Contiguous => tensor,
        Form::Permuted(order) => {
            let mut inverse: Vec<usize> = (0..order.len()).collect();
            inverse.sort_by_key(|&axis| order[axis]);
            edit("permute", stored(edit("permute", tensor, order.clone().into())), inverse.into())
        }
        &Form::Flipped(axis) => edit("flip", stored(edit("flip", tensor, vec![axis].into())), vec![axis].into()),
        &Form::Narrowed(step) => {
            let last = shape.len() - 1;
            let mut window = vec![Slice::full(); shape.len()];
            window[0] = Slice::new(1, None, 1);
            window[last] = Slice::new(1, Some((1 + shape[last] * step) as isize), step as isize);
            let larger = resized(&resized(&shape, 0, shape[0] + 1), last, shape[last] * step + 2);
            let larger = Arg::Tensor(op("ones", vec![larger.into(), dtype.into()]));
            let larger = op("slice_assign", vec![larger, window.clone().into(), Arg::Tensor(tensor)]);
            edit("slice", stored(larger), window.into())
        }
        &Form::Expanded(axis) => {
            let mut first = vec![Slice::full(); shape.len()];
            first[axis] = Slice::new(0, Some(1), 1);
            edit("expand", stored(edit("slice", tensor, first.into())), shape.into())
        }
        Form::Pending => {
            let involution = |tensor| op(if dtype.is_bool() { "not" } else { "neg" }, vec![Arg::Tensor(tensor)]);
            involution(involution(tensor))
        }
    }
}
