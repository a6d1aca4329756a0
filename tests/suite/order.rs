//! Sorts and top-k: pinned values, every kernel's range of lengths, comparators and bad input.
//! Long rows are checked against the standard library's stable sort.

use std::cmp::Ordering;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use ndarray::{ArrayD, Axis, array};
use traxis::prelude::*;

use crate::support::*;

cases!(
    values_match_jax,
    nans_and_zeros_follow_the_table,
    a_mapped_axis_may_follow_the_sorted_one,
    edge_values_of_every_type_sort_as_on_the_reference,
    rows_of_any_length_sort,
    one_long_row_sorts,
    wide_keys_sort,
    strided_and_broadcast_operands_sort,
    empty_and_single_rows_sort,
    many_operands_follow_their_keys,
    argsort_of_long_float_rows_is_stable,
    a_comparator_on_bit_cast_keys_is_stable,
    a_comparator_on_low_bits_is_stable_along_axis_0,
    a_general_comparator_sorts_any_length,
    an_inconsistent_comparator_stays_within_its_row,
    a_comparator_of_keys_takes_the_key_sort,
    top_k_is_the_start_of_a_descending_sort,
    top_k_does_not_sort_long_rows,
    sorts_run_under_pmap,
    bad_input_is_refused,
);

/// The indices that sort `elements` of this shape stably along `axis`.
fn argsort_by<T>(
    elements: &[T],
    shape: &[usize],
    axis: usize,
    order: impl Fn(&T, &T) -> Ordering,
) -> ArrayD<i32> {
    let rows = ndarray::ArrayViewD::from_shape(shape, elements).unwrap();
    let mut indices = ArrayD::zeros(shape);
    for (row, mut result) in rows.lanes(Axis(axis)).into_iter().zip(indices.lanes_mut(Axis(axis))) {
        let row: Vec<&T> = row.iter().collect();
        let mut positions = Vec::from_iter(0..row.len() as i32);
        positions.sort_by(|&i, &j| order(row[i as usize], row[j as usize]));
        result.assign(&ndarray::Array1::from(positions));
    }
    indices
}

fn check_indices(actual: &Array, expected: ArrayD<i32>) -> Result<()> {
    ensure!(actual.shape() == expected.shape(), "{:?}, not {:?}", actual.shape(), expected.shape());
    let wrong = actual.to_vec::<i32>()?.iter().zip(&expected).position(|(x, y)| x != y);
    ensure!(wrong.is_none(), "index {wrong:?} of {:?} is wrong", actual.shape());
    Ok(())
}

/// Random elements, and the array of them.
fn random<T: traxis::Element>(shape: &[usize], element: impl Fn(&mut Rng) -> T) -> (Vec<T>, Array) {
    let mut rng = Rng::with_seed(shape.iter().sum::<usize>() as u64);
    let elements: Vec<T> = (0..shape.iter().product()).map(|_| element(&mut rng)).collect();
    (elements.clone(), Array::from_shape_vec(shape, elements))
}

/// Checks `sort` and `argsort` of integers.
fn check_sorts<T: traxis::Element + Ord>(
    shape: &[usize],
    axis: usize,
    element: impl Fn(&mut Rng) -> T,
) -> Result<()> {
    let (elements, x) = random(shape, element);
    check_indices(&x.argsort(axis), argsort_by(&elements, shape, axis, T::cmp))?;
    let mut sorted = ArrayD::from_shape_vec(shape, elements)?;
    for mut row in sorted.lanes_mut(Axis(axis)) {
        let mut elements = row.to_vec();
        elements.sort();
        row.assign(&ndarray::Array1::from(elements));
    }
    ensure!(x.sort(axis).to_vec::<T>()?.iter().eq(&sorted), "{shape:?} along {axis} is not sorted");
    Ok(())
}

fn values_match_jax() -> Result<()> {
    let x = Array::from(array![[3, -1, 3, 0], [2, 2, -5, 7]]);
    assert_elements(x.sort(1), [-1, 0, 3, 3, -5, 2, 2, 7]);
    assert_elements(x.argsort(0), [1, 0, 1, 0, 0, 1, 0, 1]);
    assert_elements(x.sort_descending(1), [3, 3, 0, -1, 7, 2, 2, -5]);
    assert_elements(x.argsort_descending(1), [0, 2, 3, 1, 3, 0, 1, 2]);
    let (values, indices) = x.top_k(2);
    assert_elements(values, [3, 3, 7, 2]);
    assert_elements(indices, [0, 2, 3, 0]);
    assert_elements(Array::from(vec![0, 0, 0, 1, 1, 2, 2, 2, 2]).argsort(0), Vec::from_iter(0..9));
    Ok(())
}

