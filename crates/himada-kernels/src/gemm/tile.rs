//! The register tile: one generic function for every tier, type and edge.
//!
//! Each output is `start + (the products, summed from zero in the order of depth)`, whatever tile it
//! falls in, so no way of cutting rows and columns changes a bit of it.

use bytemuck::Zeroable;

use super::ahead::{Ahead, STRETCH};
use crate::simd::{Kernel, Lane, Tier, add_groups, copy_runs, dispatch, outline, prefetch_run};

/// The rows of a full tile. With 2 vectors of 16 registers, or 4 of 32, that leaves just enough for the operands.
pub(crate) const HEIGHT: usize = 6;
/// The rows of a tile that is one vector wide. With fewer sums, each step would wait for the one before.
const TALL: usize = 2 * HEIGHT;
/// The bytes in the widest vector of any tier.
const WIDEST: usize = 64;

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

    /// About the tiles that cover an output of this shape.
    pub fn count<T: Lane>(self, [rows, columns]: [usize; 2]) -> usize {
        let height = next_height::<T, 1>(rows.max(1), columns.div_ceil(self.lanes));
        rows.div_ceil(height) * columns.div_ceil(self.width)
    }
}

/// The height of the next strip. Only plain f32 has a tile of every height: the others are not worth the code.
#[inline(always)]
pub(super) fn next_height<T: Lane, const GROUP: usize>(rows: usize, vectors: usize) -> usize {
    match rows {
        TALL.. if vectors == 1 && has_every_height::<T>(GROUP) => TALL,
        // Two strips of middling height, as a low one has too few sums to hide the latency of an addition.
        7 | 8 if has_every_height::<T>(GROUP) => 4,
        HEIGHT.. => HEIGHT,
        _ if has_every_height::<T>(GROUP) => rows,
        _ => 1,
    }
}

const fn has_every_height<T: Lane>(group: usize) -> bool {
    group == 1 && matches!(T::DTYPE, crate::DType::F32)
}

/// Products of one shape, whose matrices are evenly spaced.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Series {
    pub count: usize,
    /// The elements from one left operand, right operand and output to the next.
    pub steps: [usize; 3],
}

impl Series {
    pub const ONE: Self = Self { count: 1, steps: [0; 3] };
}

/// Rows of tiles, whose elements are groups of `GROUP` values. Each pointer comes with the stride of its rows.
pub(super) struct Strip<'a, T, const GROUP: usize> {
    pub depth: usize,
    pub left: (*const T, [isize; 2]),
    pub right: (*const T, isize),
    pub panel_stride: usize,
    pub panels: usize,
    /// The strips below one another.
    pub strips: usize,
    /// The products that have these tiles. An addend moves on as the output does.
    pub series: Series,
    /// How far the last vector of each row is moved back, into the one before it, to end with the row.
    pub back: usize,
    pub addend: Option<(*const T, isize)>,
    pub out: (*mut T, isize),
    pub ahead: &'a mut [Ahead; 2],
    /// Where the only strip packs its panels.
    pub pack_to: Option<*mut T>,
}

