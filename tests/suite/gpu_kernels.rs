//! The forms that kernels take only on a GPU, at the sizes where it chooses each. The CPU is the
//! oracle, since the interpreter would take too long.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use traxis::prelude::*;

use crate::support::*;

cases!(
    transposes_go_by_tiles,
    an_invocation_takes_several_points,
    teams_take_several_turns,
    products_have_every_tile,
    products_fuse_with_what_follows,
    teams_scan_rows,
    long_rows_sort_by_digits,
    scatters_total_their_updates,
    small_turns_stay_in_one_workgroup,
    a_workgroup_keeps_every_kind_of_state,
    a_loop_runs_ahead_of_its_condition,
);

/// Checks that `function` gives on the default device what it does on the CPU, and that its plan
/// there has all of `parts`. It does nothing unless that device is a GPU.
fn check(
    (dtype, shapes): (DType, &[&[usize]]),
    parts: &[&str],
    function: impl Fn(&[Array]) -> Vec<Array>,
) -> Result<()> {
    if !Device::default().is_gpu() || !Device::default().supports(dtype) {
        return Ok(());
    }
    let mut rng = Rng::with_seed(3);
    let inputs: Vec<Array> = shapes.iter().map(|shape| small(&mut rng, dtype, shape)).collect();
    let function = jit(|x: Vec<Array>| function(&x));
    let plan = function.plan(&inputs)?.to_string();
    ensure!(parts.iter().all(|part| plan.contains(part)), "no {parts:?} in {plan}");
    let on_cpu: Vec<Array> = inputs.iter().map(|x| x.to(&Device::cpu())).collect();
    for (actual, expected) in function.try_call(&inputs)?.iter().zip(function.try_call(&on_cpu)?) {
        let is_equal = actual.to(&Device::cpu()).eq(&expected).all(..).item::<bool>()?;
        if !is_equal {
            check_same(actual, &expected).with_context(|| format!("{dtype} {shapes:?}\n{plan}"))?;
        }
    }
    Ok(())
}

fn transposes_go_by_tiles() -> Result<()> {
    for shape in [&[64, 96][..], &[45, 37], &[3, 100, 33], &[600, 3]] {
        check((DType::I32, &[shape]), &[], |x| vec![x[0].move_axis(-1, -2) + 1])?;
    }
    check((DType::F32, &[&[36, 5, 40], &[40, 5, 36]]), &[], |x| vec![x[0].t() - &x[1]])
}

fn an_invocation_takes_several_points() -> Result<()> {
    check((DType::I32, &[&[(1 << 19) + 3]]), &[], |x| vec![&x[0] * 3])?;
    check((DType::I32, &[&[2051]]), &[], |x| vec![x[0].slice(s![..1028]) * x[0].expand_dims(1)])
}

fn teams_take_several_turns() -> Result<()> {
    let centred = |x: &[Array]| vec![(&x[0] - x[0].max(KeepDims(1))) * x[0].sum(KeepDims(1))];
    for length in [128, 1000, 1001, 9000] {
        check((DType::I32, &[&[70, length]]), &["with row"], centred)?;
    }
    let nearest = |x: &[Array]| vec![(x[0].expand_dims(1) - &x[1]).square().sum(2).argmin(1)];
    check((DType::F32, &[&[300, 8], &[77, 8]]), &[], nearest)
}

fn products_have_every_tile() -> Result<()> {
    // Enough matrices fill a large GPU with one tile each.
    for [rows, columns] in [[128, 124], [125, 64], [60, 128], [13, 60]] {
        let shapes: &[&[usize]] = &[&[20, rows], &[20, columns], &[128, 1, 1]];
        check((DType::F32, shapes), &["matmul"], |x| {
            vec![(x[0].t() + &x[2]).matmul(&x[1] - &x[2]).max(0)]
        })?;
    }
    check((DType::I64, &[&[128, 60, 12], &[128, 64, 12]]), &["matmul"], |x| {
        vec![x[0].matmul(x[1].move_axis(1, 2))]
    })
}

fn products_fuse_with_what_follows() -> Result<()> {
    let layer = |x: &[Array]| {
        let y = x[0].matmul(&x[1]) + x[2].slice(s![1..]);
        vec![maximum(&y, 0), y.gt(2)]
    };
    for (dtype, [m, n]) in
        [(DType::F32, [4100, 128]), (DType::I32, [33, 21]), (DType::I8, [20, 24])]
    {
        check((dtype, &[&[m, 18], &[18, n], &[n + 1]]), &["with epilogue"], layer)?;
    }
    check((DType::BF16, &[&[40, 18], &[18, 44]]), &["with epilogue"], |x| {
        vec![x[0].matmul(&x[1])]
    })?;
    if Device::default().is_gpu() {
        let scaled = jit(|x: Array, k: Array| x.matmul(&x) * k);
        let x = ones([20, 20], DType::F32) * 1;
        assert_eq!(scaled.plan((&x, 3))?.kernel_count(), 1);
        assert_elements(scaled.call((&x, 3)), [60f32; 400]);
    }
    Ok(())
}

