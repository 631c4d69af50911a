//! Ports the benchmark's models to Burn 0.22 as its users port theirs: by deleting the backend type parameter.
//!
//! No alias or macro can take a parameter off a type that derives `Module`, so this edits the text.

use std::path::Path;
use std::{env, fs, io};

const MODULES: [&str; 4] = ["layers.rs", "network.rs", "serve.rs", "step.rs"];

/// In the order in which they are applied.
const EDITS: [(&str, &str); 10] = [
    ("use burn::prelude::Backend;", ""),
    ("<B: Backend, ", "<"),
    ("<B: Backend>", ""),
    ("Autodiff<B>", "B"),
    ("use<B>", "use<>"),
    ("::<B>", ""),
    ("<B>", ""),
    ("<B, ", "<"),
    ("B::Device", "Device"),
    // `include!` takes no inner doc comments.
    ("//!", "//"),
];

fn main() -> io::Result<()> {
    let (package, output) = (Path::new(env!("CARGO_MANIFEST_DIR")), env::var_os("OUT_DIR").expect("Cargo sets it"));
    // Flex's package shares this script from another folder.
    let sources = package.ancestors().map(|folder| folder.join("xtask/bench/worker/src")).find(|path| path.is_dir());
    let sources = sources.expect("the package is in Himada's repository");
    for module in MODULES {
        println!("cargo::rerun-if-changed={}", sources.join(module).display());
        let source = fs::read_to_string(sources.join(module))?;
        let ported = EDITS.iter().fold(source, |text, (old, new)| text.replace(old, new));
        fs::write(Path::new(&output).join(module), ported)?;
    }
    Ok(())
}
