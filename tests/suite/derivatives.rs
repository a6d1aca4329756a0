//! Derivatives under maps, loops and each other. The op table checks each rule alone.

use anyhow::Result;
use fastrand::Rng;
use ndarray::array;
use traxis::graph::simplify;
use traxis::prelude::*;
use traxis::testing::{GradCheck, check_close, check_grads};
use traxis::{nn, random, tree};

use crate::support::*;

cases!(
    ties_share_and_kinks_have_conventions,
    smooth_functions_are_smooth_at_their_seams,
    linear_maps_are_their_own_adjoints_transposed,
    maps_and_gradients_commute,
    collectives_have_the_gradients_of_their_array_forms,
    nested_gradients_keep_their_perturbations_apart,
    jacobians_agree_in_both_modes,
    a_branch_not_taken_gives_no_nan,
    custom_rules_survive_maps_and_loops,
    a_custom_result_is_shared_if_its_tangent_is,
    a_scan_saves_what_is_linear_and_a_checkpoint_less,
    samples_move_with_their_parameters,
    checks_take_functions_that_name_their_types,
    adam_fits_a_line,
    mistakes_say_what_to_use,
);

fn floats<const N: usize>(values: [f32; N]) -> Array {
    Array::from(values)
}

fn ties_share_and_kinks_have_conventions() -> Result<()> {
    let x = floats([1.0, 3.0, 3.0, 0.0]);
    assert_elements(grad(|x: Array| x.max(0)).call(&x), [0.0f32, 0.5, 0.5, 0.0]);
    let over_lanes = vmap(|x: Array| pmax(x, "i")).axis_name("i").out_axes(None);
    assert_elements(grad(over_lanes).call(&x), [0.0f32, 0.5, 0.5, 0.0]);
    assert_elements(grad(|x: Array| x.minimum(1).sum(0)).call(&x), [0.5f32, 0.0, 0.0, 1.0]);
    assert_elements(grad(|x: Array| nn::relu(x).sum(0)).call(&x), [1.0f32, 1.0, 1.0, 0.0]);
    assert_elements(grad(|x: Array| x.abs().sum(0)).call(&x), [1.0f32; 4]);
    assert_elements(grad(|x: Array| x.cumprod(0).sum(0)).call(&x), [13.0f32, 4.0, 3.0, 9.0]);
    assert_elements(grad(|x: Array| x.argmax(0).astype(DType::F32)).call(&x), [0.0f32; 4]);
    // Of several writes to one place, only the one that lasts counts.
    let overwritten = |x: Array| floats([0.0]).at(Array::from([0; 4])).set(x).sum(0);
    assert_elements(grad(overwritten).call(&x), [0.0f32, 0.0, 0.0, 1.0]);
    Ok(())
}

fn smooth_functions_are_smooth_at_their_seams() -> Result<()> {
    let x = floats([0.0, 1.5, 1.5, -2.0]);
    check_grads(|x: Array| [nn::softplus(&x), nn::silu(&x), nn::gelu(&x), nn::gelu_exact(x)], &x)?;
    check_grads(|x: Array| [nn::softmax(&x, 0), nn::log_softmax(&x, 0), x.logsumexp(0)], &x)?;
    check_grads(|x: Array, y: Array| [x.logaddexp(&y), (x + 1).hypot(y + 1)], (&x, &x))?;
    let masked = floats([0.0, -INF, 0.0]);
    assert_elements(grad(|x: Array| x.logsumexp(0)).call(&masked), [0.5f32, 0.0, 0.5]);
    let far = floats([-200.0, 200.0]);
    assert_elements(grad(|x: Array| nn::softplus(x).sum(0)).call(&far), [0.0f32, 1.0]);
    assert_elements(grad(|x: Array| nn::gelu(x).sum(0)).call(&far), [0.0f32, 1.0]);
    Ok(())
}

