//! One model on two backends.

use burn_router::Router;
use burn_router::duo::MultiDevice;

use super::*;

#[test]
fn a_model_split_between_himada_and_ndarray_trains_as_one() {
    type B = Autodiff<Router<(HimadaBackend, NdArray)>>;
    let (himada, ndarray) = (MultiDevice::B1(Default::default()), MultiDevice::B2(Default::default()));
    let expected = trained(Model::<Autodiff<NdArray>>::new());
    assert_close(trained(Model::<B>::on(&himada, &ndarray)), expected.clone());
    assert_close(trained(Model::<B>::on(&ndarray, &himada)), expected);
}
