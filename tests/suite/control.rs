//! Branches, loops, the user's own reductions and batching rules, and printing.

use anyhow::Result;
use expect_test::expect;
use ndarray::array;
use traxis::prelude::*;
use traxis::testing::{check_close, check_vmap};
use traxis::{Batch, Counts, custom_vmap};

use crate::support::*;

cases!(
    scans_along_rows_of_every_size,
    lanes_go_their_own_ways,
    lanes_keep_their_predicate_in_the_graph,
    long_loops_are_not_cut_short,
    independent_lanes_are_one_kernel,
    state_is_updated_in_place,
    weak_state_takes_the_type_of_the_body,
    empty_loops,
    loops_and_branches_run_under_pmap,
    chunks_give_what_one_call_gives,
    a_minimum_with_a_payload_is_one_pass,
    associative_scans_keep_their_order,
    custom_rules_are_used_and_checked,
    every_running_lane_prints,
    mistakes_name_the_leaf_and_both_types,
);

fn double_until_ten(x: &Array) -> Array {
    cond(x.gt(0), || while_loop(|x| x.lt(10), |x| x * 2, x), || x.clone())
}

fn lanes_go_their_own_ways() -> Result<()> {
    assert_elements(vmap(double_until_ten).call(Array::from([0, 3])), [0, 12]);
    // The same with state too large for registers, and a loop that only some lanes may enter.
    let wide = |x: Array| {
        cond(
            x.gt(0),
            || while_loop(|y| y.max(0).lt(10), |y| y.flip(0) * 2, x.broadcast_to([70])).min(0),
            || x.clone(),
        )
    };
    assert_elements(vmap(wide).call(Array::from([0, 3, -1, 11])), [0, 12, -1, 11]);
    let nested = |x: Array| {
        while_loop(|x| x.gt(0) & x.lt(100), |x| while_loop(|y| y.lt(&x * 3), |y| y * 2, &x), x)
    };
    assert_elements(vmap(nested).call(Array::from([0, 1, -5, 30, 7])), [0, 256, -5, 120, 112]);

    let times = |count: Array, step: Array| fori_loop(0, count, |_, sum: Array| sum + &step, 0);
    let (counts, steps) = (Array::from([1, 2, 3]), Array::from([1, 10, 100]));
    let product = vmap(vmap(times).in_axes((None, 0))).in_axes((0, None)).call((&counts, &steps));
    assert_elements(&product, [1, 10, 100, 2, 20, 200, 3, 30, 300]);
    assert_eq!(
        vmap(vmap(times).in_axes((0, None))).in_axes((None, 0)).call((&counts, &steps)),
        product.t()
    );
    Ok(())
}

