#!/usr/bin/env python3
"""Time `traxis bench` on the programs that `--export` wrote, and print one JSON line each for compare.py.

Each program's results are first checked against JAX's.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from peers import agrees


def measure(command: list[str], folder: Path) -> dict:
    inputs = [folder / f"input{index}.npy" for index, _ in enumerate(folder.glob("input*.npy"))]
    traxis, *options = command
    arguments = [*options, str(folder / "program.mlir"), *map(str, inputs)]
    with tempfile.TemporaryDirectory() as out:
        subprocess.run([traxis, "run", *arguments, "--out", out], check=True, stdout=subprocess.DEVNULL)
        for expected in folder.glob("expected*.npy"):
            if not agrees(np.load(Path(out, expected.name.replace("expected", "output"))), np.load(expected)):
                sys.exit(f"{folder.name}: traxis disagrees with JAX on {expected.name}")
    return {"name": folder.name} | json.loads(subprocess.check_output([traxis, "bench", *arguments, "--json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traxis", help="the traxis command")
    parser.add_argument("export", type=Path, help="the folder that `--export` wrote")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for folder in sorted(options.export.iterdir()):
        print(json.dumps(measure([options.traxis, "--device", options.device], folder)), flush=True)


if __name__ == "__main__":
    main()
