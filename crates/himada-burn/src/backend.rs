//! The backend type and its device.

use burn_backend::ops::TransactionOps;
use burn_backend::{Backend, DType, DTypeUsage, DTypeUsageSet, DeviceId, ExecutionError};
use burn_std::device::Device;

use crate::data::execution_error;
use crate::scheme::quant_format;
use crate::version;

/// The CPU backend. Floats are f32 and integers i32, unless a tensor or the device's settings say otherwise.
#[derive(Clone, Copy, Debug, Default)]
pub struct HimadaBackend;

/// The one device: the cores that this process may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct HimadaDevice;

impl Device for HimadaDevice {
    fn from_id(_: DeviceId) -> Self {
        Self
    }

    fn to_id(&self) -> DeviceId {
        DeviceId::new(0, 0)
    }
}

impl Backend for HimadaBackend {
    version::particular!(Backend);

    fn name(_: &HimadaDevice) -> String {
        "himada".into()
    }

    fn seed(_: &HimadaDevice, seed: u64) {
        himada_tensor::seed(seed);
    }

    fn sync(_: &HimadaDevice) -> Result<(), ExecutionError> {
        himada_tensor::sync().map_err(execution_error)
    }

    fn memory_cleanup(_: &HimadaDevice) {
        himada_tensor::pool::trim();
    }

    fn dtype_usage(_: &HimadaDevice, dtype: DType) -> DTypeUsageSet {
        match dtype {
            // Arithmetic on quantized tensors is done in floats.
            DType::QFloat(scheme) if quant_format(&scheme).is_ok() => DTypeUsage::Storage.into(),
            DType::QFloat(_) => DTypeUsageSet::empty(),
            _ => DTypeUsage::general(),
        }
    }

    fn device_count(_: u16) -> usize {
        1
    }
}

/// With no device to wait for, reading the tensors one after another is all that a transaction needs.
impl TransactionOps<Self> for HimadaBackend {}
