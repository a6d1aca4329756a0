//! The workloads, in the shape of their JAX forms.

use traxis::prelude::*;
use traxis::{nn, random};

pub struct Workload {
    pub group: &'static str,
    pub name: &'static str,
    pub inputs: &'static str,
    /// The check runs on inputs this much smaller, where the interpreter would take too long.
    pub check_divisor: f64,
    pub program: fn(&[Array]) -> Vec<Array>,
}

macro_rules! workloads {
    ($($group:ident $name:ident $inputs:literal / $divisor:literal |$x:ident| $results:expr;)*) => {
        &[$(Workload {
            group: stringify!($group),
            name: stringify!($name),
            inputs: $inputs,
            check_divisor: $divisor as f64,
            program: |$x| $results.into(),
        }),*]
    };
}

pub const WORKLOADS: &[Workload] = workloads! {
    named pargmax "f32[4096,4096]" / 1 |x| [winner(&x[0])];
    named vmap_of_pargmin "f32[64,256,1024]" / 1 |x| [vmap(loser).call(&x[0])];
    named pargmax_two_axes "f32[64,64,4096]" / 1 |x| [winner_of_grid(&x[0])];
    named nearest_point "f32[8192,16] ~f32[512,16]" / 16 |x| [nearest(&x[0], &x[1])];
    named batch_norm "f32[8192,1024]" / 4 |x| [vmap(batch_norm).axis_name("b").call(&x[0])];
    reduce max_middle_axis "f32[100,100,1000]" / 1 |x| [x[0].max(1)];
    reduce argmax_long_rows "f32[256,65536]" / 1 |x| [x[0].argmax(1)];
    reduce argmax_short_rows "f32[2097152,8]" / 1 |x| [x[0].argmax(1)];
    reduce minloc_max_sum "f32[256,256,256]" / 4 |x| [x[0].min(..), x[0].argmin(..), x[0].max(..), x[0].sum(..)];
    reduce cumsum_rows "f32[2048,4096]" / 4 |x| [x[0].cumsum(1)];
    order stable_argsort "f32[64,8732]" / 4 |x| [x[0].argsort(1)];
    order sort_columns "i32[64,8732]" / 1 |x| [x[0].sort(0)];
    order top_k "f32[128,32000]" / 32 |x| <[Array; 2]>::from(x[0].top_k(40));
    order segment_sum "f32[262144,16] i32[262144]" / 4 |x| [segment_sum(&x[0], &x[1], 4096)];
    fused gelu "f32[8388608]" / 8 |x| [gelu(&x[0])];
    fused softmax "f32[4096,2048]" / 8 |x| [vmap(|row: Array| nn::softmax(row, -1)).call(&x[0])];
    fused layer_norm "f32[8192,1024] ~f32[1024] ~f32[1024]" / 8 |x| [vmap(layer_norm).in_axes((0, None, None)).call((&x[0], &x[1], &x[2]))];
    fused adam "f32[4194304] f32[4194304] f32[4194304] f32[4194304]" / 8 |x| adam(&x[0], &x[1], &x[2], &x[3]);
    fused stencil "f32[2048,2048]" / 4 |x| [stencil(&x[0])];
    fused gravity "f32[2048,3]" / 4 |x| [gravity(&x[0])];
    dense matmul "f32[1024,1024] ~f32[1024,1024]" / 4 |x| [x[0].matmul(&x[1])];
    dense small_matmuls "f32[65536,4,4] f32[65536,4,4]" / 4 |x| [vmap(|a: Array, b: Array| a.matmul(b)).call((&x[0], &x[1]))];
    dense attention "f32[8,512,64] f32[8,512,64] f32[8,512,64]" / 8 |x| [vmap(attention).call((&x[0], &x[1], &x[2]))];
    dense mlp_gradient "f32[256,784] f32[256,10] ~f32[784,512] ~f32[512,10]" / 8 |x| mlp_gradient(x);
    dense per_example_gradients "f32[256,128] f32[256,10] ~f32[128,128] ~f32[128,10]" / 8 |x| clipped_gradient(x);
    loop scalar_scan "f32[1000000]" / 16 |x| [oscillator(&x[0])];
    loop vmap_of_scan "f32[1024,2048]" / 16 |x| [vmap(oscillator).call(&x[0])];
    loop vmap_of_while "f32[262144,2]" / 128 |x| [vmap(escape_time).call(&x[0])];
    loop rnn "f32[4096,64] ~f32[64,64]" / 16 |x| [rnn(&x[0], &x[1])];
    loop monte_carlo "i32[]" / 1 |x| [option_price(&x[0])];
    small tiny_pargmax "f32[4,2]" / 1 |x| [winner(&x[0])];
    small tiny_mlp_gradient "f32[8,16] f32[8,4] ~f32[16,32] ~f32[32,4]" / 1 |x| mlp_gradient(x);
};

