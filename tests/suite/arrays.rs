//! Arrays in and out, promotion, views, printing and comparison.

use anyhow::Result;
use approx::{
    assert_abs_diff_eq, assert_abs_diff_ne, assert_relative_eq, assert_ulps_eq, assert_ulps_ne,
};
use expect_test::expect;
use fastrand::Rng;
use ndarray::{ShapeBuilder, array};
use traxis::prelude::*;

use crate::support::*;

cases!(
    transposed_operands_of_every_size,
    division_by_constants_is_exact,
    every_type_survives_a_round_trip,
    ndarrays_of_any_layout_move_in,
    slices_match_ndarray,
    types_promote_as_in_jax,
    weak_scalars_keep_their_precision,
    operators_are_pinned_to_numpy,
    arrays_print_as_in_numpy,
    arrays_compare_exactly_and_approximately,
    computation_follows_committed_data,
);

fn every_type_survives_a_round_trip() -> Result<()> {
    for dtype in DType::ALL {
        let values = edge_values(dtype);
        let x = from_scalars(dtype, &[values.len()], values.clone());
        assert_eq!(to_scalars(&x)?, values);
        assert_eq!(
            to_scalars(&x.slice(s![1..;-1]))?,
            values[1..].iter().rev().copied().collect::<Vec<_>>()
        );
    }
    Ok(())
}

fn ndarrays_of_any_layout_move_in() -> Result<()> {
    let fortran = ndarray::Array::from_shape_vec((2, 3).f(), vec![1, 2, 3, 4, 5, 6])?;
    let sliced = array![[1, 2, 3], [4, 5, 6]].slice_move(s![..;-1, 1..]);
    for host in [fortran, sliced, array![[7, 8]]] {
        let (expected, start) = (host.clone().into_dyn(), host.as_ptr());
        let x = Array::from(host);
        assert_eq!(
            (x.to_ndarray::<i32>()?, (&x * 2).to_ndarray::<i32>()?),
            (expected.clone(), expected * 2)
        );
        if !Device::default().is_gpu() {
            assert_eq!((x.view::<i32>()?.as_ptr(), x.t().view::<i32>()?.as_ptr()), (start, start));
        }
    }
    Ok(())
}

fn slices_match_ndarray() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let host = ndarray::Array::from_iter(0..7 * 9000).into_shape_with_order((7, 9000))?;
    let x = Array::from(&host);
    for _ in 0..30 {
        let (start, end, step) =
            (rng.isize(-7..=7), rng.isize(-7..=7), [-3, -1, 1, 2][rng.usize(..4)]);
        let part = s![start..end;step, rng.isize(-9..9), NewAxis];
        let expected = host.slice(part).into_dyn();
        assert_eq!(x.slice(part).to_ndarray::<i32>()?, expected);
        assert_eq!(jit(|x: Array| x.slice(part)).call(&x).to_ndarray::<i32>()?, expected);
    }
    Ok(())
}

fn types_promote_as_in_jax() -> Result<()> {
    use DType::*;
    let result =
        |f: &dyn Fn() -> Array| Ok::<_, anyhow::Error>(jit(f).trace(())?.output_types()[0].dtype);
    let pairs = [
        (Bool, I8, I8),
        (U8, I8, I16),
        (U16, I16, I32),
        (U32, I64, I64),
        (U8, U64, U64),
        (I64, F16, F16),
        (F16, BF16, F32),
        (F32, F64, F64),
    ];
    for (a, b, both) in pairs {
        assert_eq!(result(&|| zeros([1], a) + zeros([1], b))?, both);
        assert_eq!(result(&|| zeros([1], b) * zeros([1], a))?, both);
    }
    for (dtype, plus_one, halved, divided) in [
        (Bool, I32, F32, F32),
        (U8, U8, F32, F32),
        (I64, I64, F32, F64),
        (F16, F16, F16, F16),
        (F64, F64, F64, F64),
    ] {
        let x = || zeros([1], dtype);
        assert_eq!(
            [result(&|| x() + 1usize)?, result(&|| 0.5 * x())?, result(&|| x() / x())?],
            [plus_one, halved, divided]
        );
    }
    assert_eq!(result(&|| select(zeros([1], Bool), 1.0, 0.0) * zeros([1], BF16))?, BF16);
    Ok(())
}

