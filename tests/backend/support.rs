//! What the tests share: short ways to make and read tensors, and a process of their own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Output};

use burn::tensor::{BasicOps, DType, Element, Int, Tensor, TensorData};
use himada_burn::HimadaBackend;

pub type B = HimadaBackend;
pub type Floats<const D: usize> = Tensor<B, D>;
pub type Ints<const D: usize> = Tensor<B, D, Int>;

/// A tensor with the dtype of `values`.
pub fn tensor<const D: usize, K: BasicOps<B>, E: Element>(values: &[E], shape: [usize; D]) -> Tensor<B, D, K> {
    Tensor::from_data(TensorData::new(values.to_vec(), shape), (&Default::default(), E::dtype()))
}

pub fn floats<const D: usize>(values: &[f32], shape: [usize; D]) -> Floats<D> {
    tensor(values, shape)
}

/// Ones in memory, unlike `Tensor::ones`, which stores a single element.
pub fn ones<const D: usize>(shape: [usize; D], dtype: DType) -> Floats<D> {
    let single = floats(&vec![1.0; shape.iter().product()], shape);
    Tensor::from_data(single.cast(dtype).into_data(), (&Default::default(), dtype))
}

/// 0, 1, 2 and so on.
pub fn counting<const D: usize>(shape: [usize; D]) -> Floats<D> {
    floats(&(0..shape.iter().product()).map(|i: usize| i as f32).collect::<Vec<_>>(), shape)
}

/// Values in -1..1 without a pattern, which depend only on `phase` and their position.
pub fn waves(shape: &[usize], phase: usize) -> TensorData {
    let values = (0..shape.iter().product()).map(|i: usize| ((i * i + 31 * phase) as f64 * 0.37).sin() as f32);
    TensorData::new(values.collect(), shape.to_vec())
}

pub fn wavy<const D: usize>(shape: [usize; D], phase: usize) -> Floats<D> {
    Tensor::from_data(waves(&shape, phase), &Default::default())
}

/// The elements in row-major order.
pub fn values<const D: usize, K: BasicOps<B>>(tensor: Tensor<B, D, K>) -> Vec<f64> {
    tensor.into_data().iter().collect()
}

/// Asserts that the elements are exactly `expected`, where any NaN equals any other.
#[track_caller]
pub fn assert_values<const D: usize, K: BasicOps<B>>(tensor: Tensor<B, D, K>, expected: &[f64]) {
    assert_eq!(format!("{:?}", values(tensor)), format!("{expected:?}"));
}

/// Asserts that `call` panics with all of `words` in its message, and that the backend still works.
#[track_caller]
pub fn assert_refused<T>(words: &[&str], call: impl FnOnce() -> T) {
    let payload = catch_unwind(AssertUnwindSafe(call)).err().expect("the call was not refused");
    let message =
        payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied()).unwrap();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} should contain {words:?}");
    assert_values((counting([100_000]) * 0.0 + 1.0).sum(), &[100_000.0]);
}

const CHILD: &str = "HIMADA_TEST_CHILD";

/// Runs the calling test again in a process of its own with these variables. In that process, this runs
/// `body` and returns `None`.
pub fn in_child(variables: &[(&str, &str)], body: impl FnOnce()) -> Option<Output> {
    if std::env::var_os(CHILD).is_some() {
        body();
        return None;
    }
    let test = std::thread::current().name().expect("the harness names its threads").to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command
        .args([&test, "--exact", "--nocapture"])
        .env(CHILD, "")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"), "the child did not find {test}");
    Some(output)
}

/// Runs `body` where no other test disturbs the memory, the CPU time, the generator or the settings.
pub fn isolated(variables: &[(&str, &str)], body: impl FnOnce()) {
    if let Some(output) = in_child(variables, body) {
        assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    }
}
