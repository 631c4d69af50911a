//! Small buffers, cut one after another from slabs that hold nothing else.
//!
//! From the allocator they would lie among the caller's own objects, and Burn's autodiff then runs up to a seventh slower
//! beside a worker. Most likely, the worker's prefetchers read on past each buffer and take those objects' cache lines.

use std::sync::{Arc, Weak};

use super::system::Bytes;

const SLAB_BYTES: usize = 512 << 10;
/// A slab goes only with its last buffer, so this bounds what a few survivors can hold on to.
const MOST_SLABS: usize = 32;

pub(super) struct Slabs {
    /// Newest last.
    all: Vec<Weak<Bytes>>,
    /// The bytes of the newest that have not been given out.
    room: usize,
}

impl Slabs {
    pub const fn new() -> Self {
        Self { all: Vec::new(), room: 0 }
    }

    /// `len` zeros, unless they need a new slab and there are too many.
    pub fn cut(&mut self, len: usize) -> Option<Bytes> {
        let newest = self.all.last().and_then(Weak::upgrade).filter(|_| len <= self.room);
        let slab = newest.or_else(|| self.open(len))?;
        let start = SLAB_BYTES - self.room;
        self.room -= len;
        // SAFETY: each byte of the newest slab is given out once.
        Some(unsafe { Bytes::part_of(slab, start, len) })
    }

    fn open(&mut self, len: usize) -> Option<Arc<Bytes>> {
        // The newest may have gone, and an older one must not take over its room.
        self.all.retain(|slab| slab.strong_count() > 0);
        self.room = 0;
        let slab =
            Arc::new((len <= SLAB_BYTES && self.all.len() < MOST_SLABS).then(|| Bytes::allocated(SLAB_BYTES).ok())??);
        self.all.push(Arc::downgrade(&slab));
        self.room = SLAB_BYTES;
        Some(slab)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_zeros_that_never_overlap_and_their_total_is_bounded() {
        let mut slabs = Slabs::new();
        let pieces: Vec<_> = (0..).map_while(|index| slabs.cut(40_000 + index % 7)).collect();
        assert_eq!(pieces.len(), MOST_SLABS * 13);
        for piece in &pieces {
            // SAFETY: the piece is this test's.
            let bytes = unsafe { &mut *piece.all.as_ptr() };
            assert!(bytes[0] == 0 && bytes[bytes.len() - 1] == 0);
            bytes.fill(1);
        }
        drop(pieces);
        assert!(slabs.cut(SLAB_BYTES).is_some() && slabs.cut(SLAB_BYTES + 1).is_none());
    }
}
