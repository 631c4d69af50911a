//! The functions of Flex that other crates of Burn call by name.

use burn_backend::{DType, TensorMetadata};

impl crate::HimadaTensor {
    /// The element type, for burn-signal, which asks without [`TensorMetadata`] in scope.
    pub fn dtype(&self) -> DType {
        TensorMetadata::dtype(self)
    }
}

/// For burn-signal, which picks a function by dtype. Himada's tensors know theirs, so one serves all.
pub mod fft {
    use crate::HimadaTensor as T;
    use crate::forward::forward;

    /// The real and imaginary parts of the spectrum along `dim` of `signal`, cut or padded to `len`.
    pub fn rfft(signal: T, dim: usize, len: Option<usize>) -> (T, T) {
        forward!(fn rfft(signal: T, dim: usize, len: Option<usize>) -> (T, T) = signal.rfft(dim, len););
        rfft(signal, dim, len)
    }

    /// The reverse of [`rfft`].
    pub fn irfft(real: T, imaginary: T, dim: usize, len: Option<usize>) -> T {
        forward!(fn irfft(real: T, imaginary: T, dim: usize, len: Option<usize>) -> T = real.irfft(imaginary, dim, len););
        irfft(real, imaginary, dim, len)
    }

    pub use {irfft as irfft_bf16, irfft as irfft_f16, irfft as irfft_f32, irfft as irfft_f64};
    pub use {rfft as rfft_bf16, rfft as rfft_f16, rfft as rfft_f32, rfft as rfft_f64};
}
