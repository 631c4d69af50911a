//! One op on a short array, with no program around it.
//!
//! Building and compiling a program takes about a microsecond, which is more than an op on a
//! thousand elements does. These functions call the same loops directly, and give the same bits.

use bytemuck::{cast_slice, cast_slice_mut};

use super::fold::{self, Task};
pub use super::single::{Formula, Side};
use super::{Fold, Op, Pattern, ReduceOp, loops};
use crate::scratch::Scratch;
use crate::view::elements_in;
use crate::{DType, Element, Error, Result, Scalar, with_width};

/// An operand of [`apply`] or [`reduce`].
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    /// The same value at every position.
    Constant(Scalar),
    /// Storage that is read through a pattern, or in order without one.
    Stored(&'a [u8], Option<&'a Pattern>),
    /// What the output holds, before the result replaces it.
    Output,
}

impl<'a> Operand<'a> {
    /// The operand's `len` elements, consecutive: where they lie if they are, and otherwise in `staged`.
    #[inline(always)]
    fn block(self, dtype: DType, len: usize, staged: &'a mut Scratch<u8>) -> Result<&'a [u8]> {
        match self {
            Self::Stored(bytes, None) if elements_in(bytes, dtype)? == len => Ok(bytes),
            _ => self.stage(dtype, len, staged),
        }
    }

    fn stage(self, dtype: DType, len: usize, staged: &'a mut Scratch<u8>) -> Result<&'a [u8]> {
        match self {
            Self::Stored(bytes, None) => Err(Error::shapes(
                &[len],
                &[bytes.len() / dtype.size()],
                "an operand has one element for each position",
            )),
            Self::Stored(bytes, Some(pattern)) => {
                pattern.check(len, elements_in(bytes, dtype)?)?;
                staged.resize(len * dtype.size());
                with_width!(dtype, T => pattern.gather::<T>(cast_slice(bytes), 0, cast_slice_mut(staged)));
                Ok(staged)
            }
            Self::Constant(value) => {
                staged.resize(len * dtype.size());
                loops::fill(dtype, staged, value);
                Ok(staged)
            }
            Self::Output => Err(Error::Invalid("only an op that keeps its type and length can run in place".into())),
        }
    }
}

/// Fills `out`, of type `to`, with `op` of `operands`, of type `from`.
pub fn apply(op: Op, from: DType, to: DType, operands: &[Operand], out: &mut [u8]) -> Result<()> {
    op.check(operands.len(), from, to)?;
    let len = elements_in(out, to)?;
    if len == 0 {
        return Ok(());
    }
    let side = |operand: &Operand| match *operand {
        Operand::Constant(value) => Side::Constant(f32::from_scalar(value)),
        Operand::Stored(..) => Side::Input,
        Operand::Output => Side::Output,
    };
    let formula = Formula::new(op, [side(&operands[0]), side(&operands[operands.len() - 1])]);
    let formula = formula.filter(|_| to == DType::F32);
    // A formula needs no copy of an operand that is a constant or the output.
    let needed = operands.iter().filter(|operand| formula.is_none() || matches!(operand, Operand::Stored(..)));
    let (mut staged, mut blocks) = (<[Scratch<u8>; 3]>::default(), [&[][..]; 3]);
    for ((operand, staged), block) in needed.zip(&mut staged).zip(&mut blocks) {
        *block = match operand {
            Operand::Output if from == to => {
                staged.resize(out.len());
                staged.copy_from_slice(out);
                staged
            }
            _ => operand.block(from, len, staged)?,
        };
    }
    match formula {
        Some(formula) => formula.apply(&blocks, out),
        None => loops::apply(op, from, to, out, blocks),
    }
    Ok(())
}

/// Fills `out` with the reduction of `operand`. The fold must be [local](Fold::is_local), and not empty.
pub fn reduce(op: ReduceOp, dtype: DType, fold: Fold, operand: Operand, out: &mut [u8]) -> Result<()> {
    Op::Binary(op.combiner()).check(2, dtype, dtype)?;
    let (Fold { rows, columns, .. }, results) = (fold, elements_in(out, dtype)?);
    if !fold.is_local() || results != fold.results() || results * rows == 0 {
        return Err(Error::Invalid(format!("{fold:?} cannot be reduced at once into {results} elements")));
    }
    let (mut staged, mut spare) =
        (Scratch::default(), (columns > 1).then(|| Scratch::new(rows * columns * dtype.size())));
    let task = Task::Fold { rows, columns, spare: spare.as_deref_mut().unwrap_or_default() };
    fold::reduce(op, dtype, task, out, operand.block(dtype, results * rows, &mut staged)?);
    Ok(())
}
