//! A named way to compute a family's calls, and how a user's function becomes one.

use std::fmt;
use std::sync::Arc;

use himada_core::{PowerMode, config};
use himada_kernels::{Dims, View};
use num_traits::Float;

use super::{Call, Signature, dispatch};
use crate::{DType, Element, Layout, Result};

/// The kernels that have a choice of candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Products with one result.
    Dot,
    /// All other matrix products.
    Matmul,
    /// Convolutions and their gradients.
    Convolution,
}

/// How a candidate fares in [`PowerMode::Low`]. The other modes go by time alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    /// It saves energy, and wins even when it is a little slower.
    Frugal,
    /// It is judged by its time.
    #[default]
    Neutral,
    /// It is never used.
    Hungry,
}

type Test = dyn Fn(Signature) -> bool + Send + Sync;
type Kernel = dyn Fn(Call) -> Result<()> + Send + Sync;

/// A kernel that tuning can choose. Candidates of your own compute in f32, f64, f16 or bf16.
#[derive(Clone)]
pub struct Candidate {
    pub(super) name: String,
    pub(super) family: Family,
    pub(super) power: Power,
    /// The one dtype of a user's kernel. Himada's own have none.
    pub(super) dtype: Option<DType>,
    pub(super) test: Arc<Test>,
    pub(super) kernel: Arc<Kernel>,
}

impl fmt::Debug for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} candidate {:?}", self.family, self.name)
    }
}

impl Candidate {
    /// A kernel for the dot product of two slices of one length.
    pub fn dot<T: Element + Float>(name: &str, kernel: impl Fn(&[T], &[T]) -> T + Send + Sync + 'static) -> Self {
        let run = move |left: View<T>, right: View<T>, out: &mut [T]| out[0] = kernel(vector(&left), vector(&right));
        Self { family: Family::Dot, ..Self::matmul(name, run) }
            .only_if(|left, right| left.is_contiguous() && right.is_contiguous())
    }

    /// A kernel that fills a row-major `[m, n]` slice with the product of `[m, k]` and `[k, n]` views, which
    /// have any strides and are not empty. Himada loops over batches, and adds any bias afterwards.
    pub fn matmul<T: Element + Float>(
        name: &str,
        kernel: impl Fn(View<T>, View<T>, &mut [T]) + Send + Sync + 'static,
    ) -> Self {
        let test = |call: Signature| call.out.is_contiguous() && call.flops() > 0.0;
        let kernel = Arc::new(move |call: Call| multiply(&kernel, call));
        Self {
            name: name.into(),
            family: Family::Matmul,
            power: Power::Neutral,
            dtype: Some(T::DTYPE),
            test: Arc::new(test),
            kernel,
        }
    }

    /// Adds a support test, which is given the layouts of the left and the right matrix. It is the place to ask
    /// for a size, for strides or for a CPU feature, and it runs before every call.
    pub fn only_if(self, supports: impl Fn(&Layout, &Layout) -> bool + Send + Sync + 'static) -> Self {
        let earlier = self.test.clone();
        let test = move |call: Signature| {
            let [left, right] = call.operands.map(|layout| matrix(layout, layout.offset()));
            earlier(call) && left.is_ok_and(|left| right.is_ok_and(|right| supports(&left, &right)))
        };
        Self { test: Arc::new(test), ..self }
    }

    /// Sets the power preference.
    pub fn with_power(self, power: Power) -> Self {
        Self { power, ..self }
    }

    /// Enters the candidate in later tuning runs, and lets a stored profile choose it. A name can be used
    /// once for each family and dtype.
    pub fn register(self) -> Result<()> {
        dispatch::register(self)
    }

    /// The name in reports and profiles.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The family that it belongs to.
    pub fn family(&self) -> Family {
        self.family
    }

    /// The power preference.
    pub fn power(&self) -> Power {
        self.power
    }

    /// Whether this is a candidate for the family and the dtype of `call`.
    pub(super) fn is_for(&self, call: Signature) -> bool {
        self.family == call.family() && self.dtype.is_none_or(|dtype| dtype == call.dtype)
    }

    pub(super) fn supports(&self, call: Signature) -> bool {
        let is_barred = self.power == Power::Hungry && config().power == PowerMode::Low;
        !is_barred && self.is_for(call) && (self.test)(call)
    }
}

/// The elements of a contiguous view.
fn vector<'a, T>(view: &View<'a, T>) -> &'a [T] {
    &view.data()[view.layout().offset()..][..view.layout().len()]
}

/// The last two axes of `layout`, at `offset`.
fn matrix(layout: &Layout, offset: usize) -> Result<Layout> {
    let rows = layout.rank() - 2;
    Layout::new(&layout.shape()[rows..], &layout.strides()[rows..], offset)
}

/// The offset of the position with this row-major index.
fn offset(layout: &Layout, mut index: usize) -> usize {
    layout.shape().iter().zip(layout.strides()).rev().fold(layout.offset(), |offset, (&size, &stride)| {
        let position = index % size;
        index /= size;
        offset.wrapping_add_signed(position as isize * stride)
    })
}

fn multiply<T: Element + Float>(kernel: &impl Fn(View<T>, View<T>, &mut [T]), call: Call) -> Result<()> {
    let ([_, rows, depth, columns], Call { inputs, out, epilogue, .. }) = (call.signature().product_sizes(), call);
    let (out, layout) = out.typed::<T>().into_parts();
    let spread = |input: usize, matrix: [usize; 2]| {
        let shape: Dims = layout.shape()[..layout.rank() - 2].iter().copied().chain(matrix).collect();
        inputs[input].typed::<T>().edit(|layout| layout.broadcast(&shape))
    };
    let (left, right) = (spread(0, [rows, depth])?, spread(1, [depth, columns])?);
    for (index, out) in out.chunks_mut(rows * columns).enumerate() {
        let [left, right] = [(&left, rows), (&right, columns)].map(|(all, side)| {
            View::new(all.data(), matrix(all.layout(), offset(all.layout(), index * side * depth))?)
        });
        kernel(left?, right?, out);
    }
    if inputs.len() > 2 {
        let bias = spread(2, [rows, columns])?;
        let step = bias.layout().strides()[layout.rank() - 1];
        for (row, out) in out.chunks_mut(columns).enumerate() {
            let start = offset(bias.layout(), row * columns);
            (0..)
                .zip(out)
                .for_each(|(column, out)| *out = *out + bias.data()[start.wrapping_add_signed(column * step)]);
        }
    }
    if let Some(epilogue) = epilogue {
        epilogue.apply(&mut std::iter::once((0, bytemuck::cast_slice_mut(out))));
    }
    Ok(())
}
