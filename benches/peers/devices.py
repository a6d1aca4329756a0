#!/usr/bin/env python3
"""Time JAX's `pmap` on two host devices, and print one JSON line per workload for compare.py.

The inputs are on their devices already, and the results stay there and are waited for.
"""

import json
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src.lax.parallel import pargmax
from peers import median_seconds


def winners(x: jax.Array) -> jax.Array:
    return pargmax(x, "i")


def total(x: jax.Array) -> jax.Array:
    return lax.psum(x, "i")


def train(x: jax.Array, *weights: jax.Array) -> list[jax.Array]:
    slopes = jax.grad(lambda w: jnp.mean((jnp.tanh(x @ w[0]) @ w[1] - x) ** 2))(weights)
    return [w - 0.01 * lax.pmean(slope, "i") for w, slope in zip(weights, slopes, strict=True)]


# The shapes are one lane's. Weights are replicated as JAX recommends, by a leading axis.
WORKLOADS: list[tuple[str, Callable, list[tuple[int, ...]]]] = [
    ("pmap_pargmax_small", winners, [(256,)]),
    ("pmap_pargmax_large", winners, [(4194304,)]),
    ("pmap_psum_small", total, [(256,)]),
    ("pmap_psum_large", total, [(4194304,)]),
    ("pmap_train_small", train, [(16, 32), (32, 32), (32, 32)]),
    ("pmap_train_large", train, [(256, 512), (512, 512), (512, 512)]),
]


def measure(name: str, lane: Callable, shapes: list[tuple[int, ...]]) -> dict:
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal((2, *shapes[0]), np.float32)]
    arrays += [np.stack([rng.standard_normal(shape, np.float32)] * 2) for shape in shapes[1:]]
    resident = jax.block_until_ready(jax.pmap(lambda x: x)(arrays))
    mapped = jax.pmap(lane, axis_name="i")
    start = time.perf_counter()
    jax.block_until_ready(mapped(*resident))
    first_call = time.perf_counter() - start
    seconds = median_seconds(lambda: jax.block_until_ready(mapped(*resident)), 0.5)
    return {"group": "pmap", "name": name, "jax_first_call": first_call, "seconds": {"jax": seconds}}


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    for workload in WORKLOADS:
        print(json.dumps(measure(*workload)), flush=True)
