//! One product of f32 matrices, on bytes. For a small one, making and checking views would cost more than multiplying.

use bytemuck::{cast_slice, cast_slice_mut};

use super::batch::{BIAS, Batch, OUT};
use super::blocking::Blocking;
use super::engine::{add_batch, run_batch};
use super::matrix::Window;
use super::serial::add;
use super::sink::Sink;
use super::source::Storage;
use crate::memory::Buffer;
use crate::threads::SharedSlice;
use crate::{Axes, DType, Layout, Result};

/// [`matmul_fused`](super::matmul_fused) of two matrices and perhaps a row of biases, into a row-major output.
#[derive(Clone, Copy, Debug)]
pub struct PlainProduct([Window; 4]);

impl PlainProduct {
    /// The product of these layouts, of which those that are `turned` are read transposed. `None` unless they fit each
    /// other and have elements.
    #[inline]
    pub fn new([left, right]: [&Layout; 2], turned: [bool; 2], bias: Option<&Layout>) -> Option<Self> {
        let window = |layout: &Layout, is_turned| {
            let window = (layout.rank() == 2).then(|| Window::of(layout)).filter(|window| window.len() > 0)?;
            Some(if is_turned { window.transposed() } else { window })
        };
        let (left, right) = (window(left, turned[0])?, window(right, turned[1])?);
        let shape = [left.shape[0], right.shape[1]];
        let (origin, step) = match bias {
            Some(bias) if *bias.shape() == shape[1..] => (bias.offset(), bias.strides()[0]),
            Some(_) => return None,
            None => (0, 0),
        };
        let windows = [left, right, Window { origin, shape, strides: [0, step] }, Window::row_major(shape, shape[1])];
        (left.shape[1] == right.shape[0] && shape[0].checked_mul(shape[1]).is_some()).then_some(Self(windows))
    }

    /// The rows and the columns of the output.
    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        self.0[OUT].shape
    }

    /// Fills `out` from the storages of the left operand, the right one and the bias if there is one.
    ///
    /// # Panics
    /// If the bytes are not the aligned elements that the layouts need.
    pub fn run(&self, inputs: &[&[u8]], out: &mut [u8]) -> Result<()> {
        let ((batch, sink), bias) = (self.onto(out), inputs.get(BIAS).copied().map(stored));
        // SAFETY: the output's window is all of the sink, in row-major order.
        unsafe { run_batch(Blocking::Planned, batch, [stored(inputs[0]), stored(inputs[1])], bias, sink) }
    }

    /// Adds the product of the two `inputs` to `out`, with the bits of [`run`](Self::run) and then a sum.
    ///
    /// # Panics
    /// As [`run`](Self::run) does.
    pub fn add_to(&self, inputs: [&[u8]; 2], out: &mut [u8]) -> Result<()> {
        let (batch, sink) = self.onto(out);
        // SAFETY: as in `run`.
        if !unsafe { add_batch(batch, inputs.map(stored), sink) }? {
            let mut product = Buffer::new(out.len())?;
            self.run(&inputs, &mut product)?;
            add::<f32>(cast_slice_mut(out), cast_slice(&product));
        }
        Ok(())
    }

    #[inline]
    fn onto<'a>(&self, out: &'a mut [u8]) -> (Batch, Sink<'a>) {
        assert_eq!(cast_slice::<u8, f32>(out).len(), self.0[OUT].len());
        let sink = Sink { bytes: SharedSlice::new(out), dtype: DType::F32, epilogue: None };
        (Batch { windows: self.0, axes: Axes::new() }, sink)
    }
}

#[inline]
fn stored(bytes: &[u8]) -> Storage<'_, f32> {
    Storage::Slice(cast_slice(bytes))
}
