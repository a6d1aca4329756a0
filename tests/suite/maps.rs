//! The options of `vmap` and `pmap`, and how names find their maps.

use std::cell::Cell;

use anyhow::Result;
use indexmap::IndexMap;
use ndarray::array;
use traxis::prelude::*;
use traxis::testing::check_vmap;

use crate::support::*;

cases!(
    axes_are_chosen_for_each_leaf,
    maps_nest_deeply,
    an_unnamed_map_takes_the_name_its_body_uses,
    pmap_gives_what_vmap_gives,
    pmap_composes_with_jit_and_commits_its_results,
    the_checker_reports_the_smallest_failing_case,
);

#[derive(Tree)]
struct Affine {
    scale: Array,
    shift: Array,
}

fn axes_are_chosen_for_each_leaf() -> Result<()> {
    let x = Array::from(array![[1, 2, 3], [4, 5, 6]]);
    let apply = |f: &Affine, x: &Array| (x * &f.scale + &f.shift, f.shift.clone());
    let affine = Affine { scale: Array::from([1, 10, 100]), shift: Array::from([7, 8]) };
    for first in [MapAxes::from((0, None)), MapAxes::all(0).with("shift", None)] {
        let (y, shift) = vmap(apply).in_axes((first, -1)).out_axes((-1, None)).call((&affine, &x));
        assert_eq!(y, Array::from(array![[8, 27, 307], [12, 58, 608]]));
        assert_eq!(shift, affine.shift);
    }
    let table = IndexMap::from([("a", vec![x.clone(), x.t()]), ("b", vec![])]);
    let sums = vmap(|table: IndexMap<&'static str, Vec<Array>>| &table["a"][0] + &table["a"][1]);
    assert_eq!(sums.in_axes(MapAxes::all(None).with("a", [0, 1])).call(&table), &x * 2);
    assert_elements(vmap(|| axis_index("i") * axis_size("i")).axis_size(3).call(()), [0, 3, 6]);
    Ok(())
}

fn maps_nest_deeply() -> Result<()> {
    fn winner(x: Array, names: Vec<String>) -> Array {
        if x.ndim() == 0 {
            return pargmax(x, names);
        }
        let name = format!("level {}", names.len());
        let inner = |x: Array| winner(x, [std::slice::from_ref(&name), &names].concat());
        vmap(inner).axis_name(&name).in_axes(-1).out_axes(None).call(x)
    }
    let x: Array = (0..4096).map(|i| i32::from(i == 2749)).collect();
    assert_elements(winner(x.reshape([2; 12]), Vec::new()), [2749]);
    Ok(())
}

fn an_unnamed_map_takes_the_name_its_body_uses() -> Result<()> {
    let x = Array::from(array![[1, 2], [3, 5]]);
    let total = jit(|x: Array| psum(x, "i"));
    assert_elements(vmap(vmap(&total)).call(&x), [3, 3, 8, 8]);
    assert_elements(vmap(vmap(&total)).axis_name("i").call(&x), [4, 7, 4, 7]);
    // The same trace, from the cache, under both maps in turn.
    let both = vmap(|row: Array| vmap(&total).call(&row) * 100 + total.call(&row));
    assert_elements(both.call(&x), [304, 307, 804, 807]);
    Ok(())
}

fn pmap_gives_what_vmap_gives() -> Result<()> {
    let x = small(&mut fastrand::Rng::with_seed(1), DType::F32, &[5, 12]);
    let captured = Array::from([1.0f32, 2.0, 3.0, 4.0, 5.0]);
    let f = |x: Array, k: Array| {
        let centred = &x * axis_size("i") - psum(&x, "i");
        (centred * &captured + axis_index("i"), pmax(x, ("i", 0)) * &k, k, Array::from(3))
    };
    let expected = vmap(f).in_axes((1, None)).out_axes((-1, None, 0, 0)).call((&x, 2));
    for count in [1, 2, 3, 4, 6, 12] {
        let spread = pmap(f).devices(Device::default().logical(count)?);
        assert_eq!(spread.in_axes((1, None)).out_axes((-1, None, 0, 0)).call((&x, 2)), expected);
    }
    Ok(())
}

fn pmap_composes_with_jit_and_commits_its_results() -> Result<()> {
    let mut devices = Device::default().logical(3)?;
    devices.reverse();
    let centre = pmap(|x: Array| &x - pmin(&x, "i")).devices(&devices);
    let twice = jit(|x: Array| centre.call(centre.call(x.t() * 2).t() + 1).sum(1));
    let result = twice.call(iota([9], 0, DType::I32).reshape([3, 3]).square().to(&Device::cpu()));
    assert_eq!((result.device(), (&result + 1).device()), (Some(devices[0]), Some(devices[0])));
    assert_elements(result, [0, 36, 72]);
    Ok(())
}

fn the_checker_reports_the_smallest_failing_case() -> Result<()> {
    // Not a pure function: it adds 1 on every second trace, which is how it differs under `vmap`.
    let calls = Cell::new(0);
    let unsteady = |x: Array, y: Array| x + y * (calls.replace(calls.get() + 1) % 2);
    let x = Array::from(array![[1, 2], [3, 4], [5, 6]]);
    assert_error(
        check_vmap(unsteady, (&x, &x)),
        &["with 1 lanes", "input.0, not mapped", "output at [0, 0]"],
    );
    Ok(())
}
