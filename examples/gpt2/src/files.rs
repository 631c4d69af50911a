//! A model's files: finding them in a folder or on Hugging Face, and reading them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use burn::tensor::{DType, TensorData};
use etcetera::BaseStrategy;
use indicatif::{ProgressBar, ProgressStyle};
use safetensors::{Dtype, SafeTensors};
use ureq::tls::{RootCerts, TlsConfig};

use crate::Config;

/// The path of `file` in `model`, which is a folder or else a name on Hugging Face. It is downloaded once.
pub fn locate(model: &str, file: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        let path = Path::new(model).join(file);
        ensure!(path.is_file(), "{} is missing", path.display());
        return Ok(path);
    }
    let is_word = |word: &str| {
        word.starts_with(char::is_alphanumeric) && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    ensure!(model.splitn(2, '/').all(is_word), "{model:?} is neither a folder nor a name on Hugging Face");
    let folder = etcetera::choose_base_strategy()?.cache_dir().join("himada-gpt2").join(model);
    let path = folder.join(file);
    if !path.is_file() {
        let url = format!("https://huggingface.co/{model}/resolve/main/{file}");
        download(&url, &folder, &path)
            .with_context(|| format!("{model} is not a folder, and {url} could not be fetched"))?;
    }
    Ok(path)
}

/// The file appears at `path` only once it is whole.
fn download(url: &str, folder: &Path, path: &Path) -> Result<()> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    #[expect(deprecated, reason = "the provider that replaces it takes minutes to compile")]
    let tls = tls.unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let body = ureq::Agent::config_builder().tls_config(tls.build()).build().new_agent().get(url).call()?.into_body();
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")?;
    let progress = ProgressBar::new(body.content_length().unwrap_or(0)).with_style(style).with_message(url.to_owned());
    fs::create_dir_all(folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    std::io::copy(&mut progress.wrap_read(body.into_reader()), &mut partial)?;
    partial.persist(path)?;
    Ok(())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a `config.json`.
pub fn read_config(path: &Path) -> Result<Config> {
    serde_json::from_slice(&read(path)?)
        .with_context(|| format!("{} is cut off, or does not describe a GPT-2", path.display()))
}

/// Hands the tensors of the safetensors file at `path` to `build`.
pub fn read_checkpoint<R>(path: &Path, build: impl FnOnce(&SafeTensors) -> Result<R>) -> Result<R> {
    let bytes = read(path)?;
    let tensors = SafeTensors::deserialize(&bytes)
        .with_context(|| format!("{} is cut off, or is not a safetensors file", path.display()))?;
    build(&tensors).with_context(|| format!("cannot load {}", path.display()))
}

/// The weight `name`, which must have `shape`. Some checkpoints put `transformer.` before every name.
pub fn safetensor(tensors: &SafeTensors, name: &str, shape: &[usize]) -> Result<TensorData> {
    let tensor = tensors.tensor(&format!("transformer.{name}")).or_else(|_| tensors.tensor(name))?;
    ensure!(tensor.shape() == shape, "{name} has shape {:?}, and the configuration says {shape:?}", tensor.shape());
    let dtype = match tensor.dtype() {
        Dtype::F32 => DType::F32,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        other => bail!("{name} holds {other} values, not F32, F16 or BF16"),
    };
    Ok(TensorData::from_bytes_vec(tensor.data().to_vec(), shape.to_vec(), dtype))
}

#[cfg(test)]
mod tests {
    use safetensors::tensor::TensorView;

    use super::*;

    #[test]
    fn a_missing_cut_off_or_misshapen_file_is_named() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (model, path) = (folder.path().to_str().unwrap(), folder.path().join("model.safetensors"));
        let load = |shape: &[usize]| {
            let outcome = locate(model, "model.safetensors")
                .and_then(|path| read_checkpoint(&path, |tensors| safetensor(tensors, "w", shape)));
            outcome.map_err(|error| format!("{error:#}"))
        };
        assert!(load(&[1]).unwrap_err().ends_with("model.safetensors is missing"));

        let bytes = safetensors::serialize([("w", TensorView::new(Dtype::F32, vec![1], &2f32.to_le_bytes())?)], None)?;
        fs::write(&path, &bytes[..bytes.len() - 1])?;
        assert!(load(&[1]).unwrap_err().contains("model.safetensors is cut off"));

        fs::write(&path, &bytes)?;
        assert!(load(&[3]).unwrap_err().ends_with("w has shape [1], and the configuration says [3]"));
        assert_eq!(load(&[1]).unwrap().iter::<f32>().collect::<Vec<_>>(), [2.0]);
        Ok(())
    }

    #[test]
    fn a_path_that_does_not_exist_is_not_taken_for_a_name() {
        assert!(locate("../no/such", "config.json").unwrap_err().to_string().contains("neither a folder nor a name"));
    }
}
