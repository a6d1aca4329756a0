//! Assembly, indexing and statistics: pinned to NumPy and JAX, at large sizes, and with bad input.

use anyhow::{Context, Result};
use fastrand::Rng;
use ndarray::array;
use traxis::prelude::*;
use traxis::testing::check_close;

use crate::support::*;

cases!(
    shapes_are_pinned_to_numpy,
    indexing_is_pinned_to_jax,
    slices_are_read_and_updated_as_in_ndarray,
    known_indices_take_no_arithmetic,
    statistics_are_pinned_to_numpy,
    large_blocks_and_scatters_match_the_reference,
    long_running_reductions_match_the_reference,
    batching_traps,
    stacking_many_arrays,
    mistakes_name_both_sides,
);

fn shapes_are_pinned_to_numpy() -> Result<()> {
    let x = arange(6).reshape([2, 3]);
    assert_elements(x.roll(4, 1), [2, 0, 1, 5, 3, 4]);
    assert_elements(jit(|x: Array| x.roll(-1, 1)).call(&x), [1, 2, 0, 4, 5, 3]);
    assert_eq!(x.tile([2]), Array::from(array![[0, 1, 2, 0, 1, 2], [3, 4, 5, 3, 4, 5]]));
    assert_elements(x.repeat(2, 0), [0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5]);
    assert_elements(x.tril(0), [0, 0, 0, 3, 4, 0]);
    assert_elements(x.triu(1), [0, 1, 2, 0, 0, 5]);
    assert_elements(x.diagonal(1), [1, 5]);
    assert_eq!(x.diagonal(7).shape(), [0]);
    assert_elements(x.pad(&[(1, 0), (0, 1)]), [0, 0, 0, 0, 0, 1, 2, 0, 3, 4, 5, 0]);
    assert_elements(x.slice(s![..0, 0]).pad_with(7, &[(1, 1, 5)]), [7, 7]);
    assert_eq!(x.split(3, 1)[2], Array::from(array![[2], [5]]));
    assert_eq!(x.split_at([1, 1], 1).iter().map(Array::size).collect::<Vec<_>>(), [2, 0, 4]);
    assert_eq!(stack(x.unstack(1), 1), x);
    assert_elements(
        concatenate([x.slice(s![0, ..0]), Array::from([0.5f32]), arange(1)], 0),
        [0.5f32, 0.0],
    );
    assert_elements(eye(2, DType::F32), [1.0f32, 0.0, 0.0, 1.0]);
    assert_elements(arange_by(10, 0, -4), [10, 6, 2]);
    assert_elements(linspace(1, 2, 5), [1.0f32, 1.25, 1.5, 1.75, 2.0]);
    assert_elements(linspace(3, 4, 1), [3.0f32]);
    assert_elements(one_hot([1, -1, 2], 2, DType::I32), [0, 1, 0, 0, 0, 0]);
    Ok(())
}

