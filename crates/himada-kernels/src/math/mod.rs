//! Vectorized elementary functions over f32 slices.
//!
//! Every function is within 4 ULP of the true value for every input, denormals, infinities and
//! signed zeros included. A result depends on its input alone: not on its place in the slice, on
//! its neighbours or on the tier. The functions are serial, and cheap enough to call on short blocks.
//!
//! ```
//! let mut output = [0.0; 3];
//! himada_kernels::math::exp(&[0.0, f32::NEG_INFINITY, 100.0], &mut output)?;
//! assert_eq!(output, [1.0, 0.0, f32::INFINITY]);
//! # Ok::<(), himada_kernels::Error>(())
//! ```

mod exponential;
mod formula;
mod gaussian;
mod hyperbolic;
mod logarithm;
mod power;
#[cfg(test)]
mod tests;
mod trigonometric;

pub(crate) use self::exponential::wide_exp;
use self::formula::Formula;
use crate::Result;
use crate::block::UnaryOp;

type SliceFunction = fn(&[f32], &mut [f32]) -> Result<()>;

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident = $module:ident::$formula:ident;)*) => {
        $(
            $(#[$doc])*
            ///
            /// # Errors
            /// If the slices differ in length.
            pub fn $name(input: &[f32], output: &mut [f32]) -> Result<()> {
                formula::map::<$module::$formula>(himada_core::config().isa, input, output)
            }
        )*

        /// The function that `op` names, in f64 and over f32 slices.
        pub(crate) fn function(op: UnaryOp) -> (fn(f64) -> f64, SliceFunction) {
            match op {
                $(UnaryOp::$formula => ($module::$formula::exact, $name),)*
                _ => unreachable!("{op:?} is plain arithmetic"),
            }
        }
    };
}

functions! {
    /// e to the power of each input.
    exp = exponential::Exp;
    /// The logistic function, 1 / (1 + exp(-x)).
    sigmoid = exponential::Sigmoid;
    /// The hyperbolic tangent.
    tanh = exponential::Tanh;
    /// The natural logarithm.
    log = logarithm::Log;
    /// log(1 + x), accurate near zero too.
    log1p = logarithm::Log1p;
    /// The sine, of radians.
    sin = trigonometric::Sin;
    /// The cosine, of radians.
    cos = trigonometric::Cos;
    /// The tangent, of radians.
    tan = trigonometric::Tan;
    /// The inverse sine.
    asin = trigonometric::Asin;
    /// The inverse cosine.
    acos = trigonometric::Acos;
    /// The inverse tangent.
    atan = trigonometric::Atan;
    /// The hyperbolic sine.
    sinh = hyperbolic::Sinh;
    /// The hyperbolic cosine.
    cosh = hyperbolic::Cosh;
    /// The inverse hyperbolic sine.
    asinh = hyperbolic::Asinh;
    /// The inverse hyperbolic cosine.
    acosh = hyperbolic::Acosh;
    /// The inverse hyperbolic tangent.
    atanh = hyperbolic::Atanh;
    /// The error function.
    erf = gaussian::Erf;
    /// x times the standard normal distribution function at x.
    gelu = gaussian::Gelu;
    /// The derivative of [`gelu`].
    gelu_derivative = gaussian::GeluDerivative;
}

/// Each base to the power of its exponent, with the special cases of IEEE 754.
///
/// # Errors
/// If the slices differ in length.
pub fn pow(bases: &[f32], exponents: &[f32], output: &mut [f32]) -> Result<()> {
    formula::check_lengths(bases, output)?;
    formula::check_lengths(exponents, output)?;
    crate::simd::dispatch(power::Pow { bases, exponents, output });
    Ok(())
}
