//! The register tile, and the two loops around it.
//!
//! A strip of the left operand stays in L1 while the right operand's panels stream past it from L2.
//! Each output is `start + (the products, summed from zero in the order of depth)`, whatever tile it
//! falls in, so no way of cutting rows and columns changes a bit of it.

use bytemuck::Zeroable;

use super::ahead::{Ahead, LINE};
use super::matrix::{Matrix, MatrixMut, Window};
use super::pack::packed_len;
use crate::simd::{Kernel, Lane, Tier, dispatch, outline, prefetch};

/// The rows of a full tile. With 2 vectors of 16 registers, or 4 of 32, that leaves just enough for the operands.
pub(crate) const HEIGHT: usize = 6;
/// The bytes in a row of the widest tile of any tier.
const WIDEST: usize = 256;

/// The columns of the configured tier's tile.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TileShape {
    /// The elements in a vector.
    pub lanes: usize,
    /// The columns of a full tile, and of a panel.
    pub width: usize,
}

const fn vectors<S: Tier>() -> usize {
    if S::REGISTER_COUNT >= 32 { 4 } else { 2 }
}

impl TileShape {
    #[inline(always)]
    pub fn on<S: Tier, T: Lane>() -> Self {
        Self { lanes: T::lanes::<S>(), width: T::lanes::<S>() * vectors::<S>() }
    }

    #[inline]
    pub fn of<T: Lane>() -> Self {
        struct Ask<T>(std::marker::PhantomData<T>);

        impl<T: Lane> Kernel for Ask<T> {
            type Output = TileShape;

            #[inline(always)]
            fn run<S: Tier>(self, _: S) -> TileShape {
                TileShape::on::<S, T>()
            }
        }

        dispatch(Ask::<T>(std::marker::PhantomData))
    }
}

/// A right operand as the tile reads it: groups of [`TileShape::width`] columns whose rows are dense,
/// and can be read in whole vectors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Panels<'a, T> {
    /// Starts at the first panel, and has its strides.
    first: Matrix<'a, T>,
    columns: usize,
    panel_stride: usize,
}

impl<'a, T: Lane> Panels<'a, T> {
    /// The matrix whose element `[k, j]` is `data[(j / width * depth + k) * width + j % width]`.
    pub fn packed(data: &'a [T], shape: [usize; 2]) -> Self {
        let tile = TileShape::of::<T>();
        Self::spaced(data, shape, tile, shape[0] * tile.width)
    }

    /// The same, with the panels `panel_stride` apart. `tile` must be the configured tier's.
    #[inline]
    pub fn spaced(data: &'a [T], [depth, columns]: [usize; 2], tile: TileShape, panel_stride: usize) -> Self {
        let last = columns.div_ceil(tile.width).checked_sub(1);
        assert!(last.is_none_or(|last| last * panel_stride + depth * tile.width <= data.len()));
        Self { first: Matrix::row_major(data, [depth, 0], tile.width), columns, panel_stride }
    }

    /// `matrix` where it lies, if its rows are dense and its slice has room for their last vectors.
    #[inline]
    pub fn in_place(matrix: Matrix<'a, T>, tile: TileShape) -> Option<Self> {
        let (window, [depth, columns]) = (matrix.window(), matrix.shape());
        let read =
            Window { shape: [depth, columns.next_multiple_of(tile.lanes)], strides: [window.strides[0], 1], ..window };
        let panels = Self { first: matrix, columns, panel_stride: tile.width };
        (window.has_dense_rows() && read.fits(matrix.data().len())).then_some(panels)
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.first.shape()[0], self.columns]
    }
}

/// What a product is added to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Start<M> {
    /// Nothing: the output is not read.
    Zero,
    /// What the output holds.
    Output,
    /// A matrix of the output's shape.
    From(M),
}

/// `out = start + left · right`, with no blocking and no packing. A matrix in `start` must have dense rows.
pub(crate) fn multiply_panels<T: Lane>(left: Matrix<T>, right: Panels<T>, start: Start<Matrix<T>>, out: MatrixMut<T>) {
    multiply_block(left, right, start, out, &mut Chores::default());
}

/// Data movement that the tiles do on the side, while their multipliers are busy.
#[derive(Default)]
pub(super) struct Chores<'a, T> {
    /// Each tile takes a step of each.
    pub ahead: [Ahead; 2],
    /// Where to pack the right operand as it is read. The block must be one strip of full height.
    pub pack_to: Option<&'a mut [T]>,
}

