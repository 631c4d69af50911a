//! Holds the queue still, so that a test sees what happens before launches have run.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use himada_core::Config;
use himada_kernels::Error;
use himada_kernels::queue::{self, Storage, launch};

pub const LARGE: usize = 1 << 20;

/// One thread at a time has the queue, so tests take turns.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    Config { threads: 3, ..Config::default() }.install().unwrap();
    turn
}

pub fn filled(len: usize, value: u8) -> Storage {
    let mut storage = Storage::new(len);
    storage.write().unwrap().fill(value);
    storage
}

/// Launches the addition of one to each byte.
pub fn incremented(input: &Storage) -> Storage {
    let mut out = Storage::new(input.len());
    launch(&[input], &mut [&mut out], |inputs, outputs| {
        outputs[0].iter_mut().zip(inputs[0]).for_each(|(out, input)| *out = input.wrapping_add(1));
        Ok(())
    })
    .unwrap();
    out
}

/// Queues a launch that ends when the result is dropped. If it were run at its call, it would fail.
pub fn close_gate() -> Sender<()> {
    let (opener, gate) = channel();
    drop(incremented(&filled(LARGE, 0)));
    launch(&[], &mut [&mut Storage::new(LARGE)], move |_, _| match gate.recv_timeout(Duration::from_secs(20)) {
        Err(std::sync::mpsc::RecvTimeoutError::Timeout) => Err(Error::Invalid("the gate was never opened".into())),
        _ => Ok(()),
    })
    .unwrap();
    assert!(queue::is_in_use());
    opener
}