impl<T: Lane, const GROUP: usize> Strip<'_, T, GROUP> {
    /// Runs tiles of `height` rows and `vectors` vectors.
    ///
    /// # Safety
    /// The pointers must be valid for `strips` rows of `panels` such tiles, at least one, in each product.
    /// The CPU must have the group.
    #[inline(always)]
    pub unsafe fn run<S: Tier>(&mut self, simd: S, height: usize, vectors: usize) {
        match height {
            TALL if const { has_every_height::<T>(GROUP) } => outline(simd, Tiles::<T, TALL, 1, false, GROUP>(self)),
            HEIGHT if const { GROUP == 1 } && self.pack_to.is_some() => {
                self.with_height::<S, HEIGHT, true>(simd, vectors)
            }
            HEIGHT => self.with_height::<S, HEIGHT, false>(simd, vectors),
            5 if const { has_every_height::<T>(GROUP) } => self.with_height::<S, 5, false>(simd, vectors),
            4 if const { has_every_height::<T>(GROUP) } => self.with_height::<S, 4, false>(simd, vectors),
            3 if const { has_every_height::<T>(GROUP) } => self.with_height::<S, 3, false>(simd, vectors),
            2 if const { has_every_height::<T>(GROUP) } => self.with_height::<S, 2, false>(simd, vectors),
            _ => self.with_height::<S, 1, false>(simd, vectors),
        }
    }

    #[inline(always)]
    fn with_height<S: Tier, const H: usize, const PACKS: bool>(&mut self, simd: S, count: usize) {
        match count {
            4 if const { vectors::<S>() == 4 } => outline(simd, Tiles::<T, H, 4, PACKS, GROUP>(self)),
            3 if const { vectors::<S>() == 4 } => outline(simd, Tiles::<T, H, 3, PACKS, GROUP>(self)),
            2 => outline(simd, Tiles::<T, H, 2, PACKS, GROUP>(self)),
            _ => outline(simd, Tiles::<T, H, 1, PACKS, GROUP>(self)),
        }
    }

    /// Runs a tile in each strip whose `columns` are fewer than a vector's lanes, by way of the stack.
    ///
    /// # Safety
    /// The pointers must be valid for those tiles, and `right` for its whole vector. There must be one product.
    #[inline(always)]
    pub unsafe fn run_ragged<S: Tier>(&mut self, simd: S, height: usize, columns: usize) {
        let mut staged = std::mem::MaybeUninit::<[[u64; WIDEST / 8]; TALL]>::uninit();
        let (sums, stride) = (staged.as_mut_ptr().cast::<T>(), (WIDEST / size_of::<T>()) as isize);
        for first in (0..self.strips).map(|strip| (strip * height) as isize) {
            // SAFETY: `staged` holds any tile, and only what the tile wrote is read. The rest is the caller's promise.
            unsafe {
                let left = (self.left.0.wrapping_offset(first * self.left.1[0]), self.left.1);
                Strip::<T, GROUP> { left, strips: 1, addend: None, out: (sums, stride), ahead: self.ahead, ..*self }
                    .run(simd, height, 1);
                let out = (self.out.0.offset(first * self.out.1), self.out.1);
                let Some(addend) = self.addend else {
                    copy_runs((sums, stride), out, [height, columns]);
                    continue;
                };
                for row in 0..height as isize {
                    let (sums, out) = (sums.offset(row * stride), out.0.offset(row * out.1));
                    let start = addend.0.offset((first + row) * addend.1);
                    for column in 0..columns {
                        *out.add(column) = (*start.add(column)).plus(*sums.add(column));
                    }
                }
            }
        }
    }
}

/// The tiles of a strip, each `H` rows of `V` vectors, which also pack their panels if `PACKS`.
/// Made only by [`Strip::run`].
struct Tiles<'a, 'b, T, const H: usize, const V: usize, const PACKS: bool, const GROUP: usize>(
    &'a mut Strip<'b, T, GROUP>,
);

impl<T: Lane, const H: usize, const V: usize, const PACKS: bool, const GROUP: usize> Kernel
    for Tiles<'_, '_, T, H, V, PACKS, GROUP>
{
    type Output = ();

    #[inline(always)]
    fn run<S: Tier>(self, simd: S) {
        let Strip { depth, left: (left, [left_stride, left_step]), right, panel_stride, panels, strips, out, .. } =
            *self.0;
        let (TileShape { lanes, width }, Series { count, steps }) = (TileShape::on::<S, T>(), self.0.series);
        let (has_addend, addend) = (self.0.addend.is_some(), self.0.addend.unwrap_or((out.0, 0)));
        let back = if V > 1 { self.0.back } else { 0 };
        let mut tile = Tile::<T, H, V, PACKS, GROUP> {
            // Hidden from the optimizer, which would otherwise walk down the rows with an addition for each.
            rows: std::hint::black_box(std::array::from_fn(|i| i as isize * left_stride)),
            columns: std::array::from_fn(|j| j * lanes - if j == V - 1 { back } else { 0 }),
            steps: [left_step, right.1],
            fetches: !self.0.ahead.iter().all(Ahead::is_done),
            ahead: self.0.ahead,
            pack_to: self.0.pack_to.unwrap_or_default(),
        };
        // The multipliers have a backlog of some 40 cycles when a tile ends, so the way to the next must be short.
        for product in 0..count {
            for strip in 0..strips {
                let moved =
                    |stride: isize, matrix: usize| (strip * H) as isize * stride + (product * steps[matrix]) as isize;
                let left = left.wrapping_offset(moved(left_stride, 0));
                let left = [left, left.wrapping_offset(HEIGHT as isize * left_stride)];
                let mut panel = right.0.wrapping_add(product * steps[1]);
                let (mut start, mut target) =
                    (addend.0.wrapping_offset(moved(addend.1, 2)), out.0.wrapping_offset(moved(out.1, 2)));
                for _ in 0..panels {
                    for row in 0..H as isize {
                        prefetch_run(target.wrapping_offset(row * out.1), V * lanes);
                    }
                    // SAFETY: `Strip::run`'s caller vouches for every element of the tile.
                    unsafe {
                        let sums = tile.sum(simd, left, panel, depth);
                        tile.store(simd, sums, has_addend.then_some((start, addend.1)), (target, out.1));
                    }
                    (panel, start, target) =
                        (panel.wrapping_add(panel_stride), start.wrapping_add(width), target.wrapping_add(width));
                }
            }
        }
    }
}

