//! What is fused, stored and reused. The values themselves are checked in `tests/expressions.rs`.

use himada_core::{Precision, config};

use crate::BinaryOp::{Add, Div, Mul, Sub};
use crate::{DType, Indexing, ReduceOp, Tensor, UnaryOp, Update, sync};

fn ramp(shape: &[usize]) -> Tensor {
    let values: Vec<f32> = (0..shape.iter().product()).map(|index: usize| (index % 17) as f32).collect();
    Tensor::from_slice(&values, shape).unwrap()
}

fn address(tensor: &Tensor) -> *const u8 {
    tensor.view().unwrap().bytes().as_ptr()
}

fn is_pending(tensor: &Tensor) -> bool {
    !tensor.node.is_finished()
}

#[test]
fn an_optimizer_step_stores_its_moments_in_the_same_pass_and_in_place() -> crate::Result<()> {
    let (weight, moment, grad) = (ramp(&[9999]), ramp(&[9999]), ramp(&[9999]));
    let storages = [&weight, &moment, &grad].map(address);
    let moment = moment.binary_scalar(Mul, 0.5)?.binary(Add, grad)?;
    let weight = weight.binary(Sub, moment.clone())?;
    assert_eq!(is_pending(&moment), config().fusion);

    assert_eq!(weight.to_vec::<f32>()?[4], -2.0);
    assert!(!is_pending(&moment));
    assert_eq!(moment.to_vec::<f32>()?[4], 6.0);
    assert!(storages.contains(&address(&weight)) && storages.contains(&address(&moment)));
    Ok(())
}

#[test]
fn a_saved_value_that_is_cheap_to_recompute_takes_no_storage() -> crate::Result<()> {
    let x = ramp(&[4000, 8]);
    let normalized = x.clone().binary(Sub, x.mean(&[0])?)?.binary(Div, ramp(&[8]))?;
    let costly = normalized.clone().unary(UnaryOp::Exp)?;
    costly.clone().relu()?.view()?;
    assert_eq!((is_pending(&normalized), is_pending(&costly)), (config().fusion, false));
    Ok(())
}

#[test]
fn an_input_that_a_pending_value_needs_is_not_overwritten() -> crate::Result<()> {
    let saved = ramp(&[9999]).binary_scalar(Add, 1.0)?;
    saved.clone().binary_scalar(Mul, 0.0)?.view()?;
    assert_eq!(saved.to_vec::<f32>()?[5], 6.0);
    Ok(())
}

#[test]
fn reductions_of_one_shape_share_a_pass() -> crate::Result<()> {
    let x = ramp(&[4, 50, 60]);
    let by_axis = x.clone().reduce(ReduceOp::Sum, &[0])?.reduce(ReduceOp::Sum, &[1])?;
    x.unary(UnaryOp::Neg)?.reduce(ReduceOp::Max, &[0, 1])?.view()?;
    assert!(!is_pending(&by_axis));
    Ok(())
}

#[test]
fn an_op_on_broadcast_operands_stays_broadcast() -> crate::Result<()> {
    let wide = ramp(&[3, 1]).edit(|layout| layout.broadcast(&[3, 1 << 40]))?;
    let sum = wide.binary(Add, Tensor::full(&[3, 1 << 40], 2.0, DType::F32)?)?;
    assert_eq!(sum.edit(|layout| layout.narrow(1, 1 << 39, 1))?.to_vec::<f32>()?, [2.0, 3.0, 4.0]);
    Ok(())
}

#[test]
fn sync_finishes_what_is_still_held() -> crate::Result<()> {
    let (map, sum) = (ramp(&[4100]).relu()?, ramp(&[4100]).reduce(ReduceOp::Sum, &[0])?);
    sync()?;
    assert!(!is_pending(&map) && !is_pending(&sum));
    Ok(())
}

#[test]
fn results_that_are_never_read_do_not_pin_their_inputs_for_ever() -> crate::Result<()> {
    let sums = (0..1200).map(|_| ramp(&[4100]).binary(Add, ramp(&[4100]))).collect::<crate::Result<Vec<_>>>()?;
    let totals = (0..100).map(|_| ramp(&[4100]).reduce(ReduceOp::Sum, &[0])).collect::<crate::Result<Vec<_>>>()?;
    assert!(!sums[..400].iter().chain(&totals[..80]).any(is_pending));
    Ok(())
}

#[test]
fn a_long_chain_through_reductions_fits_a_small_stack() {
    let chain = || {
        let step =
            |x: Tensor, _| x.clone().binary(Sub, x.reduce(ReduceOp::Min, &[1])?)?.edit(|layout| layout.swap(0, 1));
        (0..5000).try_fold(ramp(&[65, 65]), step)?.reduce(ReduceOp::Min, &[0, 1])?.to_vec::<f32>()
    };
    let values = std::thread::Builder::new().stack_size(1 << 20).spawn(chain).unwrap().join().unwrap();
    assert_eq!(values, Ok(vec![0.0]));
}