fn nans_and_zeros_follow_the_table() -> Result<()> {
    assert_elements(Array::from(vec![1.0, NAN, 2.0, -NAN, 3.0]).argsort(0), [0, 2, 4, 1, 3]);
    let x = Array::from(vec![0.0, -NAN, -0.0, INF, 0.0, NAN, -INF]);
    assert_elements(x.sort(0), [-INF, 0.0, -0.0, 0.0, INF, NAN, NAN]);
    assert_elements(x.sort_descending(0), [NAN, NAN, INF, 0.0, -0.0, 0.0, -INF]);
    assert_elements(x.top_k(5).1, [1, 5, 3, 0, 2]);
    Ok(())
}

fn a_mapped_axis_may_follow_the_sorted_one() -> Result<()> {
    let x = Array::from(array![[3, 1], [2, 4], [0, 5]]);
    let sorted = vmap(|x: Array| x.sort(-1)).in_axes(1).out_axes(1).call(x);
    assert_elements(sorted, [0, 1, 2, 4, 3, 5]);
    Ok(())
}

fn edge_values_of_every_type_sort_as_on_the_reference() -> Result<()> {
    for dtype in dtypes() {
        let values = edge_values(dtype).repeat(2);
        let x = [from_scalars(dtype, &[values.len()], values)];
        let all = |x: &[Array]| vec![x[0].sort(0), x[0].argsort(0), x[0].argsort_descending(0)];
        for (actual, expected) in all(&x).iter().zip(on_reference(all, &x)?) {
            check_same(actual, &expected).context(dtype)?;
        }
    }
    Ok(())
}

fn rows_of_any_length_sort() -> Result<()> {
    let shapes: [(&[usize], usize); 9] = [
        (&[300, 2], 1),
        (&[37, 50], 0),
        (&[3, 23, 7], 1),
        (&[17, 128], 1),
        (&[5, 129], 1),
        (&[513, 3], 0),
        (&[2, 1024], 1),
        (&[2, 2049], 1),
        (&[3, 7000], 1),
    ];
    for (shape, axis) in shapes {
        check_sorts(shape, axis, |rng| rng.i32(..))?;
        check_sorts(shape, axis, |rng| rng.i32(-9..9) << 10)?;
    }
    Ok(())
}

fn one_long_row_sorts() -> Result<()> {
    check_sorts(&[150_001], 0, |rng| rng.u32(..))?;
    // Nearly all share their leading digit.
    check_sorts(&[150_001], 0, |rng| if rng.u8(..) == 0 { rng.u32(..) } else { rng.u32(..5000) })
}

fn wide_keys_sort() -> Result<()> {
    if Device::default().supports(DType::I64) {
        for shape in [[40, 9], [2, 5000], [1, 70_000]] {
            check_sorts(&shape, 1, |rng| rng.i64(..) >> rng.u32(..64))?;
        }
    }
    Ok(())
}

fn strided_and_broadcast_operands_sort() -> Result<()> {
    let (_, x) = random(&[40, 600], |rng| rng.u32(..50));
    let views = [x.slice(s![3..;2, 5..;-1]), x.t(), x.slice(s![7, ..]).broadcast_to([9, 600])];
    let by_residue = |a: &Array, b: &Array| select((a % 7).eq(b % 7), a.gt(b), (a % 7).lt(b % 7));
    for (view, axis) in views.iter().flat_map(|view| [(view, 0), (view, 1)]) {
        let all = |x: &[Array]| {
            vec![x[0].sort(axis), x[0].argsort(axis), sort_by(&x[0], axis, by_residue)]
        };
        let view = std::slice::from_ref(view);
        for (actual, expected) in all(view).iter().zip(on_reference(all, view)?) {
            check_same(actual, &expected)?;
        }
    }
    Ok(())
}

