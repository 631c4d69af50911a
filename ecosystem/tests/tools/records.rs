//! Models and optimizers, written out and read back.

use burn::record::{FullPrecisionSettings, NamedMpkBytesRecorder, Record, Recorder};

use super::*;

/// `record` through its bytes, into another backend's.
fn passed<A: Backend, B: Backend, R: Record<B>>(record: impl Record<A>) -> R {
    let recorder = NamedMpkBytesRecorder::<FullPrecisionSettings>::default();
    let bytes = Recorder::<A>::record(&recorder, record, ()).unwrap();
    Recorder::<B>::load(&recorder, bytes, &Default::default()).unwrap()
}

/// The probe after two steps on `A`, a checkpoint of the model and the optimizer, and three steps on `B`.
fn resumed<A: AutodiffBackend, B: AutodiffBackend>() -> TensorData {
    let mut optimizer = AdamConfig::new().init();
    let model = train(Model::<A>::new(), &mut optimizer, 2);
    let model = Model::<B>::new().load_record(passed::<A, B, _>(model.into_record()));
    let mut optimizer = AdamConfig::new().init::<B, Model<B>>().load_record(passed::<A, B, _>(optimizer.to_record()));
    train(model, &mut optimizer, 3).probe().into_data()
}

#[test]
fn a_checkpoint_resumes_to_the_same_bits() {
    type B = Autodiff<HimadaBackend>;
    assert_eq!(resumed::<B, B>(), trained(Model::<B>::new()));
}

#[test]
fn records_pass_to_and_from_ndarray() {
    let expected = trained(Model::<Autodiff<NdArray>>::new());
    assert_close(resumed::<Autodiff<HimadaBackend>, Autodiff<NdArray>>(), expected.clone());
    assert_close(resumed::<Autodiff<NdArray>, Autodiff<HimadaBackend>>(), expected);
}