/// Whole numbers make <Ax, y> = <x, A'y> exact.
fn linear_maps_are_their_own_adjoints_transposed() -> Result<()> {
    let maps: [fn(Array) -> Array; 12] = [
        |x| x.t().slice(s![1.., ..;-2]).broadcast_to([2, 5, 2]),
        |x| x.pad_with(0, &[(1, -1, 2), (-1, 2, 0)]),
        |x| concatenate([x.cumsum(1), x.roll(2, 1)], 0).windows(1, 2, 2, 3),
        |x| x.take(Array::from([2, 0, 2, -1]), 1),
        |x| x.at(Array::from([1, 1, 7])).add(&x),
        |x| {
            x.conv(
                Array::from(array![[[1.0f32, 2.0], [3.0, 4.0], [5.0, 6.0]]]),
                Conv::new().stride(2),
            )
        },
        |x| psum(x, ("i", 0)),
        |x| all_gather(x, "i", 1),
        |x| ppermute(x, "i", [(0, 2), (2, 1)]),
        |x| all_to_all(x, "i", 0, 1),
        |x| psum_scatter_tiled(x, "i", 1),
        |x| pdot(x, axis_index("i").astype(DType::F32), "i"),
    ];
    let (mut rng, devices) = (Rng::with_seed(1), Device::default().logical(3)?);
    for map in maps {
        let x = small(&mut rng, DType::F32, &[3, 3, 6]);
        let (lanes, shards) =
            (vmap(map).axis_name("i"), pmap(map).axis_name("i").devices(&devices));
        for (image, pullback) in [vjp(lanes, &x), vjp(shards, &x)] {
            let y = small(&mut rng, DType::F32, image.shape());
            check_same(&(image * &y).sum(..), &(pullback.call(&y) * &x).sum(..))?;
        }
    }
    Ok(())
}

fn maps_and_gradients_commute() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    let (w, xs) = (smooth(&mut rng, &[3, 5]), smooth(&mut rng, &[4, 5]));
    let loss = |w: Array, x: Array| {
        let (last, _) = scan(|h, row| ((h * row.dot(&x)).tanh() + 1, ()), x.max(0), w);
        cond(x.sum(0).gt(0), || last.square(), || -&last)
    };
    let looped = stack(xs.unstack(0).into_iter().map(|x| grad(loss).call((&w, x))), 0);
    let devices = Device::default().logical(2)?;
    check_close(vmap(grad(loss)).in_axes((None, 0)).call((&w, &xs)), looped.clone())?;
    let sharded = pmap(grad(loss)).in_axes((None, 0)).devices(&devices);
    check_close(sharded.call((&w, &xs)), looped.clone())?;
    let total = |w: Array| vmap(loss).in_axes((None, 0)).call((w, &xs)).sum(0);
    check_close(jit(grad(total)).call(&w), looped.sum(0))?;
    let total = |w: Array| pmap(loss).in_axes((None, 0)).devices(&devices).call((w, &xs)).sum(0);
    check_close(grad(total).call(&w), looped.sum(0))?;
    let step = |w: Array, x: Array| psum(grad(loss).call((w, x)), "i");
    let step = pmap(step).axis_name("i").in_axes((None, 0)).out_axes(None).devices(&devices);
    check_close(step.call((&w, &xs)), looped.sum(0))
}

/// Inside a map, each lane's gradient is that of the sum of all lanes' losses, as in JAX.
fn collectives_have_the_gradients_of_their_array_forms() -> Result<()> {
    let x = smooth(&mut Rng::with_seed(3), &[4, 3]);
    let lane = |x: Array| (psum(x.sin(), "i") * pmax(&x, "i") * pprod(&x, "i") * x).sum(0);
    let whole = |x: Array| (x.sin().sum(0) * x.max(0) * x.prod(0) * x).sum(..);
    let (expected, devices) = (grad(whole).call(&x), Device::default().logical(2)?);
    check_close(vmap(grad(lane)).axis_name("i").call(&x), expected.clone())?;
    check_close(pmap(grad(lane)).axis_name("i").devices(&devices).call(&x), expected.clone())?;
    let total = |x: Array| pmap(lane).axis_name("i").devices(&devices).call(x).sum(0);
    check_close(grad(total).call(&x), expected)
}

fn nested_gradients_keep_their_perturbations_apart() -> Result<()> {
    assert_elements(grad(|x: Array| &x * grad(|y: Array| &x + y).call(1.0)).call(1.0), [1.0f32]);
    assert_elements(grad(|x: Array| &x * grad(|y: Array| &x * y).call(&x)).call(3.0), [6.0f32]);
    let inner = |x: Array| jvp(|y: Array| &x * &y * y, &x, &x).1;
    assert_elements(jvp(inner, 2.0, 1.0).1, [24.0f32]);
    assert_elements(grad(grad(grad(grad(|x: Array| x.pow(5))))).call(2.0), [240.0f32]);
    assert_elements(grad(|x: Array| stop_gradient(x.square()) * x).call(3.0), [9.0f32]);
    let ((loss, count), slope) =
        value_and_grad_with_aux(|n: Array, x: Array| (x.square(), n + 1)).wrt::<1>().call((7, 3.0));
    assert_elements(stack([loss, slope], 0), [9.0f32, 6.0]);
    assert_elements(count, [8]);
    Ok(())
}

