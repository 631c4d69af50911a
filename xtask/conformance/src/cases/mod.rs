//! The table of cases: for each trait method, how to draw a call and how close its result must be.

mod elementwise;
mod graphs;
mod modules;
mod structure;

use std::hash::{DefaultHasher, Hash, Hasher};

use burn_backend::DType;

use self::elementwise::*;
use self::modules::*;
use self::structure::*;
use crate::draw::{BOOL, Draw, FLOATS, INTS, Trial};
use crate::program::{Program, names, split_kind};
use crate::tolerance::Tolerance::{self, Equal, Roundings, Share, Ulps};

/// Methods (in the syntax of [`names`]), the bound on their error, and what draws a call.
type Row = (&'static str, Tolerance, fn(&mut Draw));

/// The sizes in elements that trials take in turn. They lie just above vector widths, the chunks and blocks
/// of fused programs, the reductions' long path and the start of threading. Their number is prime, so
/// that each meets every dtype.
const BUDGETS: &[usize] = &[4, 18, 34, 70, 140, 270, 600, 2100, 4200, 8300, 66_000];

/// The bound for an op that sums.
const SUM: Tolerance = Roundings(32);
/// The bound for a few elementary ops in a row, which may cancel.
const FORMULA: Tolerance = Roundings(8);

/// Families whose results must not depend on fusion.
const ELEMENTWISE: [&str; 4] = ["elementwise", "math", "comparison", "cast"];

#[rustfmt::skip]
const FAMILIES: &[(&str, &[Row])] = &[
    ("data", &[
        ("float_detach q_detach float,int,bool,q: from_data into_data device to_device", Ulps(0), unary),
        ("float,q: set_require_grad is_require_grad", Ulps(0), require_grad),
        ("float,int: full float,int,bool: zeros ones empty", Ulps(0), fill),
        ("int: arange arange_step", Equal, arange),
        ("float,int: random", Share(0.03), random),
        ("tr_execute", Ulps(0), transaction),
    ]),
    ("elementwise", &[
        ("bitwise_not bool_not float,int: neg abs float: recip sqrt round floor ceil trunc", Ulps(0), unary),
        ("float,int: sign", Equal, unary),
        ("float,int: add sub mul div bitwise: and or xor left_shift right_shift bool: and or xor", Ulps(0), binary),
        ("float,int: add_scalar sub_scalar mul_scalar div_scalar", Ulps(0), with_scalar),
        ("bitwise: and_scalar or_scalar xor_scalar left_shift_scalar right_shift_scalar", Equal, with_scalar),
        ("float,int: remainder", Equal, binary),
        ("float,int: remainder_scalar clamp_min clamp_max", Equal, with_scalar),
        ("float,int: clamp", Equal, clamp),
        ("float,int,bool: mask_where mask_fill", Ulps(0), mask),
    ]),
    ("math", &[
        ("float: exp log log1p cos sin tan cosh sinh tanh acos acosh asin asinh atan atanh erf", Ulps(4), unary),
        ("int_powi float: powf powi atan2", Ulps(4), binary),
        ("float,int: powi_scalar powi_scalar_impl float: powf_scalar powf_scalar_impl", Ulps(4), with_scalar),
    ]),
    ("comparison", &[
        ("float: is_nan is_inf", Equal, predicate),
        ("float,int,bool: equal not_equal equal_elem not_equal_elem", Equal, compare),
        ("float,int: greater greater_equal lower lower_equal", Equal, compare),
        ("float,int: greater_elem greater_equal_elem lower_elem lower_equal_elem", Equal, compare),
    ]),
    ("cast", &[("float,int: cast float,bool: into_int int,bool: into_float", Ulps(0), cast)]),
    ("activation", &[
        ("relu", Equal, unary),
        ("sigmoid", Ulps(4), unary),
        ("gelu log_sigmoid leaky_relu hard_sigmoid prelu", FORMULA, activation),
        ("relu_backward gelu_backward sigmoid_backward log_sigmoid_backward", FORMULA, activation),
        ("softmax log_softmax softmin", SUM, along),
        ("layer_norm", Roundings(256), layer_norm),
    ]),
    ("layout", &[
        ("float,int,bool,q: reshape expand transpose swap_dims permute flip slice repeat_dim", Ulps(0), view),
        ("float,int,bool: unfold slice_assign", Ulps(0), view),
        ("float,int,bool,q: cat", Ulps(0), cat),
    ]),
    ("indexing", &[
        ("float,int,bool,q: gather select", Ulps(0), gather),
        ("float,int: scatter_add select_add bool: scatter_or select_or", SUM, gather),
        ("float,int: gather_nd scatter_nd", SUM, gather_nd),
        ("bool_argwhere", Equal, argwhere),
        ("embedding embedding_backward", SUM, embedding),
    ]),
    ("reduction", &[
        ("float,int,q: sum sum_dim mean mean_dim prod prod_dim", SUM, along),
        ("float,int,q: max max_dim min min_dim max_abs max_abs_dim", Equal, along),
        ("float,int,q: argmax argmin max_dim_with_indices min_dim_with_indices", Equal, along),
        ("float,int,bool,q: any any_dim all all_dim", Equal, along),
    ]),
    ("scan and sort", &[
        ("float,int,q: cumsum cumprod", SUM, along),
        ("float,int,q: cummin cummax sort sort_with_indices argsort topk argtopk", Equal, along),
    ]),
    ("quantized", &[
        ("quantize quantize_dynamic dequantize", Equal, quantize),
        ("q: neg abs recip sqrt exp log log1p cos sin tan cosh sinh tanh erf", Ulps(4), unary),
        ("q: add sub mul div powf powi", Ulps(4), binary),
        ("q: add_scalar sub_scalar mul_scalar div_scalar powf_scalar powi_scalar", Ulps(4), with_scalar),
        ("q: clamp_min clamp_max", Equal, with_scalar),
        ("q_clamp", Equal, clamp),
    ]),
    ("matrix", &[
        ("float,int,q: matmul", SUM, matmul),
        ("linear linear: x_backward weight_backward bias_backward", SUM, linear),
        ("float_cross", FORMULA, cross),
        ("attention", SUM, attention),
    ]),
    ("pooling", &[
        ("avg_pool1d avg_pool2d avg_pool1d,avg_pool2d: backward", SUM, pool),
        ("max_pool1d max_pool2d max_pool1d,max_pool2d: with_indices with_indices_backward", SUM, pool),
        ("adaptive_avg: pool1d pool2d pool1d_backward pool2d_backward", SUM, adaptive_pool),
    ]),
    ("resampling", &[
        ("interpolate interpolate_backward", SUM, interpolate),
        ("float_grid_sample_2d", Roundings(128), grid_sample),
    ]),
    ("signal", &[
        ("rfft irfft", SUM, fourier),
        ("ctc_loss ctc_loss_backward has_ctc_loss_backward", Roundings(128), ctc),
    ]),
    ("convolution", &[
        ("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d unfold4d", SUM, conv),
        ("conv1d,conv2d,conv3d: x_backward weight_backward bias_backward", SUM, conv),
        ("conv_transpose1d,conv_transpose2d,conv_transpose3d: x_backward weight_backward bias_backward", SUM, conv),
        ("deform_conv2d deform_conv2d_backward", Roundings(128), deform_conv),
    ]),
];

/// The methods whose gradient under `Autodiff` is checked against finite differences.
const GRADIENTS: &str = "relu gelu sigmoid log_sigmoid leaky_relu hard_sigmoid prelu softmax log_softmax softmin
    layer_norm linear embedding attention conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    deform_conv2d unfold4d avg_pool1d avg_pool2d max_pool1d max_pool2d adaptive_avg_pool1d adaptive_avg_pool2d
    interpolate ctc_loss
    float: neg abs sign recip sqrt round floor ceil trunc exp log log1p cos sin tan cosh sinh tanh acos acosh asin asinh
    atan atanh erf add sub mul div remainder powf powi atan2 add_scalar sub_scalar mul_scalar div_scalar
    remainder_scalar powf_scalar powi_scalar clamp clamp_min clamp_max mask_where mask_fill reshape expand transpose
    swap_dims permute flip slice repeat_dim unfold slice_assign cat gather select scatter_add select_add gather_nd
    scatter_nd sum sum_dim mean mean_dim prod prod_dim max max_dim min min_dim max_abs max_abs_dim cumsum cumprod
    cummin cummax sort matmul cross grid_sample_2d";

/// One line of the report.
#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub family: &'static str,
    /// How many times the usual number of trials it gets.
    pub weight: usize,
    method: String,
    dtypes: &'static [DType],
    tolerance: Option<Tolerance>,
    differentiate: bool,
    /// About the most elements of a tensor, for each trial in turn.
    pub budgets: &'static [usize],
    draw: fn(&mut Draw),
}

