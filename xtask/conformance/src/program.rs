//! A test as data: inputs, calls of backend methods by name, and reads.
//!
//! One program is printed in a report, evaluated by the reference and sent to every worker.

use std::fmt;

use burn_backend::{DType, Scalar, Shape, Slice, TensorData};
use serde::{Deserialize, Serialize};

use crate::array::{Array, Num};
use crate::version;

/// Steps in order. Its results are those of its reads.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Program {
    pub steps: Vec<Step>,
    /// The results are instead the gradients, for each float input, of the [`weight`]ed sum of the reads.
    pub differentiate: bool,
}

/// A tensor lives until the last step that names its [`Id`], which receives it unshared.
#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    Input(TensorData, Form),
    Call(String, Vec<Arg<Id>>),
    /// Reads every output of a step.
    Read(Id),
    /// Keeps a tensor alive, and so shared, up to here.
    Drop(Id),
}

/// One output of a step.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Id {
    pub step: usize,
    pub output: usize,
}

/// How an input's values lie in the backend. No result may depend on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Form {
    Contiguous,
    /// Stored with its axes in this order.
    Permuted(Vec<usize>),
    Flipped(usize),
    /// A window, with this step along the last axis, into a larger tensor.
    Narrowed(usize),
    /// Stored once along this axis, on which the values must not depend.
    Expanded(usize),
    /// The result of ops that nothing has read yet.
    Pending,
}

/// An argument of a method, with tensors of type `T`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Arg<T> {
    Tensor(T),
    Absent,
    Size(usize),
    Sizes(Vec<usize>),
    Slices(Vec<Slice>),
    Number(Num),
    Flag(bool),
    DType(#[serde(with = "crate::wire::dtype")] DType),
    Distribution(burn_backend::Distribution),
}

impl<T> Arg<T> {
    pub fn map<U>(&self, tensor: impl FnOnce(&T) -> U) -> Arg<U> {
        match self {
            Arg::Tensor(value) => Arg::Tensor(tensor(value)),
            Arg::Absent => Arg::Absent,
            Arg::Size(value) => Arg::Size(*value),
            Arg::Sizes(value) => Arg::Sizes(value.clone()),
            Arg::Slices(value) => Arg::Slices(value.clone()),
            Arg::Number(value) => Arg::Number(*value),
            Arg::Flag(value) => Arg::Flag(*value),
            Arg::DType(value) => Arg::DType(*value),
            Arg::Distribution(value) => Arg::Distribution(*value),
        }
    }

