//! The bytes behind a tensor, which know the last queued launches that use them.
//!
//! Every way to the bytes waits for those launches. Dropping does not: a pooled buffer takes its ticket to the
//! pool, which until then lends it only to later launches, and adopted bytes are kept here.

use std::ops::DerefMut;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::batch::{Region, Start};
use super::failure;
use super::line::{self, Ticket};
use crate::memory::Buffer;
use crate::{Error, Result};

/// A drop that would keep more adopted bytes than this for the queue waits for it instead.
const MOST_RETIRED: usize = 64 << 20;

/// Bytes that someone else allocated.
type Foreign = Box<dyn DerefMut<Target = [u8]> + Send + Sync>;

static RETIRED: Mutex<Vec<(Ticket, Foreign)>> = Mutex::new(Vec::new());

enum Place {
    /// None yet: the first writer decides which buffers will do.
    Reserved,
    /// Room for one element of any type: constants and losses need no allocation.
    Inline(u64),
    Pooled(Buffer),
    Adopted(Foreign),
}

/// Bytes for [launches](super::launch) to read and write. Unless they were adopted, they are aligned for any element.
pub struct Storage {
    place: Place,
    len: usize,
    is_pooled: bool,
    written: Ticket,
    /// The last launch that reads or writes them.
    used: AtomicU64,
}

impl Storage {
    /// `len` bytes, which have arbitrary values when they are first written.
    #[inline]
    pub fn new(len: usize) -> Self {
        let is_pooled = len > size_of::<u64>();
        Self {
            place: if is_pooled { Place::Reserved } else { Place::Inline(0) },
            len,
            is_pooled,
            written: 0,
            used: AtomicU64::new(0),
        }
    }

    /// Keeps `bytes` without a copy.
    pub fn adopt(bytes: Box<dyn DerefMut<Target = [u8]> + Send + Sync>) -> Self {
        Self { len: bytes.len(), place: Place::Adopted(bytes), is_pooled: false, written: 0, used: AtomicU64::new(0) }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the bytes were the pool's from the start, and so aligned to a cache line. It never changes.
    #[inline]
    pub fn is_pooled(&self) -> bool {
        self.is_pooled
    }

    #[inline]
    pub(super) fn written(&self) -> Ticket {
        self.written
    }

    #[inline]
    pub(super) fn is_inline(&self) -> bool {
        matches!(self.place, Place::Inline(_))
    }

    /// The bytes, once they have been written.
    #[inline(always)]
    pub fn read(&self) -> Result<&[u8]> {
        self.wait(self.written)?;
        Ok(match &self.place {
            Place::Reserved => return Err(unfilled()),
            Place::Inline(word) => &bytemuck::bytes_of(word)[..self.len],
            Place::Pooled(buffer) => buffer,
            Place::Adopted(bytes) => bytes,
        })
    }

    /// The bytes, to change, once no queued launch needs them.
    #[inline(always)]
    pub fn write(&mut self) -> Result<&mut [u8]> {
        self.wait(self.used.load(Relaxed))?;
        if matches!(self.place, Place::Reserved) {
            self.take_buffer()?;
        }
        Ok(match &mut self.place {
            Place::Reserved => unreachable!("the storage has just been given a place"),
            Place::Inline(word) => &mut bytemuck::bytes_of_mut(word)[..self.len],
            Place::Pooled(buffer) => buffer,
            Place::Adopted(bytes) => bytes,
        })
    }

    fn take_buffer(&mut self) -> Result<()> {
        Buffer::new(self.len).map(|buffer| self.place = Place::Pooled(buffer))
    }

    /// Waits for the launch with this ticket, if there has been one, and gives the error of the last to write.
    #[inline(always)]
    fn wait(&self, ticket: Ticket) -> Result<()> {
        fn wait_and_check(ticket: Ticket, written: Ticket) -> Result<()> {
            line::wait(ticket);
            failure::check(written..written + 1)
        }

        if ticket == 0 { Ok(()) } else { wait_and_check(ticket, self.written) }
    }

    #[inline]
    pub(super) fn check_filled(&self) -> Result<()> {
        if matches!(self.place, Place::Reserved) { Err(unfilled()) } else { Ok(()) }
    }

    /// Gives the bytes an address that a queued launch can write, without waiting for any.
    ///
    /// # Safety
    /// They must be [lent](Self::lend_mut) next, or else [given up](Self::retire).
    #[inline]
    pub(super) unsafe fn move_to_pool(&mut self) -> Result<()> {
        match self.place {
            Place::Pooled(_) => {}
            Place::Reserved => {
                // SAFETY: until its ticket is done, the buffer is touched only by later launches.
                let (buffer, ticket) = unsafe { Buffer::after_queue(self.len) }?;
                (self.place, self.used) = (Place::Pooled(buffer), ticket.into());
            }
            Place::Inline(_) | Place::Adopted(_) => {
                let mut buffer = Buffer::new(self.len)?;
                buffer.copy_from_slice(self.read()?);
                self.retire();
                self.place = Place::Pooled(buffer);
            }
        }
        Ok(())
    }

    /// The bytes for the launch with this ticket, the queue's last, to read.
    #[inline]
    pub(super) fn lend(&self, ticket: Ticket) -> Region {
        self.used.store(ticket, Relaxed);
        let (start, len) = match &self.place {
            Place::Reserved => unreachable!("an input has been checked"),
            Place::Inline(word) => (Start::Word(*word), self.len),
            Place::Pooled(buffer) => (Start::Address(buffer.address()), self.len),
            Place::Adopted(bytes) => {
                let bytes: &[u8] = bytes;
                (Start::Address(NonNull::from(bytes).cast()), bytes.len())
            }
        };
        Region { start, len, written: self.written }
    }

    /// The same, to write. They must have been [moved to the pool](Self::move_to_pool).
    #[inline]
    pub(super) fn lend_mut(&mut self, ticket: Ticket) -> Region {
        let region = self.lend(ticket);
        self.written = ticket;
        region
    }

    /// Lets go of the bytes, as soon as the queue has.
    #[inline]
    pub(super) fn retire(&mut self) {
        let used = *self.used.get_mut();
        match std::mem::replace(&mut self.place, Place::Reserved) {
            Place::Pooled(buffer) => buffer.release_after(used),
            Place::Adopted(bytes) if !line::is_done(used) => RETIRED.lock().push((used, bytes)),
            _ => {}
        }
    }
}

impl Drop for Storage {
    #[inline]
    fn drop(&mut self) {
        let (used, is_adopted) = (*self.used.get_mut(), matches!(self.place, Place::Adopted(_)));
        self.retire();
        if is_adopted && used > 0 && release_retired() {
            line::wait(used);
        }
    }
}

/// Drops the adopted bytes that the queue is done with, and returns whether the rest are too many to keep.
pub(super) fn release_retired() -> bool {
    let mut retired = RETIRED.lock();
    let done: Vec<_> = retired.extract_if(.., |(ticket, _)| line::is_done(*ticket)).collect();
    let kept: usize = retired.iter().map(|(_, bytes)| bytes.len()).sum();
    // Their owners' code runs outside the lock.
    drop((retired, done));
    kept > MOST_RETIRED
}

#[cold]
fn unfilled() -> Error {
    Error::Invalid("a storage was read before it was written".into())
}