impl Case {
    fn new(family: &'static str, method: String, tolerance: Tolerance, draw: fn(&mut Draw)) -> Self {
        let dtypes = match split_kind(&method).0 {
            "int" => INTS,
            "bool" => &[BOOL],
            "q" => &[DType::F32],
            _ => FLOATS,
        };
        let (name, tolerance) = (method.clone(), Some(tolerance));
        Self { name, family, weight: 1, method, dtypes, tolerance, differentiate: false, budgets: BUDGETS, draw }
    }

    /// The same calls, differentiated.
    fn gradient(&self, budgets: &'static [usize]) -> Self {
        let (name, dtypes) = (format!("{}/gradient", self.name), &[DType::F64, DType::F32]);
        Self { name, family: "gradient", dtypes, differentiate: true, budgets, ..self.clone() }
    }

    /// The `index`th trial, which depends on nothing but the arguments and the case's name.
    pub fn draw(&self, seed: u64, index: usize, budget: usize, burn_0_22: bool) -> Trial {
        let mut hasher = DefaultHasher::new();
        (seed, &self.name, index, budget).hash(&mut hasher);
        let trial = Trial {
            program: Program { steps: vec![], differentiate: self.differentiate },
            tolerance: self.tolerance,
            elementwise: ELEMENTWISE.contains(&self.family) || self.tolerance.is_none(),
        };
        let dtype = self.dtypes[index % self.dtypes.len()];
        let mut draw = Draw::new(hasher.finish(), &self.method, dtype, budget, trial);
        draw.burn_0_22 = burn_0_22;
        (self.draw)(&mut draw);
        if self.differentiate {
            draw.trial.tolerance = Some(Share(if dtype == DType::F64 { 1e-6 } else { 1e-4 }));
        }
        draw.finish()
    }
}

/// Every case, family by family.
pub fn all() -> Vec<Case> {
    let mut cases = vec![];
    for &(family, rows) in FAMILIES {
        for &(methods, tolerance, draw) in rows {
            cases.extend(names(methods).into_iter().map(|method| Case::new(family, method, tolerance, draw)));
        }
    }
    for method in names(GRADIENTS) {
        let case = cases.iter().find(|case| case.name == method).expect("a gradient needs a case of its op");
        // With few elements, a finite difference almost never steps over a tie.
        cases.push(case.gradient(&[6, 30, 70]));
    }
    let graph = |name: &str, tolerance, draw| Case {
        weight: 10,
        budgets: graphs::BUDGETS,
        ..Case::new("graph", name.into(), tolerance, draw)
    };
    let smooth = graph("smooth_graph", Share(1e-4), graphs::smooth);
    cases.push(Case { weight: 2, ..smooth.gradient(&[70, 4200, 6000]) });
    cases.push(Case { dtypes: &[DType::F32, DType::F32, DType::F64], ..smooth });
    cases.push(graph("exact_graph", Equal, graphs::exact));
    cases.push(Case { tolerance: None, ..graph("elementwise_graph", Equal, graphs::elementwise) });
    cases
}
