//! Where the results of `pmap` live, what its collectives move, and grids of devices.

use anyhow::Result;
use fastrand::Rng;
use traxis::Traffic;
use traxis::prelude::*;

use crate::support::*;

cases!(
    replicated_arrays_are_updated_alike_or_apart,
    a_training_step_moves_only_its_gradient,
    collectives_move_what_the_cost_model_says,
    sharded_arrays_work_as_any_other,
    nested_maps_keep_their_blocks,
    collectives_sit_in_control_flow,
    grids_compose_with_grad_and_vmap,
    mistakes_in_sharding,
);

fn floats(shape: &[usize]) -> Array {
    small(&mut Rng::with_seed(shape[0] as u64), DType::F32, shape)
}

/// The interpreter runs a `pmap` as one program, so nothing is spread or moved.
fn interprets() -> bool {
    Device::default() == Device::reference()
}

/// What `work` gives, and what it brings to each of `devices`.
fn measured<T>(devices: &[Device], work: impl FnOnce() -> T) -> (T, Vec<Traffic>) {
    let before: Vec<Traffic> = devices.iter().map(Device::traffic).collect();
    let result = work();
    (result, devices.iter().zip(before).map(|(device, before)| device.traffic() - before).collect())
}

fn a_training_step_moves_only_its_gradient() -> Result<()> {
    let step = |w: Array, x: Array| {
        let slope = grad(|w: Array| (w * &x).square().sum(..)).call(&w);
        (w - psum(slope, "i") / 64, -x)
    };
    let devices = Device::default().logical(3)?;
    let spread = jit(pmap(step).in_axes((None, 1)).out_axes((None, 1)).devices(&devices));
    let mut expected = (floats(&[5]), floats(&[5, 6]));
    let mut state = (replicate(&expected.0, &devices), shard(&expected.1, &devices, 1));
    for _ in 0..2 {
        expected = vmap(step).in_axes((None, 1)).out_axes((None, 1)).try_call(expected)?;
        let (next, traffic) = measured(&devices, || spread.try_call(&state));
        state = next?;
        if !interprets() {
            let gradient = Traffic { exchanged_bytes: 2 * 20, messages: 2, transferred_bytes: 0 };
            assert_eq!(traffic, [gradient; 3]);
            assert!(state.0.sharding().is_some_and(|x| x.is_replicated() && x.devices == devices));
            assert_eq!(state.1.sharding().map(|x| &x.axes[..]), Some(&[Some(1)][..]));
        }
    }
    state.0.shards()?.iter().try_for_each(|copy| check_same(copy, &expected.0))?;
    check_same(&state.1, &expected.1)
}

fn collectives_move_what_the_cost_model_says() -> Result<()> {
    type Row = (fn(Array) -> Array, [usize; 2], usize, usize);
    let ring = |x| ppermute(x, "i", (0..12).map(|from| (from, (from + 1) % 12)));
    // On four devices: the function, its operand's shape, then the bytes and messages to each.
    let rows: [Row; 9] = [
        (|x| pargmax(x, "i"), [4, 5], 3 * 5 * 4, 3),
        (|x| pargmax(x, "i"), [8, 5], 3 * 5 * 8, 6),
        (|x| pargmax(x, "i"), [400, 5], 3 * 5 * 8, 6),
        (|x| pargmax(x, "i"), [8, 4100], 3 * 1025 * 12, 9),
        (|x| psum(x, "i"), [8, 5], 3 * 5 * 4, 3),
        (|x| psum(x, "i"), [4, 4099], 2 * 3 * 1025 * 4, 6),
        (|x| all_gather(x, "i", 0), [8, 5], 3 * 2 * 5 * 4, 3),
        (|x| all_to_all(x, "i", 0, 0), [8, 8], 3 * 2 * 2 * 4, 3),
        (ring, [12, 5], 5 * 4, 1),
    ];
    let devices = Device::default().logical(4)?;
    for (function, shape, bytes, messages) in rows {
        let (x, map) = (floats(&shape), pmap(function).devices(&devices));
        let (actual, traffic) = measured(&devices, || map.call(&x));
        check_same(&actual, &vmap(function).call(&x))?;
        for seen in traffic.iter().filter(|_| !interprets()) {
            assert_eq!((seen.exchanged_bytes, seen.messages), (bytes, messages), "{shape:?}");
        }
    }
    Ok(())
}

fn sharded_arrays_work_as_any_other() -> Result<()> {
    let (devices, plain) = (Device::default().logical(4)?, floats(&[4, 8]));
    let spread = [
        shard(&plain, &devices, 0),
        shard(&plain, &devices[..2], -1),
        replicate(&plain, &devices),
        shard_over_grid(&plain, &devices, [2, 2], [Some(1), None]),
        shard_over_grid(&plain, &devices, [2, 2], [1, 1]),
    ];
    let uses: [&dyn Fn(&Array) -> Array; 5] = [
        &|x| x.t() + 1,
        &|x| x.to(&devices[3]),
        &|x| x.at(1).set(7),
        &|x| pmap(|x: Array| &x - pmax(&x, "i")).devices(&devices).call(x),
        &|x| pmap(|x: Array| x * 2).in_axes(1).devices(&devices[2..]).call(x),
    ];
    for x in &spread {
        uses.iter().try_for_each(|using| check_same(&using(x), &using(&plain)))?;
        check_same(x, &plain)?;
    }
    assert!(plain.sharding().is_none() && spread[0].to(&devices[0]).sharding().is_none());
    assert_eq!(spread[0].shards()?[2].device(), Some(devices[2]));
    let empty = shard(&zeros([4, 0], DType::I32), &devices, 0);
    check_same(&pmap(|x: Array| psum(x, "i")).devices(&devices).call(&empty), &empty)
}

