"""Writes the programs in this folder as JAX prints them, each with inputs and JAX's results.

The suite's `imports` module reads them. They were last written by JAX 0.12.2.
"""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax
from jax._src.lax.parallel import pargmax

jax.config.update("jax_num_cpu_devices", 4)
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def write(name, function, *inputs, platform="cpu"):
    function = function if hasattr(function, "trace") else jax.jit(function)
    path = Path(__file__).with_name(name)
    text = function.trace(*inputs).lower(lowering_platforms=(platform,)).as_text()
    path.with_suffix(".mlir").write_text(re.sub(r" \{jax.result_info = [^{}]*\}", "", text))
    arrays = {f"input{i}": x for i, x in enumerate(inputs)}
    arrays |= {f"result{i}": x for i, x in enumerate(jax.tree.leaves(function(*inputs)))}
    np.savez_compressed(path, **arrays)


def factorisations(a):
    upper = lax.linalg.triangular_solve(a + 5, a, transpose_a=True)
    return jnp.linalg.solve(a, a[::-1]), jnp.linalg.cholesky(a @ a.mT + jnp.eye(3)), upper


for platform in ["cpu", "cuda", "tpu"]:
    write(f"linalg_{platform}", factorisations, normal(2, 3, 3), platform=platform)


def collectives(x):
    groups = [[0, 3], [2, 1]]
    return (
        lax.psum_scatter(x, "i", tiled=True) + lax.axis_index("i"),
        lax.all_to_all(x, "i", 0, 0, tiled=True, axis_index_groups=groups),
        lax.pmax(x, "i", axis_index_groups=[[0, 2], [1, 3]]),
    )


write("pmap", jax.pmap(collectives, "i"), normal(4, 4))


def blocks(x, w):
    return lax.psum(x @ w, "b"), lax.all_gather(x, ("b", "a")), lax.ppermute(x, "b", [(0, 1)])


mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))
specs = {"in_specs": (P("a", "b"), P("b")), "out_specs": (P("a"), P(None, ("b", "a")), P("b", "a"))}
write("shard_map", jax.shard_map(blocks, mesh=mesh, **specs), normal(4, 6), normal(6, 2))


def others(x, w, sizes):
    product, pullback = jax.vjp(lambda w: lax.ragged_dot(x, w, sizes), w)
    return product, pullback(product), jnp.cumsum(x, 1), lax.approx_min_k(x, 2)


write("others", others, normal(6, 4), normal(3, 4, 2), np.int32([2, 0, 3]), platform="cuda")


def rounding(x):
    sums = jnp.cumsum(x.astype(jnp.bfloat16)).astype(np.float32)
    return sums, lax.fma(x, x, -lax.optimization_barrier(x * x))


write("rounding", rounding, normal(40) * 1000)


def idioms(x, key):
    winners = jax.vmap(lambda x: pargmax(x, "i"), axis_name="i", out_axes=None)(x)
    sums = jax.vmap(lambda row: lax.scan(lambda total, y: (total + y, total), 0.0, row)[1])(x)
    return winners, x.argmin(), (x[:2] @ x.T).T, sums, jax.random.bits(key, (2, 3))


write("idioms", idioms, np.float32([[1, 0, np.nan], [2, -0.0, 1], [2, 0, 3]]), np.uint32([1, 2]))


def bits(state):
    algorithms = [lax.RandomAlgorithm.RNG_PHILOX, lax.RandomAlgorithm.RNG_THREE_FRY]
    requests = [((3, 5), np.uint32), ((3,), np.uint64)]
    return [lax.rng_bit_generator(state, *request, each) for each in algorithms for request in requests]


with jax.enable_x64():
    write("bits", bits, np.uint64([7, 2**64 - 2]))
