//! IDX files of bytes, plain or gzipped: a type, a rank, big-endian sizes, and then the values.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const UNSIGNED_BYTES: u8 = 0x08;

/// The sizes and the values of the array of rank `RANK` in the file `name` or `name.gz` of `folder`.
pub fn read<const RANK: usize>(folder: &Path, name: &str) -> Result<([usize; RANK], Vec<u8>)> {
    let path = find(folder, name)?;
    contents(&path).and_then(parse).with_context(|| format!("cannot read {}", path.display()))
}

fn find(folder: &Path, name: &str) -> Result<PathBuf> {
    let found =
        [name.into(), format!("{name}.gz")].map(|name| folder.join(name)).into_iter().find(|path| path.is_file());
    found.with_context(|| format!("there is no {name} or {name}.gz in {}", folder.display()))
}

/// The content decides and not the name, as browsers unpack a download and keep its `.gz`.
fn contents(path: &Path) -> Result<Vec<u8>> {
    let stored = std::fs::read(path)?;
    if !stored.starts_with(&GZIP_MAGIC) {
        return Ok(stored);
    }
    let mut unpacked = Vec::new();
    MultiGzDecoder::new(&stored[..]).read_to_end(&mut unpacked).context("the gzip data is cut off or damaged")?;
    Ok(unpacked)
}

fn parse<const RANK: usize>(bytes: Vec<u8>) -> Result<([usize; RANK], Vec<u8>)> {
    let (header, values) = bytes.split_at_checked(4 * (1 + RANK)).context("it is cut off within its header")?;
    let (words, _) = header.as_chunks::<4>();
    let [0, 0, UNSIGNED_BYTES, rank] = words[0] else { bail!("it is not an IDX file of bytes") };
    ensure!(usize::from(rank) == RANK, "its array has rank {rank}, not {RANK}");
    let sizes: [usize; RANK] = std::array::from_fn(|axis| u32::from_be_bytes(words[1 + axis]) as usize);
    let len = sizes.iter().fold(1usize, |len, &size| len.saturating_mul(size));
    ensure!(values.len() >= len, "it is cut off after {} of its {len} values", values.len());
    ensure!(values.len() == len, "it has {} values, and its header says {len}", values.len());
    Ok((sizes, values.to_vec()))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::write::GzEncoder;

    use super::*;

    const FILE: [u8; 18] = [0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 3, 1, 2, 3, 4, 5, 255];

    fn gzipped(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    /// Reads the array `a` from a folder that has `bytes` in the file `name`.
    fn read_from(name: &str, bytes: &[u8]) -> Result<([usize; 2], Vec<u8>), String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), bytes).unwrap();
        read(folder.path(), "a").map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn plain_and_gzipped_files_are_read_under_either_name() {
        for (name, bytes) in [("a", FILE.into()), ("a.gz", gzipped(&FILE)), ("a.gz", FILE.into())] {
            assert_eq!(read_from(name, &bytes), Ok(([2, 3], vec![1, 2, 3, 4, 5, 255])));
        }
    }

    #[test]
    fn a_file_that_is_cut_off_anywhere_is_refused() {
        for whole in [FILE.into(), gzipped(&FILE)] {
            for len in 0..whole.len() {
                let error = read_from("a", &whole[..len]).unwrap_err();
                assert!(error.contains("cut off"), "at {len}: {error}");
            }
        }
    }

    #[test]
    fn other_faults_are_named() {
        let faults: [(_, &[u8], _); 4] = [
            ("b", &FILE, "there is no a or a.gz in"),
            ("a", b"<html>Not found</html>", "not an IDX file"),
            ("a", &[0, 0, 8, 1, 0, 0, 0, 4, 1, 2, 3, 4], "rank 1, not 2"),
            ("a", &[FILE, FILE].concat(), "24 values, and its header says 6"),
        ];
        for (name, bytes, cause) in faults {
            let error = read_from(name, bytes).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
