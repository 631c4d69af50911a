//! An invalid call or setting fails at once, says what was wrong, and leaves the backend usable.

use burn::tensor::IndexingUpdateOp::Add;
use burn::tensor::module::embedding;

use crate::support::*;

#[test]
fn each_coordinate_of_an_index_is_checked() {
    let (x, row) = (counting([2, 3]), counting([1, 3]));
    let at: Ints<2> = tensor(&[0, 5], [1, 2]);
    assert_refused(&["gather_nd", "5", "3"], || x.clone().gather_nd::<2, 1>(at.clone()));
    assert_refused(&["scatter_nd", "5", "3"], || x.clone().scatter_nd(at, counting([1]), Add));
    for index in [7, -4] {
        let (one, three): (Ints<1>, Ints<2>) = (tensor(&[index], [1]), tensor(&[0, index, 1], [1, 3]));
        let words = |op| [op, if index < 0 { "-4" } else { "7" }, "2"];
        assert_refused(&words("gather"), || x.clone().gather(0, three.clone()));
        assert_refused(&words("scatter"), || x.clone().scatter(0, three.clone(), row.clone(), Add));
        assert_refused(&words("select"), || x.clone().select(0, one.clone()));
        assert_refused(&words("select"), || x.clone().select_assign(0, one, row.clone(), Add));
        assert_refused(&words("embedding"), || embedding(x.clone(), three));
    }
    assert_eq!(values(x), values(counting([2, 3])));
}

#[test]
fn a_shape_whose_size_overflows_is_refused() {
    let huge = [1_usize << (usize::BITS / 2); 2];
    assert_refused(&["4294967296"], || Floats::<2>::zeros(huge, &Default::default()));
    assert_refused(&["4294967296"], || counting([1, 1]).expand(huge));
}

#[test]
fn an_invalid_variable_is_named_with_the_values_that_it_may_have() {
    let foreign = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
    for (name, value, valid) in [
        ("HIMADA_ISA", "sse9", "scalar"),
        ("HIMADA_ISA", foreign, "scalar"),
        ("HIMADA_THREADS", "0", "1 to"),
        ("HIMADA_THREADS", "many", "1 to"),
        ("HIMADA_FUSION", "maybe", "on, off"),
    ] {
        let Some(output) = in_child(&[(name, value)], || drop(values(counting([4]).exp()))) else { return };
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success(), "{name}={value} was accepted");
        assert!([name, value, valid].iter().all(|word| message.contains(word)), "{message}");
    }
}