fn nested_maps_keep_their_blocks() -> Result<()> {
    let (devices, plain) = (Device::default().logical(6)?, floats(&[4, 6]));
    let centre = pmap(|x: Array| &x - psum(&x, "j")).axis_name("j");
    let map = pmap(&centre).axis_name("i").grid(&devices, [2, 3]);
    let x = shard_over_grid(&plain, &devices, [2, 3], [0, 1]);
    let (twice, traffic) = measured(&devices, || map.call(map.call(&x)));
    if !interprets() {
        let sums = Traffic { exchanged_bytes: 2 * 2 * 8, messages: 4, transferred_bytes: 0 };
        assert_eq!((traffic, twice.sharding()), (vec![sums; 6], x.sharding()));
    }
    let once = &plain - plain.sum(1).expand_dims(1);
    check_same(&twice, &(&once - once.sum(1).expand_dims(1)))
}

/// Loops whose lengths, and a branch whose choice, differ along "i" but not along "j".
fn wandering(x: Array) -> Array {
    let turns = axis_index("i");
    let (_, y) = while_loop(
        |(turn, _): (Array, Array)| turn.lt(&turns),
        |(turn, y): (Array, Array)| (turn + 1, ppermute(&y, "j", [(0, 1), (1, 0)]) + psum(y, "j")),
        (Array::scalar(0), x),
    );
    let y = cond(turns.lt(1), || pmax(&y, "j") + &y, || -&y);
    scan(|y: Array, k: Array| (pmin(&y, ("j", "i")) + y * k, ()), y, arange(2)).0
}

fn collectives_sit_in_control_flow() -> Result<()> {
    let x = floats(&[2, 4, 3]);
    let expected = vmap(vmap(wandering).axis_name("j")).axis_name("i").try_call(&x)?;
    for grid in [[2, 2], [1, 4]] {
        let map = pmap(pmap(wandering).axis_name("j")).axis_name("i");
        check_same(&map.grid(Device::default().logical(4)?, grid).try_call(&x)?, &expected)?;
    }
    Ok(())
}

fn grids_compose_with_grad_and_vmap() -> Result<()> {
    let lane = |x: Array| &x * psum(&x, ("i", "j")) * ppermute(&x, "j", [(0, 3), (3, 2)]);
    // The work between the two levels makes each row of devices put its blocks together.
    let row = |x: Array| pmap(lane).axis_name("j").call(x.flip(0)).flip(0) * x.max(..);
    let slopes = |count, grid: [usize; 2]| {
        let map = pmap(row).axis_name("i").grid(Device::default().logical(count)?, grid);
        jit(vmap(grad(|x: Array| map.call(x).sum(..)))).try_call(floats(&[3, 2, 4]))
    };
    let (actual, expected) = (slopes(4, [2, 2])?, slopes(1, [1, 1])?);
    let error = (actual - expected).abs().max(..).item::<f32>()?;
    assert!(error < 1e-3, "{error}");
    Ok(())
}

fn mistakes_in_sharding() -> Result<()> {
    let (devices, x) = (Device::default().logical(3)?, floats(&[4, 6]));
    assert_error(shard(&x, &devices, 0).wait(), &["does not divide axis 0 of f32[4,6]"]);
    assert_error(shard(&x, &devices, 2).wait(), &["axis 2 is out of range"]);
    assert_error(replicate(&x, [devices[1]; 2]).wait(), &["listed twice"]);
    assert_error(replicate(&x, []).wait(), &["0 devices"]);
    assert_error(shard_over_grid(&x, &devices, [3, 1], [1]).wait(), &["1 choices", "2 levels"]);
    assert_error(jit(|x: Array| shard(&x, &devices, 1)).try_call(&x), &["being traced"]);
    let nested = || pmap(pmap(|x: Array| x));
    assert_error(nested().grid(&devices, [2, 2]).try_call(&x), &["3 devices do not fill"]);
    assert_error(nested().grid(&devices, [1, 3]).try_call(x.t()), &["3 devices", "4 lanes"]);
    Ok(())
}

fn replicated_arrays_are_updated_alike_or_apart() -> Result<()> {
    let devices = Device::default().logical(3)?;
    let update = |table: Array, places: Array, own: Array| {
        let turn = |_, table: Array| table.at(&places).add(table.sum(..));
        let looped = fori_loop(0, 2, turn, &table);
        (looped.at(&places - 1).add(own), table.at(&places).set(-1))
    };
    let (in_axes, out_axes) = ((None, None, 0), (0, None));
    let spread = pmap(update).in_axes(in_axes).out_axes(out_axes).devices(&devices);
    let batched = vmap(update).in_axes(in_axes).out_axes(out_axes);
    // Fewer updates would be fused, and not done in place.
    let (table, places) = replicate(&(arange(1000), arange(100) * 7 + 1), &devices);
    let (apart, alike) = spread.try_call((&table, &places, arange(3)))?;
    assert_eq!(table, arange(1000));
    let expected = batched.try_call((&table, &places, arange(3)))?;
    assert_eq!((&apart, &alike), (&expected.0, &expected.1));
    assert_elements(apart.slice(s![.., 7]), [7, 8, 9]);
    if devices[0] == Device::cpu() {
        let address = |shard: &Array| shard.view::<i32>().map(|view| view.as_ptr());
        let shards = alike.shards()?;
        assert_eq!(address(&shards[0])?, address(&shards[2])?, "each device did the update");
    }
    Ok(())
}