#[test]
fn threads_that_read_one_pending_graph_agree() -> crate::Result<()> {
    for _ in 0..200 {
        let shared = ramp(&[68, 68]).binary(Mul, ramp(&[68, 68]))?;
        let results = [shared.clone().binary_scalar(Add, 1.0)?, shared.clone().reduce(ReduceOp::Max, &[1])?, shared];
        std::thread::scope(|scope| {
            for (result, expected) in results.iter().zip([10.0, 256.0, 9.0]).cycle().take(6) {
                scope.spawn(move || assert_eq!(result.to_vec::<f32>().unwrap()[3], expected));
            }
        });
    }
    Ok(())
}

#[test]
fn a_product_takes_the_ops_after_it_as_its_epilogue() -> crate::Result<()> {
    let (x, weight) = (ramp(&[70, 17]), ramp(&[17, 68]));
    let layer =
        |product: Tensor| product.binary(Sub, ramp(&[68]))?.binary(Add, ramp(&[70, 68]))?.relu()?.to_vec::<f32>();
    let held = x.clone().matmul(weight.clone())?;
    assert_eq!(is_pending(&held), config().fusion);
    assert_eq!(layer(held.clone())?, layer(x.matmul(weight)?)?);
    assert_eq!(held.to_vec::<f32>()?[1], 136.0);
    Ok(())
}

#[test]
fn a_sum_of_deep_products_holds_one_of_them_at_a_time() -> crate::Result<()> {
    let product = || ramp(&[70, 170]).matmul(ramp(&[170, 68]));
    let sum = product()?.binary(Add, ramp(&[70, 68]))?;
    let _next = product()?;
    assert!(!is_pending(&sum));
    assert_eq!(sum.to_vec::<f32>()?[1], 1361.0);
    Ok(())
}

#[test]
fn a_sum_of_shallow_products_waits_and_pins_only_so_many_operands() -> crate::Result<()> {
    let product = |left: &Tensor| left.clone().edit(|layout| layout.narrow(0, 0, 70))?.matmul(ramp(&[17, 68]));
    let (mut sum, mut operands) = (ramp(&[70, 68]), Vec::new());
    for _ in 0..200 {
        let left = ramp(&[700, 17]);
        sum = sum.binary(Add, product(&left)?)?;
        operands.push(left);
    }
    assert_eq!(is_pending(&sum), config().fusion && config().precision == Precision::Exact);
    assert!(operands[..100].iter().all(Tensor::is_last));
    sync()?;
    assert!(!is_pending(&sum) && operands.iter().all(Tensor::is_last));
    assert_eq!(sum.to_vec::<f32>()?[1], 1.0 + 200.0 * 136.0);

    let large = ramp(&[70_000, 17]);
    let sum = sum.binary(Add, product(&large)?)?;
    let _next = product(&operands[0])?;
    assert!(!is_pending(&sum) && large.is_last());
    Ok(())
}

#[test]
fn sync_finishes_a_sum_that_another_thread_began() -> crate::Result<()> {
    let add = |sum: Tensor| sum.binary(Add, ramp(&[70, 17]).matmul(ramp(&[17, 68]))?);
    let sum = add(std::thread::spawn(move || add(ramp(&[70, 68]))).join().unwrap()?)?;
    sync()?;
    assert!(!is_pending(&sum));
    assert_eq!(sum.to_vec::<f32>()?[1], 273.0);
    Ok(())
}

#[test]
fn bad_arguments_are_refused_at_the_call_while_kernels_are_queued() -> crate::Result<()> {
    let busy = || (0..4).try_fold(ramp(&[200, 200]), |x, _| x.matmul(ramp(&[200, 200])));
    let indices = || Tensor::from_slice(&[0, 200], &[2]);
    assert!(busy()?.gather(Indexing::Slices(0), indices()?).is_err());
    assert!(busy()?.scatter(Indexing::Slices(0), indices()?, ramp(&[2, 200]), Update::Add).is_err());
    assert!(busy()?.assign(|layout| layout.narrow(0, 0, 2), ramp(&[3, 200])).is_err());
    assert!(busy()?.arrange([0]).is_err());
    assert!(Tensor::cat(vec![busy()?, ramp(&[2, 199])], 0).is_err());
    assert!(busy().and_then(|_| ramp(&[8]).binary(crate::BinaryOp::Xor, ramp(&[8]))).is_err());
    sync()
}

#[test]
fn a_costly_function_is_taken_once_while_neither_side_changes() -> crate::Result<()> {
    let exp = |x: &Tensor| x.clone().unary(UnaryOp::Exp);
    let set_first = |x: Tensor| x.assign(|layout| layout.narrow(0, 0, 1), Tensor::full(&[1], -1e3, DType::F32)?);
    let x = ramp(&[9999]);
    let first = exp(&x)?;
    assert_eq!(address(&first) == address(&exp(&x)?), config().fusion);
    assert_eq!(x.clone().unary(UnaryOp::Sin)?.to_vec::<f32>()?[0], 0.0);

    let changed = set_first(exp(&x)?)?;
    let held = exp(&x)?;
    assert_eq!([changed.to_vec::<f32>()?[0], held.to_vec::<f32>()?[0]], [-1e3, 1.0]);
    assert_eq!(exp(&set_first(x)?)?.to_vec::<f32>()?[0], 0.0);
    Ok(())
}