/// What is the same for all of [`Tiles`], and the chores that they pass on.
struct Tile<'a, T, const H: usize, const V: usize, const PACKS: bool, const GROUP: usize> {
    /// Where the rows of the left operand start.
    rows: [isize; HEIGHT],
    /// Where the vectors of a row start.
    columns: [usize; V],
    /// How far each operand moves with the depth.
    steps: [isize; 2],
    /// Whether `ahead` has lines left.
    fetches: bool,
    ahead: &'a mut [Ahead; 2],
    pack_to: *mut T,
}

#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
impl<T: Lane, const H: usize, const V: usize, const PACKS: bool, const GROUP: usize> Tile<'_, T, H, V, PACKS, GROUP> {
    /// The products of a panel and a strip. A tall strip's lower half has a pointer of its own: there are too few
    /// registers for an offset to each row.
    ///
    /// # Safety
    /// Both must be readable to this depth, and `pack_to` writable if the tile packs.
    #[inline(always)]
    unsafe fn sum<S: Tier>(
        &mut self,
        simd: S,
        mut left: [*const T; 2],
        mut right: *const T,
        mut depth: usize,
    ) -> [[T::Vector<S>; V]; H] {
        let mut sums = [[T::Vector::<S>::zeroed(); V]; H];
        while depth > 0 {
            if self.fetches {
                self.ahead.iter_mut().for_each(Ahead::step);
                self.fetches = !self.ahead.iter().all(Ahead::is_done);
            }
            let stretch = depth.min(STRETCH);
            depth -= stretch;
            for _ in 0..stretch {
                let mut row = [T::Vector::<S>::zeroed(); V];
                // SAFETY: the caller's promise.
                unsafe {
                    for j in 0..V {
                        row[j] = right.add(self.columns[j]).cast::<T::Vector<S>>().read_unaligned();
                        if PACKS {
                            self.pack_to.add(self.columns[j]).cast::<T::Vector<S>>().write_unaligned(row[j]);
                        }
                    }
                    for i in 0..H {
                        let offset = if i % HEIGHT == 0 { 0 } else { self.rows[i % HEIGHT] };
                        let factor = (*left[i / HEIGHT].offset(offset)).splat(simd);
                        for j in 0..V {
                            sums[i][j] = add_groups::<S, T, GROUP>(simd, factor, row[j], sums[i][j]);
                        }
                    }
                }
                left = [left[0].wrapping_offset(self.steps[0]), left[1].wrapping_offset(self.steps[0])];
                right = right.wrapping_offset(self.steps[1]);
                self.pack_to = self.pack_to.wrapping_add(TileShape::on::<S, T>().width);
            }
        }
        sums
    }

    /// Writes `addend + sums` to `out`. Each pointer comes with the stride of its rows. All of the addend is read
    /// first, as it may be the output, and a row's last vector may overlap the one before.
    ///
    /// # Safety
    /// The tile must be readable at `addend`, and writable at `out`.
    #[inline(always)]
    unsafe fn store<S: Tier>(
        &self,
        simd: S,
        mut sums: [[T::Vector<S>; V]; H],
        addend: Option<(*const T, isize)>,
        (mut out, out_stride): (*mut T, isize),
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some((mut start, stride)) = addend {
                for i in 0..H {
                    for j in 0..V {
                        sums[i][j] = T::add(
                            simd,
                            start.add(self.columns[j]).cast::<T::Vector<S>>().read_unaligned(),
                            sums[i][j],
                        );
                    }
                    start = start.wrapping_offset(stride);
                }
            }
            for i in 0..H {
                for j in 0..V {
                    out.add(self.columns[j]).cast::<T::Vector<S>>().write_unaligned(sums[i][j]);
                }
                out = out.wrapping_offset(out_stride);
            }
        }
    }
}
