//! Load, limits and failures, after each of which the library must still work. `benches/load` has
//! the runs that take minutes.

#[path = "../../benches/load/service.rs"]
mod service;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use anyhow::{Result, ensure};
use traxis::prelude::*;
use traxis::{random, stablehlo};

use crate::support::*;

cases!(
    a_service_answers_every_good_request,
    a_panic_anywhere_leaves_no_trace,
    arrays_may_have_32_axes,
    sizes_are_refused_under_a_cap,
    nesting_is_bounded_under_a_cap
);

fn still_works() {
    assert_elements(jit(vmap(|x: Array| psum(x, "i"))).call(Array::from([1, 2])), [3, 3]);
}

fn a_service_answers_every_good_request() -> Result<()> {
    assert_eq!(service::run(6, |requests| requests < 20)?, 120);
    Ok(())
}

fn a_panic_anywhere_leaves_no_trace() -> Result<()> {
    fn mine<T>() -> T {
        std::panic::resume_unwind(Box::new("mine"))
    }
    type Pair = (Array, Array);
    let places: [fn(Array) -> Array; 6] = [
        |x| cond(x.sum(0).gt(0), || x.clone(), mine::<Array>),
        |x| scan(|_: Array, _: Array| mine::<Pair>(), 0.0, x).1,
        |x| sort_by(x, 0, |_, _| mine()),
        |x| checkpoint(|_: Array| mine::<Array>()).call(x),
        |x| custom_jvp(|x: Array| x, |_: Array, _: Array| mine::<Pair>()).call(x),
        |x| custom_vjp(|x: Array| x, |x: Array| (x, ()), |(), _: Array| mine::<Array>()).call(x),
    ];
    for place in places {
        let function = jit(pmap(grad(|x: Array| place(x).sum(0))).axis_name("i"));
        for _ in 0..2 {
            let call = || function.try_call(ones([2, 3], DType::F32));
            assert_eq!(
                catch_unwind(AssertUnwindSafe(call)).unwrap_err().downcast_ref(),
                Some(&"mine")
            );
            still_works();
        }
    }
    Ok(())
}

fn arrays_may_have_32_axes() -> Result<()> {
    let shape: Vec<usize> = (0..32).map(|axis| if axis % 3 == 0 { 2 } else { 1 }).collect();
    let x = small(&mut fastrand::Rng::with_seed(1), DType::I32, &shape);
    let program = |x: &[Array]| {
        let y = x[0].transpose(Vec::from_iter((0..32).rev())).reshape(x[0].shape()) + &x[0];
        [y.sum([0, 6, 30]), y.argmax(..), y.sort(3), y.cumsum(30), y.at(1).add(1), y.flip(..)]
    };
    check_compiled(program, &[x], check_same)
}

/// Runs `work` in a process with 4 GiB of data and a minute of processor time, on a thread
/// with a stack of 2 MiB. It is to be the whole of its case.
fn capped(work: fn() -> Result<()>) -> Result<()> {
    const INSIDE: &str = "TRAXIS_TEST_CAPPED";
    if std::env::var_os(INSIDE).is_some() || cfg!(not(target_os = "linux")) {
        return std::thread::Builder::new()
            .stack_size(2 << 20)
            .spawn(work)?
            .join()
            .expect("no panic");
    }
    let mut shell = Command::new("sh");
    shell.args(["-c", "ulimit -d 4194304 && ulimit -t 60 && exec \"$0\""]);
    let status = shell.arg(std::env::current_exe()?).env(INSIDE, "1").status()?;
    ensure!(status.success(), "{status}");
    Ok(())
}

fn sizes_are_refused_under_a_cap() -> Result<()> {
    capped(|| {
        // A broadcast takes no memory, so each of these is the first to ask for it.
        let vast = |shape: &[usize]| Array::from([1.0f32]).broadcast_to(shape);
        let (long, square, most) = (vast(&[1 << 30]), vast(&[1 << 16; 2]), vast(&[1 << 48]));
        let requests: [&dyn Fn() -> Result<()>; 14] = [
            &|| zeros([1 << 32, 1 << 32], DType::F32).wait(),
            &|| most.tile([2]).wait(),
            &|| most.pad(&[(usize::MAX, 1)]).wait(),
            &|| concatenate([&most, &most], 0).wait(),
            &|| vmap(|_: Array| most.clone()).try_call(&long).map(drop),
            &|| (&most + 1).wait(),
            &|| most.to_vec::<f32>().map(drop),
            &|| most.to(&Device::reference()).sum(0).wait(),
            &|| most.unstack(0)[0].wait(),
            &|| most.split(1 << 40, 0)[0].wait(),
            &|| square.matmul(&square).wait(),
            &|| {
                vast(&[if Device::default().is_gpu() { 1 << 29 } else { 1 << 28 }])
                    .argsort(0)
                    .wait()
            },
            &|| random::bits(random::key(1), [1 << 31], DType::U32).wait(),
            &|| stablehlo::export(&|x: Array| x + &long, 1.0).map(drop),
        ];
        for (index, request) in requests.into_iter().enumerate() {
            let Err(error) = request() else { anyhow::bail!("request {index} succeeded") };
            let causes =
                ["limit", "cannot allocate", "too large for one GPU sort", "cannot compute in"];
            ensure!(causes.iter().any(|it| error.to_string().contains(it)), "{index}: {error}");
            still_works();
        }
        Ok(())
    })
}

/// `x + depth`, inside that many of what `wrap` makes.
fn nested(depth: usize, wrap: Wrap, x: Array) -> Array {
    if depth == 0 { x } else { wrap(&|x| nested(depth - 1, wrap, x + 1), x) }
}

type Wrap = fn(&dyn Fn(Array) -> Array, Array) -> Array;

fn nesting_is_bounded_under_a_cap() -> Result<()> {
    capped(|| {
        let wraps: [Wrap; 4] = [
            |inner, x| jit(|x: Array| inner(x)).call(x),
            |inner, x| cond(x.gt(-1), || inner(x.clone()), || x.clone()),
            |inner, x| scan(|x, _: Array| (inner(x), ()), x, arange(1)).0,
            |inner, x| checkpoint(|x: Array| inner(x)).call(x),
        ];
        let refused = |result: Result<Array>| {
            let message = result.unwrap_err().to_string();
            assert!(message.contains("limit of 64"), "{message}");
        };
        // A GPU would spend its time on compiling a kernel for each level.
        let [most, many] = if Device::default().is_gpu() { [8, 3] } else { [63, 24] };
        for wrap in wraps {
            assert_elements(jit(|x: Array| nested(most, wrap, x)).call(0.0), [most as f32]);
            refused(jit(|x: Array| nested(usize::MAX, wrap, x)).try_call(0.0));
            let deep = value_and_grad(|x: Array| nested(many, wrap, x));
            let (value, slope) = jit(vmap(deep)).try_call(Array::from([0.0f32, 1.0]))?;
            assert_elements(stack([value, slope], 0), [many as f32, many as f32 + 1.0, 1.0, 1.0]);
        }
        // Functions that were traced before nest graphs without nesting traces.
        let mut function = jit(|x: Array| x).boxed();
        for depth in 1..=65 {
            function = jit(move |x: Array| wraps[1](&|x| function.call(x + 1), x)).boxed();
            if depth == 65 {
                refused(function.try_call(0.0));
            } else if depth == most + 1 {
                assert_elements(function.call(0.0), [depth as f32]);
            } else {
                function.trace(0.0)?;
            }
        }
        still_works();
        Ok(())
    })
}