/// [`multiply_panels`], with chores.
pub(super) fn multiply_block<T: Lane>(
    left: Matrix<T>,
    right: Panels<T>,
    start: Start<Matrix<T>>,
    out: MatrixMut<T>,
    chores: &mut Chores<T>,
) {
    let [rows, columns] = out.shape();
    let pack_to = chores.pack_to.take().map(|buffer| {
        assert!(rows == HEIGHT && buffer.len() >= packed_len::<T>(right.shape()));
        buffer.as_mut_ptr()
    });
    assert!(left.shape()[0] == rows && right.shape() == [left.shape()[1], columns]);
    if let Start::From(addend) = start {
        assert!(addend.shape() == out.shape() && addend.window().has_dense_rows());
    }
    dispatch(Block { left, right, start, out, ahead: &mut chores.ahead, pack_to });
}

struct Block<'a, T> {
    left: Matrix<'a, T>,
    right: Panels<'a, T>,
    start: Start<Matrix<'a, T>>,
    out: MatrixMut<'a, T>,
    ahead: &'a mut [Ahead; 2],
    pack_to: Option<*mut T>,
}

/// The height of the next strip. Only f32 has a tile of every height: the others are not worth the code.
#[inline(always)]
fn next_height<T: Lane>(rows: usize) -> usize {
    match rows {
        // Two strips of middling height, as a low one has too few sums to hide the latency of an addition.
        7 | 8 if has_every_height::<T>() => 4,
        HEIGHT.. => HEIGHT,
        _ if has_every_height::<T>() => rows,
        _ => 1,
    }
}

const fn has_every_height<T: Lane>() -> bool {
    matches!(T::DTYPE, crate::DType::F32)
}

impl<T: Lane> Kernel for Block<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(mut self, simd: S) {
        let (TileShape { lanes, width }, [rows, columns]) = (TileShape::on::<S, T>(), self.out.shape());
        let (whole, rest) = (columns / width, columns % width);
        let mut row = 0;
        while row < rows {
            let height = next_height::<T>(rows - row);
            let out = (self.out.pointer(row, 0), self.out.stride());
            let mut strip = Strip {
                depth: self.left.shape()[1],
                left: (self.left.pointer(row, 0), self.left.window().strides),
                right: (self.right.first.pointer(0, 0), self.right.first.window().strides[0]),
                panel_stride: self.right.panel_stride,
                panels: whole,
                addend: match self.start {
                    Start::Zero => None,
                    Start::Output => Some((out.0.cast_const(), out.1)),
                    Start::From(addend) => Some((addend.pointer(row, 0), addend.window().strides[0])),
                },
                out,
                ahead: self.ahead,
                pack_to: self.pack_to,
            };
            if whole > 0 {
                // SAFETY: the shapes agree, so these rows of the whole panels lie in all four matrices.
                unsafe { strip.run(simd, height, vectors::<S>()) };
            }
            if rest > 0 {
                strip.right.0 = strip.right.0.wrapping_add(whole * strip.panel_stride);
                strip.addend = strip.addend.map(|(start, stride)| (start.wrapping_add(whole * width), stride));
                strip.out.0 = strip.out.0.wrapping_add(whole * width);
                strip.pack_to = strip.pack_to.map(|start| start.wrapping_add(whole * width * strip.depth));
                strip.panels = 1;
                // SAFETY: as above, and panels can be read up to the end of their last vector.
                unsafe {
                    if rest % lanes == 0 {
                        strip.run(simd, height, rest / lanes);
                    } else {
                        strip.run_ragged(simd, height, rest);
                    }
                }
            }
            row += height;
        }
    }
}

/// One row of tiles. Each pointer comes with the stride of its rows.
struct Strip<'a, T> {
    depth: usize,
    left: (*const T, [isize; 2]),
    right: (*const T, isize),
    panel_stride: usize,
    panels: usize,
    addend: Option<(*const T, isize)>,
    out: (*mut T, isize),
    ahead: &'a mut [Ahead; 2],
    pack_to: Option<*mut T>,
}

