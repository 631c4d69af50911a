//! Himada behind burn-remote's server.

use std::net::TcpStream;
use std::time::Duration;

use burn_remote::{RemoteBackend, RemoteDevice};

use super::*;

const PORT: u16 = 7100;

#[test]
#[ignore = "Burn's server listens on every interface: run this under ecosystem/loopback-only"]
fn a_client_trains_on_a_himada_server_as_ndarray_does() {
    std::thread::spawn(|| burn_remote::server::start_websocket::<HimadaBackend>(Default::default(), PORT));
    let is_up = |_| {
        std::thread::sleep(Duration::from_millis(100));
        TcpStream::connect(("127.0.0.1", PORT)).is_ok()
    };
    assert!((0..600).any(is_up), "the server did not start");

    let device = RemoteDevice::new(&format!("ws://127.0.0.1:{PORT}"));
    let remote = trained(Model::<Autodiff<RemoteBackend>>::on(&device, &device));
    assert_close(remote, trained(Model::<Autodiff<NdArray>>::new()));
}
