//! One product of f32 matrices, on bytes. For a small one, making and checking views would cost more than multiplying.

use bytemuck::cast_slice;

use super::batch::{BIAS, Batch, OUT};
use super::blocking::Blocking;
use super::engine::run_batch;
use super::matrix::Window;
use super::sink::Sink;
use super::source::Storage;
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
        assert_eq!(cast_slice::<u8, f32>(out).len(), self.0[OUT].len());
        let stored = |bytes| Storage::<f32>::Slice(cast_slice(bytes));
        let (sides, bias) = ([stored(inputs[0]), stored(inputs[1])], inputs.get(BIAS).copied().map(stored));
        let sink = Sink { bytes: SharedSlice::new(out), dtype: DType::F32, epilogue: None };
        // SAFETY: the output's window is all of the sink, in row-major order.
        unsafe { run_batch(Blocking::Planned, Batch { windows: self.0, axes: Axes::new() }, sides, bias, sink) }
    }
}