fn jacobians_agree_in_both_modes() -> Result<()> {
    let (x, function) = (floats([1.0, 2.0]), |x: Array| stack([x.prod(0), x.sum(0), x.max(0)], 0));
    assert_elements(jacfwd(function).call(&x), [2.0f32, 1.0, 1.0, 1.0, 0.0, 1.0]);
    check_same(&jacrev(function).call(&x), &jacfwd(function).call(&x))?;
    let curvature = hessian(|x: Array| x.prod(0) + x.pow(3).sum(0));
    assert_elements(curvature.call(&x), [6.0f32, 1.0, 1.0, 12.0]);
    let at_zeros = hessian(|x: Array| x.prod(0)).call(floats([0.0, 0.0, 3.0]));
    assert_elements(at_zeros, [0.0f32, 3.0, 0.0, 3.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    // Newton's iteration for a square root runs as long as each lane needs.
    let root = |a: Array| {
        while_loop(|x: Array| (x.square() - &a).abs().gt(1e-5), |x: Array| (&x + &a / &x) / 2, &a)
    };
    check_close(vmap(jacfwd(root)).call(floats([4.0, 16.0])), floats([0.25, 0.125]))
}

fn a_branch_not_taken_gives_no_nan() -> Result<()> {
    let safe = |x: Array| cond(x.gt(0), || x.sqrt(), || -&x);
    let x = floats([4.0, 0.0, -1.0]);
    assert_elements(vmap(grad(safe)).call(&x), [0.25f32, -1.0, -1.0]);
    assert_elements(grad(|x: Array| vmap(safe).call(x).sum(0)).call(&x), [0.25f32, -1.0, -1.0]);
    let shared = |w: Array| vmap(|x: Array| safe(x * &w)).call(&x).sum(0);
    assert_elements(grad(shared).call(1.0), [2.0f32]);
    Ok(())
}

fn custom_rules_survive_maps_and_loops() -> Result<()> {
    // Both rules triple the true derivative, so a rule that is lost shows.
    let forward = custom_jvp(
        |x: Array, k: Array| x * k,
        |(x, k): (Array, Array), (dx, dk): (Array, Array)| (&x * &k, 3 * (dx * k + x * dk)),
    );
    let backward = custom_vjp(
        |x: Array, k: Array| x * k,
        |(x, k): (Array, Array)| (&x * &k, (x, k)),
        |(x, k): (Array, Array), dy: Array| (3 * &dy * k, 3 * dy * x),
    );
    let (x, devices) = (floats([1.0, 2.0]), Device::default().logical(2)?);
    let products: [&dyn Fn(Array, Array) -> Array; 2] =
        [&|x, k| forward.call((x, k)), &|x, k| backward.call((x, k))];
    for product in products {
        assert_elements(vmap(grad(product)).in_axes((0, None)).call((&x, 5.0)), [15.0f32; 2]);
        let mapped = |k: Array| vmap(product).in_axes((0, None)).call((&x, k)).sum(0);
        assert_elements(grad(jit(mapped)).call(5.0), [9.0f32]);
        let sharded = |k: Array| pmap(product).in_axes((0, None)).devices(&devices).call((&x, k));
        assert_elements(grad(|k: Array| sharded(k).sum(0)).call(5.0), [9.0f32]);
        let looped = |h: Array| scan(|h, k| (product(h, k), ()), h, &x).0;
        assert_elements(grad(looped).call(1.0), [18.0f32]);
        assert_elements(grad(|h: Array| vmap(looped).call(h).sum(0)).call(&x), [18.0f32; 2]);
        let chosen = |h: Array| cond(h.gt(1), || product(h.clone(), h.clone()), || h.clone());
        assert_elements(
            grad(|h: Array| vmap(checkpoint(chosen)).call(h).sum(0)).call(&x),
            [1.0f32, 12.0],
        );
        assert_elements(grad(grad(|h: Array| product(h.clone(), h))).call(1.0), [6.0f32]);
    }
    assert_elements(jvp(vmap(|x: Array| forward.call((x, 2.0))), &x, &x).1, [6.0f32, 12.0]);
    Ok(())
}

fn a_scan_saves_what_is_linear_and_a_checkpoint_less() -> Result<()> {
    let (h, w) = (smooth(&mut Rng::with_seed(4), &[16]), smooth(&mut Rng::with_seed(5), &[16, 16]));
    let layers = |h: Array, w: Array| (0..4).fold(h, |h, _| (w.matmul(h) * 0.2).tanh());
    let loss = |length: usize, recomputes: bool| {
        let h = &h;
        move |w: Array| {
            let step = |h: Array| match recomputes {
                true => (checkpoint(layers).call((h, &w)), ()),
                false => (layers(h, w.clone()), ()),
            };
            scan_for(length, step, h).0.sum(0)
        }
    };
    let saved = |length, recomputes| -> Result<usize> {
        let graph = simplify(&grad(loss(length, recomputes)).trace(&w)?)?;
        let forward = graph.equations().iter().find(|equation| equation.primitive.name() == "scan");
        Ok(forward.unwrap().outputs.iter().map(|&x| graph.type_of(x).size()).sum())
    };
    // The weights are the same at each step, and are not saved with it.
    assert!((4 * 16..16 * 16).contains(&((saved(200, false)? - saved(100, false)?) / 100)));
    assert_eq!(saved(200, true)? - saved(100, true)?, 100 * 16);
    check_close(grad(loss(5, true)).call(&w), grad(loss(5, false)).call(&w))?;
    GradCheck::new(loss(2, true)).run(&w)
}

fn samples_move_with_their_parameters() -> Result<()> {
    let key = random::key(0);
    let bounded = |low: Array, high: Array| {
        let dtype = low.dtype();
        [random::uniform_between, random::truncated_normal]
            .map(|draw| draw(&key, &low, &high, [5], dtype))
    };
    check_grads(bounded, (-0.5, 1.5))?;
    // The slopes of JAX 0.12.2's `random.gamma` at these concentrations, with this key.
    let draws = |a: Array| random::gamma(&key, a, [8], DType::F32).sum(0);
    let slopes = grad(draws).call(floats([1.0, 1.0, 1.0, 2.0, 2.5, 7.0, 30.0, 400.0]));
    assert!(
        (slopes - floats([0.90949, 0.99277, 0.65558, 1.5017, 1.2756, 1.04385, 0.98648, 0.96616]))
            .abs()
            .max(0)
            .item::<f32>()?
            < 1e-4
    );
    // The mean of a gamma variate is its concentration.
    let mean = |a: Array| random::gamma(&key, a, [2000], DType::F32).mean(0);
    assert!((grad(mean).call(0.4).item::<f32>()? - 1.0).abs() < 0.1);
    Ok(())
}

fn checks_take_functions_that_name_their_types() -> Result<()> {
    let (x, gain) = (floats([0.3, -1.2, 0.7]), floats([2.0, 0.5, 1.0]).to(&Device::default()));
    let recurrent = |x: Array| {
        let step = |h: Array, x: Array| ((h * &gain + x).tanh(), ());
        scan(step, zeros([3], DType::F32), x).0
    };
    check_grads(recurrent, &x)?;
    let rounded = |x: Array| {
        let noise = random::uniform(random::key(0), [3], DType::F32) + iota([3], 0, DType::F32);
        (x.astype(DType::BF16).sin() * noise).astype(DType::F16)
    };
    check_grads(rounded, &x)?;
    let wrong = custom_vjp(|x: Array| x.sin(), |x: Array| (x.sin(), ()), |(), dy: Array| dy);
    let error = GradCheck::new(|x: Array| recurrent(wrong.call(x))).reverse_only().run(&x);
    assert!(error.unwrap_err().to_string().contains("finite differences"));
    Ok(())
}

#[derive(Tree, Clone)]
struct Line {
    slope: Array,
    offset: Array,
}

fn adam_fits_a_line() -> Result<()> {
    let x = floats([0.0, 1.0, 2.0, 3.0]);
    let loss = |line: Line| (line.slope * &x + line.offset - (2 * &x - 1)).square().mean(0);
    let step = |t: Array, [line, m, v]: [Line; 3]| {
        let (g, t) = (grad(loss).call(&line), t + 1);
        let m = tree::zip([&m, &g], |[m, g]| 0.9 * m + 0.1 * g);
        let v = tree::zip([&v, &g], |[v, g]| 0.99 * v + 0.01 * g * g);
        let unbiased = |x: &Array, decay: f32| x / (1 - Array::from(decay).pow(&t));
        let update =
            |[p, m, v]: [&Array; 3]| p - 0.1 * unbiased(m, 0.9) / (unbiased(v, 0.99).sqrt() + 1e-8);
        [tree::zip([&line, &m, &v], update), m, v]
    };
    let zero = Line { slope: 0.0f32.into(), offset: 0.0f32.into() };
    let [line, ..] = fori_loop(0, 300, step, [&zero; 3]);
    let paths: Vec<_> = tree::leaves_with_paths(&line).into_iter().map(|(path, _)| path).collect();
    assert_eq!(paths, ["slope", "offset"]);
    assert!(loss(line).item::<f32>()? < 1e-4);
    Ok(())
}

fn mistakes_say_what_to_use() -> Result<()> {
    let x = floats([1.0, 2.0]);
    assert_error(grad(|x: Array| x).try_call(&x), &["scalar loss", "f32[2]", "jacrev"]);
    assert_error(grad(|x: Array| x.argmax(0)).try_call(&x), &["float loss", "i32"]);
    assert_error(grad(|x: Array| x * 1.5).try_call(2), &["input", "i32", "float"]);
    assert_error(jvp(|x: Array| x, &x, 1.0f32).1.wait(), &["tangent", "f32[2]"]);
    let doubling = |x: Array| while_loop(|x: Array| x.lt(9), |x: Array| x * 2, x);
    assert_error(grad(doubling).try_call(1.0), &["while_loop", "scan", "jvp"]);
    let short = custom_jvp(|x: Array| x, |x: Array, dx: Array| (x, dx.sum(0)));
    assert_error(grad(|x: Array| short.call(x).sum(0)).try_call(&x), &["tangent", "f32[2]"]);
    let squared = custom_jvp(|x: Array| x, |x: Array, dx: Array| (x, dx.sin()));
    assert_error(grad(squared).try_call(1.0), &["linearly", "sin", "custom_vjp"]);
    let short = custom_vjp(|x: Array| x, |x: Array| (x, ()), |(), dy: Array| dy.sum(0));
    assert_error(grad(|x: Array| short.call(x).sum(0)).try_call(&x), &["cotangent", "f32[2]"]);
    let opaque = custom_vjp(|x: Array| x, |x: Array| (x, ()), |(), dy: Array| dy);
    assert_error(jacfwd(opaque).try_call(&x), &["forward mode", "custom_jvp"]);
    let hiding = |k: Array| custom_jvp(|x: Array| x * &k, |x: Array, dx: Array| (x, dx)).call(1.0);
    assert_error(grad(hiding).try_call(1.0), &["capture", "argument"]);
    let wrong = custom_jvp(|x: Array| x.sin(), |x: Array, dx: Array| (x.sin(), dx));
    assert!(check_grads(wrong, 1.0).unwrap_err().to_string().contains("finite differences"));
    Ok(())
}

fn a_custom_result_is_shared_if_its_tangent_is() -> Result<()> {
    type Pair = (Array, Array);
    fn both(x: Array, k: Array) -> Pair {
        let rule = |(x, k): Pair, (dx, dk): Pair| (both(x, k), (dx * 5, dk * 7));
        custom_jvp(|x: Array, k: Array| (x * 2, k * 3), rule).call((x, k))
    }
    let (x, mapped) = (floats([1.0, 2.0]), vmap(both).in_axes((0, None)).out_axes((0, None)));
    assert_elements(mapped.try_call((&x, 1.0))?.1, [3.0f32]);
    assert_elements(grad(|k: Array| mapped.call((&x, k)).1).call(1.0), [7.0f32]);

    // The value is that of `k`, but the tangent is that of `x`.
    let through = || custom_jvp(|_: Array, k: Array| k, |(_, k): Pair, (dx, _): Pair| (k, dx));
    let total = |x: Array| vmap(through()).in_axes((0, None)).call((x, 4.0)).sum(0);
    assert_elements(grad(total).call(&x), [1.0f32; 2]);
    let shared = vmap(through()).in_axes((0, None)).out_axes(None);
    assert_error(shared.try_call((&x, 4.0)), &["out_axes"]);
    Ok(())
}
