//! The errors of queued kernels, kept for whoever reads their results.
//!
//! Only a lack of memory or a panic gets here. After the first, nothing more is queued, so the list stays short.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::line::Ticket;
use crate::{Error, Result};

/// Set before the failed kernel counts as done, which is what makes it visible.
static ANY: AtomicBool = AtomicBool::new(false);
static FAILURES: Mutex<BTreeMap<Ticket, Error>> = Mutex::new(BTreeMap::new());

#[inline]
pub(super) fn any() -> bool {
    ANY.load(Relaxed)
}

pub(super) fn record(ticket: Ticket, error: Error) {
    FAILURES.lock().insert(ticket, error);
    ANY.store(true, Relaxed);
}

/// The first failure among `tickets`, which are done.
#[inline]
pub(super) fn check(tickets: Range<Ticket>) -> Result<()> {
    #[cold]
    fn find(tickets: Range<Ticket>) -> Result<()> {
        FAILURES.lock().range(tickets).next().map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    if any() { find(tickets) } else { Ok(()) }
}
