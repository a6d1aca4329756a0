"""Runs exported programs on XLA, and compares their results with those of traxis.

Usage: xla.py FOLDER, where the suite has left programs because TRAXIS_TEST_EXPORTS named it.
"""

import re
import sys
from pathlib import Path

import jax
import numpy as np
from jax._src import compiler
from jax.extend import backend


def run(text: str, inputs: list[np.ndarray]) -> list[list[np.ndarray]]:
    """Each result of the program, from each of its replicas."""
    found = re.search(r"num_replicas = (\d+)", text)
    devices = jax.devices()[: int(found[1]) if found else 1]
    options = compiler.get_compile_options(num_replicas=len(devices), num_partitions=1)
    executable = backend.get_backend().compile_and_load(text, devices, options)
    everywhere = jax.NamedSharding(jax.sharding.Mesh(devices, "replica"), jax.P())
    results = executable.execute_sharded([jax.device_put(x, everywhere) for x in inputs])
    return [[np.asarray(x) for x in copies] for copies in results.disassemble_into_single_device_arrays()]


def problems(program: Path) -> list[str]:
    with np.load(program.with_suffix(".npz")) as file:
        inputs, expected = ([file[name] for name in file if name.startswith(part)] for part in "01")
    found = []
    for index, (copies, wanted) in enumerate(zip(run(program.read_text(), inputs), expected, strict=True)):
        for actual in copies:
            try:
                if wanted.dtype.kind == "f":
                    # XLA flushes subnormals.
                    np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-6, strict=True)
                else:
                    np.testing.assert_array_equal(actual, wanted, strict=True)
            except AssertionError as error:
                found.append(f"{program.stem}, result {index}: {' '.join(str(error).split())[:300]}")
    return found


def main() -> int:
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_enable_x64", True)
    programs = sorted(Path(sys.argv[1]).glob("*.mlir"))
    found = [problem for program in programs for problem in problems(program)]
    print(*found, f"{len(programs)} programs, {len(found)} wrong results", sep="\n")
    return int(bool(found) or not programs)


if __name__ == "__main__":
    sys.exit(main())
