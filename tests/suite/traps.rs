//! Faults that other array frameworks have shipped, each with the right answer.

use anyhow::Result;
use ndarray::array;
use traxis::bf16;
use traxis::prelude::*;

use crate::support::*;

cases!(
    arg_reductions,
    layouts,
    collectives,
    gradients,
    integers,
    empty_arrays,
    captured_constants,
    device_limits,
    accuracy,
    growth
);

fn arg_reductions() -> Result<()> {
    let scores = array![[1.0f32, 0.0], [0.0, 1.0], [0.0, 1.0], [1.0, 0.0]];
    assert_elements(
        pmap(|x| pargmax(x, "i")).in_axes(1).out_axes(None).call(Array::from(scores)),
        [0, 1, 1, 0],
    );
    for (numbers, first_nan) in [(50, 50), (0, 0)] {
        let x: Array = (0..100).map(|i| if i < numbers { 0.0 } else { NAN }).collect();
        assert_elements(x.argmax(0), [first_nan]);
        assert_elements(x.argmin(0), [first_nan]);
    }
    let column = [2.0f32, 4.0, 3.0, 2.0, 4.0, 4.0, 3.0, 4.0, 4.0, 3.0];
    assert_elements(
        Array::from(ndarray::Array2::from_shape_fn((10, 10), |(row, _)| column[row])).argmax(0),
        [1; 10],
    );
    assert_elements(Array::from([-INF; 2]).max(0), [-INF]);
    assert_elements(Array::from([-INF; 2]).argmax(0), [0]);
    Ok(())
}

fn layouts() -> Result<()> {
    let x = iota([486], 0, DType::F32).reshape([3, 2, 3, 3, 3, 3]);
    assert_elements(x.sum([0, 1, 3, 4, 5]), [34911.0f32, 39285.0, 43659.0]);
    let moments = jit(|x: Array| {
        let x = x.swap_axes(1, 2);
        (x.mean(2), (&x - x.mean(KeepDims(2))).square().mean(2))
    });
    let (mean, variance) =
        moments.call(Array::from(array![[[1.0f32, 2.0, 3.0, 4.0], [5.0, 8.0, 11.0, 14.0]]]));
    assert_elements(mean, [3.0f32, 5.0, 7.0, 9.0]);
    assert_elements(variance, [4.0f32, 9.0, 16.0, 25.0]);
    Ok(())
}

fn collectives() -> Result<()> {
    let constants = || (psum(1, "i"), pmin(1, "i"));
    let devices = Device::default().logical(3)?;
    for (sum, least) in [
        vmap(constants).axis_size(3).call(()),
        pmap(constants).axis_size(3).devices(&devices).call(()),
    ] {
        assert_elements(sum, [3; 3]);
        assert_elements(least, [1; 3]);
    }
    let x = iota([12], 0, DType::I32).reshape([3, 2, 2]);
    assert_eq!(pmap(pmap(pmap(|x: Array| x))).call(&x), x);
    assert_eq!(pmap(pmap(pmap(|x: Array| x))).devices(&devices).call(&x), x);
    let shifted = vmap(pmap(|x: Array, y: Array| x + y).devices(&devices)).in_axes((0, None));
    assert_elements(
        shifted.call((Array::from(array![[1, 2, 3], [4, 5, 6]]), Array::from([10, 20, 30]))),
        [11, 22, 33, 14, 25, 36],
    );
    Ok(())
}

fn gradients() -> Result<()> {
    let of_product = grad(|x: Array| x.prod(0));
    assert_elements(of_product.call(Array::from([0.0f32, 2.0, 3.0])), [6.0f32, 0.0, 0.0]);
    assert_elements(of_product.call(Array::from([0.0f32, 0.0, 3.0])), [0.0f32; 3]);
    let power = grad(|x: Array, y: Array| x.pow(y)).wrt_all();
    let (by_base, by_exponent) = power.call((0.0f32, 2.0f32));
    assert_elements(stack([by_base, by_exponent], 0), [0.0f32; 2]);
    assert_elements(power.call((0.0f32, 0.0f32)).0, [0.0f32]);
    assert_elements(grad(|x: Array| x.pow(2)).call(0.0), [0.0f32]);
    Ok(())
}

