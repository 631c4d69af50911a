//! Burn's quantization schemes as Himada's formats.

use std::fmt::Debug;

use burn_backend::quantization::{QuantScheme, QuantStore, QuantValue};
use himada_tensor::quant::{Format, Width};
use himada_tensor::{Error, Result};

use crate::version;

pub(crate) fn unsupported<T>(part: &dyn Debug) -> Result<T> {
    Err(Error::Invalid(format!("{part:?} quantization is not supported")))
}

/// The format that holds `scheme`, if there is one.
pub(crate) fn quant_format(scheme: &QuantScheme) -> Result<Format> {
    let width = match scheme.value {
        QuantValue::Q8F | QuantValue::Q8S => Width::Eight,
        QuantValue::Q4F | QuantValue::Q4S => Width::Four,
        QuantValue::Q2F | QuantValue::Q2S => Width::Two,
        QuantValue::E5M2 | QuantValue::E4M3 | QuantValue::E2M1 => return unsupported(&scheme.value),
    };
    match scheme.store {
        QuantStore::Native | QuantStore::PackedU32(0) => {
            Ok(Format { width, symmetric: scheme.value.is_symmetric(), block_len: version::block_len(scheme)? })
        }
        store => unsupported(&store),
    }
}

/// The longest block that divides `len` and that a scheme can name.
pub(crate) fn nameable_block(len: usize) -> u8 {
    (1..=u8::MAX).rfind(|&size| len.is_multiple_of(size.into())).unwrap_or(1)
}
