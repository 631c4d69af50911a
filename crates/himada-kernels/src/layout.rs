//! Where each position of a tensor lies in its storage, and the edits that make views.
//!
//! A layout's size always fits in `isize`, so code that holds one may multiply sizes freely.

use smallvec::SmallVec;

use crate::{Error, Result, merge_axes};

/// Ranks up to this need no allocation. Higher ranks work too.
const INLINE_RANK: usize = 5;

/// One size, or one axis number, for each axis.
pub type Dims = SmallVec<usize, INLINE_RANK>;
/// One signed step, in elements, for each axis.
type Strides = SmallVec<isize, INLINE_RANK>;

/// A shape, with the strides and the offset (both in elements) that place it in a slice.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    shape: Dims,
    strides: Strides,
    offset: usize,
}

/// Copies a fixed length where it can: a loop or a `memcpy` over the slice's own shows in the cost of small ops.
#[inline(always)]
fn copied<T: Copy + Default>(values: &[T]) -> SmallVec<T, INLINE_RANK> {
    if values.len() > INLINE_RANK {
        return SmallVec::from(values);
    }
    SmallVec::inline_with_length(
        std::array::from_fn(|axis| values.get(axis).copied().unwrap_or_default()),
        values.len(),
    )
}

/// Strides of zero, for so many axes.
#[inline(always)]
fn still(rank: usize) -> Strides {
    if rank > INLINE_RANK { smallvec::from_elem(0, rank) } else { Strides::inline_with_length([0; INLINE_RANK], rank) }
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: copied(&self.shape), strides: copied(&self.strides), offset: self.offset }
    }
}

/// Refuses a shape whose bytes could not be counted. Zero sizes count as one, as they do in strides.
#[inline]
fn check_size(shape: &[usize]) -> Result<()> {
    let widest_element = size_of::<u64>();
    let bytes = shape.iter().try_fold(widest_element, |bytes, &size| bytes.checked_mul(size.max(1)));
    match bytes {
        Some(bytes) if isize::try_from(bytes).is_ok() => Ok(()),
        _ => Err(Error::TooLarge(shape.to_vec())),
    }
}

/// Checks that steps from `offset` along `axes`, each a size above zero and a stride, stay within `len` elements.
#[inline]
pub(crate) fn check_reach(offset: usize, axes: impl Iterator<Item = (usize, isize)>, len: usize) -> Result<()> {
    let (mut low, mut high) = (offset as i128, offset as i128);
    for (size, stride) in axes {
        let reach = (size - 1) as isize as i128 * stride as i128;
        (low, high) = (low + reach.min(0), high + reach.max(0));
    }
    if low < 0 || high >= len as i128 {
        return Err(Error::OutOfBounds { element: if low < 0 { low } else { high }, len });
    }
    Ok(())
}

impl Layout {
    /// A layout with the given strides and offset.
    pub fn new(shape: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
        check_size(shape)?;
        if shape.len() != strides.len() {
            return Err(Error::Invalid(format!("shape {shape:?} and strides {strides:?} differ in rank")));
        }
        Ok(Self { shape: copied(shape), strides: copied(strides), offset })
    }

    /// The row-major layout of `shape`.
    #[inline]
    pub fn contiguous(shape: &[usize]) -> Result<Self> {
        Self::dense(shape, 0..shape.len())
    }

    /// The layout that packs the axes in `order`, outermost first. An axis left out gets stride zero.
    #[inline]
    pub fn dense(
        shape: &[usize],
        order: impl IntoIterator<Item = usize, IntoIter: DoubleEndedIterator>,
    ) -> Result<Self> {
        check_size(shape)?;
        let (mut strides, mut stride) = (still(shape.len()), 1);
        for axis in order.into_iter().rev() {
            *strides.get_mut(axis).ok_or(Error::Axis { axis, rank: shape.len() })? = stride;
            stride *= shape[axis].max(1) as isize;
        }
        Ok(Self { shape: copied(shape), strides, offset: 0 })
    }

