//! The schedule sweep: however the named axes of a reduction are nested, batched or spread over
//! devices, the result is the simulator's.

use anyhow::{Context, Result};
use fastrand::Rng;
use traxis::prelude::*;
use traxis::testing::simulate;

use crate::support::*;

cases!(
    one_named_axis,
    two_named_axes,
    three_named_axes,
    four_devices,
    grids_of_devices,
    lanes_past_vector_and_workgroup_boundaries
);

const NAMES: [&str; 3] = ["i", "j", "k"];

/// How one named axis is run.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Schedule {
    Batched,
    /// Under `pmap` on this many devices: with one lane each, or split between devices and lanes.
    Devices(usize),
    /// Under the `pmap` that lays out a grid of devices with these extents, and takes the first.
    Grid([usize; 2]),
    /// Under a `pmap` that takes the second.
    Nested,
}

/// Every reduction over `axes`, and every other collective over the names among them.
fn reductions(x: &Array, axes: &Axes, names: &[&str]) -> Vec<Array> {
    // Signs only, so that a product is exact in any order.
    let signs = if x.dtype().is_float() { x.clip(-1, 1) } else { x.clone() };
    let (index, lanes) = (axis_index(names), axis_size(names));
    let mut results = vec![
        x.sum(axes),
        signs.prod(axes),
        x.min(axes),
        x.max(axes),
        x.argmin(axes),
        x.argmax(axes),
        index.clone(),
    ];
    if lanes <= 32 {
        let row = arange(lanes) * 100 + &index;
        let shifted = ppermute(&index, names, (1..lanes).map(|to| (to - 1, to)));
        results.extend([
            all_gather(x, names, 0),
            shifted,
            ppermute(x, names, (0..lanes).map(|from| (from, lanes - 1 - from))),
            all_to_all(&row, names, 0, 0),
            psum_scatter(row, names, 0),
        ]);
    }
    results
}

/// Maps `body` over the leading axes of `x`, with `nest` giving each map's axis, outermost first.
fn nested(
    x: &Array,
    nest: &[(usize, Schedule)],
    body: &dyn Fn(&Array) -> Vec<Array>,
) -> Result<Vec<Array>> {
    let Some((&(axis, schedule), inner)) = nest.split_first() else { return Ok(body(x)) };
    let position = inner.iter().filter(|(other, _)| *other < axis).count();
    let lane = |x: Array| nested(&x, inner, body);
    let map = pmap(lane).axis_name(NAMES[axis]).in_axes(position).out_axes(position);
    let devices = |count| Device::default().logical(count);
    match schedule {
        Schedule::Batched => {
            vmap(lane).axis_name(NAMES[axis]).in_axes(position).out_axes(position).try_call(x)
        }
        Schedule::Devices(count) => map.devices(devices(count)?).try_call(x),
        Schedule::Grid(grid) => map.grid(devices(grid[0] * grid[1])?, grid).try_call(x),
        Schedule::Nested => map.try_call(x),
    }
}

fn check(rng: &mut Rng, sizes: &[usize], nest: &[(usize, Schedule)]) -> Result<()> {
    let dtypes: Vec<_> =
        dtypes().filter(|dtype| dtype.size() >= 4).chain([DType::F32, DType::Bool]).collect();
    let dtype = dtypes[rng.usize(..dtypes.len())];
    let own: Vec<usize> = (0..rng.usize(0..3)).map(|_| [1, 2, 4, 5, 17][rng.usize(..5)]).collect();
    let shape = [sizes, &own].concat();
    let chance = [0.0, 0.05, 0.9][rng.usize(..3)];
    let x = sprinkled(rng, dtype, &shape, chance);

    let mut names = NAMES[..sizes.len()].to_vec();
    rng.shuffle(&mut names);
    names.truncate(if rng.bool() { sizes.len() } else { rng.usize(1..=sizes.len()) });
    let mut axes: Vec<Axes> = names.iter().map(|&name| name.into()).collect();
    for position in 0..own.len() {
        if rng.bool() {
            axes.insert(rng.usize(..=axes.len()), position.into());
        }
    }
    let axes = Axes::from(axes);

    let body = |x: &Array| reductions(x, &axes, &names);
    let maps: Vec<_> = NAMES.into_iter().zip(sizes.iter().copied()).collect();
    let (expected, actual) = (simulate(body, &maps, &x)?, nested(&x, nest, &body)?);
    let context =
        |index| format!("result {index} of {dtype}{shape:?} over {axes:?}, nested as {nest:?}");
    actual
        .iter()
        .zip(&expected)
        .enumerate()
        .try_for_each(|(index, (x, y))| check_same(x, y).with_context(|| context(index)))
}

fn permutations(count: usize) -> Vec<Vec<usize>> {
    let Some(last) = count.checked_sub(1) else { return vec![vec![]] };
    let insertions = |order: Vec<usize>| {
        (0..count).map(move |place| [&order[..place], &[last], &order[place..]].concat())
    };
    permutations(last).into_iter().flat_map(insertions).collect()
}

/// Every nesting order, with no axis on devices or each in turn: one lane to a device, or several.
fn sweep(sizes: &[usize], rounds: usize) -> Result<()> {
    let mut rng = Rng::with_seed(sizes.len() as u64);
    for order in permutations(sizes.len()) {
        let counts =
            |axis: usize| (2..=sizes[axis]).filter(move |&count| sizes[axis].is_multiple_of(count));
        let spread =
            (0..sizes.len()).flat_map(|axis| counts(axis).map(move |count| Some((axis, count))));
        for spread in spread.chain([None]).flat_map(|choice| vec![choice; rounds]) {
            let schedule = |&axis: &usize| match spread {
                Some((other, count)) if other == axis => (axis, Schedule::Devices(count)),
                _ => {
                    (axis, if rng.u8(..4) == 0 { Schedule::Devices(1) } else { Schedule::Batched })
                }
            };
            let nest: Vec<_> = order.iter().map(schedule).collect();
            check(&mut rng, sizes, &nest)?;
        }
    }
    Ok(())
}

fn one_named_axis() -> Result<()> {
    sweep(&[1], 3)?;
    sweep(&[6], 5)
}

fn two_named_axes() -> Result<()> {
    sweep(&[1, 3], 1)?;
    sweep(&[4, 4], 2)
}

fn three_named_axes() -> Result<()> {
    sweep(&[4, 2, 4], 1)
}

fn four_devices() -> Result<()> {
    check(&mut Rng::with_seed(5), &[12], &[(0, Schedule::Devices(4))])
}

fn grids_of_devices() -> Result<()> {
    use Schedule::{Batched, Grid, Nested};
    let mut rng = Rng::with_seed(6);
    for grid in [[2, 2], [2, 3], [1, 2], [2, 1], [1, 1]] {
        check(&mut rng, &[4, 6], &[(0, Grid(grid)), (1, Nested)])?;
    }
    check(&mut rng, &[2, 3], &[(1, Grid([3, 2])), (0, Nested)])?;
    check(&mut rng, &[2, 3, 4], &[(2, Grid([2, 2])), (1, Batched), (0, Nested)])?;
    check(&mut rng, &[2, 3, 4], &[(1, Batched), (0, Grid([2, 2])), (2, Nested)])
}

fn lanes_past_vector_and_workgroup_boundaries() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    for size in [5, 9, 17, 33, 257, 1025] {
        check(&mut rng, &[size], &[(0, Schedule::Batched)])?;
        check(&mut rng, &[2 * size], &[(0, Schedule::Devices(2))])?;
    }
    Ok(())
}
