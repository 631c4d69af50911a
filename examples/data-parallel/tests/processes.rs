//! The example, as separate processes on loopback. Each test has ports of its own.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

/// Far longer than any process should take, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(300);

/// A process of the example, which ends with the test.
struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Process {
    fn start(arguments: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_himada-data-parallel"));
        command.args(arguments.split(' ')).env("RUST_BACKTRACE", "0").stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// The rest of the next line that starts with `prefix`.
    fn line_after(&mut self, prefix: &str) -> String {
        let found = (&mut self.output).lines().find_map(|line| Some(line.unwrap().strip_prefix(prefix)?.to_owned()));
        found.unwrap_or_else(|| panic!("no {prefix:?} was printed: {:?}", self.end()))
    }

    /// Waits for the process. The error is what it printed as such.
    fn end(&mut self) -> Result<(), String> {
        let start = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            assert!(start.elapsed() < PATIENCE, "the process hangs");
            std::thread::sleep(Duration::from_millis(50));
        }
        let mut errors = String::new();
        self.child.stderr.as_mut().unwrap().read_to_string(&mut errors).unwrap();
        if self.child.wait().unwrap().success() { Ok(()) } else { Err(errors) }
    }

    fn test_loss(mut self) -> f32 {
        let loss = self.line_after("Test loss: ").parse().unwrap();
        self.end().unwrap();
        loss
    }
}

/// Two processes, on `port` and the one after it.
fn start_pair(port: u16, options: &str) -> [Process; 2] {
    [0, 1]
        .map(|rank| Process::start(&format!("--peers 127.0.0.1:{port},127.0.0.1:{} --rank {rank} {options}", port + 1)))
}

#[test]
#[ignore = "Burn's servers listen on every interface: run this under ecosystem/loopback-only"]
fn two_processes_train_as_one_does_on_the_joined_batch() {
    let losses = start_pair(7010, "--steps 30").map(Process::test_loss);
    let [untrained, alone] = ["--steps 0", "--steps 30"].map(|run| Process::start(run).test_loss());
    assert_eq!(losses[0], losses[1]);
    assert!((losses[0] - alone).abs() < 1e-4 * alone, "{losses:?} together, and {alone} alone");
    assert!(alone < untrained / 4.0, "from {untrained} to {alone}");
}

#[test]
#[ignore = "Burn's servers listen on every interface: run this under ecosystem/loopback-only"]
fn a_process_stops_with_an_error_when_its_peer_dies() {
    let [mut survivor, peer] = start_pair(7020, "--steps 1000000");
    survivor.line_after("Step 10:");
    drop(peer);
    let error = survivor.end().unwrap_err();
    assert!(error.contains("Error: averaging failed"), "{error}");
}

#[test]
#[ignore = "Burn's servers listen on every interface: run this under ecosystem/loopback-only"]
fn a_process_stops_with_an_error_when_its_peer_never_comes() {
    let error = Process::start("--peers 127.0.0.1:7030,127.0.0.1:7031 --timeout 1").end().unwrap_err();
    assert!(error.contains("Error: joining failed") && error.contains("no answer in 1s"), "{error}");
}

#[test]
fn shares_that_do_not_make_up_the_batch_are_refused() {
    for (options, cause) in
        [("--rank 1", "--rank must"), ("--peers 127.0.0.1:7040,127.0.0.1:7041 --batch 7", "--batch must")]
    {
        let error = Process::start(options).end().unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