fn weak_scalars_keep_their_precision() -> Result<()> {
    let tenth = Array::from(0.1);
    assert_eq!((tenth.dtype(), tenth.item::<f32>()?, tenth.item::<f64>()?), (DType::F32, 0.1, 0.1));
    assert_eq!(jit(|a: Array| 1.0 - a).call(0.1).item::<f64>()?, 0.9);
    if Device::default().supports(DType::F64) {
        let (x, scaled) = (Array::from([1.0f64]), |x: Array, a: Array| x * (1.0 - a));
        for y in [
            scaled(x.clone(), tenth),
            jit(scaled).call((&x, 0.1)),
            pmap(scaled).in_axes((0, None)).call((&x, 0.1)),
        ] {
            assert_elements(y, [0.9f64]);
        }
    }
    let shaders = jit(|x: Array, a: Array| x * (1.0 - a)).wgsl((Array::from([1.0f32]), 0.1))?;
    assert!(!shaders[0].contains("f64"), "{}", shaders[0]);
    Ok(())
}

fn operators_are_pinned_to_numpy() -> Result<()> {
    let (x, y) = (Array::from([7, -7, 7, -7]), Array::from([2, 2, -2, -2]));
    assert_elements(&x / &y, [3.5f32, -3.5, -3.5, 3.5]);
    assert_elements(&x % &y, [1, 1, -1, -1]);
    assert_elements(x.floor_div(&y), [3, -4, -4, 3]);
    assert_elements((&x * 0.75).floor_div(&y), [2.0f32, -3.0, -3.0, 2.0]);
    assert_elements((&x * 0.75) % &y, [1.25f32, 0.75, -0.75, -1.25]);
    assert_elements(Array::from([1e20f32, 5.0]) % Array::from([7.0, INF]), [1e20f32 % 7.0, 5.0]);
    assert_elements(&x >> Array::from([1, 1, 32, 99]), [3, -4, 0, -1]);
    assert_elements(&x << Array::from([1, 31, 32, -1]), [14, i32::MIN, 0, 0]);
    assert_elements(Array::from([0.5f32, 1.5, -2.5, -0.2]).round(), [0.0f32, 2.0, -2.0, -0.0]);
    assert_elements(
        Array::from([NAN, 3e9, -3e9, -1.9]).astype(DType::I32),
        [0, i32::MAX, i32::MIN, -1],
    );
    assert_elements(Array::from([NAN, 5e9, -1.0]).astype(DType::U32), [0, u32::MAX, 0]);
    assert_elements(
        minimum(Array::from([NAN, 0.0, 1.0]), Array::from([1.0, -0.0, NAN])),
        [NAN, -0.0, NAN],
    );
    Ok(())
}