fn indexing_is_pinned_to_jax() -> Result<()> {
    let (x, wild) = (Array::from([10, 20, 30]), Array::from([-1, 3, -4, 1]));
    assert_elements(x.take(&wild, 0), [30, i32::MIN, i32::MIN, 20]);
    assert_elements(x.astype(DType::F32).take(&wild, 0), [30.0, NAN, NAN, 20.0]);
    assert_elements(x.astype(DType::U8).take([u32::MAX, 0], 0), [255u8, 10]);
    assert_elements(x.at(&wild).fill(0).get(), [30, 0, 0, 20]);
    assert_elements(x.at(&wild).clip().get(), [30, 30, 10, 20]);
    assert_elements(x.at(&wild).wrap().get(), [30, 10, 30, 20]);
    assert_elements(x.at(&wild).set([1, 2, 3, 4]), [10, 4, 1]);
    assert_elements(x.at(Array::from([1, 1, 1])).set([1, 2, 3]), [10, 3, 30]);
    assert_elements(x.dynamic_slice([-2], [2]), [20, 30]);
    assert_elements(x.dynamic_update_slice([1, 2], [7]), [10, 1, 2]);
    assert_elements(&x, [10, 20, 30]);

    let (cube, pair) = (arange(24).reshape([2, 3, 4]), Array::from([1, 0]));
    assert_eq!(cube.at((&pair, .., &pair)).get(), Array::from(array![[13, 17, 21], [0, 4, 8]]));
    assert_eq!(cube.at((.., &pair, -1)).get(), Array::from(array![[7, 3], [19, 15]]));
    assert_elements(
        cube.slice(s![0]).take_along_axis(Array::from(array![[3, 0]]), 1),
        [3, 0, 7, 4, 11, 8],
    );
    assert_elements(bincount([1, 1, 5, -1, 0], 3), [1, 2, 0]);
    assert_elements(
        stack([bincount(1, 2), bincount(5, 2), bincount(-1, 2)], 1),
        [0, 0, 0, 1, 0, 0],
    );
    let sorted = Array::from([1.0, 2.0, 2.0, INF, NAN]);
    assert_elements(searchsorted(&sorted, [0.0, 2.0, INF, NAN], Side::Left), [0, 1, 3, 4]);
    assert_elements(searchsorted(&sorted, [0.0, 2.0, INF, NAN], Side::Right), [0, 3, 4, 5]);
    for length in 0..12 {
        let places = searchsorted(arange(length) * 2, arange(25), Side::Left).to_vec::<i32>()?;
        assert!(
            places.into_iter().eq((0..25).map(|value: i32| ((value + 1) / 2).min(length as i32))),
            "{length}"
        );
    }
    Ok(())
}

fn slices_are_read_and_updated_as_in_ndarray() -> Result<()> {
    let host = ndarray::Array::from_iter(0..60).into_shape_with_order([5, 3, 4])?;
    let x = Array::from(&host);
    macro_rules! check {
        ($($slice:expr),*) => {$(
            let (part, mut expected) = (Array::from(host.slice($slice)), host.clone());
            expected.slice_mut($slice).mapv_inplace(|x| 3 * x);
            check_same(&x.at($slice).get(), &part)?;
            let tripled = |x: Array| x.at($slice).add(2 * x.at($slice).get());
            check_same(&jit(tripled).call(&x), &Array::from(&expected))?;
            check_same(&x.at($slice).set(3 * part), &Array::from(expected))?;
        )*};
    }
    check!(
        s![1..=3, -1, ..],
        s![..;2, NewAxis, 1, ..;-1],
        s![NewAxis, 1..;-3, ..1;-1, 1..;2, NewAxis],
        s![5..;2, .., ..;9]
    );
    let weighted = |x: Array| (x.at(s![..;-2]).set([1, 2]) * [1, 2, 3]).sum(0);
    assert_elements(grad(weighted).call(ones([3], DType::F32)), [0.0f32, 2.0, 0.0]);
    assert_error(x.at(s![.., ..4;2]).get().wait(), &["range 0..4", "axis 1 of i32[5,3,4]"]);
    assert_error(x.at(..usize::MAX).get().wait(), &["out of bounds"]);
    Ok(())
}

fn known_indices_take_no_arithmetic() -> Result<()> {
    let x = Array::from([10, 20, 30]);
    let length = |f: fn(Array) -> Array| anyhow::Ok(f.trace(&x)?.equations().len());
    assert_eq!((length(|x| x.at(-1).get())?, length(|x| x.at(-1).add(1))?), (1, 1));
    assert_elements(stack([-3, 2].map(|index| x.at(index).get()), 0), [10, 30]);
    let outside = |mode: fn(At) -> At| stack([-4, 3].map(|index| mode(x.at(index)).get()), 0);
    assert_elements(outside(At::clip), [10, 30]);
    assert_elements(outside(At::wrap), [30, 10]);
    assert_elements(outside(|at| at.fill(7)), [7, 7]);
    Ok(())
}