    /// The layout of a `[batch, channels, spatial..]` shape in which the channels are innermost.
    pub fn channels_last(shape: &[usize]) -> Result<Self> {
        Self::dense(shape, [0].into_iter().chain(2..shape.len()).chain([1]))
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The step of each axis.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// Where the first position lies.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of positions.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some axis has size zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The size of `axis`, if there is such an axis.
    #[inline]
    pub fn size(&self, axis: usize) -> Result<usize> {
        self.shape.get(axis).copied().ok_or_else(|| Error::Axis { axis, rank: self.rank() })
    }

    /// The axes from the largest stride to the smallest: the order in which storage holds them.
    /// Axes that take no steps (unit or broadcast) come first.
    pub fn physical_order(&self) -> Dims {
        let mut order: Dims = (0..self.rank()).collect();
        order.sort_by_key(|&axis| match (self.shape[axis], self.strides[axis]) {
            (1, _) | (_, 0) => isize::MIN,
            (_, stride) => -stride.abs(),
        });
        order
    }

    /// Like [`physical_order`](Self::physical_order), but axes that take no steps keep their places: the
    /// order for a result in which they may have grown.
    pub fn natural_order(&self) -> Dims {
        let steps = |axis: usize| self.shape[axis] != 1 && self.strides[axis] != 0;
        let mut order = Dims::new();
        (0..self.rank()).for_each(|axis| order.push(axis));
        // An insertion sort among the axes that step, which are few and mostly in order.
        for next in (1..self.rank()).filter(|&axis| steps(axis)) {
            let mut at = next;
            for before in (0..next).rev().filter(|&axis| steps(axis)) {
                if self.strides[order[before]].unsigned_abs() >= self.strides[next].unsigned_abs() {
                    break;
                }
                order.swap(before, at);
                at = before;
            }
        }
        order
    }

    /// Whether taking the axes in `order`, outermost first, visits consecutive elements.
    pub fn is_dense_in(&self, order: impl IntoIterator<Item = usize, IntoIter: DoubleEndedIterator>) -> bool {
        let mut expected = 1;
        self.is_empty()
            || order.into_iter().rev().filter(|&axis| self.shape[axis] != 1).all(|axis| {
                let fits = self.strides[axis] == expected;
                expected *= self.shape[axis] as isize;
                fits
            })
    }

    /// Whether the elements are consecutive in row-major order.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        let mut fits = |(&size, &stride): (&usize, &isize)| {
            let fits = size == 1 || stride == expected;
            expected = expected.wrapping_mul(size as isize);
            fits
        };
        self.shape.iter().zip(self.strides()).rev().all(&mut fits) || self.is_empty()
    }

    /// Whether every position surely has an element of its own: each axis steps past all the smaller ones.
    pub fn is_injective(&self) -> bool {
        let mut reach = 0usize;
        self.is_contiguous()
            || self.physical_order().into_iter().rev().filter(|&axis| self.shape[axis] != 1).all(|axis| {
                let step = self.strides[axis].unsigned_abs();
                let clears = step > reach;
                reach = reach.saturating_add(step.saturating_mul(self.shape[axis] - 1));
                clears
            })
    }

    /// Checks that every position lies in a slice of `len` elements.
    #[inline]
    pub fn check_bounds(&self, len: usize) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        check_reach(self.offset, self.shape.iter().copied().zip(self.strides.iter().copied()), len)
    }

    /// Checks that every position is an element of its own in a slice of `len`, as those of a mutable view are.
    #[inline]
    pub fn check_writable(&self, len: usize) -> Result<()> {
        self.check_bounds(len)?;
        if self.is_injective() { Ok(()) } else { Err(Error::Overlap) }
    }

    /// Exchanges two axes.
    #[inline]
    pub fn swap(mut self, a: usize, b: usize) -> Result<Self> {
        self.size(a.max(b))?;
        self.shape.swap(a, b);
        self.strides.swap(a, b);
        Ok(self)
    }

    /// Makes `axes[i]` the `i`th axis.
    pub fn permute(self, axes: &[usize]) -> Result<Self> {
        if axes.len() != self.rank() || !(0..self.rank()).all(|axis| axes.contains(&axis)) {
            return Err(Error::Invalid(format!("{axes:?} is not a permutation of {} axes", self.rank())));
        }
        let shape = axes.iter().map(|&axis| self.shape[axis]).collect();
        let strides = axes.iter().map(|&axis| self.strides[axis]).collect();
        Ok(Self { shape, strides, offset: self.offset })
    }

    /// Keeps `count` positions of `axis`: `start`, `start + step`, and so on. The step may be negative.
    pub fn slice(mut self, axis: usize, start: usize, count: usize, step: isize) -> Result<Self> {
        let size = self.size(axis)?;
        if count > 0 {
            let last = start as i128 + (count as i128 - 1) * step as i128;
            if let Some(index) = [start as i128, last].into_iter().find(|index| !(0..size as i128).contains(index)) {
                return Err(Error::Index { index, size });
            }
            self.offset = self.offset.wrapping_add_signed(self.strides[axis].wrapping_mul(start as isize));
        }
        if count > 1 {
            self.strides[axis] = self.strides[axis].wrapping_mul(step);
        }
        self.shape[axis] = count;
        check_size(&self.shape)?;
        Ok(self)
    }

    /// Keeps `count` consecutive positions of `axis`, from `start`.
    pub fn narrow(self, axis: usize, start: usize, count: usize) -> Result<Self> {
        self.slice(axis, start, count, 1)
    }

    /// Reverses `axis`.
    pub fn flip(self, axis: usize) -> Result<Self> {
        let size = self.size(axis)?;
        self.slice(axis, size.saturating_sub(1), size, -1)
    }

    /// Repeats unit axes, and adds leading ones, to reach `shape`.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        if self.shape().iter().eq(shape) {
            return Ok(self);
        }
        let mismatch = || Error::shapes(&self.shape, shape, "only an axis of size 1 can be broadcast");
        let added = shape.len().checked_sub(self.rank()).ok_or_else(mismatch)?;
        let mut strides = still(shape.len());
        for (axis, &size) in self.shape.iter().enumerate() {
            if size == shape[added + axis] {
                strides[added + axis] = self.strides[axis];
            } else if size != 1 {
                return Err(mismatch());
            }
        }
        Self::new(shape, &strides, self.offset)
    }

    /// The shape that `left` and `right` both broadcast to, with their last axes aligned.
    pub fn broadcast_shapes(left: &[usize], right: &[usize]) -> Result<Dims> {
        let (long, short) = if left.len() >= right.len() { (left, right) } else { (right, left) };
        let mut shape = copied(long);
        for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if *size == 1 {
                *size = other;
            } else if other != 1 && other != *size {
                return Err(Error::shapes(left, right, "sizes must be equal or 1 to broadcast"));
            }
        }
        Ok(shape)
    }

    /// Turns `axis` into the start of windows `step` apart, and appends an axis of `size` that runs along each.
    pub fn unfold(mut self, axis: usize, size: usize, step: usize) -> Result<Self> {
        let length = self.size(axis)?;
        if step == 0 {
            return Err(Error::Invalid("the step between windows must be positive".into()));
        }
        self.shape[axis] = length.checked_sub(size).map_or(0, |spare| spare / step + 1);
        self.shape.push(size);
        self.strides.push(self.strides[axis]);
        if self.shape[axis] > 1 {
            self.strides[axis] = self.strides[axis].wrapping_mul(step as isize);
        }
        check_size(&self.shape)?;
        Ok(self)
    }

    /// The same elements in the same row-major order under `shape`, or `None` if no strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Result<Option<Self>> {
        let mut reshaped = Self::contiguous(shape)?;
        if reshaped.len() != self.len() {
            return Err(Error::shapes(&self.shape, shape, "a reshape keeps the number of elements"));
        }
        if self.is_empty() {
            return Ok(Some(reshaped));
        }
        reshaped.offset = self.offset;
        if self.is_contiguous() {
            return Ok(Some(reshaped));
        }
        // Each run of evenly spaced elements can be cut anew, but no new axis may span two runs.
        let mut runs = merge_axes([self], 0..self.rank());
        let (mut left, mut stride) = (1, 1);
        for axis in (0..shape.len()).rev().filter(|&axis| shape[axis] != 1) {
            if left == 1
                && let Some(run) = runs.pop()
            {
                (left, stride) = (run.size, run.strides[0]);
            }
            if left % shape[axis] != 0 {
                return Ok(None);
            }
            reshaped.strides[axis] = stride;
            left /= shape[axis];
            stride = stride.wrapping_mul(shape[axis] as isize);
        }
        Ok(Some(reshaped))
    }
}
