#!/usr/bin/env python3
"""Programs that traxis has not been tuned on. Run them as others.py is run.

They show what a new program can expect only for as long as nobody optimises for them.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn, vmap
from others import repeat
from peers import main
from workloads import Array, Workload


def unit(x: Array) -> Array:
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


def swiglu(x: Array, gate: Array, up: Array, down: Array) -> Array:
    h = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)
    return (nn.silu(h @ gate * 0.05) * (h @ up * 0.05)) @ down + x


def causal_attention(q: Array, k: Array, v: Array) -> Array:
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k) * 0.125
    return nn.softmax(jnp.where(jnp.tri(q.shape[2], dtype=bool), scores, -jnp.inf)) @ v


def cached_attention(q: Array, k: Array, v: Array) -> Array:
    return jnp.einsum("bht,bthd->bhd", nn.softmax(jnp.einsum("bhd,bthd->bht", q, k) * 0.1), v)


def experts(x: Array, router: Array, weights: Array) -> Array:
    share, chosen = lax.top_k(nn.softmax(x @ router * 0.1), 2)
    return jnp.einsum("te,td,edf->tf", (nn.one_hot(chosen, 8) * share[..., None]).sum(1), x, weights)


def nucleus(logits: Array) -> Array:
    ordered = -jnp.sort(-logits, -1)
    least = jnp.where(nn.softmax(ordered).cumsum(-1) < 0.9, ordered, jnp.inf).min(-1, keepdims=True)
    return jnp.where(logits < least, 0, logits).sum(-1)


def quantize(x: Array) -> Array:
    blocks = x.reshape(-1, 32)
    step = jnp.abs(blocks).max(1, keepdims=True) / 127
    return jnp.round(blocks / step) * step


def mixture(x: Array, means: Array) -> tuple[Array, Array]:
    weights = nn.softmax(-0.5 * ((x[:, None] - means) ** 2).sum(-1), 1)
    counts = weights.sum(0)[:, None]
    means = weights.T @ x / counts
    return means, (weights[:, :, None] * (x[:, None] - means) ** 2).sum(0) / counts


def descent(xs: Array, ys: Array) -> Array:
    slope = jax.grad(lambda w, x, y: ((x @ w - y) ** 2).mean())
    return lax.scan(lambda w, batch: (w - 0.01 * slope(w, *batch), None), jnp.zeros(xs.shape[2]), (xs, ys))[0]


def curvature_loss(weights: tuple[Array, Array], xs: Array) -> Array:
    network = lambda x: jnp.tanh(jnp.tanh(x * weights[0]) @ weights[1] * 0.1).sum()
    return (vmap(jax.grad(jax.grad(network)))(xs) ** 2).mean()


def value_iteration(logits: Array, rewards: Array) -> Array:
    moves = nn.softmax(logits)
    return repeat(30, lambda value: (rewards + 0.9 * moves @ value).max(1), rewards[:, 0])


def advantages(rewards: Array, values: Array) -> Array:
    return lax.scan(lambda a, x: (x + 0.95 * a,) * 2, jnp.zeros(rewards.shape[1]), rewards - values, reverse=True)[1]


def ising(field: Array) -> Array:
    colour = (jnp.arange(len(field))[:, None] + jnp.arange(len(field))) % 2

    def sweep(s: Array, turn: Array) -> tuple:
        around = jnp.roll(s, 1, 0) + jnp.roll(s, -1, 0) + jnp.roll(s, 1, 1) + jnp.roll(s, -1, 1)
        flips = jax.random.uniform(jax.random.key(turn), s.shape) < jnp.exp2(-s * around)
        return jnp.where((colour == turn % 2) & flips, -s, s), None

    return lax.scan(sweep, jnp.sign(field), jnp.arange(20))[0]


def van_der_pol(steps: int) -> Callable:
    slope = lambda y: jnp.stack([y[..., 1], (1 - y[..., 0] ** 2) * y[..., 1] - y[..., 0]], -1)

    def step(y: Array) -> Array:
        a = slope(y)
        b = slope(y + 0.005 * a)
        c = slope(y + 0.005 * b)
        return y + 0.01 / 6 * (a + 2 * b + 2 * c + slope(y + 0.01 * c))

    return lambda y: repeat(steps, step, y)


def mandelbrot(c: Array) -> Array:
    def step(state: tuple) -> tuple:
        x, y, n = state
        inside = x * x + y * y < 4
        return jnp.where(inside, x * x - y * y + c[0], x), jnp.where(inside, 2 * x * y + c[1], y), n + inside

    return repeat(50, step, (c[0] * 0, c[0] * 0, jnp.zeros(c[0].shape, int)))[2]


def lattice_boltzmann(noise: Array) -> Array:
    ways = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)])

    def step(f: Array) -> Array:
        density = f.sum(0)
        u = jnp.einsum("qd,qxy->dxy", ways.astype("f"), f) / density
        along = jnp.einsum("qd,dxy->qxy", ways.astype("f"), u)
        f += 0.6 * (density / 9 * (1 + 3 * along + 4.5 * along * along - 1.5 * (u * u).sum(0)) - f)
        return jnp.stack([jnp.roll(f[q], tuple(way), (0, 1)) for q, way in enumerate(ways)])

    return repeat(10, step, 1 + 0.01 * noise)


def nearest_sphere(rays: Array, centres: Array) -> Array:
    along = unit(rays) @ centres.T
    depth = along * along - (centres * centres).sum(1) + 0.1
    return jnp.where(depth > 0, along - jnp.sqrt(jnp.abs(depth)), 10).min(1)


def quaternion_product(a: Array, b: Array) -> Array:
    (s, u), (t, v) = (a[:, :1], a[:, 1:]), (b[:, :1], b[:, 1:])
    return jnp.concatenate([s * t - (u * v).sum(1, keepdims=True), s * v + t * u + jnp.cross(u, v)], 1)


def farthest_points(points: Array) -> Array:
    def step(state: tuple, _: None) -> tuple:
        distance = jnp.minimum(state[0], ((points - points[state[1]]) ** 2).sum(1))
        return (distance, distance.argmax()), state[1]

    return lax.scan(step, (jnp.full(len(points), jnp.inf), 0), None, 200)[1]


def gram_schmidt(a: Array) -> Array:
    def step(i: Array, q: Array) -> Array:
        v = unit(q[i])
        return (q - jnp.outer(jnp.where(jnp.arange(len(q)) > i, q @ v, 0), v)).at[i].set(v)

    return lax.fori_loop(0, len(a), step, a)


def haar(x: Array) -> Array:
    details = []
    for _ in range(8):
        details.append(x[:, ::2] - x[:, 1::2])
        x = x[:, ::2] + x[:, 1::2]
    return jnp.concatenate([x, *details], 1)


def hadamard(x: Array) -> Array:
    for level in range(x.shape[1].bit_length() - 1):
        y = x.reshape(len(x), -1, 2, 1 << level)
        x = jnp.stack([y[:, :, 0] + y[:, :, 1], y[:, :, 0] - y[:, :, 1]], 2).reshape(x.shape)
    return x


def neighbour_mean(x: Array, senders: Array, receivers: Array) -> Array:
    total = lambda values: jax.ops.segment_sum(values, receivers, len(x))
    return total(x[senders]) / (1 + total(jnp.ones(len(receivers))))[:, None]


def segment_softmax(x: Array, segments: Array) -> Array:
    weights = jnp.exp(x - jax.ops.segment_max(x, segments, 4096)[segments])
    return weights / jax.ops.segment_sum(weights, segments, 4096)[segments]


def softmax_over_lanes(x: Array) -> Array:
    weights = jnp.exp(x - lax.pmax(x, "i"))
    return weights / lax.psum(weights, "i")


W = Workload
UNTUNED = [
    W("layer", "swiglu", "f32[256,512] ~f32[512,1024] ~f32[512,1024] ~f32[1024,512]", swiglu),
    W("layer", "causal_attention", "f32[2,8,256,64] " * 3, causal_attention),
    W("layer", "cached_attention", "f32[8,8,64] f32[8,1024,8,64] f32[8,1024,8,64]", cached_attention),
    W("layer", "experts", "f32[512,128] ~f32[128,8] ~f32[8,128,128]", experts),
    W("layer", "nucleus", "f32[8,32000]", nucleus),
    W("layer", "quantize", "f32[2048,2048]", quantize),
    W("layer", "group_norm", "f32[16,32,32,64]",
      lambda x: nn.standardize(x.reshape(-1, 32, 32, 8, 8), (1, 2, 4)).reshape(x.shape)),
    W("layer", "patches", "f32[8,224,224,3]",
      lambda x: x.reshape(-1, 14, 16, 14, 16, 3).transpose(0, 1, 3, 2, 4, 5).reshape(-1, 196, 768) * 2),
    W("layer", "dropout", "f32[2000,1000]",
      lambda x: jnp.where(jax.random.bernoulli(jax.random.key(1), 0.9, x.shape), x / 0.9, 0)),
    W("layer", "log_likelihood", "f32[4000,1000] i32[4000]",
      lambda x, i: -jnp.take_along_axis(nn.log_softmax(x), i[:, None] % 1000, 1).mean()),
    W("derive", "norm_gradient", "f32[4096,768] ~f32[768]",
      jax.grad(lambda x, gain: jnp.tanh(nn.standardize(x) * gain).sum(), (0, 1))),
    W("derive", "hessian", "~f32[100] f32[5000,100]", jax.hessian(lambda w, x: jnp.logaddexp(0, x @ w * 0.1).sum())),
    W("derive", "jacobians", "f32[1000,16] ~f32[16,16]",
      vmap(jax.jacfwd(lambda x, w: jnp.tanh(jnp.tanh(x @ w * 0.2) @ w * 0.2)), (0, None))),
    W("derive", "curvature_gradient", "f32[2000] ~f32[64] ~f32[64,64]", lambda xs, *w: jax.grad(curvature_loss)(w, xs)),
    W("learn", "mixture", "f32[20000,8] ~f32[16,8]", mixture),
    W("learn", "descent", "f32[1000,32,50] f32[1000,32]", descent),
    W("learn", "value_iteration", "~f32[400,4,400] ~f32[400,4]", value_iteration),
    W("learn", "advantages", "f32[1000,512] f32[1000,512]", advantages),
    W("physics", "ising", "~f32[256,256]", ising),
    W("physics", "mapped_orbits", "f32[4000,2]", vmap(van_der_pol(300))),
    W("physics", "batched_orbits", "f32[10000,2]", van_der_pol(100)),
    W("physics", "lattice_boltzmann", "~f32[9,200,200]", lattice_boltzmann),
    W("iterate", "mandelbrot", "~f32[2,500,500]", mandelbrot),
    W("iterate", "square_root", "f32[1000000]", lambda a: repeat(20, lambda x: (x + (abs(a) + 1) / x) / 2, abs(a) + 1)),
    W("iterate", "power_method", "~f32[700,700]", lambda a: repeat(50, lambda v: unit((a * a) @ v), a[0])),
    W("iterate", "gram_schmidt", "f32[150,400]", gram_schmidt),
    W("geometry", "nearest_sphere", "f32[100000,3] ~f32[50,3]", nearest_sphere),
    W("geometry", "quaternion_product", "f32[500000,4] f32[500000,4]", quaternion_product),
    W("geometry", "farthest_points", "f32[20000,3]", farthest_points),
    W("geometry", "cosine", "f32[2000,128] ~f32[3000,128]", lambda a, b: (unit(a) @ unit(b).T).max(1)),
    W("geometry", "manhattan", "f32[600,100] ~f32[700,100]", lambda a, b: jnp.abs(a[:, None] - b).sum(-1)),
    W("geometry", "density", "f32[3000] ~f32[3000]", lambda a, b: jnp.exp(-((a[:, None] - b) ** 2)).mean(1)),
    W("geometry", "small_systems", "f32[5000,6,6] f32[5000,6,1]", lambda a, b: jnp.linalg.solve(a + 8 * jnp.eye(6), b)),
    W("signal", "haar", "f32[500,4096]", haar),
    W("signal", "hadamard", "f32[500,1024]", hadamard),
    W("signal", "correlation", "f32[100000] ~f32[200]", jnp.correlate),
    W("signal", "summed_areas", "f32[1500,1500]", lambda x: x.cumsum(0).cumsum(1)),
    W("signal", "drawdown", "f32[1000,2500]", lambda x: (lax.cummax(x.cumsum(1), 1) - x.cumsum(1)).max(1)),
    W("sparse", "sparse_product", "f32[50000,20] i32[50000,20] ~f32[4096]", lambda a, i, x: (a * x[i]).sum(1)),
    W("sparse", "neighbour_mean", "~f32[4096,64] i32[60000] i32[60000]", neighbour_mean),
    W("sparse", "segment_softmax", "f32[500000] i32[500000]", segment_softmax),
    W("sparse", "ranks", "f32[200000]", lambda x: x.argsort().argsort()),
    W("named", "softmax_over_lanes", "f32[3000,1000]", vmap(softmax_over_lanes, axis_name="i")),
    W("named", "ring", "~f32[64,50000]",
      vmap(lambda x: x + lax.ppermute(x, "i", [(i, (i + 1) % 64) for i in range(64)]), axis_name="i")),
]  # fmt: skip

if __name__ == "__main__":
    main(UNTUNED)
