//! The ways a kernel can lay its vectors over memory, at extents on both sides of each choice.

use anyhow::{Context, Result};
use fastrand::Rng;
use traxis::graph::Scalar;
use traxis::prelude::*;

use crate::support::*;

cases!(
    odd_and_short_extents,
    joined_and_padded_arrays_fuse,
    chunks_of_unequal_length_end_where_they_should,
    points_of_a_short_axis_share_their_work,
    many_updates_of_a_small_array,
    an_update_of_most_of_an_array_is_one_kernel,
    layouts_decide_what_is_fused,
    products_of_few_rows,
    results_too_large_for_the_caches,
    division_by_constants,
    a_donated_argument_is_updated_in_place,
);

type Program = fn(&Array) -> Array;

/// Compares each program with the reference, on whole numbers so that every result is exact.
fn check(programs: &[Program], shapes: &[[usize; 2]]) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    let types = [DType::F32, DType::I32, DType::F64, DType::I16];
    let types: Vec<DType> = dtypes().filter(|dtype| types.contains(dtype)).collect();
    // A GPU has few of these choices, and is slow to compile.
    let step = if Device::default().is_gpu() { 4 } else { 1 };
    for (number, program) in programs.iter().enumerate() {
        for shape in shapes.iter().skip(number % step).step_by(step) {
            let dtype = if rng.bool() { DType::F32 } else { types[rng.usize(..types.len())] };
            let x = [small(rng, dtype, shape)];
            check_same(&jit(program).try_call(&x[0])?, &on_reference(|x| program(&x[0]), &x)?)
                .with_context(|| format!("program {number} on {dtype}{shape:?}"))?;
        }
    }
    Ok(())
}

fn odd_and_short_extents() -> Result<()> {
    let programs: &[Program] = &[
        |x| x.sum(0),
        |x| x.argmax(0),
        |x| (x * x.slice_axis(0, 0)).sum(1) + 1,
        |x| x.argmin(1),
        |x| x - x.max(KeepDims(1)),
        |x| ((x - x.max(KeepDims(1))) * x).min(1),
        |x| x.t() * 2,
        |x| x.flip(1) + x.flip(0),
        |x| x.slice(s![..;3, ..;2]) + 1,
        |x| stack([x.ravel(), -x.ravel(), x.ravel() + 1], 1),
    ];
    let shapes =
        [[37, 2], [41, 3], [16, 4], [9, 7], [35, 8], [3, 45], [67, 13], [11, 101], [700, 37]];
    check(programs, &shapes)
}

fn joined_and_padded_arrays_fuse() -> Result<()> {
    let programs: &[Program] = &[
        |x| x.roll(1, 0) + x.roll(-1, 1) * x.roll(2, 1),
        |x| x.roll(1, 0).roll(-3, 1) - x,
        |x| concatenate([x + 1, x.flip(1), x.slice_axis(1, ..1)], 1).flip(1) * 2,
        |x| concatenate([x, &-x], 1).slice(s![.., 1..;2]) + x,
        |x| x.pad_with(5, &[(0, 0, 0), (3, 1, 0)]).sum(0),
        |x| {
            let padded = x.pad_with(-1, &[(1, 1, 0), (1, 1, 0)]);
            padded.slice(s![2.., 2..]) - padded.slice_axis(0, ..-2).slice_axis(1, ..-2)
        },
    ];
    check(programs, &[[2, 4], [5, 9], [3, 19], [20, 64], [1, 70_001], [301, 403]])?;
    let x = Array::from_shape_vec([64, 64], vec![0f32; 64 * 64]);
    for program in programs {
        assert_eq!(jit(program).plan(&x)?.kernel_count(), 1);
    }
    Ok(())
}

/// With no loads, vectors are as good across the chunks of a reduction as along them.
fn chunks_of_unequal_length_end_where_they_should() -> Result<()> {
    for count in [400_001, 1_000_003] {
        let squares = jit(|step: Array| (iota([count], 0, DType::I32) * step).square().sum(..));
        let expected =
            (0..count as i32).fold(0i32, |sum, x| sum.wrapping_add((3 * x).wrapping_pow(2)));
        assert_eq!(squares.call(3).item::<i32>()?, expected);
    }
    Ok(())
}

fn points_of_a_short_axis_share_their_work() -> Result<()> {
    let pairwise: Program = |x| {
        let offsets = x.expand_dims(0) - x.expand_dims(1);
        (offsets.square().sum(KeepDims(2)) % 5 * offsets).sum(1)
    };
    check(&[pairwise], &[[70, 3], [33, 2], [9, 4], [40, 5]])?;
    let plan = jit(pairwise).plan(Array::from_shape_vec([1000, 3], vec![0f32; 3000]))?;
    assert!(plan.bytes_written() < 1000 * 1000, "{plan}");
    Ok(())
}

fn many_updates_of_a_small_array() -> Result<()> {
    let rng = &mut Rng::with_seed(2);
    let inputs = [small(rng, DType::F32, &[40_003, 3]), small(rng, DType::I32, &[40_003])];
    let program = |x: &[Array]| {
        let array = full([9, 3], -0.0);
        [array.at(&x[1] * 4).add(&x[0]), array.at(&x[1]).max(&x[0]), array.at(&x[1]).min(&x[0])]
    };
    check_compiled(program, &inputs, check_same)
}

