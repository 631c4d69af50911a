//! Working space that stays with its thread.
//!
//! The shared pool would hand a thread the panels that another core wrote last, and every line of them
//! would have to change caches before it could be overwritten.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use himada_core::{MemoryMode, config};

use crate::memory::Buffer;

/// What outgrows the caches near a core gains nothing from staying, and goes back to the pool.
const LARGEST_KEPT: usize = 6 << 20;

thread_local! {
    /// A stack, so that each level of a loop nest gets back the buffer that it had.
    static SPARE: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

/// A slice of arbitrary values, aligned to a cache line. An empty one costs nothing.
#[derive(Default)]
pub(crate) struct Scratch<T> {
    buffer: Option<Buffer>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod + Default> Scratch<T> {
    pub fn new(len: usize) -> Self {
        let mut scratch = Self::default();
        scratch.resize(len);
        scratch
    }

    /// Changes the length, and may lose the values.
    #[inline]
    pub fn resize(&mut self, len: usize) {
        let bytes = len * size_of::<T>();
        let held = self.buffer.take().or_else(|| SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten());
        self.buffer = Some(held.filter(|buffer| buffer.len() >= bytes).unwrap_or_else(|| Buffer::scratch(bytes)));
        self.len = len;
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.buffer.as_ref().map_or(&[], |bytes| bytemuck::cast_slice(&bytes[..self.len * size_of::<T>()]))
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        self.buffer.as_mut().map_or(&mut [], |bytes| bytemuck::cast_slice_mut(&mut bytes[..self.len * size_of::<T>()]))
    }
}

impl<T> Drop for Scratch<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(buffer) = self.buffer.take() {
            keep(buffer);
        }
    }
}

fn keep(buffer: Buffer) {
    if config().memory != MemoryMode::Minimal && buffer.len() <= LARGEST_KEPT {
        SPARE.try_with(|spare| spare.borrow_mut().push(buffer)).ok();
    }
}
