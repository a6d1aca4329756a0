#!/usr/bin/env python3
"""Test and time traxis on a GPU beside its peers, from binaries that may be built elsewhere.

    benches/peers/gpu.py build FOLDER     # needs cargo and strip
    FOLDER/gpu.py run                     # needs a GPU driver, and JAX and PyTorch for that GPU

A run does the suite's GPU cases, the copy probe, the workloads and the peers, and prints two tables.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from compare import compare, rows

HERE = Path(__file__).resolve().parent
DATA = Path("tests/suite/data")
BINARIES = ("suite", "workloads", "traxis")


def build(options: argparse.Namespace) -> None:
    targets = ["--test", "suite", "--bench", "workloads", "--test", "command"]
    command = ["cargo", "test", "--no-run", "--features", "cli", "--profile", options.profile, *targets]
    messages = rows(subprocess.check_output([*command, "--message-format", "json"], cwd=HERE, text=True))
    built = {message["target"]["name"]: message["executable"] for message in messages if message.get("executable")}
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in BINARIES:
        subprocess.run(["strip", "-o", options.folder / name, built[name]], check=True)
    shutil.copytree(HERE.parents[1] / DATA, options.folder / DATA, dirs_exist_ok=True)
    for script in HERE.glob("*.py"):
        shutil.copy(script, options.folder)


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def print_bandwidth(ours: list[dict], scale: float) -> None:
    """Each workload's inputs and results over its time, as a share of what the copy probe moves."""
    import jax
    from workloads import WORKLOADS

    jax.config.update("jax_platforms", "cpu")
    seconds = {row["name"]: row["seconds"] for row in ours}
    copy = 2 * 4 * round(4096 * scale) * 4096 / seconds["copy"]
    print(f"\n{'workload':24}{'GB/s':>11}{'of copy':>11}\n{'copy':24}{copy / 1e9:11.4g}")
    for workload in (workload for workload in WORKLOADS if workload.name in seconds):
        inputs = workload.arrays(scale)
        arrays = [*inputs, *jax.tree.leaves(jax.eval_shape(workload.jax, *inputs))]
        speed = sum(array.size * array.dtype.itemsize for array in arrays) / seconds[workload.name]
        print(f"{workload.name:24}{speed / 1e9:11.4g}{speed / copy:11.0%}")


def run(options: argparse.Namespace) -> None:
    adapters = [line for line in output(HERE / "traxis", "devices").splitlines() if line.startswith("gpu")]
    if not adapters:
        sys.exit("wgpu finds no adapter; install a Vulkan, Metal or DirectX 12 driver")
    backend = output(sys.executable, "-c", "import jax; print(jax.default_backend())").strip()
    print(f"traxis on {adapters[0]}; the peers on {backend}", flush=True)
    if backend != "gpu" or "llvmpipe" in adapters[0]:
        print("One of them is not a hardware GPU, so these times say nothing about one.", flush=True)

    suite = [str(HERE / "suite"), "--quiet", options.tests]
    environment = os.environ | {"TRAXIS_REQUIRE_GPU": "1"}
    passes = subprocess.run(suite, env=environment, cwd=HERE, check=False).returncode == 0
    common = ["--scale", str(options.scale), "--seconds", str(options.seconds)]
    bench = [str(HERE / "workloads"), "--device", "gpu", "--json", *common]
    ours = rows(output(*bench, "probes") + output(*bench, *options.names))
    peers = rows(output(sys.executable, HERE / "peers.py", *common, *options.names))
    (HERE / "times.json").write_text(json.dumps({"traxis": ours, "peers": peers}, indent=1))
    compare(peers, ours)
    print_bandwidth(ours, options.scale)
    if not passes:
        sys.exit("some cases of the suite failed; see above")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    builds = commands.add_parser("build", help="put the binaries and these scripts in a folder")
    builds.add_argument("folder", type=Path)
    builds.add_argument("--profile", default="release", help="cargo's profile")
    builds.set_defaults(action=build)
    runs = commands.add_parser("run", help="test and time the binaries beside this script")
    runs.add_argument("names", nargs="*", help="workloads or groups (default: all)")
    runs.add_argument("--scale", type=float, default=8, help="multiplies the inputs' leading extent")
    runs.add_argument("--seconds", type=float, default=0.5, help="time spent on each figure")
    runs.add_argument("--tests", default="gpu::", help="part of the names of the suite's cases to run")
    runs.set_defaults(action=run)
    options = parser.parse_args()
    options.action(options)


if __name__ == "__main__":
    main()