fn empty_and_single_rows_sort() -> Result<()> {
    for shape in [[0, 3], [3, 0], [3, 1]] {
        let x = ones(shape, DType::F32);
        check_same(&x.sort(1), &x)?;
        check_same(&sort_by(&x, 1, |a, b| (a - b).lt(0)), &x)?;
        check_same(&x.argsort(1), &zeros(shape, DType::I32))?;
        check_same(&x.top_k(shape[1]).0, &x)?;
        check_same(&x.top_k(0).1, &zeros([shape[0], 0], DType::I32))?;
    }
    check_same(&ones([2, 900], DType::F32).top_k(0).0, &zeros([2, 0], DType::F32))?;
    check_same(&ones([0, 900], DType::F32).top_k(1).1, &zeros([0, 1], DType::I32))
}

fn many_operands_follow_their_keys() -> Result<()> {
    let (keys, x) = random(&[700], |rng| rng.i32(..0));
    let digits: Vec<Array> = (0..3).map(|digit| (&x >> (2 * digit)) & 3).collect();
    let values: Vec<Array> = (0..40).map(|offset| iota([700], 0, DType::I32) + offset).collect();
    let (_, values) = sort_by_key(&digits, &values, 0);
    let key = |x: &i32| [x & 3, x >> 2 & 3, x >> 4 & 3];
    let expected = argsort_by(&keys, &[700], 0, |a, b| key(a).cmp(&key(b)));
    (0..).zip(&values).try_for_each(|(offset, x)| check_indices(x, &expected + offset))
}

const LARGE: [usize; 2] = [64, 8732];

/// Floats with many ties.
fn coarse(rng: &mut Rng) -> f32 {
    rng.i32(-999..999) as f32 / 7.0
}

fn argsort_of_long_float_rows_is_stable() -> Result<()> {
    let (keys, x) = random(&LARGE, coarse);
    check_indices(&x.argsort(1), argsort_by(&keys, &LARGE, 1, f32::total_cmp))
}

fn a_comparator_on_bit_cast_keys_is_stable() -> Result<()> {
    let (keys, x) = random(&LARGE, coarse);
    let bits = |x: &Array| x.bitcast(DType::I32);
    let (_, indices) =
        sort_by((x, iota(LARGE, 1, DType::I32)), 1, |a, b| bits(&a.0).lt(bits(&b.0)));
    let order = |a: &f32, b: &f32| (a.to_bits() as i32).cmp(&(b.to_bits() as i32));
    check_indices(&indices, argsort_by(&keys, &LARGE, 1, order))
}

fn a_comparator_on_low_bits_is_stable_along_axis_0() -> Result<()> {
    let (keys, x) = random(&LARGE, |rng| rng.i32(..) & !0x7ff0);
    let expected = argsort_by(&keys, &LARGE, 0, |a, b| (a & 0xffff).cmp(&(b & 0xffff)));
    let (low, operands) = (|x: &Array| x & 0xffff, (x, iota(LARGE, 0, DType::I32)));
    check_indices(&sort_by(&operands, 0, |a, b| low(&a.0).lt(low(&b.0))).1, expected.clone())?;
    // The same order, in a form that shows no key.
    check_indices(&sort_by(&operands, 0, |a, b| (low(&a.0) - low(&b.0)).lt(0)).1, expected)
}

fn a_general_comparator_sorts_any_length() -> Result<()> {
    for shape in [[70, 3], [3, 512], [2, 9001]] {
        let (keys, x) = random(&shape, |rng| rng.i16(-300..300));
        let operands = (&x, iota(shape, 1, DType::I32));
        let stable = jit(|x: (Array, Array)| sort_by(x, 1, |a, b| (&b.0 - &a.0).lt(0)));
        check_indices(&stable.call(&operands).1, argsort_by(&keys, &shape, 1, |a, b| b.cmp(a)))?;
        check_same(&sort_unstable_by(&x, 1, |a, b| (a - b).lt(0)), &x.sort(1))?;
    }
    Ok(())
}

fn an_inconsistent_comparator_stays_within_its_row() -> Result<()> {
    const LENGTH: usize = 5000;
    let x = iota([3 * LENGTH], 0, DType::I32).reshape([3, LENGTH]);
    let comparators: [fn(&Array, &Array) -> Array; 2] =
        [|_, _| true.into(), |a, b| (((a * 7919) ^ (b * 31)) & 64).eq(0)];
    for less in comparators {
        let rows = sort_unstable_by(&x, 1, less).to_vec::<i32>()?;
        assert!(rows.iter().enumerate().all(|(at, &x)| x as usize / LENGTH == at / LENGTH));
    }
    Ok(())
}