fn lanes_keep_their_predicate_in_the_graph() -> Result<()> {
    let graph = vmap(|x: Array| while_loop(|x| x.lt(10), |x| x * 2, x)).trace(arange(3))?;
    expect![[r#"
        { lambda ; a:i32[3]. let
            b:i32[3] = while[constants=0 lanes=(3,)
              { lambda ; c:i32[]. let
                  d:bool[] = lt c 10:i32[]
                in (d,) }
              { lambda ; e:i32[]. let
                  f:i32[] = mul e 2:i32[]
                in (f,) }
            ] a
          in (b,) }"#]]
    .assert_eq(&graph.to_string());
    Ok(())
}

/// Mesa's software driver ends any loop after 65,535 turns.
fn long_loops_are_not_cut_short() -> Result<()> {
    let count = vmap(|n: Array| while_loop(|i: Array| i.lt(&n), |i| i + 1, 0));
    assert_elements(count.call(Array::from([3, 70_000, 0])), [3, 70_000, 0]);
    let steps = arange(70_001);
    let (total, before) = scan(|sum: Array, x| (&sum + (x & 1), sum), 0, &steps);
    assert_eq!((total, before), (Array::from(35_000), &steps >> 1));
    let (_, after) = scan_reverse(|n: Array, _| (&n + 1, n), 0, &steps);
    assert_eq!(after, steps.flip(0));
    Ok(())
}

fn independent_lanes_are_one_kernel() -> Result<()> {
    let orbit = |start: Array, forces: Array| {
        scan(|p, force| (p.roll(1, 0) * p.norm(0).recip() + force, p), start, forces).1
    };
    let (starts, forces) =
        (arange(300).reshape([100, 3]) + 1.0, linspace(0, 1, 4000).reshape([100, 40]));
    let (plan, inputs) = (vmap(orbit).plan((&starts, &forces))?, [starts, forces]);
    assert!(plan.kernel_count() == 1 && !plan.to_string().contains("while"), "{plan}");
    let run = |x: &[Array]| vmap(orbit).call((&x[0], &x[1]));
    check_close(run(&inputs), on_reference(run, &inputs)?)
}

fn state_is_updated_in_place() -> Result<()> {
    let fill = jit(|table: Array| {
        let step = |i: Array, table: Array| {
            table.at(&i).set(table.take(&i - 1, 0) + table.take(&i - 2, 0) % 5 + table.slice(s![0]))
        };
        fori_loop(2, 200, step, table)
    });
    // Each turn reads and writes a few elements, however long the table is.
    let length = if Device::default() == Device::reference() { 500 } else { 8_000_000 };
    let table = ones([length], DType::I32);
    assert!(fill.plan(&table)?.to_string().contains("take or copy"));
    let mut expected = vec![1; 200];
    (2..200).for_each(|i| expected[i] = expected[i - 1] + expected[i - 2] % 5 + 1);
    let before = Device::default().allocated_bytes();
    assert_elements(fill.call(&table).slice(s![..200]), expected);
    assert!(
        Device::default() == Device::reference()
            || Device::default().allocated_bytes() - before < 2 * 4 * length
    );
    assert_elements(table.max(0), [1]);
    Ok(())
}

fn weak_state_takes_the_type_of_the_body() -> Result<()> {
    let bytes = Array::from([200u8, 100]);
    assert_elements(scan(|sum: Array, x| (sum + x, ()), 0, &bytes).0, [44u8]);
    assert_elements(while_loop(|x: Array| x.lt(3), |x| x + 0.75, 0), [3.0f32]);
    assert_elements(fori_loop(0, 2, |_, _| Array::from(7), bytes.slice(s![0])), [7u8]);
    assert_elements(cond(false, || bytes.slice(s![0]), || Array::from(9)), [9u8]);
    if Device::default().supports(DType::F64) {
        assert_elements(
            scan(|sum: Array, x| (sum + x, ()), 0.1, Array::from([0.0f64])).0,
            [0.1f64],
        );
    }
    Ok(())
}

fn empty_loops() -> Result<()> {
    let (state, outputs) = scan(|sum: Array, x| (&sum + x, stack([&sum, &sum], 0)), 5, arange(0));
    assert_eq!((state, outputs.shape()), (Array::from(5), &[0, 2][..]));
    assert_elements(fori_loop(3, 1, |_, x| x + 1, arange(2)), [0, 1]);
    assert_eq!(vmap(double_until_ten).call(arange(0)).to_vec::<i32>()?, [0; 0]);
    assert_eq!(scan_for(3, |x| (&x * 2, x), arange(0)).1.to_ndarray::<i32>()?.shape(), [3, 0]);
    assert_elements(scan(|(), x| ((), x * 2), (), arange(3)).1, [0, 2, 4]);
    assert_elements(reduce(arange(0), 1, 0, |a, b| a * b), [1]);
    Ok(())
}

fn loops_and_branches_run_under_pmap() -> Result<()> {
    let f = |x: Array| {
        let own = while_loop(|y| y.sum(0).lt(500), |y| y.roll(1, 0) * 2 + 1, &x);
        let shared = while_loop(
            |y| psum(y, ("i", 0)).lt(90_000),
            |y| ppermute(&y, "i", [(0, 3), (3, 1)]) + y * 2,
            &x,
        );
        let (_, ranks) = scan(|k: Array, row| (&k + 1, pargmax(row * k % 7, "i")), 1, &x);
        (own, shared, ranks, double_until_ten(&x.slice(s![0])), least(&x, &(&x % 3), ("i", 0)))
    };
    let x = arange(240).reshape([4, 60]) % 11;
    let expected = on_reference(|x| vmap(f).call(&x[0]), std::slice::from_ref(&x))?;
    for count in [1, 2, 4] {
        assert_eq!(pmap(f).devices(Device::default().logical(count)?).try_call(&x)?, expected);
    }
    Ok(())
}

fn chunks_give_what_one_call_gives() -> Result<()> {
    let f =
        |x: Array, w: Array| ((x.expand_dims(1) * &w).sort(0).sum(1) + axis_index("i"), w.sum(0));
    let (x, w) = (arange(40 * 10).reshape([40, 10]) % 7, arange(50) - 20);
    let map = || vmap(f).in_axes((1, None)).out_axes((-1, None));
    for lanes in [1, 3, 5, 99] {
        assert_eq!(map().chunk(lanes).try_call((&x, &w))?, map().call((&x, &w)));
    }
    let written = |lanes| map().chunk(lanes).plan((&x, &w)).map(|plan| plan.bytes_written());
    assert!(written(1)? * 4 < written(10)?);
    Ok(())
}

fn least(values: &Array, places: &Array, axes: impl Into<Axes>) -> (Array, Array) {
    let highest =
        |x: &Array| if x.dtype().is_float() { Array::from(INF) } else { Array::from(i32::MAX) };
    reduce((values, places), (highest(values), highest(places)), axes, |(a, i), (b, j)| {
        let first = a.lt(&b) | (a.eq(&b) & i.lt(&j));
        (select(&first, a, b), select(&first, i, j))
    })
}

fn a_minimum_with_a_payload_is_one_pass() -> Result<()> {
    let dtype = if Device::default().supports(DType::I64) { DType::I64 } else { DType::I32 };
    let f = jit(|x: Array| {
        let field = (x - 70_000.25).abs();
        (least(&field, &iota([1 << 19], 0, dtype).reshape([512, 1024]), ..), field.max(..))
    });
    let x = iota([1 << 19], 0, DType::F32).reshape([512, 1024]);
    let (plan, ((value, place), most)) = (f.plan(&x)?, f.call(&x));
    let is_one_pass = plan.kernel_count() == 2 && plan.bytes_read() < 4 * x.size() * 11 / 10;
    assert!(is_one_pass || is_minimal(), "{plan}");
    assert_eq!((value, place, most), (0.25.into(), 70_000.into(), 454_286.75.into()));
    Ok(())
}

fn associative_scans_keep_their_order() -> Result<()> {
    let shears = Array::from(array![[[1, 1], [0, 1]], [[1, 0], [1, 1]], [[0, 1], [1, 0]]]);
    for length in [0, 1, 2, 7, 12] {
        let matrices = shears.take(arange(length) % 3, 0);
        let (_, expected) = scan(
            |product, m| (product.matmul(&m), product.matmul(&m)),
            eye(2, DType::I32),
            &matrices,
        );
        assert_eq!(associative_scan(|a, b| a.matmul(b), &matrices, 0), expected);
    }
    Ok(())
}

fn custom_rules_are_used_and_checked() -> Result<()> {
    let x = arange(12).reshape([3, 2, 2]);
    let marked = custom_vmap(|x: Array| x + 1, |_: &Batch, x: Array| (x.t() + 100, -1));
    assert_elements(jit(&marked).call(1), [2]);
    assert_elements(vmap(&marked).call(arange(2)), [100, 101]);
    assert_elements(
        pmap(|x: Array| scan(|(), x| ((), marked.call(x)), (), x).1).call(x.slice(s![0])),
        [100, 101, 102, 103],
    );

    // This rule sums over the lanes, which is right only while there is one.
    let wrong = custom_vmap(|x: Array| x.sum(..), |_: &Batch, x: Array| (x.sum(..), None));
    assert_error(
        check_vmap(&wrong, &x),
        &["with 2 lanes", "input, mapped over axis 0", "is 28, but should be 6"],
    );

    let misshapen = custom_vmap(|x: Array| x.sum(..), |_: &Batch, x: Array| (x.sum(1), 0));
    assert_error(vmap(&misshapen).try_call(&x), &["i32[3,2]", "should be i32[3]"]);
    let capturing =
        |y: Array| custom_vmap(|x: Array| x + &y, |_: &Batch, x: Array| (x, 0)).call(&y);
    assert_error(vmap(capturing).try_call(&x), &["captures the traced i32[2,2]", "argument"]);
    Ok(())
}

/// Runs again in a process whose output it reads.
fn every_running_lane_prints() -> Result<()> {
    if std::env::var_os("PRINTING").is_some() {
        let report = |x: Array| {
            debug_print("lane {} starts from {}", (axis_index("i"), stack([&x, &x], 0)));
            cond(x.gt(1), || debug_print("large {}", &x), || ());
            while_loop(|x| x.gt(0), |x| (debug_print("{} to go", &x), x - 1).1, x);
            debug_print("done", ());
        };
        let (x, once) = (
            Array::from([2, 0]),
            jit(|x: Array| fori_loop(0, 2, |_, ()| debug_print("twice {}", &x), ())),
        );
        vmap(report).try_call(&x)?;
        pmap(report).devices(Device::default().logical(2)?).try_call(&x)?;
        let before = Counts::thread();
        [1.5, 2.5].into_iter().try_for_each(|x| once.try_call(x))?;
        assert_eq!((Counts::thread() - before).traces, 1);
        return Ok(());
    }
    let output =
        crate::child("suite::control::every_running_lane_prints")?.env("PRINTING", "1").output()?;
    let mapped = "lane 0 starts from [2 2]\nlane 1 starts from [0 0]\nlarge 2\n2 to go\n1 to go\ndone\ndone\n";
    let expected = format!("{mapped}{mapped}twice 1.5\ntwice 1.5\ntwice 2.5\ntwice 2.5\n");
    assert_eq!(
        String::from_utf8(output.stdout)?,
        expected,
        "{}",
        String::from_utf8(output.stderr)?
    );
    Ok(())
}

#[derive(Debug, Tree)]
struct Walker {
    steps: Array,
    path: Vec<Array>,
}

fn mistakes_name_the_leaf_and_both_types() -> Result<()> {
    let (x, walker) = (arange(3), || Walker { steps: 0.into(), path: vec![arange(2)] });
    let grow = |_, w: Walker| Walker { path: vec![w.path[0].tile([2])], ..w };
    assert_error(
        fori_loop(0, 2, grow, walker()).path[0].wait(),
        &["state.path[0] starts as i32[2]", "gives i32[4]"],
    );
    let append = |w: Walker| Walker { path: vec![x.clone(); 2], ..w };
    assert_error(
        while_loop(|w| w.steps.lt(1), append, walker()).steps.wait(),
        &["structure", "state.path[1]"],
    );
    assert_error(
        scan(|sum: Array, x| (sum * 0.5, x), arange(1), &x).1.wait(),
        &["state starts as i32[1]", "f32[1]"],
    );
    assert_error(
        scan(|s: Array, _| (s, ()), 0, (&x, arange(4))).0.wait(),
        &["inputs.0 is i32[3]", "inputs.1 is i32[4]"],
    );
    assert_error(while_loop(|x| x.lt(5), |x| x + 1, &x).wait(), &["one bool", "bool[3]", "`any`"]);
    assert_error(fori_loop(0, 2.5, |_, x: Array| x, 0).wait(), &["one integer", "f32[]"]);
    assert_error(
        cond(true, || (x.clone(), x.sum(0)), || (x.clone(), x.clone())).0.wait(),
        &["output.1", "i32[3] in the false branch", "i32[] in the true"],
    );
    assert_error(cond(&x, || x.clone(), || x.clone()).wait(), &["one bool", "i32[3]"]);

    let divergent = |x: Array| cond(x.gt(0), || psum(&x, "i"), || x.clone());
    assert_error(vmap(divergent).try_call(&x), &["psum over 'i'", "differs between those lanes"]);
    assert_error(
        pmap(divergent).devices(Device::default().logical(3)?).try_call(&x),
        &["psum over 'i'"],
    );
    assert_error(vmap(|x| psum(x, "i")).chunk(2).try_call(&x), &["psum", "chunk"]);
    assert_error(reduce(&x, 0, 0, |a, b| a + b + x.sum(0)).wait(), &["cannot capture"]);
    assert_error(reduce(&x, 0, 0, |a, b| stack([a, b], 0).sum(0)).wait(), &["elementwise"]);
    assert_error(reduce(&x, 0, 0, |a, b| a / b).wait(), &["(i32[],)", "(f32[],)"]);
    assert_error(jit(|x: Array| debug_print("{} {}", x)).try_call(&x), &["2 `{}`", "1 arrays"]);
    Ok(())
}

/// Sizes on both sides of the squares that the CPU transposes.
fn scans_along_rows_of_every_size() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(5);
    let program = |x: &[Array]| {
        let step = |(h, n): (Array, Array), (u, k): (Array, Array)| {
            ((&h + &u, n ^ &k), (h - u, k, Array::from(7)))
        };
        let rows = |u: Array, k: Array| {
            let ((_, forward), (_, backward)) =
                (scan(step, (0.0, 0), (&u, &k)), scan_reverse(step, (1.0, 0), (u.flip(0), &k)));
            vec![forward.0, forward.1, forward.2, backward.0, backward.1, k.cummax(0)]
        };
        vmap(rows).call((&x[0], &x[1]))
    };
    for shape in [[4, 8], [8, 7], [8, 8], [17, 35], [40, 16]] {
        let inputs = [DType::F32, DType::I32].map(|dtype| small(&mut rng, dtype, &shape));
        check_compiled(program, &inputs, check_same)?;
    }
    Ok(())
}
