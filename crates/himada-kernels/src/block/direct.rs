//! One op on a short array, with no program around it.
//!
//! Building and compiling a program takes about a microsecond, which is more than an op on a
//! thousand elements does. These functions call the same loops directly, and give the same bits.

use bytemuck::{cast_slice, cast_slice_mut};

use super::fold::{self, Task};
use super::{Fold, Op, Pattern, ReduceOp, loops};
use crate::memory::Buffer;
use crate::view::elements_in;
use crate::{DType, Error, Result, Scalar, with_width};

/// An operand of [`apply`] or [`reduce`].
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    /// The same value at every position.
    Constant(Scalar),
    /// Storage that is read through a pattern, or in order without one.
    Stored(&'a [u8], Option<&'a Pattern>),
}

impl<'a> Operand<'a> {
    /// The operand's `len` elements, consecutive: where they lie if they are, and otherwise in `staged`.
    #[inline]
    fn block(self, dtype: DType, len: usize, staged: &'a mut Option<Buffer>) -> Result<&'a [u8]> {
        match self {
            Self::Stored(bytes, None) => match elements_in(bytes, dtype)? {
                found if found == len => Ok(bytes),
                found => Err(Error::shapes(&[len], &[found], "an operand has one element for each position")),
            },
            Self::Stored(bytes, Some(pattern)) => {
                pattern.check(len, elements_in(bytes, dtype)?)?;
                let block = staged.insert(Buffer::new(len * dtype.size())?);
                with_width!(dtype, T => pattern.gather::<T>(cast_slice(bytes), 0, cast_slice_mut(block)));
                Ok(block)
            }
            Self::Constant(value) => {
                let block = staged.insert(Buffer::new(len * dtype.size())?);
                loops::fill(dtype, block, value);
                Ok(block)
            }
        }
    }
}

/// Fills `out`, of type `to`, with `op` of `operands`, of type `from`.
pub fn apply(op: Op, from: DType, to: DType, operands: &[Operand], out: &mut [u8]) -> Result<()> {
    op.check(operands.len(), from, to)?;
    let len = elements_in(out, to)?;
    if len > 0 {
        let (mut staged, mut blocks) = ([None, None, None], [&[][..]; 3]);
        for ((operand, staged), block) in operands.iter().zip(&mut staged).zip(&mut blocks) {
            *block = operand.block(from, len, staged)?;
        }
        loops::apply(op, from, to, out, blocks);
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
        (None, (columns > 1).then(|| Buffer::new(rows * columns * dtype.size())).transpose()?);
    let task = Task::Fold { rows, columns, spare: spare.as_deref_mut().unwrap_or_default() };
    fold::reduce(op, dtype, task, out, operand.block(dtype, results * rows, &mut staged)?);
    Ok(())
}
