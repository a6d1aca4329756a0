//! What the scheduler stores, what it computes once, and how both grow with a program.

use anyhow::Result;
use fastrand::Rng;
use traxis::prelude::*;
use traxis::testing::check_close;

use crate::support::*;

cases!(
    invariants_leave_their_loop,
    a_loop_of_no_turns_starts_no_unbounded_work,
    invariants_larger_than_the_operands_stay_inside,
    state_that_never_changes_is_not_copied,
    a_loop_drops_the_state_that_nothing_needs,
    the_body_of_a_nested_loop_is_planned_once,
    short_reductions_of_a_reduction_share_a_kernel,
    the_gradient_of_a_small_slice_costs_what_the_slice_does,
);

type Program = fn(&[Array]) -> Vec<Array>;

/// The plan of `program`, whose results have been checked.
fn checked_plan(shapes: &[&[usize]], program: Program) -> Result<traxis::Plan> {
    let rng = &mut Rng::with_seed(7);
    let inputs: Vec<Array> = shapes.iter().map(|shape| small(rng, DType::F32, shape)).collect();
    check_compiled(program, &inputs, |x, y| check_close(x, y))?;
    jit(|x: Vec<Array>| program(&x)).plan(&inputs)
}

fn invariants_leave_their_loop() -> Result<()> {
    let scanned = |x: &[Array]| {
        let step = |h: Array, input: Array| ((x[0].exp().matmul(&h) * 1e-3 + input).tanh(), h);
        <[Array; 2]>::from(scan(step, x[1].slice(s![0]), &x[1])).into()
    };
    let tested = |x: &[Array]| {
        let is_low = |h: Array| h.max(..).lt(x[0].exp().max(..));
        vec![while_loop(is_low, |h| h.flip(0) + x[0].exp().max(0), &x[1])]
    };
    for program in [scanned, tested] {
        let plan = checked_plan(&[&[70, 70], &[5, 70]], program)?.to_string();
        let start = plan.find("while").or(plan.find("loop_in_one_workgroup"));
        let (before, rest) = plan.split_at(start.expect("a loop"));
        assert!(before.contains("= exp") && !rest.contains("= exp"), "{plan}");
    }
    Ok(())
}

fn a_loop_of_no_turns_starts_no_unbounded_work() -> Result<()> {
    let never = jit(|x: Array, turns: Array| {
        let step = |_, y: Array| {
            let endless = while_loop(|z| z.max(0).ge(0), |z| z.flip(0), &x);
            let vast = (x.expand_dims(0) ^ iota([1 << 18, 100], 0, DType::I32)).cumsum(0);
            y.flip(0) + endless + vast.slice(s![-1])
        };
        fori_loop(0, turns, step, &x)
    });
    let before = Device::default().allocated_bytes();
    assert_eq!(never.try_call((arange(100), 0))?, arange(100));
    assert!(Device::default().allocated_bytes() - before < 1 << 20);
    Ok(())
}

fn invariants_larger_than_the_operands_stay_inside() -> Result<()> {
    let plan = checked_plan(&[&[400]], |x| {
        let weights = || (x[0].expand_dims(1) - &x[0]).tanh();
        vec![fori_loop(0, 2, |_, y: Array| (weights() * y).max(1), &x[0])]
    })?;
    assert!(plan.bytes_written() < 4 * 400 * 400 / 10, "{plan}");
    Ok(())
}

fn state_that_never_changes_is_not_copied() -> Result<()> {
    let plan = checked_plan(&[&[100, 200], &[100]], |x| {
        let step = |i: Array, (table, y): (Array, Array)| {
            (table.clone(), y.flip(0) + table.t().at(i).get())
        };
        <[Array; 2]>::from(fori_loop(0, 3, step, (&x[0], &x[1]))).into()
    })?;
    assert!(plan.to_string().contains("\noutputs (v0, "), "{plan}");
    Ok(())
}

/// At each level the state starts as a scalar of the host, and becomes an array.
fn a_loop_drops_the_state_that_nothing_needs() -> Result<()> {
    // `b` reaches the result two turns later, and `d` never does.
    fn step([a, b, c, d]: [Array; 4], extra: Array) -> [Array; 4] {
        [&a + &c, b.flip(0) + 1, b, (d * a + extra).sin()]
    }
    let programs: [Program; 3] = [
        |x| vec![scan(|s, y| (step(s, y), ()), [&x[0]; 4], x[1].cos()).0[0].clone()],
        |x| {
            vec![
                scan(|s: [Array; 4], y| (step(s.clone(), y), s[2].clone()), [&x[0]; 4], x[1].cos())
                    .1,
            ]
        },
        |x| {
            let (goes_on, extra) = (|s: [Array; 4]| s[1].sum(0).lt(40), x[1].cos().sum(0));
            let run = |first: Array| {
                while_loop(goes_on, |s| step(s, extra.clone()), [&first; 4])[0].clone()
            };
            vec![run(x[0].clone()), vmap(run).call(&x[1])]
        },
    ];
    for program in programs {
        let plan = checked_plan(&[&[3], &[5, 3]], program)?.to_string();
        assert!(!plan.contains("sin") && !plan.contains("cos"), "{plan}");
    }
    Ok(())
}

fn the_body_of_a_nested_loop_is_planned_once() -> Result<()> {
    fn nested(depth: usize, x: &Array) -> Array {
        let step = |_, sum: Array| sum + nested(depth - 1, &(x + 1));
        match depth {
            0 => x.sort(0).slice(s![0]),
            _ => fori_loop(0, 1, step, Array::from(0).astype(DType::I32)),
        }
    }
    let depth = if Device::default().is_gpu() { 4 } else { 24 };
    assert_elements(jit(|x: Array| nested(depth, &x)).try_call(arange(100))?, [depth as i32]);
    Ok(())
}

fn short_reductions_of_a_reduction_share_a_kernel() -> Result<()> {
    let plan = checked_plan(&[&[8, 1, 3], &[5000, 3]], |x| {
        let distances = (&x[0] - &x[1]).square().sum(-1);
        vec![distances.argmin(0), distances.min(0).sum(0)]
    })?;
    assert!(plan.bytes_written() < 3 * 4 * 5000, "{plan}");
    Ok(())
}

fn the_gradient_of_a_small_slice_costs_what_the_slice_does() -> Result<()> {
    let plan = checked_plan(&[&[64, 1024]], |x| {
        let rows = |x: Array| [3, 60, 3, 0, 17].map(|row| x.slice_axis(0, row).square().sum(0));
        vec![grad(|x: Array| rows(x).into_iter().sum::<Array>()).call(&x[0])]
    })?;
    let updates = plan.to_string().matches("add =").count();
    assert!(updates == 4 && plan.bytes_written() < 4 * 80 * 1024, "{plan}");
    Ok(())
}
