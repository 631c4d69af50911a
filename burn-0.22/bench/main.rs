//! The benchmark worker for `Device::flex()` on Burn 0.22: Himada's with the patch, and Flex's without it.

mod version;

/// The modules that `build.rs` has ported.
macro_rules! ported {
    ($($module:ident),*) => {$(
        mod $module {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($module), ".rs"));
        }
    )*};
}

ported!(layers, network, serve, step);

fn main() -> anyhow::Result<()> {
    let (worker, device) = (env!("CARGO_CRATE_NAME"), format!("{:?}", version::inference_device()));
    anyhow::ensure!(worker.contains("himada") == device.contains("Himada"), "{worker} would run on {device}");
    serve::main()
}
