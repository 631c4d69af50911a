//! A failure ends all queueing, so this test has a process to itself.

#[path = "common/gate.rs"]
mod gate;

use gate::{LARGE, close_gate, filled, incremented, turn};
use himada_kernels::queue::{self, Storage, launch};

#[test]
fn a_failure_reaches_what_was_computed_from_it_and_nothing_else() {
    let _turn = turn();
    let (gate, mut failed) = (close_gate(), Storage::new(LARGE));
    launch(&[], &mut [&mut failed], |_, _| panic!("no luck")).unwrap();
    let dependent = incremented(&failed);
    // The next result takes over the failed one's buffer.
    drop(failed);
    let innocent = incremented(&filled(LARGE, 1));
    drop(gate);

    assert!(dependent.read().unwrap_err().to_string().contains("no luck"));
    assert_eq!(innocent.read().unwrap()[0], 2);
    assert!(queue::sync().is_err());
    assert_eq!((incremented(&innocent).read().unwrap()[0], queue::sync()), (3, Ok(())));
}