fn winner(x: &Array) -> Array {
    vmap(|x| pargmax(x, "i")).axis_name("i").out_axes(None).call(x)
}

fn loser(x: &Array) -> Array {
    vmap(|x| pargmin(x, "i")).axis_name("i").out_axes(None).call(x)
}

fn winner_of_grid(x: &Array) -> Array {
    let inner = vmap(|x| pargmax(x, ["i", "j"])).axis_name("j").out_axes(None);
    vmap(inner).axis_name("i").out_axes(None).call(x)
}

fn nearest(queries: &Array, points: &Array) -> Array {
    let per_point = |q: Array, p: Array| pargmin((q - p).square().sum(..), "p");
    let closest = vmap(per_point).axis_name("p").in_axes((None, 0)).out_axes(None);
    vmap(|q: Array| closest.call((q, points))).call(queries)
}

fn batch_norm(x: &Array) -> Array {
    let centred = x - pmean(x, "b");
    &centred * (pmean(centred.square(), "b") + 1e-5).rsqrt()
}

fn gelu(x: &Array) -> Array {
    0.5 * x * (1 + (0.7978846 * (x + 0.044715 * x * x * x)).tanh())
}

fn layer_norm(x: &Array, gain: &Array, bias: &Array) -> Array {
    let centred = x - x.mean(..);
    &centred * (centred.square().mean(..) + 1e-5).rsqrt() * gain + bias
}

fn adam(p: &Array, g: &Array, m: &Array, v: &Array) -> [Array; 3] {
    let (m, v) = (0.9 * m + 0.1 * g, 0.999 * v * v + 0.001 * g * g);
    [p - 1e-3 * &m / (v.sqrt() + 1e-8), m, v]
}

#[allow(clippy::reversed_empty_ranges)] // In `s!`, a negative end counts from the last element.
fn stencil(u: &Array) -> Array {
    let vertical = u.slice(s![..-2, 1..-1]) + u.slice(s![2.., 1..-1]);
    0.25 * (vertical + u.slice(s![1..-1, ..-2]) + u.slice(s![1..-1, 2..]))
        - u.slice(s![1..-1, 1..-1])
}

fn gravity(x: &Array) -> Array {
    let pull = |a: &Array, b: &Array| {
        let inverse = ((b - a).square().sum(..) + 1e-2).rsqrt();
        (b - a) * (inverse.square() * inverse)
    };
    vmap(|a: Array| vmap(|b: Array| pull(&a, &b)).call(x).sum(0)).call(x)
}

pub fn attention(q: &Array, k: &Array, v: &Array) -> Array {
    nn::softmax(q.matmul(k.t()) * 0.125, -1).matmul(v)
}

pub fn mlp_loss([w1, w2]: [Array; 2], x: Array, y: Array) -> Array {
    ((x.matmul(w1) * 0.05).tanh().matmul(w2) - y).square().mean(..)
}

fn mlp_gradient(x: &[Array]) -> [Array; 2] {
    grad(mlp_loss).call(([&x[2], &x[3]], &x[0], &x[1]))
}

fn clipped_gradient(inputs: &[Array]) -> [Array; 2] {
    let one = |x: Array, y: Array| {
        let [g1, g2] = grad(mlp_loss).call(([&inputs[2], &inputs[3]], x, y));
        let norm = (1 + (&g1 * &g1).sum(..) + (&g2 * &g2).sum(..)).sqrt();
        [g1 / &norm, g2 / norm]
    };
    vmap(one).call((&inputs[0], &inputs[1])).map(|g| g.sum(0))
}

fn option_price(seed: &Array) -> Array {
    let path =
        |key: Array| ((0.02 * random::normal(key, [64], DType::F32).sum(..)).exp() - 1).maximum(0);
    vmap(path).call(random::split(random::key(seed), 65536)).mean(..)
}

fn oscillator(forces: &Array) -> Array {
    let step = |(x, v): (Array, Array), force: Array| {
        let v = &v + 0.01 * (force - &x - 0.1 * &v);
        ((&x + 0.01 * &v, v), x)
    };
    scan(step, (0.0, 0.0), forces).1
}

fn escape_time(c: &Array) -> Array {
    type State = (Array, Array, Array);
    let step =
        |(x, y, n): State| (&x * &x - &y * &y + c.slice(s![0]), 2 * x * y + c.slice(s![1]), n + 1);
    let inside = |(x, y, n): State| (&x * &x + &y * &y).lt(4) & n.lt(200);
    while_loop(inside, step, (0.0, 0.0, 0)).2
}

fn rnn(xs: &Array, w: &Array) -> Array {
    let step = |h: Array, x: Array| {
        let h = (0.1 * w.matmul(h) + x).tanh();
        (h.clone(), h)
    };
    scan(step, xs.slice(s![0]).zeros_like(), xs).1
}
