//! The `himada` command, as a user runs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use himada_core::{HardwareDNA, TuningStore};
use serde_json::Value;

fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cli").join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn himada(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_himada"));
    command.args(arguments).env("HIMADA_CACHE_DIR", folder);
    command
}

fn printed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn probe_describes_this_machine_and_measures_only_on_request() {
    let folder = folder("probe");
    let json = |arguments| -> Value {
        serde_json::from_str(&printed(himada(&folder, arguments).env("HIMADA_THREADS", "3"))).unwrap()
    };
    let probe = json(&["probe", "--json"]);
    assert_eq!(probe["hardware"]["caches"], serde_json::to_value(HardwareDNA::get().caches).unwrap());
    assert_eq!((&probe["config"]["threads"], &probe["peak"]), (&3.into(), &Value::Null));
    assert_eq!(probe["capabilities"]["widened"], serde_json::json!(["f16", "bf16"]));
    let peak = &json(&["probe", "--json", "--measure"])["peak"];
    assert!(["flops", "bytes_per_second", "latency_seconds"].iter().all(|field| peak[field].as_f64() > Some(0.0)));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn probe_reports_a_bad_profile_and_reset_deletes_it() {
    let folder = folder("reset");
    let store = TuningStore::in_folder(&folder);
    fs::write(store.path(), "{").unwrap();
    assert!(printed(&mut himada(&folder, &["probe"])).contains("is not a tuning profile"));
    assert!(printed(&mut himada(&folder, &["tune", "--reset"])).starts_with("Deleted"));
    assert!(printed(&mut himada(&folder, &["tune", "--reset"])).starts_with("There is no"));
}

#[test]
fn a_bad_setting_or_folder_is_an_error_before_any_tuning() {
    let folder = folder("errors");
    assert!(refusal(himada(&folder, &["probe"]).env("HIMADA_ISA", "sse")).contains("HIMADA_ISA=\"sse\" is not valid"));
    fs::write(folder.join("file"), "").unwrap();
    assert!(refusal(&mut himada(&folder.join("file"), &["tune"])).contains("cannot use"));
}
