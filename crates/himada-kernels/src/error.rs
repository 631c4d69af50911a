//! The errors of every kernel and tensor op.

use crate::DType;

/// Why a call was refused. Nothing has been written when one is returned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Operand shapes that do not fit each other.
    #[error("shapes {left:?} and {right:?} do not fit: {rule}")]
    ShapeMismatch {
        /// The first shape.
        left: Vec<usize>,
        /// The second shape.
        right: Vec<usize>,
        /// The rule that they break.
        rule: &'static str,
    },
    /// A shape whose size does not fit in the address space.
    #[error("shape {0:?} is too large: its size overflows")]
    TooLarge(Vec<usize>),
    /// An allocation that the system refused.
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),
    /// A layout that reaches outside its slice.
    #[error("the layout reaches element {element} of a slice of length {len}")]
    OutOfBounds {
        /// The element that lies outside.
        element: i128,
        /// The slice's length.
        len: usize,
    },
    /// An output layout in which two positions may share an element.
    #[error("the output's strides make its elements overlap")]
    Overlap,
    /// An axis that the tensor does not have.
    #[error("axis {axis} is out of range for rank {rank}")]
    Axis {
        /// The axis asked for.
        axis: usize,
        /// The tensor's rank.
        rank: usize,
    },
    /// An index outside its axis.
    #[error("index {index} is out of range for size {size}")]
    Index {
        /// The index given.
        index: i128,
        /// The size of the axis.
        size: usize,
    },
    /// Operands of different element types.
    #[error("dtypes {0} and {1} differ")]
    DTypeMismatch(DType, DType),
    /// An element type that the op is not defined for.
    #[error("not defined for dtype {0}")]
    Unsupported(DType),
    /// Any other argument outside the op's domain.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// [`Error::ShapeMismatch`] from slices.
    #[doc(hidden)] // For `himada-tensor`.
    pub fn shapes(left: &[usize], right: &[usize], rule: &'static str) -> Self {
        Self::ShapeMismatch { left: left.to_vec(), right: right.to_vec(), rule }
    }
}

/// The result of a call that checks its arguments.
pub type Result<T, E = Error> = std::result::Result<T, E>;
