//! Contractions at the sizes where back ends change strategy, in every layout and under maps.

use anyhow::{Context, Result};
use fastrand::Rng;
use ndarray::array;
use traxis::prelude::*;
use traxis::testing::{VmapCheck, check_close};

use crate::support::*;

cases!(
    sizes_around_tile_edges_match_the_reference,
    large_tiles_match_a_closed_form,
    every_type_matches_the_reference,
    operands_are_read_where_they_lie,
    axes_that_do_not_merge_match_the_reference,
    long_sums_are_exact,
    rounding_does_not_depend_on_the_number_of_threads,
    infinities_and_nans_stay_in_their_lines,
    small_products_fuse_with_their_neighbours,
    batching_moves_nothing,
    pdot_is_one_product_under_every_map,
    pinned_to_numpy,
    bad_input_names_both_sides,
);

/// Checks `function` on small whole numbers, whose sums are exact in any order.
pub fn check_exact(
    dtype: DType,
    shapes: &[&[usize]],
    function: impl Fn(&[Array]) -> Array,
) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let inputs: Vec<_> = shapes.iter().map(|shape| small(&mut rng, dtype, shape)).collect();
    // Adding zero leaves one sign of it.
    let function = |x: &[Array]| function(x) + 0;
    let actual = jit(|x: Vec<Array>| function(&x)).try_call(&inputs[..])?;
    check_same(&actual, &on_reference(function, &inputs)?)
        .with_context(|| format!("{dtype} {shapes:?}"))
}

/// 0, 1, 2, ... in row-major order.
pub fn count(shape: &[usize]) -> Array {
    iota([shape.iter().product()], 0, DType::I32).reshape(shape)
}

/// An f32 array for a case that needs only its shape.
pub fn blank(shape: &[usize]) -> Array {
    Array::from_shape_vec(shape, vec![0f32; shape.iter().product()])
}

fn product(x: &[Array]) -> Array {
    x[0].matmul(&x[1])
}

fn sizes_around_tile_edges_match_the_reference() -> Result<()> {
    let sizes = [
        [64, 16, 64],
        [65, 17, 63],
        [63, 33, 68],
        [130, 47, 15],
        [9, 50, 131],
        [17, 31, 32],
        [520, 40, 33],
        [12, 1031, 20],
        [1, 300, 70],
        [70, 300, 1],
        [3, 70, 200],
        [40, 2, 50],
        [0, 5, 3],
        [40, 0, 50],
    ];
    for [m, k, n] in sizes {
        check_exact(DType::F32, &[&[m, k], &[k, n]], product)?;
    }
    check_exact(DType::F32, &[&[5, 1, 20, 30], &[3, 30, 24]], product)?;
    check_exact(DType::F32, &[&[0, 20, 30], &[0, 30, 24]], product)?;
    check_exact(DType::F32, &[&[1001, 4, 4], &[1001, 4, 4]], product)
}

/// The left matrix picks and scales rows of the right, so the product needs no sum to check.
fn large_tiles_match_a_closed_form() -> Result<()> {
    if Device::default() == Device::reference() {
        return Ok(());
    }
    let (m, k, n) = (1541, 19, 1410);
    let x =
        ndarray::Array2::from_shape_fn((m, k), |(i, j)| if i % k == j { i as f32 } else { 0.0 });
    let y = ndarray::Array2::from_shape_fn((k, n), |(i, j)| (i * 100 + j) as f32);
    let expected = (0..m * n).map(|at| (at / n) as f32 * y[[at / n % k, at % n]]);
    assert!(Array::from(x).matmul(y.clone()).to_vec::<f32>()?.into_iter().eq(expected));
    Ok(())
}

fn every_type_matches_the_reference() -> Result<()> {
    for dtype in dtypes() {
        check_exact(dtype, &[&[37, 70], &[70, 44]], product)?;
    }
    let (x, y) = (ones([20, 3000], DType::BF16), ones([3000, 20], DType::BF16));
    assert_elements(x.matmul(y).astype(DType::F32), [3008f32; 400]);
    let x = Array::from(vec![100i8; 1200]).reshape([40, 30]);
    assert_elements(x.matmul(x.t()), [(30 * 100 * 100) as i8; 1600]);
    assert_eq!(x.matmul(ones([30], DType::F16)).dtype(), DType::F16);
    Ok(())
}

