//! Launches that are handed over together, and running them.
//!
//! A batch is a few long runs of memory and counts no references, so that little of it has to change cores.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use smallbox::SmallBox;
use smallvec::SmallVec;

use super::failure;
use super::line::Ticket;
use crate::{Error, Result};

/// A batch is handed over once it has this many launches, or once they touch this many bytes: some 20 µs of work,
/// beside which the hand-over is small.
const FULL_LAUNCHES: usize = 32;
const FULL_BYTES: usize = 1 << 20;

/// A kernel. One for a single elementwise op needs no allocation.
pub(super) type Kernel = SmallBox<dyn Fn(&[&[u8]], &mut [&mut [u8]]) -> Result<()> + Send, [u64; 7]>;

/// The bytes of one storage.
pub(super) struct Region {
    pub start: Start,
    pub len: usize,
    /// The launch that last wrote them.
    pub written: Ticket,
}

pub(super) enum Start {
    /// Their storage keeps them valid, and apart from every other use, until the launch is done.
    Address(NonNull<u8>),
    /// A copy of a short input.
    Word(u64),
}

// SAFETY: an address is a loan of plain bytes to whichever thread runs the launch.
unsafe impl Send for Start {}

struct Launch {
    kernel: Kernel,
    inputs: u32,
    outputs: u32,
}

#[derive(Default)]
pub(super) struct Batch {
    launches: Vec<Launch>,
    /// The inputs and then the outputs of each launch.
    regions: Vec<Region>,
    bytes: usize,
    /// The ticket of the last launch.
    pub last: Ticket,
}

impl Batch {
    pub const fn new() -> Self {
        Self { launches: Vec::new(), regions: Vec::new(), bytes: 0, last: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.launches.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.launches.len() >= FULL_LAUNCHES || self.bytes >= FULL_BYTES
    }

    /// Adds the launch with the next ticket.
    #[inline]
    pub fn push(
        &mut self,
        inputs: impl ExactSizeIterator<Item = Region>,
        outputs: impl ExactSizeIterator<Item = Region>,
        kernel: Kernel,
        bytes: usize,
    ) {
        let launch = Launch { kernel, inputs: inputs.len() as u32, outputs: outputs.len() as u32 };
        self.regions.extend(inputs);
        self.regions.extend(outputs);
        self.launches.push(launch);
        (self.bytes, self.last) = (self.bytes.saturating_add(bytes), self.last + 1);
    }

    pub fn clear(&mut self) {
        self.launches.clear();
        self.regions.clear();
        self.bytes = 0;
    }

    /// # Safety
    /// Every earlier batch must be done, and this one must not have run.
    pub unsafe fn run(&self) {
        let mut regions = &self.regions[..];
        for (launch, ticket) in self.launches.iter().zip(self.last + 1 - self.launches.len() as u64..) {
            let own = regions.split_off(..(launch.inputs + launch.outputs) as usize).expect("each launch has regions");
            let outcome = own.iter().try_for_each(|region| failure::check(region.written..region.written + 1));
            // SAFETY: it is this launch's turn.
            if let Err(error) = outcome.and_then(|()| unsafe { launch.run(own) }) {
                failure::record(ticket, error);
            }
        }
    }
}

impl Launch {
    /// # Safety
    /// It must be the launch's turn.
    unsafe fn run(&self, regions: &[Region]) -> Result<()> {
        let (mut inputs, mut outputs) = (SmallVec::<[&[u8]; 8]>::new(), SmallVec::<[&mut [u8]; 4]>::new());
        for (index, Region { start, len, .. }) in regions.iter().enumerate() {
            match start {
                Start::Word(word) => inputs.push(&bytemuck::bytes_of(word)[..*len]),
                // SAFETY: earlier launches are done and later ones have not begun. Anything else that would
                // write these bytes, or read those of an output, waits for this launch.
                Start::Address(start) => unsafe {
                    if index < self.inputs as usize {
                        inputs.push(std::slice::from_raw_parts(start.as_ptr(), *len));
                    } else {
                        outputs.push(std::slice::from_raw_parts_mut(start.as_ptr(), *len));
                    }
                },
            }
        }
        catch_unwind(AssertUnwindSafe(|| (self.kernel)(&inputs, &mut outputs))).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Error::Invalid(format!("the op that computes this tensor panicked: {}", message.unwrap_or_default())))
        })
    }
}
