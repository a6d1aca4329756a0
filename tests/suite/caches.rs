//! What is traced and compiled again, and what is not.

use anyhow::Result;
use traxis::Counts;
use traxis::prelude::*;

use crate::support::*;

cases!(
    jit_traces_once_for_each_signature,
    results_and_types_are_not_confused,
    closures_of_one_type_keep_their_own_captures,
    a_failed_trace_is_not_cached,
    changing_scalars_and_offsets_compile_nothing,
    a_fresh_vmap_compiles_once,
    a_fresh_jit_with_a_rule_compiles_once,
);

fn counting<T>(work: impl FnOnce() -> T) -> Counts {
    let before = Counts::thread();
    work();
    Counts::thread() - before
}

fn jit_traces_once_for_each_signature() -> Result<()> {
    let f =
        jit(|x: Array, k: Array, Static(negate): Static<bool>| if negate { -x * k } else { x * k });
    let (short, long) = (Array::from([1, 2]), Array::from([1, 2, 3]));
    let calls = [
        (&short, 2, false, 1),
        (&short, 3, false, 0),
        (&long, 3, false, 1),
        (&short, 4, true, 1),
        (&short, 5, false, 0),
    ];
    for (x, k, negate, traces) in calls {
        let counts = counting(|| {
            assert_eq!(
                f.call((x, k, Static(negate))).to_vec::<i32>().unwrap()[0],
                if negate { -k } else { k }
            )
        });
        assert_eq!(counts, Counts { traces, compilations: traces });
    }
    Ok(())
}

fn results_and_types_are_not_confused() -> Result<()> {
    let f = jit(|x: Array| &x + &x);
    let kept = [1, 2, 3].map(|n| f.call(Array::from(vec![n; 50_000])));
    kept.iter().zip([2, 4, 6]).for_each(|(x, n)| assert_elements(x, vec![n; 50_000]));
    assert_elements(f.call(Array::from([200u16, 40_000])), [400u16, 14_464]);
    assert_elements(f.call(Array::from([100i8, -3])), [-56i8, -6]);
    let square = iota([4], 0, DType::I32).reshape([2, 2]);
    assert_elements(f.call(&square), [0, 2, 4, 6]);
    assert_elements(f.call(square.t()), [0, 4, 2, 6]);
    Ok(())
}

fn closures_of_one_type_keep_their_own_captures() -> Result<()> {
    let adder = |n: Array| jit(move |x: Array| x + &n);
    assert_elements(adder(Array::from([1])).call(1), [2]);
    assert_elements(adder(Array::from([5])).call(1), [6]);

    // One jitted function that captures a different outer tracer each time.
    let lane = std::cell::RefCell::new(Array::from(0));
    let inner = jit(|x: Array| x + &*lane.borrow());
    let outer = vmap(|x: Array| {
        lane.replace(x);
        inner.call(10)
    });
    assert_elements(outer.call(Array::from([1, 2])), [11, 12]);
    assert_elements(outer.call(Array::from([3, 4])), [13, 14]);
    Ok(())
}

fn a_failed_trace_is_not_cached() -> Result<()> {
    let f = jit(|x: Array| x.reshape([7]));
    let counts = counting(|| {
        (0..2).for_each(|_| assert_error(f.try_call(Array::from([1, 2])), &["cannot reshape"]))
    });
    assert_eq!(counts.traces, 2);
    Ok(())
}

fn changing_scalars_and_offsets_compile_nothing() -> Result<()> {
    let data: Array = (0..1008).map(|i| i as f32).collect();
    let step = |w: Array, i: usize| w * 0.0 - data.slice(s![i..i + 8]) * (i as f64 + 0.5);
    let mut w = step(Array::from([0.0f32; 8]), 0);
    assert_eq!(counting(|| (1..1000).for_each(|i| w = step(w.clone(), i))), Counts::default());
    assert_eq!(w.to_vec::<f32>()?[1], -1000.0 * 999.5);
    Ok(())
}

fn a_fresh_vmap_compiles_once() -> Result<()> {
    let run = |n: i32| {
        let captured = Array::from([n, n]);
        assert_eq!(
            vmap(|x: Array| x * &captured).call(Array::from([1])).to_vec::<i32>().unwrap(),
            [n, n]
        );
    };
    assert_eq!(counting(|| (0..5).for_each(run)), Counts { traces: 5, compilations: 1 });
    Ok(())
}

fn a_fresh_jit_with_a_rule_compiles_once() -> Result<()> {
    let run = |slope: f32| {
        let rule = move |x: Array, dx: Array| (&x * &x, dx * slope);
        let (square, x) = (jit(custom_jvp(|x: Array| &x * &x, rule)), Array::from([3.0f32]));
        let compilations = counting(|| assert_elements(square.call(&x), [9.0f32])).compilations;
        assert_elements(grad(|x: Array| square.call(x).sum(0)).call(&x), [slope]);
        compilations
    };
    assert_eq!([2.0, 5.0, 7.0].map(run), [1, 0, 0]);
    Ok(())
}