fn integers() -> Result<()> {
    if Device::default().supports(DType::I64) {
        assert_elements(
            iota([5], 0, DType::I64) + (1i64 << 32),
            [0, 1, 2, 3, 4].map(|i| i + (1i64 << 32)),
        );
    }
    let x = Array::from([7, 0, i32::MIN]);
    assert_elements(x.floor_div(x.zeros_like()), [-1, -1, -2]);
    assert_elements(&x % x.zeros_like(), [7, 0, i32::MIN]);
    assert_elements(x.floor_div(x.full_like(-1)), [-7, 0, i32::MIN]);
    assert_elements(Array::from([7u32]).floor_div(0), [u32::MAX]);
    Ok(())
}

fn empty_arrays() -> Result<()> {
    let empty = Array::from_shape_vec([0, 3], Vec::<f32>::new());
    assert_error(empty.slice(s![.., 0]).argmax(0).wait(), &["argmax", "f32[0]", "at least one"]);
    let results = [
        &empty + 1,
        empty.argmax(1),
        empty.t().reshape([0, 5]),
        vmap(|x: Array| x.sum(..)).call(&empty),
    ];
    assert_eq!(results.each_ref().map(Array::shape), [&[0, 3][..], &[0], &[0, 5], &[0]]);
    assert!(results[0].to_vec::<f32>()?.is_empty() && results[1].to_vec::<i32>()?.is_empty());
    assert_elements(vmap(|x| psum(x, "i")).out_axes(None).call(&empty), [0.0f32; 3]);
    assert_elements(
        pmap(|x| psum(x, "i")).out_axes(None).devices(Device::default().logical(2)?).call(&empty),
        [0.0f32; 3],
    );
    Ok(())
}

fn captured_constants() -> Result<()> {
    let (x, third) = (Array::from([1.0f32, 7.0]), 1.0 / 3.0);
    let expected = [third as f32, 7.0 * third as f32];
    assert_elements(&x * third, expected);
    assert_elements(jit(|x: Array| x * third).call(&x), expected);
    Ok(())
}

fn device_limits() -> Result<()> {
    assert_elements(
        Array::from(ndarray::Array2::<f32>::ones((65536, 64))).sum(1),
        vec![64.0f32; 65536],
    );
    let many: Vec<Array> = (0..40).map(|_| Array::from([1.0f32; 5])).collect();
    assert_elements(
        jit(|many: Vec<Array>| many.into_iter().sum::<Array>()).call(&many),
        [40.0f32; 5],
    );
    let multiples = jit(|x: Array| (0..40).map(|k| &x * k).collect::<Vec<_>>()).call(&many[0]);
    multiples.iter().enumerate().for_each(|(k, x)| assert_elements(x, [k as f32; 5]));
    // More workgroups than one dimension of a grid holds.
    let long = iota([17_000_001], 0, DType::I32);
    assert_elements(long.slice(s![-2..]), [16_999_999, 17_000_000]);
    Ok(())
}

fn accuracy() -> Result<()> {
    // Past the size of one binding on some GPUs, where a broadcast stands in.
    let rows = if Device::default().is_gpu() { 1 } else { 20_000_000 };
    let ones = ones([rows, 2], DType::F32).broadcast_to([20_000_000, 2]);
    assert_elements(ones.sum(0), [2e7f32; 2]);
    traxis::testing::check_close(ones.mean(0), Array::from([1.0f32; 2]))?;
    assert_elements(Array::from(vec![bf16::ONE; 70_000]).mean(0), [bf16::ONE]);
    Ok(())
}

fn growth() -> Result<()> {
    let chains = || {
        let x = Array::from(array![[1, 2], [3, 4]]);
        assert_elements(
            jit(vmap(|x: Array| (0..100_000).fold(x, |x, _| x + 1))).call(&x),
            [100_001, 100_002, 100_003, 100_004],
        );
        assert_elements(
            jit(|x: Array| (0..50_001).fold(x, |x, _| x.t().flip(0))).call(&x),
            [2, 4, 1, 3],
        );
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(chains)?.join().expect("no panic");
    Ok(())
}
