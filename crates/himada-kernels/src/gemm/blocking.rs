//! The variations on the engine's plan that tuning can choose from.
//!
//! Each only changes what the planner assumes, so each is valid for every product.

use himada_core::HardwareDNA;

/// How a product is cut into blocks and tiles. The order of its sums, and so its rounding, may depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Blocking {
    /// For the probed caches.
    Planned,
    /// For half of the level 1 cache, which sets the depth of a block.
    Shallow,
    /// For twice the level 1 cache.
    Deep,
    /// For half of the level 2 cache, which sets the width of a block.
    Narrow,
    /// For twice the level 2 cache.
    Wide,
    /// With the tile's vectors along the other axis of the output.
    Turned,
}

impl Blocking {
    /// Every blocking.
    pub const ALL: [Self; 6] = [Self::Planned, Self::Shallow, Self::Deep, Self::Narrow, Self::Wide, Self::Turned];

    /// The bytes of the level 1 and level 2 caches to plan for.
    pub(super) fn caches(self) -> [usize; 2] {
        let caches = &HardwareDNA::get().caches;
        let (l1, l2) = (caches.l1d_or_typical(), caches.l2_or_typical());
        match self {
            Self::Planned | Self::Turned => [l1, l2],
            Self::Shallow => [l1 / 2, l2],
            Self::Deep => [2 * l1, l2],
            Self::Narrow => [l1, l2 / 2],
            Self::Wide => [l1, 2 * l2],
        }
    }
}
