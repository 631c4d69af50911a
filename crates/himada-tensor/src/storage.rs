//! The bytes behind a tensor. They are always aligned for its element type.

use std::ops::{Deref, DerefMut};

use himada_kernels::memory::Buffer;

use crate::Result;

/// Bytes that someone else allocated.
pub(crate) type Foreign = Box<dyn DerefMut<Target = [u8]> + Send + Sync>;

pub(crate) enum Storage {
    /// Room for one element of any type: constants and losses need no allocation.
    Inline {
        bits: u64,
        len: usize,
    },
    Pooled(Buffer),
    Adopted(Foreign),
}

impl Storage {
    /// `len` bytes with arbitrary values.
    pub fn new(len: usize) -> Result<Self> {
        Ok(if len <= size_of::<u64>() { Self::Inline { bits: 0, len } } else { Self::Pooled(Buffer::new(len)?) })
    }
}

impl Deref for Storage {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline { bits, len } => &bytemuck::bytes_of(bits)[..*len],
            Self::Pooled(buffer) => buffer,
            Self::Adopted(bytes) => bytes,
        }
    }
}

impl DerefMut for Storage {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Inline { bits, len } => &mut bytemuck::bytes_of_mut(bits)[..*len],
            Self::Pooled(buffer) => buffer,
            Self::Adopted(bytes) => bytes,
        }
    }
}
