//! Seeded random programs: simplified, fused and compiled, each must equal the plain reference.
//! On the CPU each also runs with its buffers against guard pages, at either end.

use anyhow::{Context, Result};
use fastrand::Rng;
use traxis::prelude::*;
use traxis_lowering::Guard;

use crate::support::*;

cases!(random_programs_match_the_reference);

const EXTENTS: &[usize] = &[1, 2, 3, 4, 6, 8, 12, 17, 20, 36];
const MAX_SIZE: usize = 20_000;

fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

/// A recent value more often than an old one, so that programs are deep.
fn operand(rng: &mut Rng, values: &[Array]) -> Array {
    let back = rng.usize(..values.len()).min(rng.usize(..values.len()));
    values[values.len() - 1 - back].clone()
}

fn some_axes(rng: &mut Rng, x: &Array) -> Vec<usize> {
    let mut axes: Vec<usize> = (0..x.ndim()).filter(|_| rng.bool()).collect();
    rng.shuffle(&mut axes);
    axes
}

/// `y` cut or stretched to a shape that broadcasts against `x`.
fn fitted(rng: &mut Rng, y: Array, x: &Array) -> Array {
    let fits = |(a, b): (&usize, &usize)| a == b || *a == 1 || *b == 1;
    let size = x.size().max(1) * y.size()
        / x.shape()
            .iter()
            .rev()
            .zip(y.shape().iter().rev())
            .map(|(a, b)| a.min(b))
            .product::<usize>();
    if size <= MAX_SIZE && x.shape().iter().rev().zip(y.shape().iter().rev()).all(fits) {
        return y;
    }
    let shape: Vec<usize> = x.shape().iter().map(|&n| if rng.bool() { n } else { 1 }).collect();
    let count: usize = shape.iter().product();
    let repeated = y.ravel().broadcast_to([count.div_ceil(y.size()), y.size()]);
    repeated.ravel().slice_axis(0, ..count).reshape(shape)
}

fn movement(rng: &mut Rng, x: Array) -> Array {
    if x.ndim() == 0 {
        return x.broadcast_to([pick(rng, EXTENTS)]);
    }
    let (axis, mut shape) = (rng.usize(..x.ndim()), x.shape().to_vec());
    match rng.u8(..6) {
        0 => x.move_axis(axis, rng.usize(..x.ndim())),
        1 => x.flip(some_axes(rng, &x)),
        2 => x.slice_axis(
            axis,
            ndarray::Slice::new(rng.usize(..shape[axis]) as isize / 2, None, rng.isize(1..3)),
        ),
        3 if x.size() * 6 <= MAX_SIZE => {
            shape.insert(axis, rng.usize(1..6));
            x.expand_dims(axis).broadcast_to(shape)
        }
        _ => {
            let divisors: Vec<usize> =
                (1..=x.size().min(40)).filter(|&n| x.size().is_multiple_of(n)).collect();
            let extent = pick(rng, &divisors);
            x.reshape(if rng.bool() {
                [extent, x.size() / extent]
            } else {
                [x.size() / extent, extent]
            })
        }
    }
}

fn reduction(rng: &mut Rng, x: Array, names: &[String]) -> Array {
    let mut axes: Vec<Axes> = some_axes(rng, &x).into_iter().map(Axes::from).collect();
    for name in names {
        if rng.u8(..3) == 0 && !name.is_empty() {
            axes.insert(rng.usize(..=axes.len()), name.into());
        }
    }
    let axes = if rng.bool() { KeepDims(axes).into() } else { Axes::from(axes) };
    match rng.u8(..5) {
        0 | 1 => x.sum(axes),
        2 => x.max(axes),
        3 => x.argmin(axes),
        _ => x.argmax(axes),
    }
}

fn indexing(rng: &mut Rng, x: Array, y: Array) -> Array {
    let (axis, shape) = (rng.usize(..x.ndim()), x.shape().to_vec());
    let indices = y.ravel().slice_axis(0, ..y.size().min(5)) % 7 - 2;
    let chosen = || x.at([vec![Part::from(..); axis], vec![Part::from(&indices)]].concat());
    match rng.u8(..8) {
        0 if x.size() * 2 <= MAX_SIZE => {
            concatenate([&x, &(x.slice_axis(axis, ..shape[axis].div_ceil(2)) + 1)], axis)
        }
        1 if x.size() * 4 <= MAX_SIZE => {
            let width = |other| {
                if other == axis {
                    (rng.isize(0..3), rng.isize(0..2), rng.usize(0..2))
                } else {
                    (0, 0, 0)
                }
            };
            x.pad_with(y.sum(..), &(0..x.ndim()).map(width).collect::<Vec<_>>())
        }
        2 if x.size() * 5 <= MAX_SIZE => chosen().fill(1).get(),
        3 => chosen().add(2),
        4 => chosen().set(chosen().wrap().get().flip(axis)),
        5 => x.along_axis(&x % 3, axis).max(x.flip(axis)),
        6 => x.cumsum(axis),
        _ => x.roll(if rng.bool() { y.sum(..) } else { 1.into() }, axis),
    }
}

