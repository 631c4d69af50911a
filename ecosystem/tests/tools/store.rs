//! Safetensors files, through burn-store.

use burn::tensor::{DType, bf16, f16};
use burn_store::{ModuleSnapshot, PyTorchToBurnAdapter, SafetensorsStore};

use super::*;

const WEIGHT: [f32; 6] = [1.0, -2.0, 0.5, 4.0, 0.25, -6.0];
const BIAS: [f32; 2] = [8.0, -0.125];

/// The file of PyTorch's `Linear(3, 2)`, written out by the format's definition.
fn pytorch_linear(dtype: &str, encode: fn(f32) -> Vec<u8>) -> Vec<u8> {
    let data: Vec<u8> = WEIGHT.into_iter().chain(BIAS).flat_map(encode).collect();
    let (cut, end) = (WEIGHT.len() * encode(0.0).len(), data.len());
    let header = format!(
        r#"{{"weight":{{"dtype":"{dtype}","shape":[2,3],"data_offsets":[0,{cut}]}},
            "bias":{{"dtype":"{dtype}","shape":[2],"data_offsets":[{cut},{end}]}}}}"#
    );
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

#[test]
fn a_pytorch_file_is_imported_in_its_own_float_type() {
    let files = [
        (DType::F64, pytorch_linear("F64", |value| f64::from(value).to_le_bytes().into())),
        (DType::F32, pytorch_linear("F32", |value| value.to_le_bytes().into())),
        (DType::F16, pytorch_linear("F16", |value| f16::from_f32(value).to_le_bytes().into())),
        (DType::BF16, pytorch_linear("BF16", |value| bf16::from_f32(value).to_le_bytes().into())),
    ];
    let device = Default::default();
    for (dtype, file) in files {
        let mut linear = layer::<HimadaBackend>([3, 2], &device);
        let mut store = SafetensorsStore::from_bytes(Some(file)).with_from_adapter(PyTorchToBurnAdapter);
        assert_eq!(linear.load_from(&mut store).unwrap().applied.len(), 2);
        assert_eq!(linear.weight.dtype(), dtype);
        let output = linear.forward(Tensor::<_, 2>::from_data([[1.0, 2.0, 4.0]], (&device, dtype)));
        assert_eq!(output.into_data().iter::<f32>().collect::<Vec<_>>(), [7.0, -19.625], "{dtype:?}");
    }
}

#[test]
fn a_file_from_ndarray_trains_on_as_it_does_there() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("model.safetensors");
    let original = train(Model::<Autodiff<NdArray>>::new(), &mut AdamConfig::new().init(), 2);
    original.save_into(&mut SafetensorsStore::from_file(&file)).unwrap();

    let mut imported = Model::<Autodiff<HimadaBackend>>::new();
    imported.load_from(&mut SafetensorsStore::from_file(&file)).unwrap();
    assert_close(trained(imported), trained(original));
}
