//! Choices belong to the process, so each test runs in one of its own, with a folder of its own.

use std::path::Path;
use std::process::Command;

use himada_core::TuningStore;
use himada_tensor::profile::profile;
use himada_tensor::tune::{self, Candidate, Family, Power};
use himada_tensor::{BinaryOp, ConvOptions, DType, Result, Tensor, View};

use crate::common::ramp;

/// Runs `body` in a new process of the calling test, with these variables.
fn isolated(variables: &[(&str, &str)], body: impl FnOnce() -> Result<()>) {
    if std::env::var_os("TUNE_TEST_CHILD").is_some() {
        return body().unwrap();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tune").join(&name);
    let _ = std::fs::remove_dir_all(&folder);
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", &name]).env("TUNE_TEST_CHILD", "1").env("HIMADA_CACHE_DIR", folder);
    let output = child.envs(variables.iter().copied()).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("1 passed"), "{text}");
}

/// Must come before the first product, which reads the profile.
fn store(choices: &[(&str, &str)]) {
    let choices = choices.iter().map(|&(class, name)| (class.into(), name.into()));
    TuningStore::locate().unwrap().update(|stored| stored.extend(choices)).unwrap();
}

fn plain(left: View<f32>, right: View<f32>, out: &mut [f32]) {
    let at = |view: &View<f32>, position: [usize; 2]| {
        let steps = position.iter().zip(view.layout().strides()).map(|(&index, stride)| index as isize * stride);
        view.data()[view.layout().offset().wrapping_add_signed(steps.sum())]
    };
    let [depth, columns] = [right.shape()[0], right.shape()[1]];
    for (index, out) in out.iter_mut().enumerate() {
        *out = (0..depth).map(|k| at(&left, [index / columns, k]) * at(&right, [k, index % columns])).sum();
    }
}

/// The values that `step` gives, and the candidate that computed them.
fn run(step: impl FnOnce() -> Result<Tensor>) -> (Vec<f32>, String) {
    let (values, report) = profile(|| step()?.to_vec::<f32>());
    (values.unwrap(), report.launches().iter().find_map(|launch| launch.candidate.clone()).unwrap())
}

fn square() -> Result<Tensor> {
    ramp(&[8, 8]).matmul(ramp(&[8, 8]))
}

const SQUARE: &str = "matmul f32 1x8x8x8 rr";

/// `step` gives the same values by `name`, which the profile chooses, as by the default.
fn assert_follows(name: &str, step: impl Fn() -> Result<Tensor>) {
    let (values, candidate) = run(&step);
    tune::reset();
    assert_eq!((values, &*candidate), (run(&step).0, name));
}

#[test]
fn a_faster_kernel_is_chosen_and_saved() {
    isolated(&[], || {
        // A constant times a broadcast row needs no sums, so this wins by far more than any noise.
        let shortcut = |left: View<f64>, right: View<f64>, out: &mut [f64]| {
            let (sum, row) = (left.data()[0] * right.shape()[0] as f64, &right.data()[..right.shape()[1]]);
            out.chunks_mut(row.len()).for_each(|out| out.iter_mut().zip(row).for_each(|(out, x)| *out = sum * x));
        };
        let is_broadcast = |left: &himada_tensor::Layout, right: &himada_tensor::Layout| {
            left.strides() == [0, 0] && right.strides() == [0, 1] && right.offset() == 0
        };
        Candidate::matmul("shortcut", shortcut).only_if(is_broadcast).register()?;
        let step = || {
            let right = ramp(&[4]).cast(DType::F64)?.edit(|layout| layout.broadcast(&[200_000, 4]))?;
            Tensor::full(&[4, 200_000], 0.5, DType::F64)?.matmul(right)?.cast(DType::F32)
        };
        let report = tune::optimize_step(|| drop(step()))?;
        assert_eq!((&*report.outcomes[0].chosen, &*report.rejections), ("shortcut", &[][..]));
        report.save().unwrap();
        assert_eq!(TuningStore::locate().unwrap().load().unwrap()[&report.outcomes[0].class], "shortcut");
        assert_follows("shortcut", step);
        Ok(())
    });
}

#[test]
fn wrong_kernels_are_rejected_by_name() {
    isolated(&[], || {
        let after = |spoil: fn(&mut [f32])| {
            move |left: View<f32>, right: View<f32>, out: &mut [f32]| {
                plain(left, right, out);
                spoil(out);
            }
        };
        Candidate::matmul("right", plain).register()?;
        Candidate::matmul("idle", |_: View<f32>, _, _| ()).register()?;
        Candidate::matmul("one off", after(|out| out[5] += 0.01)).register()?;
        Candidate::matmul("panics", after(|out| out[99] = 0.0)).register()?;
        let whole_fours = |a: &[f32], b: &[f32]| a.iter().zip(b).take(a.len() / 4 * 4).map(|(a, b)| a * b).sum();
        Candidate::dot("no remainder", whole_fours).register()?;
        let report = tune::optimize_step(|| drop((square(), tune::dot(&[1.0f32; 64], &[1.0; 64]))))?;
        let names: Vec<_> = report.rejections.iter().map(|rejection| &*rejection.candidate).collect();
        assert_eq!(names, ["idle", "one off", "panics", "no remainder"]);
        assert!(report.outcomes.iter().all(|outcome| !names.contains(&&*outcome.chosen)));
        assert!(report.to_string().contains("Rejected \"idle\": it gives NaN for"), "{report}");
        assert!(Candidate::matmul("right", plain).register().is_err());
        assert!(Candidate::matmul("planned", plain).register().is_err());
        Ok(())
    });
}