fn statistics_are_pinned_to_numpy() -> Result<()> {
    let x = Array::from(array![[1.0f32, NAN, 5.0], [NAN, NAN, NAN], [NAN, -INF, -INF]]);
    check_close(Array::from([1, 2, 6]).var(0, 0), Array::from(14.0 / 3.0))?;
    check_close(Array::from([1, 3]).std(0, 1), Array::from(2f64.sqrt()))?;
    check_close(Array::from([3, 4]).norm(..), Array::from(5.0))?;
    assert_elements(x.nansum(1), [6.0, 0.0, -INF]);
    assert_elements(x.nanprod(1), [5.0, 1.0, INF]);
    check_close(x.nanmean(1), Array::from([3.0, NAN, -INF]))?;
    check_close(x.nanstd(1, 0), Array::from([2.0, NAN, NAN]))?;
    assert_elements(x.nanmin(1), [1.0, NAN, -INF]);
    assert_elements(x.nanmax(1), [5.0, NAN, -INF]);
    assert_elements(x.nanargmax(1), [2, -1, 1]);
    assert_elements(x.nanargmin(1), [0, -1, 1]);
    assert_elements(x.slice(s![0]).cummax(0), [1.0, NAN, NAN]);
    assert_elements(x.is_nan().all(1), [false, true, false]);
    assert_elements(
        stack([x.slice(s![..0, 0]).any(0), x.slice(s![..0, 0]).all(0)], 0),
        [false, true],
    );
    assert_eq!(Array::from([4, 2, 2]).min_with_index(0), (Array::from(2), Array::from(1)));
    assert_elements(Array::from(array![[1, 2], [3, 4]]).t().cumsum(1), [1, 4, 2, 6]);
    assert_elements(Array::from([true, true]).cumsum(0), [1, 2]);
    Ok(())
}

fn large_blocks_and_scatters_match_the_reference() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let ids = |rng: &mut Rng, shape: &[usize]| {
        Array::from_shape_vec(
            shape,
            (0..shape.iter().product()).map(|_| rng.i32(-45..45)).collect(),
        )
    };
    let inputs = [
        small(&mut rng, DType::F32, &[301, 260]),
        ids(&mut rng, &[301]),
        ids(&mut rng, &[301, 260]),
    ];
    let functions: [fn(&[Array]) -> Array; 8] = [
        |x| (&x[0] * 2).pad_with(7, &[(1, 2, 0), (3, 0, 0)]),
        |x| concatenate([&x[0] + 1, x[0].slice(s![.., ..3]), x[0].flip(0)], 1),
        |x| x[0].take(&x[1], 0).sum(1),
        |x| segment_sum(&x[0], &x[1], 40),
        |x| bincount(&x[2], 40),
        |x| x[0].slice(s![.., ..40]).along_axis(&x[2], 1).set(&x[0]),
        |x| x[0].slice(s![..40, ..40]).at((x[1].expand_dims(1), &x[2])).max(&x[0]),
        |x| x[0].at((&x[1], 3..9)).add(1),
    ];
    for (index, function) in functions.into_iter().enumerate() {
        let actual = jit(|x: Vec<Array>| function(&x)).try_call(&inputs[..])?;
        check_same(&actual, &on_reference(function, &inputs)?)
            .with_context(|| format!("function {index}"))?;
    }
    Ok(())
}

fn long_running_reductions_match_the_reference() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for (shape, axis) in [(&[100_003][..], 0), (&[9000, 5], 0), (&[3, 8192], 1), (&[7, 130, 20], 1)]
    {
        let x = [small(&mut rng, DType::F32, shape)];
        check_same(&x[0].cumsum(axis), &on_reference(|x| x[0].cumsum(axis), &x)?)
            .with_context(|| format!("{shape:?}"))?;
    }
    let last = full([2_000_000], 0.1).cumsum(0).slice(s![-1]).item::<f32>()?;
    assert!((last / 2e5 - 1.0).abs() < 5e-5, "{last}");
    Ok(())
}