fn operands_are_read_where_they_lie() -> Result<()> {
    let views: [fn(&Array) -> Array; 5] = [
        |x| x.slice(s![..40, ..40]).t(),
        |x| x.slice(s![3..43, 1..;2]),
        |x| x.slice(s![..40;-1, 5..45;-1]),
        |x| x.slice(s![7, ..40]).broadcast_to([40, 40]),
        |x| x.slice(s![..40, 2..3]).broadcast_to([40, 40]),
    ];
    let x = small(&mut Rng::with_seed(2), DType::F32, &[50, 80]);
    for (left, right) in views.iter().zip(views.iter().cycle().skip(2)) {
        let function = |x: &Array| left(x).matmul(right(x));
        let expected = on_reference(|x| function(&x[0]), std::slice::from_ref(&x))?;
        check_close(function(&x), &expected)?;
        check_close(jit(function).call(&x), &expected)?;
        let plan = jit(function).plan(&x)?;
        assert_eq!(plan.kernel_count(), 1, "{plan}");
    }
    Ok(())
}

fn axes_that_do_not_merge_match_the_reference() -> Result<()> {
    let shapes: &[&[usize]] = &[&[9, 13, 2, 7, 17], &[17, 3, 13, 2, 11]];
    check_exact(DType::F32, shapes, |x| dot_general(&x[0], &x[1], ([1, 4], [2, 0]), (2, 3)))?;
    check_exact(DType::F32, shapes, |x| {
        dot_general(x[0].flip([0, 4]), &x[1], ([4, 1], [0, 2]), (2, 3))
    })
}

fn long_sums_are_exact() -> Result<()> {
    check_exact(DType::F32, &[&[9, 20_003], &[20_003, 10]], product)?;
    // Longer than one GPU loop may be, and than f32 can count in ones.
    let lines = |count, depth| ones([1, 1], DType::F32).broadcast_to([count, depth]);
    if Device::default() != Device::reference() {
        assert_elements(lines(9, 1_100_003).matmul(lines(9, 1_100_003).t()), [1_100_003f32; 81]);
        assert_elements(lines(1, 20_000_000).matmul(lines(1, 20_000_000).t()), [2e7f32]);
    }
    Ok(())
}

fn rounding_does_not_depend_on_the_number_of_threads() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    let x = Array::from_shape_vec([200, 900], (0..180_000).map(|_| rng.f32()).collect());
    let products = |x: &[Array]| [x[0].clone(), x[0].reshape([12, -1])].map(|x| x.matmul(x.t()));
    let on = |threads| -> Result<[Array; 2]> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
        Ok(pool.install(|| products(std::slice::from_ref(&x))))
    };
    let (alone, shared) = (on(1)?, on(5)?);
    alone.iter().zip(&shared).try_for_each(|(alone, shared)| check_same(alone, shared))?;
    check_close(alone, on_reference(products, &[x])?)
}

/// Tiles read past the edges of an operand, and what they find there must not reach a result.
fn infinities_and_nans_stay_in_their_lines() -> Result<()> {
    let mut x = ndarray::Array2::from_elem((35, 21), 1f32);
    (x[[34, 20]], x[[3, 20]], x[[5, 0]]) = (INF, -INF, NAN);
    let inputs = [Array::from(x.clone()), Array::from(x).t()];
    check_same(&product(&inputs), &on_reference(product, &inputs)?)
}

fn small_products_fuse_with_their_neighbours() -> Result<()> {
    let layer = jit(|w: Array, x: Array| maximum(w.matmul(x * 2.0) + 1.0, 0.0));
    for (w, x) in [(vec![100, 60], vec![60]), (vec![500, 4, 4], vec![500, 4, 4])] {
        let plan = layer.plan((blank(&w), blank(&x)))?;
        assert!(plan.kernel_count() <= 2 && !plan.to_string().contains("matmul"), "{plan}");
    }
    Ok(())
}