/// A branch or loop around a short random program that keeps the shape of `x`. Its predicate may
/// differ between lanes, so it has no collectives.
fn control(rng: &mut Rng, x: Array, y: Array, names: &[String]) -> Array {
    let (seed, steps) = (rng.u64(..), rng.usize(1..4));
    let body = |state: Array, more: Array| {
        let result = program(
            seed,
            vec![y.clone(), more, state.clone()],
            steps,
            &vec![String::new(); names.len() + 1],
        )
        .swap_remove(0);
        let fitted = if result.shape() == state.shape() { result } else { result.max(..) };
        (fitted + state) % 9
    };
    match rng.u8(..4) {
        0 => cond(y.sum(..).gt(0), || body(x.clone(), y.clone()), || &x - 1),
        1 => fori_loop(0, y.sum(..) % 4, |i, state| body(state, i.astype(DType::I32)), &x),
        2 if x.ndim() > 0 => {
            scan(|state, row| (body(state.clone(), row), state), x.slice_axis(0, 0), &x).1
        }
        _ => fori_loop(0, 3, |i, state| body(state, i.astype(DType::I32)), &x),
    }
}

/// A map over an axis of `x`, whose body is a random program that may capture `values`.
fn map(rng: &mut Rng, x: Array, values: &[Array], names: &[String]) -> Array {
    let (seed, name) = (rng.u64(..), format!("map{}", names.len()));
    let names = [names, std::slice::from_ref(&name)].concat();
    let small: Vec<Array> = values.iter().filter(|value| value.size() <= 64).cloned().collect();
    let body =
        |lane: Array| program(seed, [&small[..], &[lane]].concat(), 4, &names).swap_remove(0);
    vmap(body).axis_name(&name).in_axes(rng.usize(..x.ndim())).out_axes(-rng.i32(0..2)).call(&x)
}

/// The last value and a few others. Integers keep every result exact. `names` has an entry for each
/// enclosing map or loop, which is empty if collectives cannot use it.
fn program(seed: u64, mut values: Vec<Array>, steps: usize, names: &[String]) -> Vec<Array> {
    let rng = &mut Rng::with_seed(seed);
    for _ in 0..steps {
        let (x, y) = (operand(rng, &values), operand(rng, &values));
        let value = match rng.u8(..17) {
            12..15 if x.ndim() > 0 => indexing(rng, x, y),
            15 | 16 if names.len() < 3 && x.size() <= 2000 => control(rng, x, y, names),
            0 => fitted(rng, y, &x) + x,
            1 => fitted(rng, y, &x) * x - 1,
            2 => maximum(fitted(rng, y, &x), x),
            3 => select(x.gt(0), fitted(rng, y, &x), x % 5),
            4 if x.ndim() > 0 => iota(x.shape(), rng.usize(..x.ndim()), DType::I32) ^ x,
            4..8 => movement(rng, x),
            11 if names.len() < 2 && x.ndim() > 0 && x.shape().iter().all(|&n| n <= 40) => {
                map(rng, x, &values, names)
            }
            _ => {
                let reduced = reduction(rng, x.clone(), names);
                if rng.bool() { fitted(rng, reduced, &x) - x } else { reduced }
            }
        };
        values.push(value);
    }
    let last = values.pop().into_iter();
    last.chain(values.into_iter().filter(|_| rng.u8(..5) == 0)).collect()
}

/// A state that all lanes share, fed by an inner loop with lanes of its own.
const RARE: [u64; 1] = [1868];

fn random_programs_match_the_reference() -> Result<()> {
    let usual = if Device::default().is_gpu() { 120 } else { 500 };
    let count = std::env::var("TRAXIS_TEST_PROGRAMS").map_or(Ok(usual), |count| count.parse())?;
    for seed in (0..count).chain(RARE) {
        let make = || {
            let rng = &mut Rng::with_seed(seed);
            let shape: Vec<usize> = (0..rng.usize(1..4)).map(|_| pick(rng, EXTENTS)).collect();
            let strided = small(rng, DType::I32, &shape);
            [movement(rng, strided), small(rng, DType::I32, &shape)]
        };
        let (inputs, function) = (make(), |x: &[Array]| program(seed, x.to_vec(), 12, &[]));
        let compiled = jit(|x: Vec<Array>| function(&x));
        let check = || {
            let expected = on_reference(function, &inputs)?;
            // Only the CPU runs generated code in host memory.
            let sides = [Some(Guard::Before), Some(Guard::After), None];
            sides[if Device::default() == Device::cpu() { 0 } else { 2 }..].iter().try_for_each(
                |&side| {
                    Guard::set(side);
                    let actual = compiled.try_call(&make()[..])?;
                    actual.iter().zip(&expected).try_for_each(|(x, y)| check_same(x, y))
                },
            )
        };
        check().with_context(|| {
            format!(
                "seed {seed}\n{:?}\n{:?}",
                compiled.trace(&inputs[..]),
                compiled.plan(&inputs[..])
            )
        })?;
    }
    Ok(())
}