fn teams_scan_rows() -> Result<()> {
    let both = |x: &[Array]| vec![x[0].cumsum(-1), x[0].flip(-1).cummax(-1)];
    for shape in [&[33][..], &[5, 3, 200], &[9000, 36], &[2, 5001]] {
        check((DType::I32, &[shape]), &["running"], both)?;
    }
    check((DType::F32, &[&[3, 40_001]]), &["totals"], |x| vec![x[0].cumsum(1)])?;
    for dtype in [DType::F64, DType::U8, DType::F16] {
        check((dtype, &[&[300, 2]]), &["running"], |x| vec![x[0].t().cumsum(1)])?;
    }
    // The transpose of a running sum runs backwards.
    let backwards = |x: &[Array]| vec![grad(|y: Array| (y.cumsum(1) * &x[0]).sum(..)).call(&x[0])];
    check((DType::F32, &[&[2, 20_000]]), &["totals"], backwards)
}

fn long_rows_sort_by_digits() -> Result<()> {
    let scrambled = |x: &Array, dtype| {
        let places = iota(x.shape(), -1, DType::I32);
        ((&places * &places + x) * 1_103_515_245).astype(dtype)
    };
    for (dtype, shape) in
        [(DType::I8, [3, 5000]), (DType::Bool, [1, 4097]), (DType::I16, [2, 17_001])]
    {
        check((DType::I32, &[&shape]), &["argsort[byte=0]", " sort[byte=0]"], |x| {
            let keys = scrambled(&x[0], dtype);
            vec![keys.argsort(1), keys.sort(1), keys.top_k(2000).1]
        })?;
    }
    check((DType::I32, &[&[(1 << 20) + 5]]), &["argsort[byte=3]"], |x| {
        vec![scrambled(&x[0], DType::F32).argsort(0)]
    })
}

fn scatters_total_their_updates() -> Result<()> {
    for (count, targets) in [(500, 7), (33_000, 300), (3000, 2000)] {
        check((DType::I32, &[&[count, 4], &[count], &[targets, 4]]), &[], |x| {
            // A third land on one target, some on none, and some targets get nothing.
            let spread = (arange(count) * 7919 + &x[1]) % (targets + 9) / 2 * 2;
            let places = select(x[1].gt(1), 3, spread.astype(DType::I32));
            vec![x[2].at(&places).add(&x[0]), x[2].at(&places).min(&x[0] - 1)]
        })?;
    }
    Ok(())
}

const ONE_WORKGROUP: &[&str] = &["loop_in_one_workgroup"];

fn small_turns_stay_in_one_workgroup() -> Result<()> {
    let network = |x: &[Array]| {
        let step = |h: Array, input: Array| {
            let h = x[1].matmul(h) + input;
            // The remainder of a float is a loop of its own.
            let h = if h.dtype().is_float() { h.sign() } else { h % 11 };
            (h.clone(), &h - h.max(..))
        };
        <[Array; 2]>::from(scan(step, x[0].slice(s![0]), &x[0])).into()
    };
    // The longest takes several launches.
    for (turns, width) in [(5, 64), (3000, 52), (40, 130)] {
        check((DType::I32, &[&[turns, width], &[width, width]]), ONE_WORKGROUP, network)?;
    }
    check((DType::F64, &[&[9, 50, 3], &[50, 50]]), ONE_WORKGROUP, network)
}

fn a_workgroup_keeps_every_kind_of_state() -> Result<()> {
    // Two arrays that change places, one that is seen backwards, a flag and a count.
    let swapping = |x: &[Array]| {
        type State = (Array, Array, Array, Array);
        let step = |(a, b, _, n): State| {
            let goes_on = (a.astype(DType::I32).sum(..) % 5 + 6).gt(&n);
            (b.flip(0), cond(n.gt(2), || &a + b.roll(1, 0), || a.clone()), goes_on, n + 1)
        };
        let (a, b, flag, n) = while_loop(|s: State| s.2, step, (&x[0], &x[1], true, 0));
        vec![a, b, flag, n]
    };
    for dtype in [DType::I32, DType::I8] {
        check((dtype, &[&[200], &[200]]), ONE_WORKGROUP, swapping)?;
    }
    // A table too large for workgroup memory, each row of which comes from an earlier one.
    check((DType::I32, &[&[40, 300]]), ONE_WORKGROUP, |x| {
        let step = |i: Array, table: Array| {
            let row = table.at(&i - 1).get().flip(0) + table.at(&i).get();
            table.at(&i).set(row)
        };
        vec![fori_loop(1, 40, step, &x[0]), x[0].clone()]
    })
}

fn a_loop_runs_ahead_of_its_condition() -> Result<()> {
    for bound in [-5, 4, 11, 20] {
        check((DType::I32, &[&[20_000]]), &["select"], |x| {
            let step = |(y, n): (Array, Array)| (y.flip(0) + 1, n + 1);
            let (y, n) = while_loop(|(y, _): (Array, Array)| y.max(..).lt(bound), step, (&x[0], 0));
            vec![y, n]
        })?;
    }
    Ok(())
}
