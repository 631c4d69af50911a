//! Draws the random parts of one trial: shapes near the sizes where kernels change path, values, and views.

use burn_backend::quantization::{QuantLevel, QuantScheme, QuantStore, QuantValue, params_shape};
use burn_backend::{BoolStore, DType, Slice};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::args;
use crate::array::{Array, Num, int_range, resized};
use crate::program::{Arg, Form, Id, Program, Step, split_kind};
use crate::tolerance::Tolerance;

pub const FLOATS: &[DType] = &[DType::F32, DType::F64, DType::F16, DType::BF16, DType::F32, DType::Flex32];
pub const INTS: &[DType] =
    &[DType::I32, DType::I64, DType::U8, DType::I8, DType::U64, DType::I16, DType::U32, DType::U16];
pub const BOOL: DType = DType::Bool(BoolStore::Native);

const SPECIALS: [f64; 14] =
    [f64::NAN, f64::INFINITY, 0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 20.0, 88.5, 1e-8, 1e-40, 65_504.0, f32::MAX as f64];

/// A program and how to judge it.
pub struct Trial {
    pub program: Program,
    /// `None` where the settings are only compared with each other.
    pub tolerance: Option<Tolerance>,
    /// Whether fusion must leave the bits alone.
    pub elementwise: bool,
}

/// Where values come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Domain {
    /// The whole range of the dtype, with its extremes, NaN and both zeros.
    Wild,
    /// Like `Wild`, without the integer zero.
    Divisor,
    /// Floats from -1 to 2, whose long sums do not cancel; any integers.
    Moderate,
    /// Mostly 1 and -1, so that long products stay in range.
    Factors,
    /// Few distinct values, and now and then a NaN or an infinity.
    Ties,
    /// Nearly all zero, or nearly all not.
    Sparse,
    /// Uniform in `low..high`.
    Between(f64, f64),
    /// The whole numbers in `low..high`.
    Whole(i64, i64),
}

/// A trial under construction.
pub struct Draw {
    rng: Xoshiro256PlusPlus,
    pub trial: Trial,
    /// The method under test.
    pub method: String,
    pub dtype: DType,
    /// About the most elements that a tensor should have.
    pub budget: usize,
    /// The scheme of all inputs, if they are quantized.
    pub scheme: Option<QuantScheme>,
    /// Whether the program is for Burn 0.22.
    pub burn_0_22: bool,
    /// Inputs that stay shared, and are read last to see that they are unchanged.
    shared: Vec<Id>,
}

impl Draw {
    pub fn new(seed: u64, method: &str, dtype: DType, budget: usize, trial: Trial) -> Self {
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut draw =
            Self { rng, trial, method: method.into(), dtype, budget, scheme: None, burn_0_22: false, shared: vec![] };
        if split_kind(method).0 == "q" {
            let scheme = draw.any_scheme();
            draw.scheme = Some(scheme);
            if draw.is("abs") || draw.is("cat") {
                draw.allow_quantizing(scheme);
            }
        }
        draw
    }

    pub fn finish(mut self) -> Trial {
        std::mem::take(&mut self.shared).into_iter().for_each(|id| self.read(id));
        self.trial
    }

    /// Whether the method's name contains `part`.
    pub fn is(&self, part: &str) -> bool {
        self.method.contains(part)
    }

    /// Whether the program is differentiated, and so has to keep away from ties and poles.
    pub fn smooth(&self) -> bool {
        self.trial.program.differentiate
    }

    /// A number in `low..=high`.
    pub fn between(&mut self, low: usize, high: usize) -> usize {
        self.rng.random_range(low..=high)
    }

