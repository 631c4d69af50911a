//! Burn's argument types to Himada's, and Himada's results to Burn's.

use std::ops::Range;

use burn_backend::ops::{
    AttentionModuleOptions, ConvTransposeOptions, DeformConvOptions, GridSampleOptions, GridSamplePaddingMode,
    InterpolateOptions, UnfoldOptions,
};
use burn_backend::quantization::QuantScheme;
use burn_backend::tensor::IndexingUpdateOp;
use burn_backend::{BoolDType, Distribution, FloatDType, IntDType, Scalar, Shape, Slice};
use himada_tensor::quant::{Format, QuantizedTensor};
use himada_tensor::{self as himada, AttentionOptions, DeformOptions, Padding, Result, Sampling, Tensor, Update};

use crate::scheme::quant_format;
use crate::tensor::Tags;
use crate::{HimadaDevice, HimadaQuantizedTensor, HimadaTensor, version};

/// What an op's arguments say about its results. A later argument, such as an output dtype, overrides an earlier one.
#[derive(Default)]
pub(crate) struct Context {
    pub tags: Tags,
    pub scheme: QuantScheme,
}

/// An argument of a Burn op.
pub(crate) trait Lower {
    type Lowered;

    fn lower(self, context: &mut Context) -> Self::Lowered;
}

/// A result of a Burn op, made from Himada's `T`.
pub(crate) trait Raise<T> {
    fn raise(value: T, context: &Context) -> Self;
}

/// One [`Lower`] impl for each row.
macro_rules! lower {
    ($($from:ty => $to:ty = |$value:pat_param, $context:pat_param| $body:expr;)*) => {$(
        impl $crate::convert::Lower for $from {
            type Lowered = $to;

            #[inline]
            fn lower(self, $context: &mut $crate::convert::Context) -> $to {
                let $value = self;
                $body
            }
        }
    )*};
}

pub(crate) use lower;

macro_rules! unchanged {
    ($($type:ty),*) => { lower!($($type => Self = |value, _| value;)*); };
}

unchanged!(bool, usize, f64, [usize; 2], &[usize], &[Slice], Shape, Range<i64>, UnfoldOptions, &HimadaDevice);

lower! {
    HimadaTensor => Tensor = |HimadaTensor { tensor, tags }, context| {
        match tensor.dtype() {
            himada::DType::F32 => context.tags.is_flex |= tags.is_flex,
            himada::DType::Bool if context.tags.store == BoolDType::Native => context.tags.store = tags.store,
            _ => {}
        }
        tensor
    };
    HimadaQuantizedTensor => QuantizedTensor = |primitive, context| {
        context.scheme = primitive.scheme;
        *primitive.tensor
    };
    &QuantScheme => Result<Format> = |scheme, context| {
        context.scheme = *scheme;
        quant_format(scheme)
    };
    FloatDType => himada::DType = |dtype, context| context.tags.absorb(dtype.into());
    IntDType => himada::DType = |dtype, context| context.tags.absorb(dtype.into());
    BoolDType => himada::DType = |dtype, context| context.tags.absorb(dtype.into());
    Scalar => himada::Scalar = |scalar, _| match scalar {
        Scalar::Float(value) => value.into(),
        Scalar::Int(value) => value.into(),
        Scalar::UInt(value) => value.into(),
        Scalar::Bool(value) => value.into(),
    };
    // What the default distribution means depends on the kind of tensor.
    Distribution => Option<himada::Distribution> = |distribution, _| match distribution {
        Distribution::Default => None,
        Distribution::Bernoulli(probability) => Some(himada::Distribution::Bernoulli(probability)),
        Distribution::Uniform(low, high) => Some(himada::Distribution::Uniform(low, high)),
        Distribution::Normal(mean, deviation) => Some(himada::Distribution::Normal(mean, deviation)),
    };
    IndexingUpdateOp => Update = |update, _| match update {
        IndexingUpdateOp::Assign => Update::Assign,
        IndexingUpdateOp::Add => Update::Add,
        IndexingUpdateOp::Mul => Update::Mul,
        IndexingUpdateOp::Min => Update::Min,
        IndexingUpdateOp::Max => Update::Max,
    };
    InterpolateOptions => Sampling = |options, context| {
        Sampling { filter: options.mode.lower(context), align_corners: options.align_corners }
    };
    GridSampleOptions => (Sampling, Padding) = |options, context| {
        let padding = match options.padding_mode {
            GridSamplePaddingMode::Zeros => Padding::Zeros,
            GridSamplePaddingMode::Border => Padding::Border,
            GridSamplePaddingMode::Reflection => Padding::Reflection,
        };
        (Sampling { filter: options.mode.lower(context), align_corners: options.align_corners }, padding)
    };
    AttentionModuleOptions => AttentionOptions = |options, _| {
        AttentionOptions { scale: options.scale, softcap: options.softcap, causal: options.is_causal }
    };
    DeformConvOptions<2> => DeformOptions = |DeformConvOptions { stride, padding, dilation, weight_groups, offset_groups }, _| {
        DeformOptions { stride, padding, dilation, weight_groups, offset_groups }
    };
}

impl<const N: usize> Lower for ConvTransposeOptions<N> {
    type Lowered = himada::ConvOptions;

    fn lower(self, _: &mut Context) -> Self::Lowered {
        himada::ConvOptions::new(&self.stride, &self.padding, &self.dilation, self.groups).transpose(&self.padding_out)
    }
}

impl<T: Lower> Lower for Option<T> {
    type Lowered = Option<T::Lowered>;

    fn lower(self, context: &mut Context) -> Self::Lowered {
        self.map(|value| value.lower(context))
    }
}

impl<T: Lower> Lower for Vec<T> {
    type Lowered = Vec<T::Lowered>;

    fn lower(self, context: &mut Context) -> Self::Lowered {
        // Backwards, so that the first tensor has the last word.
        let mut lowered: Vec<_> = self.into_iter().rev().map(|value| value.lower(context)).collect();
        lowered.reverse();
        lowered
    }
}

impl Raise<Tensor> for HimadaTensor {
    #[inline]
    fn raise(tensor: Tensor, context: &Context) -> Self {
        Self { tensor, tags: context.tags }
    }
}

impl Raise<QuantizedTensor> for HimadaQuantizedTensor {
    fn raise(tensor: QuantizedTensor, context: &Context) -> Self {
        Self { scheme: version::fitted(context.scheme, &tensor), tensor: Box::new(tensor) }
    }
}

impl<T, U, A: Raise<T>, B: Raise<U>> Raise<(T, U)> for (A, B) {
    fn raise((first, second): (T, U), context: &Context) -> Self {
        (A::raise(first, context), B::raise(second, context))
    }
}

/// One [`Raise`] impl for each of Burn's structs of results, whose fields come in the order given.
macro_rules! results {
    ($($name:ident { $($field:ident),* } = $parts:pat => $from:ty;)*) => {$(
        impl $crate::convert::Raise<$from> for $name<$crate::HimadaBackend> {
            fn raise($parts: $from, context: &$crate::convert::Context) -> Self {
                Self { $($field: $crate::convert::Raise::raise($field, context)),* }
            }
        }
    )*};
}

pub(crate) use results;

impl<T, A: Raise<T>> Raise<Option<T>> for Option<A> {
    fn raise(value: Option<T>, context: &Context) -> Self {
        value.map(|value| A::raise(value, context))
    }
}
