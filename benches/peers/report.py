#!/usr/bin/env python3
"""Print the table of docs/performance.md, and draw its chart.

    report.py peers.jsonl warm.jsonl ours.jsonl chart.svg

The second file is from peers.py with a warm allocator. All are for the default scale.
"""

import math
import sys
from pathlib import Path

import jax
from compare import rows
from workloads import WORKLOADS, Workload

PEERS = {"jax": "JAX", "torch": "PyTorch", "torch_compile": "`torch.compile`", "numpy": "NumPy"}
MIB = 1 << 20


def line(workload: Workload, peers: dict, warm: dict, ours: dict) -> str:
    compiled = jax.jit(workload.jax).lower(*workload.arrays()).compile()
    memory, cost, seconds = compiled.memory_analysis(), compiled.cost_analysis(), ours["seconds"]
    assert memory and cost, "JAX gives both for the CPU"
    peer, best = min(peers["seconds"].items(), key=lambda item: item[1])
    moved = memory.argument_size_in_bytes + memory.output_size_in_bytes
    cells = [
        f"`{workload.name}`",
        f"{seconds * 1e3:.3g}",
        f"{best * 1e3:.3g}",
        PEERS[peer],
        f"{best / seconds:.2f}",
        f"{min(warm['seconds'].values()) / seconds:.2f}",
        f"{moved / seconds / 1e9:.0f}",
        f"{cost['flops'] / seconds / 1e9:.0f}" if workload.group == "dense" else "",
        f"{ours['peak_bytes'] / MIB:.0f} / {(memory.output_size_in_bytes + memory.temp_size_in_bytes) / MIB:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def chart(ratios: dict[str, tuple[float, float]]) -> str:
    """A bar for each workload from 1x, on a logarithmic axis, with a dot for the warm peers."""

    def x(ratio: float) -> str:
        return f"{230 + 80 * math.log2(ratio):.0f}"

    bottom = 40 + 16 * len(ratios)
    parts = [f'<rect width="700" height="{bottom + 24}" fill="white"/>']
    parts.append('<text x="10" y="20">Times as fast as the best peer: as installed (bar), with a warm allocator (dot)</text>')
    for tick in (1, 2, 4, 8, 16, 32):
        parts.append(f'<path d="M{x(tick)} 32V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 14}" text-anchor="middle">{tick}x</text>')
    for place, (name, (installed, warm)) in enumerate(sorted(ratios.items(), key=lambda item: -item[1][0])):
        y = 44 + 16 * place
        parts.append(f'<text x="160" y="{y + 4}" text-anchor="end">{name}</text>')
        parts.append(f'<path d="M{x(1)} {y}H{x(installed)}" stroke="#4c78a8" stroke-width="11"/>')
        parts.append(f'<circle cx="{x(warm)}" cy="{y}" r="3.5" fill="#f58518"/>')
    size = f'width="700" height="{bottom + 24}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    peers, warm, ours = ({row["name"]: row for row in rows(Path(name).read_text())} for name in sys.argv[1:4])
    print("| Workload | traxis, ms | Best peer, ms | Peer | Ratio | Warm | GB/s | GFLOP/s | MiB, traxis / JAX |")
    print("|---|--:|--:|---|--:|--:|--:|--:|--:|")
    for workload in WORKLOADS:
        print(line(workload, peers[workload.name], warm[workload.name], ours[workload.name]))

    def ratio(theirs: dict, name: str) -> float:
        return min(theirs[name]["seconds"].values()) / ours[name]["seconds"]

    Path(sys.argv[4]).write_text(chart({name: (ratio(peers, name), ratio(warm, name)) for name in ours}))


if __name__ == "__main__":
    main()
