//! Borrowed strided views: what kernels take and fill.
//!
//! Bounds are checked once, when a view is made. Every position of a view lies inside its slice,
//! and no two positions of a mutable view share an element.

use bytemuck::Pod;

use crate::{DType, Element, Error, Layout, Result};

/// A strided view of a slice.
#[derive(Clone, Debug)]
pub struct View<'a, T> {
    data: &'a [T],
    layout: Layout,
}

impl<'a, T> View<'a, T> {
    /// A view of `data` through `layout`.
    pub fn new(data: &'a [T], layout: Layout) -> Result<Self> {
        layout.check_bounds(data.len())?;
        Ok(Self { data, layout })
    }

    /// A row-major view of the start of `data`.
    pub fn contiguous(data: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::new(data, Layout::contiguous(shape)?)
    }

    /// The whole slice that the layout indexes.
    pub fn data(&self) -> &'a [T] {
        self.data
    }

    /// The view's layout.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The view's shape.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The view that `edit` makes of this one: `view.edit(|layout| layout.swap(0, 1))`.
    pub fn edit(self, edit: impl FnOnce(Layout) -> Result<Layout>) -> Result<Self> {
        Self::new(self.data, edit(self.layout)?)
    }
}

/// A strided view that a kernel writes.
#[derive(Debug)]
pub struct ViewMut<'a, T> {
    data: &'a mut [T],
    layout: Layout,
}

impl<'a, T> ViewMut<'a, T> {
    /// A view of `data` through `layout`, whose positions must not overlap.
    pub fn new(data: &'a mut [T], layout: Layout) -> Result<Self> {
        layout.check_writable(data.len())?;
        Ok(Self { data, layout })
    }

    /// A row-major view of the start of `data`.
    pub fn contiguous(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        Self::new(data, Layout::contiguous(shape)?)
    }

    /// The view's layout.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The view's shape.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The same view, for a shorter time.
    pub fn reborrow(&mut self) -> ViewMut<'_, T> {
        ViewMut { data: self.data, layout: self.layout.clone() }
    }

    /// The view that `edit` makes of this one.
    pub fn edit(self, edit: impl FnOnce(Layout) -> Result<Layout>) -> Result<Self> {
        Self::new(self.data, edit(self.layout)?)
    }

    /// The whole slice and the layout that indexes it.
    pub fn into_parts(self) -> (&'a mut [T], Layout) {
        (self.data, self.layout)
    }
}

fn check_width<T>(dtype: DType) {
    assert_eq!(size_of::<T>(), dtype.size(), "a view of {dtype} was read with another element width");
}

/// Checks that an operand has the dtype and the shape that the other operands imply.
pub(crate) fn check_operand(found: (DType, &[usize]), expected: (DType, &[usize]), rule: &'static str) -> Result<()> {
    if found.0 != expected.0 {
        return Err(Error::DTypeMismatch(expected.0, found.0));
    }
    if found.1.iter().eq(expected.1) { Ok(()) } else { Err(Error::shapes(found.1, expected.1, rule)) }
}

/// A [`View`] whose element type is known at run time.
#[derive(Clone, Debug)]
pub struct AnyView<'a> {
    bytes: &'a [u8],
    layout: Layout,
    dtype: DType,
}

impl<'a> AnyView<'a> {
    /// A view of `bytes`, which must be aligned for `dtype`, through `layout`.
    #[inline]
    pub fn new(bytes: &'a [u8], dtype: DType, layout: Layout) -> Result<Self> {
        layout.check_bounds(elements_in(bytes, dtype)?)?;
        Ok(Self { bytes, layout, dtype })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The whole storage that the layout indexes.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The view's layout.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The view's shape.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The view that `edit` makes of this one.
    pub fn edit(self, edit: impl FnOnce(Layout) -> Result<Layout>) -> Result<Self> {
        Self::new(self.bytes, self.dtype, edit(self.layout)?)
    }

    /// Checks that the view has the dtype and the shape that a kernel's other operands imply.
    pub(crate) fn check(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        check_operand((self.dtype, self.shape()), (dtype, shape), "the other operands imply the second")
    }

    /// The elements' bits as `T`.
    ///
    /// # Panics
    /// If `T` is not as wide as the element type.
    pub fn typed<T: Pod>(&self) -> View<'a, T> {
        check_width::<T>(self.dtype);
        View { data: cast_bytes(self.bytes), layout: self.layout.clone() }
    }
}

impl<'a, T: Element> From<View<'a, T>> for AnyView<'a> {
    fn from(view: View<'a, T>) -> Self {
        Self { bytes: bytemuck::cast_slice(view.data), layout: view.layout, dtype: T::DTYPE }
    }
}

/// A [`ViewMut`] whose element type is known at run time.
#[derive(Debug)]
pub struct AnyViewMut<'a> {
    bytes: &'a mut [u8],
    layout: Layout,
    dtype: DType,
}

impl<'a> AnyViewMut<'a> {
    /// A view of `bytes`, which must be aligned for `dtype`, through `layout`, whose positions must not overlap.
    #[inline]
    pub fn new(bytes: &'a mut [u8], dtype: DType, layout: Layout) -> Result<Self> {
        layout.check_writable(elements_in(bytes, dtype)?)?;
        Ok(Self { bytes, layout, dtype })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The view's layout.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The view's shape.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The same view, for a shorter time.
    pub fn reborrow(&mut self) -> AnyViewMut<'_> {
        AnyViewMut { bytes: self.bytes, layout: self.layout.clone(), dtype: self.dtype }
    }

    /// The view that `edit` makes of this one.
    pub fn edit(self, edit: impl FnOnce(Layout) -> Result<Layout>) -> Result<Self> {
        Self::new(self.bytes, self.dtype, edit(self.layout)?)
    }

    /// Checks that the view has the dtype and the shape that a kernel's other operands imply.
    pub(crate) fn check(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        check_operand((self.dtype, self.shape()), (dtype, shape), "the other operands imply the second")
    }

    /// The elements' bits as `T`.
    ///
    /// # Panics
    /// If `T` is not as wide as the element type.
    pub fn typed<T: Pod>(self) -> ViewMut<'a, T> {
        check_width::<T>(self.dtype);
        ViewMut { data: cast_bytes_mut(self.bytes), layout: self.layout }
    }

    /// The whole storage and the layout that indexes it.
    pub fn into_parts(self) -> (&'a mut [u8], Layout) {
        (self.bytes, self.layout)
    }
}

impl<'a, T: Element> From<ViewMut<'a, T>> for AnyViewMut<'a> {
    fn from(view: ViewMut<'a, T>) -> Self {
        Self { bytes: bytemuck::cast_slice_mut(view.data), layout: view.layout, dtype: T::DTYPE }
    }
}

/// How many elements of `dtype` the bytes hold.
#[inline]
pub(crate) fn elements_in(bytes: &[u8], dtype: DType) -> Result<usize> {
    let shift = dtype.size().trailing_zeros();
    if bytes.is_empty() || (bytes.as_ptr().addr() | bytes.len()).trailing_zeros() >= shift {
        Ok(bytes.len() >> shift)
    } else {
        Err(Error::Invalid(format!("the bytes are not whole, aligned {dtype} elements")))
    }
}

/// `bytemuck::cast_slice`, which also takes an empty slice at any address.
#[inline]
pub(crate) fn cast_bytes<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

/// `bytemuck::cast_slice_mut`, which also takes an empty slice at any address.
#[inline]
pub(crate) fn cast_bytes_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}
