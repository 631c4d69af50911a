//! The tuning profile on disk: which candidate won for each class of calls.
//!
//! A profile holds names only. Whoever follows one looks the name up among the candidates that can
//! run here, so no file can select code that does not fit the call or the CPU.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize};

use crate::{HardwareDNA, config};

/// Raise it whenever an older Himada would misread the file.
const FORMAT: u64 = 1;

/// The name of the chosen candidate, by class.
pub type Choices = BTreeMap<String, String>;

/// Why a profile was not read or written. Kernels then run with their defaults.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say what the fields are")]
pub enum StoreError {
    #[error("there is no cache folder for the tuning profile; set HIMADA_CACHE_DIR")]
    NoFolder,
    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{path} is not a tuning profile: {cause}")]
    Corrupt { path: PathBuf, cause: String },
    #[error("{path} has format {format}, and this Himada reads format {FORMAT}")]
    Format { path: PathBuf, format: u64 },
    #[error("{path} was tuned for {owner}")]
    Foreign { path: PathBuf, owner: String },
}

/// What a profile's timings are valid for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Key {
    himada: String,
    cpu: String,
    isa: String,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u64,
    #[serde(flatten)]
    key: Key,
    choices: Choices,
}

/// The file that holds the choices for this CPU, tier and version of Himada.
#[derive(Clone, Debug)]
pub struct TuningStore {
    path: PathBuf,
    key: Key,
}

impl TuningStore {
    /// The profile in `HIMADA_CACHE_DIR`, or else in `himada` in the platform's cache folder.
    pub fn locate() -> Result<Self, StoreError> {
        let moved = std::env::var_os("HIMADA_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let native = || Some(etcetera::base_strategy::choose_native_strategy().ok()?.cache_dir().join("himada"));
        moved.or_else(native).map(Self::in_folder).ok_or(StoreError::NoFolder)
    }

    /// The profile in `folder`. Each key has a file of its own, so that machines can share a folder.
    pub fn in_folder(folder: impl AsRef<Path>) -> Self {
        let machine = HardwareDNA::get();
        let (l1, l2) = (machine.caches.l1d_or_typical() >> 10, machine.caches.l2_or_typical() >> 10);
        let cpu = format!("{}, L1 {l1}K, L2 {l2}K", machine.model.as_deref().unwrap_or(std::env::consts::ARCH));
        let key = Key { himada: env!("CARGO_PKG_VERSION").into(), cpu, isa: config().isa.name().into() };
        let words: Vec<_> = key.cpu.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty()).collect();
        let name = format!("tuning-{}-{}-{}.json", key.himada, words.join("-").to_lowercase(), key.isa);
        Self { path: folder.as_ref().join(name), key }
    }

    /// Where the file is, or would be.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The stored choices, of which there are none if there is no file.
    pub fn load(&self) -> Result<Choices, StoreError> {
        #[derive(Deserialize)]
        struct Header {
            format: u64,
        }

        let bytes = match fs::read(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Choices::new()),
            outcome => outcome.map_err(|cause| self.io_error(cause))?,
        };
        let path = || self.path.clone();
        let corrupt = |cause: serde_json::Error| StoreError::Corrupt { path: path(), cause: cause.to_string() };
        let Header { format } = serde_json::from_slice(&bytes).map_err(corrupt)?;
        if format != FORMAT {
            return Err(StoreError::Format { path: path(), format });
        }
        let Contents { key, choices, .. } = serde_json::from_slice(&bytes).map_err(corrupt)?;
        if key != self.key {
            let owner = format!("Himada {} on {} with {}", key.himada, key.cpu, key.isa);
            return Err(StoreError::Foreign { path: path(), owner });
        }
        Ok(choices)
    }

    /// Lets `change` edit the stored choices. Writers take turns, and a reader sees the old file or the new one.
    /// A corrupt or foreign file is replaced. One of a newer format is left alone.
    pub fn update(&self, change: impl FnOnce(&mut Choices)) -> Result<(), StoreError> {
        let _turn = self.lock().map_err(|cause| self.io_error(cause))?;
        let mut choices = match self.load() {
            Err(error @ StoreError::Format { format, .. }) if format > FORMAT => return Err(error),
            Err(error @ StoreError::Io { .. }) => return Err(error),
            outcome => outcome.unwrap_or_default(),
        };
        change(&mut choices);
        self.replace(&Contents { format: FORMAT, key: self.key.clone(), choices }).map_err(|cause| self.io_error(cause))
    }

    /// Deletes the file, and says whether there was one.
    pub fn remove(&self) -> Result<bool, StoreError> {
        match fs::remove_file(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            outcome => outcome.map(|()| true).map_err(|cause| self.io_error(cause)),
        }
    }

    /// The system releases the lock when its holder ends, however it does.
    fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(self.path.parent().expect("the file is in a folder"))?;
        let lock = File::create(self.path.with_extension("lock"))?;
        lock.lock()?;
        Ok(lock)
    }

    fn replace(&self, contents: &Contents) -> io::Result<()> {
        let draft = self.path.with_extension("draft");
        let mut file = File::create(&draft)?;
        writeln!(file, "{}", serde_json::to_string_pretty(contents)?)?;
        file.sync_all()?;
        fs::rename(draft, &self.path)
    }

    fn io_error(&self, cause: io::Error) -> StoreError {
        StoreError::Io { path: self.path.clone(), cause }
    }
}