impl<T: Lane> Strip<'_, T> {
    /// Runs tiles of `height` rows and `vectors` vectors.
    ///
    /// # Safety
    /// The pointers must be valid for `panels` such tiles.
    #[inline(always)]
    unsafe fn run<S: Tier>(&mut self, simd: S, height: usize, vectors: usize) {
        match height {
            HEIGHT if self.pack_to.is_some() => self.with_height::<S, HEIGHT, true>(simd, vectors),
            HEIGHT => self.with_height::<S, HEIGHT, false>(simd, vectors),
            5 if const { has_every_height::<T>() } => self.with_height::<S, 5, false>(simd, vectors),
            4 if const { has_every_height::<T>() } => self.with_height::<S, 4, false>(simd, vectors),
            3 if const { has_every_height::<T>() } => self.with_height::<S, 3, false>(simd, vectors),
            2 if const { has_every_height::<T>() } => self.with_height::<S, 2, false>(simd, vectors),
            _ => self.with_height::<S, 1, false>(simd, vectors),
        }
    }

    #[inline(always)]
    fn with_height<S: Tier, const H: usize, const PACKS: bool>(&mut self, simd: S, count: usize) {
        match count {
            4 if const { vectors::<S>() == 4 } => outline(simd, Tiles::<T, H, 4, PACKS>(self)),
            3 if const { vectors::<S>() == 4 } => outline(simd, Tiles::<T, H, 3, PACKS>(self)),
            2 => outline(simd, Tiles::<T, H, 2, PACKS>(self)),
            _ => outline(simd, Tiles::<T, H, 1, PACKS>(self)),
        }
    }

    /// Runs one tile whose `columns` end within a vector, by way of the stack.
    ///
    /// # Safety
    /// The pointers must be valid for that tile, and `right` for its whole vectors.
    #[inline(always)]
    unsafe fn run_ragged<S: Tier>(&mut self, simd: S, height: usize, columns: usize) {
        let mut staged = std::mem::MaybeUninit::<[[u64; WIDEST / 8]; HEIGHT]>::uninit();
        let (sums, stride) = (staged.as_mut_ptr().cast::<T>(), (WIDEST / size_of::<T>()) as isize);
        // SAFETY: `staged` holds any tile, and only what the tile wrote is read. The rest is the caller's promise.
        unsafe {
            Strip { addend: None, out: (sums, stride), ahead: self.ahead, ..*self }.run(
                simd,
                height,
                columns.div_ceil(T::lanes::<S>()),
            );
            for row in 0..height as isize {
                let (sums, out) = (sums.offset(row * stride), self.out.0.offset(row * self.out.1));
                match self.addend {
                    None => out.copy_from_nonoverlapping(sums, columns),
                    Some((addend, stride)) => {
                        for column in 0..columns {
                            *out.add(column) = (*addend.offset(row * stride).add(column)).plus(*sums.add(column));
                        }
                    }
                }
            }
        }
    }
}

/// The tiles of a strip, each `H` rows of `V` vectors. Made only by [`Strip::run`].
struct Tiles<'a, 'b, T, const H: usize, const V: usize, const PACKS: bool>(&'a mut Strip<'b, T>);

impl<T: Lane, const H: usize, const V: usize, const PACKS: bool> Kernel for Tiles<'_, '_, T, H, V, PACKS> {
    type Output = ();

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices name registers")]
    fn run<S: Tier>(self, simd: S) {
        let Strip { depth, left: (left, [left_stride, left_step]), right, panel_stride, panels, addend, out, .. } =
            *self.0;
        // Hidden from the optimizer, which would otherwise walk down the rows with an addition for each.
        let offsets: [isize; H] = std::hint::black_box(std::array::from_fn(|i| i as isize * left_stride));
        let (TileShape { lanes, width }, pack_to) = (TileShape::on::<S, T>(), self.0.pack_to.unwrap_or_default());
        let prefetch_row =
            |row: *const T| (0..V * lanes).step_by(LINE / size_of::<T>()).for_each(|at| prefetch(row.wrapping_add(at)));
        for panel in 0..panels {
            self.0.ahead.iter_mut().for_each(Ahead::step);
            for i in 0..H {
                prefetch_row(out.0.wrapping_offset(i as isize * out.1).wrapping_add(panel * width));
            }
            let mut sums = [[T::Vector::<S>::zeroed(); V]; H];
            let (mut a, mut b) = (left, right.0.wrapping_add(panel * panel_stride));
            // SAFETY: `Strip::run`'s caller vouches for every element of the tile.
            unsafe {
                for step in 0..depth {
                    let row = b.cast::<[T::Vector<S>; V]>().read_unaligned();
                    if PACKS {
                        pack_to.add((panel * depth + step) * width).cast::<[T::Vector<S>; V]>().write_unaligned(row);
                        prefetch_row(b.wrapping_add(width));
                    }
                    for i in 0..H {
                        let factor = (*a.offset(if i == 0 { 0 } else { offsets[i] })).splat(simd);
                        for j in 0..V {
                            sums[i][j] = T::mul_add(simd, factor, row[j], sums[i][j]);
                        }
                    }
                    (a, b) = (a.wrapping_offset(left_step), b.wrapping_offset(right.1));
                }
                let at = |i: usize, j: usize, stride: isize| i as isize * stride + ((panel * V + j) * lanes) as isize;
                if let Some((addend, stride)) = addend {
                    for i in 0..H {
                        for j in 0..V {
                            let start = addend.offset(at(i, j, stride)).cast::<T::Vector<S>>().read_unaligned();
                            sums[i][j] = T::add(simd, start, sums[i][j]);
                        }
                    }
                }
                for i in 0..H {
                    for j in 0..V {
                        out.0.offset(at(i, j, out.1)).cast::<T::Vector<S>>().write_unaligned(sums[i][j]);
                    }
                }
            }
        }
    }
}