fn a_comparator_of_keys_takes_the_key_sort() -> Result<()> {
    let x = Array::from(vec![1.0f32, -3.0, 2.0, 3.0, -1.0]);
    let by_size = jit(|x: Array| sort_by(x, 0, |a, b| a.abs().gt(b.abs())));
    assert_elements(by_size.call(&x), [-3.0f32, 3.0, 2.0, 1.0, -1.0]);
    assert!(!by_size.plan(&x)?.to_string().contains("comparator"));
    let general = jit(|x: Array| sort_by(x, 0, |a, b| (a - b).lt(0)));
    assert!(general.plan(&x)?.to_string().contains("comparator"));
    Ok(())
}

fn top_k_is_the_start_of_a_descending_sort() -> Result<()> {
    let cases: [(&[usize], usize, usize); 5] = [
        (&[50, 8], 1, 2),
        (&[3, 900], 1, 40),
        (&[2, 8192], 1, 8),
        (&[2, 3001, 2], 1, 5),
        (&[100_003], 0, 3),
    ];
    for (shape, axis, k) in cases {
        // Ties that span blocks, a few NaNs, and a winner at the very end.
        let (mut keys, _) =
            random(shape, |rng| if rng.u16(..9000) == 0 { NAN } else { coarse(rng) });
        *keys.last_mut().unwrap() = INF;
        let x = Array::from_shape_vec(shape, keys.clone());
        let (values, indices) = x.top_k_along(k, axis);
        let expected = argsort_by(&keys, shape, axis, |a, b| b.total_cmp(a));
        check_indices(&indices, expected.slice_axis(Axis(axis), (..k).into()).to_owned())?;
        check_same(&values, &x.sort_descending(axis).slice_axis(axis, ..k))?;
    }
    Ok(())
}

fn top_k_does_not_sort_long_rows() -> Result<()> {
    let (_, x) = random(&[4, 1 << 16], coarse);
    let plan = jit(|x: Array| x.top_k(4)).plan(&x)?;
    assert!(plan.bytes_written() < x.size(), "{plan}");
    Ok(())
}

fn sorts_run_under_pmap() -> Result<()> {
    let (keys, x) = random(&[4, 30], |rng| rng.i32(0..9));
    let argsort =
        |x: Array| sort_by((x, iota([30], 0, DType::I32)), 0, |a, b| (&a.0 - &b.0).lt(0)).1;
    let indices = pmap(argsort).devices(Device::default().logical(2)?).call(x);
    check_indices(&indices, argsort_by(&keys, &[4, 30], 1, i32::cmp))
}

fn bad_input_is_refused() -> Result<()> {
    let (x, y) = (zeros([2, 3], DType::F32), zeros([3], DType::I32));
    assert_error(x.sort(2).wait(), &["axis 2", "f32[2,3]"]);
    assert_error(x.argsort(..).wait(), &["one axis", "f32[2,3]"]);
    assert_error(Array::from(1.0f32).top_k(1).0.wait(), &["axis -1", "f32[]"]);
    assert_error(x.top_k(4).1.wait(), &["4 elements", "f32[2,3]", "at most 3"]);
    let mismatch = sort_by_key(&x, vec![&x, &y], 0);
    assert_error(mismatch.1[0].wait(), &["keys is f32[2,3]", "values[1] is i32[3]"]);
    assert_error(sort_by_key((), &x, 0).1.wait(), &["by 0 keys"]);
    assert_error(sort_by(&x, 0, |a, b| a - b).wait(), &["one bool[]", "f32[]"]);
    assert_error(sort_by(&x, 0, |a, b| (a * &y).sum(0).lt(b)).wait(), &["capture", "i32[3]"]);
    let spreads = |a: &Array, b: &Array| (a + iota([2], 0, DType::F32)).sum(0).lt(b);
    assert_error(sort_by(&x, 0, spreads).wait(), &["only elementwise"]);
    let collective = vmap(|x: Array| sort_by(x, 0, |a, b| psum(a, "i").lt(b))).axis_name("i");
    assert_error(collective.try_call(&x), &["collective psum"]);
    Ok(())
}