#[test]
fn a_users_kernel_gets_batches_strides_a_bias_and_an_epilogue() {
    isolated(&[], || {
        store(&[("matmul f32 8x4x8x2 sr", "plain"), ("matmul f32 1x128x4x64 rr", "plain")]);
        Candidate::matmul("plain", plain).register()?;
        let batched = || ramp(&[2, 1, 3, 5]).edit(|layout| layout.flip(3))?.matmul(ramp(&[3, 5, 2]));
        let linear =
            || ramp(&[100, 3]).linear(ramp(&[3, 50]), Some(ramp(&[50])))?.binary(BinaryOp::Mul, ramp(&[100, 50]));
        let (values, candidate) = run(batched);
        assert_follows("plain", linear);
        assert_eq!((values, &*candidate), (run(batched).0, "plain"));
        Ok(())
    });
}

#[test]
fn a_profile_cannot_choose_what_is_wrong_unsupported_or_unknown() {
    isolated(&[], || {
        let conv = "conv f32 32>4 1 1x1x4x4 depthwise";
        store(&[
            (SQUARE, "idle"),
            ("matmul f32 1x2x2x2 rr", "amx"),
            ("dot f32 1x1x2x1 rc", "gone"),
            (conv, "winograd4x4"),
        ]);
        Candidate::matmul("idle", |_: View<f32>, _, _| ()).register()?;
        Candidate::matmul("amx", |_: View<f32>, _, _| std::process::abort()).only_if(|_, _| false).register()?;
        assert_eq!(run(|| ramp(&[2, 2]).matmul(ramp(&[2, 2]))), (vec![9.0, -10.0, 0.0, 4.0], "planned".into()));
        assert_eq!(tune::dot(&[1.0f32, 2.0], &[3.0, 4.0]), Ok(11.0));
        let options = ConvOptions::new(&[1; 2], &[0; 2], &[1; 2], 1);
        let convolve = || ramp(&[1, 1, 5, 5]).conv(ramp(&[1, 1, 4, 4]), None, &options);
        assert_eq!(run(convolve).1, "depthwise");
        assert_follows("planned", square);
        assert_eq!(tune::optimize_step(|| drop(convolve()))?.outcomes[0].class, conv);
        Ok(())
    });
}

#[test]
fn a_corrupt_profile_leaves_the_defaults() {
    isolated(&[], || {
        store(&[(SQUARE, "plain")]);
        let path = TuningStore::locate().unwrap().path().to_owned();
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().trim_end_matches(['}', '\n'])).unwrap();
        Candidate::matmul("plain", plain).register()?;
        assert_follows("planned", square);
        Ok(())
    });
}

#[test]
fn the_low_power_mode_never_uses_a_hungry_kernel() {
    isolated(&[("HIMADA_POWER", "low")], || {
        store(&[(SQUARE, "plain")]);
        Candidate::matmul("plain", plain).with_power(Power::Hungry).register()?;
        assert_follows("planned", square);
        Ok(())
    });
}

#[test]
fn every_own_candidate_passes_the_check_on_a_steps_shapes() {
    isolated(&[], || {
        let options = ConvOptions::new(&[1; 2], &[1; 2], &[1; 2], 1);
        let (image, weight) = (ramp(&[2, 5, 9, 7]), ramp(&[6, 5, 3, 3]));
        let step = || {
            let out = image.clone().conv(weight.clone(), Some(ramp(&[6])), &options)?;
            Tensor::conv_x_backward(image.shape(), weight.clone(), out.clone(), &options)?.view()?;
            Tensor::conv_weight_backward(image.clone(), weight.layout(), out, &options)?;
            for dtype in [DType::F32, DType::BF16, DType::I32] {
                ramp(&[19, 1500]).cast(dtype)?.matmul(ramp(&[1500, 300]).cast(dtype)?)?.view()?;
            }
            ramp(&[0, 3]).matmul(ramp(&[3, 2]))?;
            tune::dot(&[1.0f32; 77], &[1.0; 77])
        };
        let report = tune::optimize_step(|| assert_eq!(step(), Ok(77.0)))?;
        let kinds: Vec<_> = report.outcomes.iter().map(|outcome| outcome.class.split(' ').next().unwrap()).collect();
        assert_eq!(kinds, ["conv", "conv-dx", "conv-dw", "matmul", "matmul", "dot"]);
        assert_eq!(report.rejections, []);
        let count = |family| tune::candidates().iter().filter(|candidate| candidate.family() == family).count();
        assert!([Family::Dot, Family::Matmul, Family::Convolution].into_iter().all(|family| count(family) > 1));
        Ok(())
    });
}