fn arrays_print_as_in_numpy() -> Result<()> {
    let arrays = [
        Array::from(array![[1.0f32, -2.5], [NAN, 100.125]]),
        Array::from([1e-5f32, 1.5, -INF]),
        Array::from([true, false]),
        iota([8], 0, DType::I32).reshape([2, 2, 2]) * 3,
        iota([30], 0, DType::I32),
        iota([2000], 0, DType::I32).reshape([20, 100]),
        zeros([0, 3], DType::F32),
        Array::from(2.5),
    ];
    let thirds = Array::from([1.0f32 / 3.0, 2.0]);
    let text = arrays.map(|x| format!("{x}\n")).concat()
        + &format!("{thirds} {thirds:.2}\n{:?}", Array::from(array![[1], [2]]));
    expect![[r#"
        [[  1.     -2.5  ]
         [    nan 100.125]]
        [1.0e-05 1.5e+00    -inf]
        [ true false]
        [[[ 0  3]
          [ 6  9]]

         [[12 15]
          [18 21]]]
        [ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23
         24 25 26 27 28 29]
        [[   0    1    2 ...   97   98   99]
         [ 100  101  102 ...  197  198  199]
         [ 200  201  202 ...  297  298  299]
         ...
         [1700 1701 1702 ... 1797 1798 1799]
         [1800 1801 1802 ... 1897 1898 1899]
         [1900 1901 1902 ... 1997 1998 1999]]
        []
        2.5
        [0.33333334 2.        ] [0.33 2.  ]
        i32[2,1] [[1]
                  [2]]"#]]
    .assert_eq(&text);
    Ok(())
}

fn arrays_compare_exactly_and_approximately() -> Result<()> {
    let x = Array::from([1.0f32, INF]);
    assert_eq!(x, Array::from([1.0f32, INF]));
    assert_ne!(x, x.reshape([1, 2]));
    assert_ne!(Array::from([1]), Array::from([1u32]));
    assert_ne!(Array::from([NAN]), Array::from([NAN]));
    assert_eq!(x.slice(s![0]), Array::from(1.0));
    assert_abs_diff_eq!(x, &x + 0.01, epsilon = 0.02);
    assert_abs_diff_ne!(x, &x + 0.03, epsilon = 0.02);
    assert_relative_eq!(&x * 1000, &x * 1001, max_relative = 0.002);
    assert_ulps_eq!(x, Array::from([1.0f32.next_up().next_up(), INF]), epsilon = 0.0, max_ulps = 2);
    assert_ulps_ne!(x, Array::from([1.0f32.next_up().next_up(), INF]), epsilon = 0.0, max_ulps = 1);
    let [highest, lowest, zero] = [i32::MAX, i32::MIN, 0].map(|n| Array::from([n]));
    assert_ulps_ne!(highest, lowest);
    assert_ulps_eq!(zero, &zero - 1, max_ulps = 1);
    Ok(())
}

fn computation_follows_committed_data() -> Result<()> {
    let loose = Array::from(array![[1, 2], [3, 4]]).t();
    assert_eq!((&loose + 1).device(), Some(Device::default()));
    for device in [Device::default().logical(2)?[1], Device::cpu(), Device::reference()] {
        let sum = loose.to(&device) + &loose;
        assert_eq!((sum.device(), (&sum * 2).device()), (Some(device), Some(device)));
        assert_elements(sum, [2, 6, 4, 8]);
    }
    Ok(())
}

/// A divisor that is known becomes shifts and products.
fn division_by_constants_is_exact() -> Result<()> {
    for dtype in dtypes().filter(|dtype| dtype.is_integer() && dtype.size() >= 4) {
        let values = edge_values(dtype);
        let inputs = [from_scalars(dtype, &[values.len()], values)];
        let program = |x: &[Array]| {
            let divisors = [2, 3, 7, 64, 641, i32::MAX, -1, -8, -7, i32::MIN]
                .into_iter()
                .filter(|&n| n > 0 || dtype.is_signed());
            divisors.flat_map(|n| [x[0].trunc_div(n), x[0].fmod(n)]).collect::<Vec<_>>()
        };
        check_compiled(program, &inputs, check_same)?;
    }
    Ok(())
}

/// Sizes on both sides of the squares that the CPU transposes, and of its tasks.
fn transposed_operands_of_every_size() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(6);
    let program =
        |x: &[Array]| x[0].transpose([2, 1, 0]) * 2 + x[0].transpose([2, 1, 0]).flip(0) - &x[1];
    for [a, b, c] in [[16, 1, 16], [17, 2, 39], [301, 1, 259], [20, 3, 1100]] {
        let inputs = [[a, b, c], [c, b, a]].map(|shape| small(&mut rng, DType::F32, &shape));
        check_compiled(|x| [program(x)], &inputs, check_same)?;
    }
    Ok(())
}