#[allow(clippy::reversed_empty_ranges)] // A negative end counts from the last element.
fn an_update_of_most_of_an_array_is_one_kernel() -> Result<()> {
    let programs: &[Program] = &[
        |x| {
            x.at((1..-1, 1..-1))
                .set(x.slice(s![2.., 2..]) + x.slice_axis(0, ..-2).slice_axis(1, ..-2))
        },
        |x| x.at((.., 1..)).add(x.slice_axis(1, ..-1)),
        |x| x.at(1..).max(x.slice_axis(0, ..-1)),
    ];
    check(programs, &[[9, 9], [12, 45], [70, 64]])?;
    let x = Array::from_shape_vec([64, 64], vec![0f32; 64 * 64]);
    for program in programs {
        let plan = jit(program).plan(&x)?;
        assert!(plan.kernel_count() == 1 && !plan.to_string().contains("copy"), "{plan}");
    }
    Ok(())
}

fn layouts_decide_what_is_fused() -> Result<()> {
    let columns: Program = |x| x.t() - x.t().max(KeepDims(1));
    let energy: Program = |x| ((x.roll(1, 0) + x.roll(-1, 0) + x.roll(1, 1)) * x).sum(..);
    let gradient: Program = |x| x.matmul(x.slice_axis(0, ..30).t()).t();
    check(&[columns, energy, gradient], &[[300, 70], [40, 33]])?;
    let x = Array::from_shape_vec([300, 70], vec![0f32; 300 * 70]);
    let [columns, energy, gradient] = [columns, energy, gradient].map(|f| jit(f).plan(&x));
    assert!(!columns?.to_string().contains("with row"));
    assert!(energy?.bytes_written() < 2 * 4 * x.size());
    assert_eq!(gradient?.bytes_written(), 4 * 300 * 30);
    Ok(())
}

fn products_of_few_rows() -> Result<()> {
    let programs: &[Program] = &[
        |x| x.slice_axis(0, ..2).matmul(x.t()),
        |x| x.t().slice_axis(0, ..4).matmul(x),
        |x| x.matmul(x.slice_axis(0, ..3).t()),
        |x| x.t().matmul(x.slice_axis(1, ..4)),
    ];
    check(programs, &[[4, 4], [5, 70], [67, 33], [300, 129]])?;
    let large: &[Program] =
        &[|x| x.slice_axis(0, ..8).matmul(x.t()), |x| x.t().slice_axis(0, ..9).matmul(x)];
    check(large, &[[520, 515]])
}

fn results_too_large_for_the_caches() -> Result<()> {
    if Device::default() == Device::reference() {
        return check(&[|x| x.roll(1, 1) + 1], &[[3, 5]]);
    }
    type Expected = fn(i32, i32, i32) -> i32;
    let programs: [(Program, Expected); 3] = [
        (|x| x + 1, |row, column, width| row * width + column + 1),
        (|x| x.roll(1, 1) + 1, |row, column, width| row * width + (column + width - 1) % width + 1),
        (|x| x.max(KeepDims(1)) - x, |_, column, width| width - 1 - column),
    ];
    for [height, width] in [[3601, 1027], [3600, 1024]] {
        let x = iota([height * width], 0, DType::I32).reshape([height, width]);
        for (number, (program, element)) in programs.into_iter().enumerate() {
            let actual = jit(program).call(&x).to_vec::<i32>()?;
            let width = width as i32;
            let wrong =
                (0..).zip(actual).find(|&(at, x)| x != element(at / width, at % width, width));
            assert_eq!(wrong, None, "program {number}, {width} wide");
        }
    }
    Ok(())
}

fn division_by_constants() -> Result<()> {
    let rng = &mut Rng::with_seed(3);
    for dtype in dtypes().filter(|dtype| dtype.is_integer()) {
        let random = (0..55).map(|_| Scalar::from_bits(dtype, rng.u64(..) >> rng.u32(..64)));
        let x = [from_scalars(dtype, &[68], edge_values(dtype).into_iter().chain(random))];
        let divisors = [1, 2, 3, 7, 64, 100, 1009, 1 << 30, i32::MAX, -1, -4, -7, i32::MIN];
        let divisors = divisors.into_iter().filter(|&divisor| dtype.holds(divisor.into()));
        let program =
            |x: &[Array]| stack(divisors.clone().flat_map(|y| [x[0].floor_div(y), &x[0] % y]), 0);
        check_same(&jit(|x: Array| program(&[x])).call(&x[0]), &on_reference(program, &x)?)?;
    }
    Ok(())
}

fn a_donated_argument_is_updated_in_place() -> Result<()> {
    let (device, update) = (Device::default(), jit(|x: Array, at: Array| x.at(at).set(7)));
    let kept = iota([1000], 0, DType::I32);
    let changed = update.call((&kept, 1));
    let before = device.allocated_bytes();
    let changed = update.call((changed, 2));
    if device != Device::reference() {
        assert_eq!(device.allocated_bytes(), before);
    }
    let shared = update.call((changed.slice_axis(0, ..), 0));
    for (x, start) in [(kept, [0, 1, 2]), (changed, [0, 7, 7]), (shared, [7, 7, 7])] {
        assert_elements(x.slice_axis(0, ..3), start);
    }
    Ok(())
}