fn batching_moves_nothing() -> Result<()> {
    let (x, w) = (blank(&[2, 5, 3]), blank(&[3, 4]));
    let graph =
        vmap(|x: Array, w: Array| x.matmul(w)).in_axes((1, None)).out_axes(1).trace((&x, &w))?;
    assert_eq!(graph.equations().len(), 1, "{graph}");
    let gram = vmap(|x: Array| pdot(&x, &x, ("i", 0))).axis_name("i").out_axes(None);
    let (body, whole) = (gram.trace_body(&x)?.to_string(), gram.trace(&x)?.to_string());
    assert!(body.contains("pdot[axes=('i',) contracting=((0,), (0,))]"), "{body}");
    assert!(whole.contains(" dot[contracting=((0, 1), (0, 1))]"), "{whole}");
    Ok(())
}

fn pdot_is_one_product_under_every_map() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for dtype in [DType::F32, DType::BF16, DType::I8] {
        let (x, y) = (small(&mut rng, dtype, &[12, 5, 20]), small(&mut rng, dtype, &[12, 5, 24]));
        let expected =
            on_reference(|x| tensordot(&x[0], &x[1], ([0, 1], [0, 1])), &[x.clone(), y.clone()])?;
        let lane = |x: Array, y: Array| pdot(x, y, ["j", "i"]);
        let inner = vmap(lane).axis_name("j").out_axes(None);
        check_close(vmap(&inner).axis_name("i").out_axes(None).call((&x, &y)), &expected)?;
        for count in [1, 3] {
            let outer = pmap(&inner)
                .axis_name("i")
                .out_axes(None)
                .devices(Device::default().logical(count)?);
            check_close(outer.call((&x, &y)), &expected)?;
        }
    }
    let constant = |x: Array| pdot(2.0, 3.0, "i") + pdot(x, vec![1f32, 2.0], "i");
    VmapCheck::new(constant).axis_name("i").run(small(&mut rng, DType::F32, &[4, 3]))
}

fn pinned_to_numpy() -> Result<()> {
    let (x, y) = (count(&[2, 2, 3]), count(&[2, 3, 2]));
    assert_elements(x.matmul(&y), [10, 13, 28, 40, 172, 193, 244, 274]);
    assert_elements(
        x.dot(&y),
        [10, 13, 28, 31, 28, 40, 100, 112, 46, 67, 172, 193, 64, 94, 244, 274],
    );
    assert_elements(count(&[3]).matmul(&y), [10, 13, 28, 31]);
    assert_elements(x.matmul(count(&[3])), [5, 14, 23, 32]);
    assert_elements(tensordot(&x, &y, ([0, 2], [2, 1])), [77, 221, 122, 374]);
    assert_elements(count(&[2]).dot(3), [0, 3]);
    let mask = Array::from(array![[true, false], [true, true]]);
    assert_elements(mask.matmul(&mask), [true, false, true, true]);
    assert_elements(Array::from(vec![INF, 1.0]).dot(vec![0f32, 1.0]), [NAN]);
    Ok(())
}

fn bad_input_names_both_sides() -> Result<()> {
    let (x, y) = (blank(&[2, 3]), blank(&[4, 3, 5]));
    assert_error(x.matmul(&x).wait(), &["f32[2,3]", "3 columns", "2 rows"]);
    assert_error(x.matmul(2.0).wait(), &["vectors or matrices", "f32[]"]);
    assert_error(blank(&[3, 2, 3]).matmul(&y).wait(), &["[3] and [4]", "broadcast"]);
    assert_error(tensordot(&x, &y, (0, 0)).wait(), &["axis 0 of f32[2,3]", "f32[4,3,5] has 4"]);
    assert_error(tensordot(&x, &y, ([0, 1], 1)).wait(), &["do not pair up"]);
    assert_error(tensordot(&x, &y, (2, 1)).wait(), &["axis 2 is out of range"]);
    assert_error(dot_general(&x, &y, (1, 1), (1, 1)).wait(), &["axis 1 is repeated"]);
    assert_error(pdot(&x, &y, "i").wait(), &["i"]);
    let lopsided = vmap(|x: Array| tensordot(&x, &x, (("i", 0), 0))).axis_name("i");
    assert_error(lopsided.try_call(&x), &["name the same"]);
    Ok(())
}
