#!/usr/bin/env python3
"""Programs of other kinds than the workloads, which traxis runs as JAX exports them.

It takes the options of peers.py. With `--export`, imported.py then times traxis on the same programs.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, vmap
from peers import main
from workloads import Array, Workload


class Wide(Workload):
    def arrays(self, scale: float = 1, seed: int = 0) -> list[np.ndarray]:
        return [x.astype(x.dtype.kind + "8") for x in super().arrays(scale, seed)]


def repeat(count: int, step: Callable, state: Array) -> Array:
    return lax.fori_loop(0, count, lambda _, x: step(x), state)


def biquad(signal: Array) -> Array:
    def step(z: tuple[Array, Array], x: Array) -> tuple:
        y = 0.2 * x + z[0]
        return (0.4 * x + 0.6 * y + z[1], 0.2 * x - 0.3 * y), y

    return lax.scan(step, (jnp.float32(0), jnp.float32(0)), signal)[1]


def neighbours(image: Array, radius: int) -> list[Array]:
    padded, (height, width) = jnp.pad(image, radius), image.shape
    return [padded[i : i + height, j : j + width] for i in range(2 * radius + 1) for j in range(2 * radius + 1)]


def sobel(image: Array) -> Array:
    n = neighbours(image, 1)
    return jnp.hypot(n[2] + 2 * n[5] + n[8] - n[0] - 2 * n[3] - n[6], n[6] + 2 * n[7] + n[8] - n[0] - 2 * n[1] - n[2])


def edit_distance(a: Array, b: Array) -> Array:
    ramp = jnp.arange(len(b) + 1)

    def row(above: Array, letter: Array) -> tuple:
        best = jnp.minimum(above[1:] + 1, above[:-1] + (b % 4 != letter % 4))
        return lax.cummin(jnp.concatenate([above[:1] + 1, best]) - ramp) + ramp, None

    return lax.scan(row, ramp, a)[0][-1]


def viterbi(emissions: Array, transitions: Array) -> Array:
    def forward(score: Array, emission: Array) -> tuple:
        paths = score[:, None] + transitions
        return paths.max(0) + emission, paths.argmax(0)

    pointers: Array
    score, pointers = lax.scan(forward, emissions[0], emissions[1:])
    return lax.scan(lambda state, back: (back[state],) * 2, score.argmax(), pointers, reverse=True)[1]


def shortest_paths(weights: Array) -> Array:
    return lax.fori_loop(0, len(weights), lambda k, d: jnp.minimum(d, d[:, k, None] + d[k]), jnp.abs(weights))


def knapsack(weights: Array, values: Array) -> Array:
    room = jnp.arange(10000)

    def item(best: Array, x: tuple[Array, Array]) -> tuple:
        return jnp.where(room >= x[0], jnp.maximum(best, best[room - x[0]] + x[1]), best), None

    return lax.scan(item, jnp.zeros_like(room), (weights % 500, values))[0]


def kepler(anomaly: Array) -> Array:
    error = lambda e: e - 0.6 * jnp.sin(e) - anomaly
    return lax.while_loop(lambda e: jnp.abs(error(e)) > 1e-5, lambda e: e - error(e) / jax.grad(error)(e), anomaly)


def bisection(target: Array) -> Array:
    def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        is_low = middle * jnp.exp(middle) < jnp.abs(target)
        return jnp.where(is_low, middle, ends[0]), jnp.where(is_low, ends[1], middle)

    return repeat(24, halve, (jnp.zeros_like(target), jnp.full_like(target, 4)))[0]


def laplacian(u: Array) -> Array:
    return sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in range(u.ndim)) - 2 * u.ndim * u


def jacobi(u: Array) -> Array:
    return u.at[1:-1, 1:-1].set(0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))


def lorenz(start: Array) -> Array:
    f = lambda s: jnp.stack([10 * (s[1] - s[0]), s[0] * (12 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])

    def step(s: Array) -> Array:
        a = f(s)
        b = f(s + 0.001 * a)
        c = f(s + 0.001 * b)
        return s + 0.002 / 6 * (a + 2 * b + 2 * c + f(s + 0.002 * c))

    return repeat(200, step, start)


def life(cells: Array) -> Array:
    count = sum(jnp.roll(cells, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))
    return ((count == 3) | ((count == 4) & (cells == 1))).astype(cells.dtype)


def collatz(n: Array) -> Array:
    step = lambda s: (jnp.where(s[0] % 2 == 0, s[0] // 2, 3 * s[0] + 1), s[1] + 1)
    return lax.while_loop(lambda s: s[0] > 1, step, (n, 0))[1]


def convolution(x: Array, kernel: Array, groups: int = 1) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout, feature_group_count=groups)


def pool(x: Array) -> Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")


def lstm(xs: Array, w: Array) -> Array:
    def step(state: tuple[Array, Array], x: Array) -> tuple:
        i, f, o, g = jnp.split(0.1 * jnp.concatenate([x, state[0]], -1) @ w, 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    return lax.scan(step, (jnp.zeros_like(xs[0]),) * 2, xs)[1]


def transformer_block(x: Array, qkv: Array, up: Array, down: Array) -> Array:
    q, k, v = (jax.nn.standardize(x) @ qkv * 0.05).reshape(len(x), 3, 4, -1).transpose(1, 2, 0, 3)
    scores = jnp.where(jnp.tri(len(x), dtype=bool), q @ k.mT * 0.125, -jnp.inf)
    x += (jax.nn.softmax(scores) @ v).transpose(1, 0, 2).reshape(x.shape)
    return x + jax.nn.gelu(jax.nn.standardize(x) @ up * 0.05) @ down


def cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None] % logits.shape[1], 1).mean()


def logistic_regression(x: Array, y: Array) -> Array:
    loss = lambda w: jax.nn.softplus(-jnp.sign(y) * (x @ w)).mean()
    return repeat(50, lambda w: w - 0.5 * jax.grad(loss)(w), jnp.zeros_like(x[0]))


def k_means(points: Array, centres: Array) -> Array:
    nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
    total = lambda x: jax.ops.segment_sum(x, nearest, len(centres))
    return total(points) / jnp.maximum(total(jnp.ones_like(points[:, :1])), 1)


def conjugate_gradient(b: Array) -> Array:
    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, r, p = state
        image = p - laplacian(p)
        length = jnp.vdot(r, r) / jnp.vdot(p, image)
        rest = r - length * image
        return x + length * p, rest, rest + jnp.vdot(rest, rest) / jnp.vdot(r, r) * p

    return repeat(20, step, (jnp.zeros_like(b), b, b))[0]


def black_scholes(x: Array, y: Array) -> Array:
    spot, spread = jnp.exp(0.2 * x), 0.1 + jnp.abs(y)
    d = jnp.log(spot) / spread + spread / 2
    cdf = lambda z: (1 + lax.erf(z / 2**0.5)) / 2
    return spot * cdf(d) - cdf(d - spread)


W = Workload
OTHERS = [
    W("filter", "fir", "f32[1000000] ~f32[31]", lambda x, taps: jnp.convolve(x, taps, "same")),
    W("filter", "biquad", "f32[30,44100]", vmap(biquad)),
    W("filter", "blur", "f32[1,1500,1500,1] ~f32[5,5,1,1]", convolution),
    W("filter", "sobel", "f32[1080,1920]", sobel),
    W("filter", "median", "f32[600,800]", lambda x: jnp.sort(jnp.stack(neighbours(x, 1)), 0)[4]),
    W("dynamic", "edit_distance", "i32[2000] i32[2000]", edit_distance),
    W("dynamic", "viterbi", "f32[5000,45] ~f32[45,45]", viterbi),
    W("dynamic", "shortest_paths", "f32[300,300]", shortest_paths),
    W("dynamic", "knapsack", "i32[500] i32[500]", knapsack),
    W("roots", "kepler", "f32[500000]", vmap(kepler)),
    W("roots", "bisection", "f32[300000]", bisection),
    W("pde", "heat", "f32[500,500]", lambda u: repeat(50, lambda u: u + 0.1 * laplacian(u), u)),
    W("pde", "wave", "f32[1000]", lambda u: repeat(5000, lambda s: (s[1], 2 * s[1] - s[0] + laplacian(s[1]) / 4), (u, u))),
    W("pde", "jacobi", "f32[400,400]", lambda u: repeat(100, jacobi, u)),
    W("pde", "lorenz", "f32[10000,3]", vmap(lorenz)),
    W("lookup", "embedding_bag", "i32[8192,20] ~f32[4096,96]", lambda i, table: table[i].mean(1)),
    W("lookup", "embedding_gradient", "i32[65536] ~f32[4096,64]",
      lambda i, table: jax.grad(lambda t: jnp.tanh(t[i]).sum())(table)),
    W("lookup", "interpolate", "f32[500000] ~f32[1000]", lambda x, y: jnp.interp(x, jnp.linspace(-4, 4, 1000), y)),
    W("layer", "convolution", "f32[16,32,32,32] ~f32[3,3,32,64]", lambda x, k: jax.nn.relu(convolution(x, k))),
    W("layer", "convolution_gradient", "f32[16,28,28,16] ~f32[3,3,16,32]",
      jax.grad(lambda x, k: (convolution(x, k) ** 2).sum(), (0, 1))),
    W("layer", "depthwise", "f32[8,56,56,64] ~f32[3,3,1,64]", lambda x, k: convolution(x, k, 64)),
    W("layer", "pool", "f32[16,32,64,64]", pool),
    W("layer", "pool_gradient", "f32[16,32,64,64]", jax.grad(lambda x: (pool(x) ** 2).sum())),
    W("layer", "lstm", "f32[200,16,96] ~f32[192,384]", lstm),
    W("layer", "transformer_block", "f32[200,256] ~f32[256,768] ~f32[256,1024] ~f32[1024,256]", transformer_block),
    W("layer", "cross_entropy_gradient", "f32[4096,1000] i32[4096]", jax.grad(cross_entropy)),
    W("learn", "logistic_regression", "f32[10000,50] f32[10000]", logistic_regression),
    W("learn", "k_means", "f32[200000,3] ~f32[20,3]", k_means),
    W("learn", "covariance", "f32[20000,70]", lambda x: jnp.cov(x.T)),
    W("odd", "normalize_vectors", "f32[1000003,3]", lambda x: x / jnp.linalg.norm(x, axis=1, keepdims=True)),
    W("odd", "standardize_columns", "f32[300001,13]", lambda x: (x - x.mean(0)) / x.std(0)),
    W("odd", "softmax_short_rows", "f32[100003,37]", jax.nn.softmax),
    W("odd", "symmetrize", "f32[1999,1999]", lambda x: x + x.T),
    W("odd", "channels_last", "f32[16,3,223,223]", lambda x: 2 * x.transpose(0, 2, 3, 1)),
    W("odd", "matrix_vector", "f32[3001,777] ~f32[777]", jnp.matmul),
    W("odd", "running_sum", "f32[4000037]", jnp.cumsum),
    W("odd", "sort", "f32[1000003]", jnp.sort),
    W("integer", "life", "i32[1000,1000]", lambda x: repeat(10, life, (x % 2).astype(jnp.uint8))),
    W("integer", "collatz", "i32[100000]", vmap(collatz)),
    W("integer", "histogram", "i32[4000000]", lambda x: jnp.bincount(x % 256, length=256)),
    W("integer", "modular_hash", "i32[4000000]", lambda x: (x * 31 + 7) % 1009),
]  # fmt: skip
WIDE: list[Workload] = [
    Wide("f64", "black_scholes", "f32[1000000] f32[1000000]", black_scholes),
    Wide("f64", "conjugate_gradient", "f32[300,300]", conjugate_gradient),
    Wide("f64", "logsumexp", "f32[2000,1000]", lambda x: jax.nn.logsumexp(x, 0)),
]

if __name__ == "__main__":
    main(OTHERS)
    with jax.enable_x64():
        main(WIDE)
