//! Products with so few rows that the right operand is read once, at the speed of memory.

use bytemuck::Zeroable;

use super::matrix::{Matrix, MatrixMut, chunks};
use crate::simd::{Kernel, Lane, Tier, dispatch};

/// `out += left · rightᵀ`, as dot products of dense rows, which must not be empty.
pub(super) fn add_dots<T: Lane>(left: Matrix<T>, right: Matrix<T>, out: MatrixMut<T>) {
    dispatch(Dots { left, right, out });
}

/// The right operand's rows that are read side by side.
pub(super) const STREAMS: usize = 4;
/// The vectors of partial sums in each dot product.
const CHAINS: usize = 2;

struct Dots<'a, T> {
    left: Matrix<'a, T>,
    right: Matrix<'a, T>,
    out: MatrixMut<'a, T>,
}

impl<T: Lane> Kernel for Dots<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(mut self, simd: S) {
        let [rows, columns] = self.out.shape();
        for columns in chunks(columns, STREAMS) {
            for row in 0..rows {
                let (left, out) = (self.left.row(row), &mut self.out.row(row)[columns.clone()]);
                if let Ok(out) = <&mut [T; STREAMS]>::try_from(&mut *out) {
                    add_to(simd, left, std::array::from_fn(|index| self.right.row(columns.start + index)), out);
                } else {
                    for (column, out) in columns.clone().zip(out) {
                        add_to(simd, left, [self.right.row(column)], std::array::from_mut(out));
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn add_to<S: Tier, T: Lane, const N: usize>(simd: S, left: &[T], right: [&[T]; N], out: &mut [T; N]) {
    let (lanes, len) = (T::lanes::<S>(), left.len());
    assert!(right.iter().all(|right| right.len() == len));
    let whole = len - len % (lanes * CHAINS);
    let mut sums = [[T::Vector::<S>::zeroed(); CHAINS]; N];
    for start in (0..whole).step_by(lanes * CHAINS) {
        // SAFETY: every slice has `len` elements, and these vectors end by `whole`.
        let load =
            |values: &[T]| unsafe { values.as_ptr().add(start).cast::<[T::Vector<S>; CHAINS]>().read_unaligned() };
        let a = load(left);
        for (sums, right) in sums.iter_mut().zip(right) {
            let b = load(right);
            for chain in 0..CHAINS {
                sums[chain] = T::mul_add(simd, a[chain], b[chain], sums[chain]);
            }
        }
    }
    for ((out, [even, odd]), right) in out.iter_mut().zip(sums).zip(right) {
        let rest = left[whole..].iter().zip(&right[whole..]).fold(T::default(), |sum, (a, &b)| sum.plus(a.times(b)));
        *out = out.plus(T::total(simd, T::add(simd, even, odd)).plus(rest));
    }
}