    pub fn tensor(&self) -> Option<&T> {
        if let Arg::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

/// The arguments of one call, taken from first to last. Taking the wrong kind is a mistake in a case.
pub struct Args<T>(pub std::vec::IntoIter<Arg<T>>);

macro_rules! arguments {
    ($($taker:ident: $variant:ident($type:ty)),*) => {
        impl<T> Args<T> {$(
            pub fn $taker(&mut self) -> $type {
                match self.0.next() {
                    Some(Arg::$variant(value)) => value,
                    _ => panic!("the case should pass {} here", stringify!($variant)),
                }
            }
        )*}
        $(impl<T> From<$type> for Arg<T> {
            fn from(value: $type) -> Self {
                Arg::$variant(value)
            }
        })*
    };
}

arguments! {
    size: Size(usize), sizes: Sizes(Vec<usize>), slices: Slices(Vec<Slice>), number: Number(Num), flag: Flag(bool),
    dtype: DType(DType), distribution: Distribution(burn_backend::Distribution)
}

impl From<Id> for Arg<Id> {
    fn from(id: Id) -> Self {
        Arg::Tensor(id)
    }
}

impl<T> From<f64> for Arg<T> {
    fn from(value: f64) -> Self {
        Arg::Number(Num::Float(value))
    }
}

impl<V: Into<Arg<Id>>> From<Option<V>> for Arg<Id> {
    fn from(value: Option<V>) -> Self {
        value.map_or(Arg::Absent, V::into)
    }
}

/// A list of [`Arg`]s from values of any of their types.
#[macro_export]
macro_rules! args {
    ($($value:expr),* $(,)?) => { vec![$($crate::program::Arg::from($value)),*] };
}

impl<T> Args<T> {
    pub fn tensor(&mut self) -> T {
        match self.0.next() {
            Some(Arg::Tensor(tensor)) => tensor,
            _ => panic!("the case should pass a tensor here"),
        }
    }

    /// Takes an argument with `take`, unless it is absent or the list has ended.
    pub fn optional<V>(&mut self, take: fn(&mut Self) -> V) -> Option<V> {
        match self.0.as_slice().first()? {
            Arg::Absent => self.0.next().and(None),
            _ => Some(take(self)),
        }
    }

    /// Takes tensors with `take` for as long as there are some.
    pub fn list<V>(&mut self, take: fn(&mut Self) -> V) -> Vec<V> {
        std::iter::from_fn(|| self.0.as_slice().first()?.tensor().is_some().then(|| take(self))).collect()
    }

    pub fn shape(&mut self) -> Shape {
        self.sizes().into()
    }

    pub fn array<const N: usize>(&mut self) -> [usize; N] {
        self.sizes().try_into().expect("the case should pass one size for each spatial axis")
    }

    pub fn real(&mut self) -> f64 {
        self.number().float()
    }

    pub fn scalar(&mut self) -> Scalar {
        match self.number() {
            Num::Float(value) => Scalar::Float(value),
            Num::Int(value) => i64::try_from(value).map_or(Scalar::UInt(value as u64), Scalar::Int),
        }
    }
}

impl Step {
    pub fn float_input(&self) -> Option<&TensorData> {
        if let Step::Input(data, _) = self { version::dtype(data).is_float().then_some(data) } else { None }
    }

    /// The tensors that the step names.
    pub fn operands(&self) -> Vec<Id> {
        match self {
            Step::Input(..) => vec![],
            Step::Call(_, args) => args.iter().filter_map(Arg::tensor).copied().collect(),
            Step::Read(id) | Step::Drop(id) => vec![*id],
        }
    }
}

/// The weight of a read's `index`th element in the loss of a differentiated program. Weights differ,
/// so that a gradient in the wrong place shows, and every float dtype holds them exactly.
pub fn weight(index: usize) -> f64 {
    (index * 7 % 13) as f64 / 8.0 - 0.5
}

/// Splits a method's name into its kind of tensor (`float`, `int`, `bool`, `q`, or nothing) and the rest.
pub fn split_kind(method: &str) -> (&str, &str) {
    match method.split_once('_') {
        Some((kind @ ("float" | "int" | "bool" | "q"), op)) => (kind, op),
        Some(("bitwise", _)) => ("int", method),
        _ => ("", method),
    }
}

/// The names in a list such as `"relu float,int: add sub"`, where a word that ends in a colon gives the
/// prefixes of the words after it.
pub fn names(list: &str) -> Vec<String> {
    let (mut prefixes, mut names) = (None, vec![]);
    for word in list.split_whitespace() {
        match (word.strip_suffix(':'), prefixes) {
            (Some(new), _) => prefixes = Some(new),
            (None, Some(prefixes)) => names.extend(prefixes.split(',').map(|prefix| format!("{prefix}_{word}"))),
            (None, None) => names.push(word.to_owned()),
        }
    }
    names
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "t{}{}", self.step, "'".repeat(self.output))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (at, step) in self.steps.iter().enumerate() {
            match step {
                Step::Input(data, form) => writeln!(f, "    t{at} = {form:?} {}", Array::from(data))?,
                Step::Call(method, args) => writeln!(f, "    t{at} = {method} {args:?}")?,
                Step::Read(id) => writeln!(f, "    read {id:?}")?,
                Step::Drop(id) => writeln!(f, "    drop {id:?}")?,
            }
        }
        if self.differentiate { writeln!(f, "    differentiate") } else { Ok(()) }
    }
}