    pub fn one_in(&mut self, n: usize) -> bool {
        self.between(1, n) == 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.between(0, choices.len() - 1)]
    }

    pub fn axis(&mut self, shape: &[usize]) -> usize {
        self.between(0, shape.len() - 1)
    }

    pub fn permutation(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..len).collect();
        order.shuffle(&mut self.rng);
        order
    }

    /// A size up to `most`, often next to a power of two.
    pub fn size(&mut self, most: usize) -> usize {
        let top = most.max(1).ilog2() as usize;
        let bits = if self.one_in(2) { top } else { self.between(0, top) };
        let size =
            if self.one_in(3) { self.between(1 << bits, 2 << bits) } else { (1 << bits) + self.between(0, 2) - 1 };
        size.clamp(1, most.max(1))
    }

    /// A shape of this rank within the budget.
    pub fn shape_of(&mut self, rank: usize) -> Vec<usize> {
        let (mut shape, mut room) = (vec![1; rank], self.budget);
        for (drawn, axis) in self.permutation(rank).into_iter().enumerate() {
            // Half the time the room is shared out evenly, or high ranks would be mostly ones.
            let even = (room as f64).powf(1.0 / (rank - drawn) as f64).ceil() as usize;
            shape[axis] = if self.one_in(2) { self.size(even) } else { self.size(room) };
            room /= shape[axis];
        }
        shape
    }

    /// NdArray stops at six axes, and some ops add one.
    pub fn shape(&mut self) -> Vec<usize> {
        let rank = self.pick(&[1, 1, 2, 2, 2, 3, 3, 4, 5]);
        self.shape_of(rank)
    }

    /// A shape that now and then has no elements.
    pub fn shape_or_empty(&mut self) -> Vec<usize> {
        let shape = self.shape();
        let empty = !self.smooth() && self.scheme.is_none() && self.one_in(12);
        if empty { resized(&shape, self.axis(&shape), 0) } else { shape }
    }

    /// `shape`, or one that broadcasts to it.
    pub fn part_of(&mut self, shape: &[usize]) -> Vec<usize> {
        let whole = self.one_in(2);
        shape.iter().map(|&size| if whole || self.one_in(2) { size } else { 1 }).collect()
    }

    /// Non-empty slices of `shape` with steps of both signs, and the shape that they select.
    pub fn slices(&mut self, shape: &[usize]) -> (Vec<Slice>, Vec<usize>) {
        let slice = |&size: &usize| {
            let margin = if self.one_in(2) { 0 } else { (size - 1) / 2 };
            let (start, end) = (self.between(0, margin), size - self.between(0, margin));
            let step: isize = self.pick(&[1, 1, 1, 1, 2, 3, -1, -2]);
            (Slice::new(start as isize, Some(end as isize), step), (end - start).div_ceil(step.unsigned_abs()))
        };
        shape.iter().map(slice).unzip()
    }

    /// A value of the trial's dtype.
    pub fn scalar(&mut self, domain: Domain) -> Num {
        self.array(self.dtype, &[1], domain).values[0]
    }

    pub fn array(&mut self, dtype: DType, shape: &[usize], domain: Domain) -> Array {
        let domain = match domain {
            Domain::Wild | Domain::Ties if self.smooth() && dtype.is_float() => Domain::Moderate,
            Domain::Divisor | Domain::Factors if self.smooth() => Domain::Between(0.6, 1.4),
            domain => domain,
        };
        let (len, variant) = (shape.iter().product::<usize>().max(2), self.one_in(2));
        Array::from_fn(dtype, shape, |_| self.value(dtype, domain, len as u64, variant))
    }

    fn value(&mut self, dtype: DType, domain: Domain, len: u64, variant: bool) -> Num {
        let bits: u64 = self.rng.random();
        let (unit, dice) = ((bits >> 11) as f64 / (1u64 << 53) as f64, bits % 2048);
        let (sign, rare) = (if dice % 2 == 0 { 1.0 } else { -1.0 }, bits.is_multiple_of(len));
        let choice = |count: usize| (unit * count as f64) as usize;
        let float = match domain {
            Domain::Between(low, high) => low + unit * (high - low),
            Domain::Whole(low, high) => return Num::Int((low + choice((high - low) as usize) as i64).into()),
            Domain::Sparse => f64::from(rare == variant),
            _ if dtype.is_bool() => sign + 1.0,
            Domain::Ties if !dtype.is_float() => return Num::Int(choice(7) as i128 - 3),
            Domain::Ties if rare && variant => [f64::NAN, f64::NAN, f64::INFINITY, f64::NEG_INFINITY][choice(4)],
            Domain::Ties => (choice(if dice < 1024 { 7 } else { 200 }) as f64 * sign) / 4.0,
            _ if !dtype.is_float() => {
                let (min, max) = int_range(dtype);
                let int =
                    if dice < 256 { [min, max, 0, -1][choice(4)] } else { i128::from(bits as i64 >> (dice % 64)) };
                let odd = domain == Domain::Factors || domain == Domain::Divisor && Num::Int(int).to(dtype).int() == 0;
                return Num::Int(int | i128::from(odd));
            }
            Domain::Moderate => 3.0 * unit - 1.0,
            Domain::Factors if bits % len < 4 => sign * (0.5 + unit),
            Domain::Factors => sign,
            Domain::Wild | Domain::Divisor => match dice / 256 {
                0 => sign * SPECIALS[choice(SPECIALS.len())],
                1 => sign * (280.0 * unit - 150.0).exp2(),
                2 => sign * 120.0 * unit,
                3 | 4 => sign * unit,
                _ => sign * 6.0 * unit,
            },
        };
        Num::Float(float)
    }

    /// An input of the trial's dtype, or of its quantization scheme.
    pub fn input(&mut self, shape: &[usize], domain: Domain) -> Id {
        match self.scheme {
            Some(scheme) => self.quantized(scheme, shape),
            None => self.input_of(self.dtype, shape, domain),
        }
    }

    pub fn input_of(&mut self, dtype: DType, shape: &[usize], domain: Domain) -> Id {
        let array = self.array(dtype, shape, domain);
        self.load(array, true)
    }

    /// Indices into an axis of `size`, of any integer dtype that holds them.
    pub fn indices(&mut self, shape: &[usize], size: usize) -> Id {
        let dtype = self.index_dtype(size);
        self.input_of(dtype, shape, Domain::Whole(0, size as i64))
    }

    pub fn index_dtype(&mut self, size: usize) -> DType {
        Some(self.pick(INTS)).filter(|&dtype| int_range(dtype).1 >= size as i128).unwrap_or(DType::I64)
    }

    /// Makes `array` an input of a random form. With `may_repeat`, that can change its values.
    pub fn load(&mut self, mut array: Array, may_repeat: bool) -> Id {
        let axis = self.axis(&array.shape);
        let form = match self.between(0, 9) {
            _ if array.values.is_empty() => Form::Contiguous,
            0 | 1 => Form::Permuted(self.permutation(array.shape.len())),
            2 => Form::Flipped(axis),
            3 => Form::Narrowed(self.between(1, 2)),
            4 if may_repeat && !self.smooth() => {
                array = array.map_lanes(axis, array.shape[axis], array.dtype, &|lane| vec![lane[0]; lane.len()]);
                Form::Expanded(axis)
            }
            5 => Form::Pending,
            _ => Form::Contiguous,
        };
        let id = self.push(Step::Input(array.to_data(), form));
        if !self.smooth() && self.one_in(4) {
            self.shared.push(id);
        }
        id
    }

    pub fn any_scheme(&mut self) -> QuantScheme {
        use QuantValue::*;
        let level = self.pick(&[QuantLevel::Tensor, QuantLevel::block([2]), QuantLevel::block([8])]);
        let value = self.pick(&[Q8S, Q8S, Q8F, Q4S, Q4F, Q2S, Q2F]);
        QuantScheme::default().with_value(value).with_level(level).with_store(QuantStore::Native)
    }

    /// Allows half a step between quantized values, for an op that has to choose new scales.
    pub fn allow_quantizing(&mut self, scheme: QuantScheme) {
        self.trial.tolerance = Some(Tolerance::Share(0.501 / f64::from(scheme.value.range().1)));
    }

    /// `scheme`, with one scale for the whole tensor if its blocks do not fit `shape`.
    pub fn fitted(scheme: QuantScheme, shape: &[usize]) -> QuantScheme {
        match scheme.level {
            QuantLevel::Block(block) if shape[shape.len() - 1].is_multiple_of(block.num_elements()) => scheme,
            _ => scheme.with_level(QuantLevel::Tensor),
        }
    }

    /// A tensor that quantizes without loss: whole multiples of scales that are powers of two.
    pub fn quantized(&mut self, scheme: QuantScheme, shape: &[usize]) -> Id {
        let scheme = Self::fitted(scheme, shape);
        let most = scheme.value.range().1 as i64;
        let unit = 1.0 / (most + 1) as f64;
        let scales = Array::from_fn(DType::F32, &params_shape(&shape.into(), scheme.level), |_| {
            Num::Float(unit * self.pick(&[0.5, 1.0, 2.0]))
        });
        let steps = self.array(DType::F32, shape, Domain::Whole(-most, most + 1)).values;
        let values =
            Array::from_fn(DType::F32, shape, |i| steps[i] * scales.values[i / (steps.len() / scales.values.len())]);
        let (values, scales) = (self.load(values, false), self.load(scales, false));
        self.call("quantize", args![values, DType::QFloat(scheme), scales])
    }

    pub fn push(&mut self, step: Step) -> Id {
        self.trial.program.steps.push(step);
        Id { step: self.trial.program.steps.len() - 1, output: 0 }
    }

    pub fn call(&mut self, method: &str, args: Vec<Arg<Id>>) -> Id {
        self.push(Step::Call(method.into(), args))
    }

    /// Calls the method under test.
    pub fn apply(&mut self, args: Vec<Arg<Id>>) -> Id {
        self.push(Step::Call(self.method.clone(), args))
    }

    /// Calls the method under test and reads its results.
    pub fn test(&mut self, args: Vec<Arg<Id>>) {
        let id = self.apply(args);
        self.read(id);
    }

    pub fn read(&mut self, id: Id) {
        self.push(Step::Read(id));
    }
}
