//! Tensors as the untyped handles of Burn's router and remote server.

use burn_ir::{BackendIr, HandleKind, TensorHandle};

use crate::{HimadaBackend, HimadaQuantizedTensor, HimadaTensor};

/// The conversions to and from a handle, for each kind of tensor.
macro_rules! handles {
    ($($kind:ident($primitive:ty): $unwrap:ident, $wrap:ident;)*) => {$(
        fn $unwrap(handle: TensorHandle<Self::Handle>) -> $primitive {
            match handle.handle {
                HandleKind::$kind(tensor) => tensor,
                other => panic!("himada: {}: the handle is that of a {} tensor", stringify!($unwrap), other.name()),
            }
        }

        fn $wrap(tensor: $primitive) -> Self::Handle {
            HandleKind::$kind(tensor)
        }
    )*};
}

impl BackendIr for HimadaBackend {
    type Handle = HandleKind<Self>;

    handles! {
        Float(HimadaTensor): float_tensor, float_tensor_handle;
        Int(HimadaTensor): int_tensor, int_tensor_handle;
        Bool(HimadaTensor): bool_tensor, bool_tensor_handle;
        Quantized(HimadaQuantizedTensor): quantized_tensor, quantized_tensor_handle;
    }
}
