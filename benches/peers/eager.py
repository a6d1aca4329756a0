#!/usr/bin/env python3
"""Time single operations in NumPy and eager PyTorch, as `cargo bench --bench workloads -- eager` does."""

from functools import partial

import numpy as np
from peers import median_seconds
from workloads import torch

OPERATIONS = {
    "add": lambda _, x: x + x,
    "exp": lambda library, x: library.exp(x),
    "sum": lambda _, x: x.sum(0),
    "argmax": lambda _, x: x.argmax(0),
}

if __name__ == "__main__":
    for size in (10, 1_000, 100_000, 10_000_000):
        array = np.random.default_rng(0).standard_normal(size, dtype=np.float32)
        peers = [(np, array)] + ([(torch, torch.from_numpy(array))] if torch else [])
        for name, operation in OPERATIONS.items():
            seconds, peer = min((median_seconds(partial(operation, lib, x), 0.1), lib.__name__) for lib, x in peers)
            print(f"{f'{name}_{size}':24}{seconds * 1e3:12.4f} ms   {peer}")