fn batching_traps() -> Result<()> {
    let (x, row) = (arange(24).reshape([2, 3, 4]), Array::from([1, 10, 100]));
    let add_to_row = |x: Array| x.at(1).add(&row);
    assert_eq!(
        vmap(add_to_row).in_axes(2).out_axes(2).call(&x),
        stack(x.unstack(2).into_iter().map(add_to_row), 2)
    );

    let (table, picks) = (x.slice(s![0]), Array::from(array![[[0], [3], [1]], [[2], [2], [0]]]));
    assert_elements(
        vmap(|picks: Array| table.take_along_axis(picks, 1)).call(&picks),
        [0, 7, 9, 2, 6, 8],
    );
    let both = vmap(|row: Array| vmap(|index: Array| row.take(index, 0)).call(Array::from([3, 0])));
    assert_elements(both.call(&table), [3, 0, 7, 4, 11, 8]);

    let rotate = |x: Array| ppermute(x, "i", [(0, 1), (1, 2), (2, 0)]);
    assert_elements(vmap(rotate).call(&row), [100, 1, 10]);
    assert_elements(pmap(rotate).devices(Device::default().logical(3)?).call(&row), [100, 1, 10]);
    Ok(())
}

fn stacking_many_arrays() -> Result<()> {
    let x = arange(3);
    let stacked = jit(|x: Array| stack((0..6000).map(|_| &x), 0) + 1).call(&x);
    assert_elements(stacked.sum(0), [6000, 12_000, 18_000]);
    let join = jit(|x: Vec<Array>| stack(x, 0));
    assert!(join.wgsl(vec![x; 1000])?.len() < 20);
    let rows: Vec<Array> = (0..6000).map(|row| Array::from([row, -row])).collect();
    assert!(
        stack(rows, 1).to_vec::<i32>()?.into_iter().eq((0..6000).chain((0..6000).map(|row| -row)))
    );
    Ok(())
}

fn mistakes_name_both_sides() -> Result<()> {
    let (x, v) = (zeros([2, 3], DType::F32), arange(4));
    assert_error(concatenate([&x, &x.t()], 0).wait(), &["f32[2,3]", "array 1, f32[3,2]"]);
    assert_error(stack([&x, &v], 0).wait(), &["f32[2,3]", "i32[4]"]);
    assert_error(concatenate(Vec::<Array>::new(), 0).wait(), &["at least one"]);
    assert_error(x.split(2, 1)[1].wait(), &["axis 1 of f32[2,3]", "split_at"]);
    assert_error(x.split_at([2, 1], 1)[0].wait(), &["[2, 1]"]);
    assert_error(x.pad(&[(1, 1)]).wait(), &["f32[2,3]", "each of its axes"]);
    assert_error(v.pad_with(0, &[(-3, -3, 0)]).wait(), &["removes more", "i32[4]"]);
    assert_error(v.tril(0).wait(), &["matrix", "i32[4]"]);
    assert_error(arange_by(0, 1, 0).wait(), &["steps of 0"]);
    assert_error(x.at(2).get().wait(), &["index 2", "axis 0 of f32[2,3]"]);
    assert_error(x.at((0, 0, 0)).set(1).wait(), &["3 indices", "f32[2,3]"]);
    assert_error(x.at(x.gt(0)).get().wait(), &["mask", "select"]);
    assert_error(x.take(0.5, 0).wait(), &["integers", "f32[]"]);
    assert_error(v.at(0).set(0.5).wait(), &["i32[4]", "f32[]", "astype"]);
    assert_error(x.at(0).add(&v).wait(), &["f32[4]", "[3]"]);
    assert_error(x.take_along_axis(&v, 0).wait(), &["i32[4]", "f32[2,3]"]);
    assert_error(x.dynamic_slice([0, 0], [3, 1]).wait(), &["[3, 1]", "f32[2,3]"]);
    assert_error(segment_sum(&x, &v, 2).wait(), &["i32[4]", "f32[2,3]"]);
    assert_error(
        vmap(|x| ppermute(x, "i", [(0, 1), (2, 1)])).try_call(&v),
        &["2 to 1", "receive once"],
    );
    assert_error(vmap(|x| ppermute(x, "i", [(0, 4)])).try_call(&v), &["4 lanes"]);
    assert_error(vmap(|x| all_to_all(x, "i", 0, 0)).try_call(&x), &["f32[3]", "2 lanes", "_tiled"]);
    assert_error(
        vmap(|x| psum_scatter_tiled(x, "i", 0)).try_call(&x),
        &["2 lanes do not divide", "f32[3]"],
    );
    Ok(())
}
