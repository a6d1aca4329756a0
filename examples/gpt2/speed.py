"""Times greedy decoding by transformers and by the example, in turns, and checks that they agree."""

import argparse
import json
import statistics
import subprocess
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


class Clock:
    """A streamer for `generate` that notes when the prompt, and then each token, arrives."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="target/release/gpt2")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--prompt", default="The quickest way to learn a new language is")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    inputs = AutoTokenizer.from_pretrained(options.model)(options.prompt, return_tensors="pt")
    command = [options.program, options.prompt, "--model", options.model, "--tokens", str(options.tokens)]

    speeds: dict[str, list[float]] = {"transformers": [], "traxis": []}
    for _ in range(options.runs):
        clock = Clock()
        text = model.generate(**inputs, max_new_tokens=options.tokens, do_sample=False, streamer=clock)
        ids = text[0, inputs["input_ids"].shape[1] :].tolist()
        # Both leave out the first two tokens, for which traxis compiles.
        speeds["transformers"].append((len(ids) - 2) / (clock.times[-1] - clock.times[2]))

        ours = json.loads(subprocess.check_output([*command, "--device", "cpu", "--json"]))
        if ours["ids"] != ids:
            raise SystemExit(f"traxis gives {ours['ids']}, but transformers {ids}")
        speeds["traxis"].append(ours["tokens_per_second"])

    for name, runs in speeds.items():
        print(f"{name}: {statistics.median(runs):.1f} tokens per second ({min(runs):.1f} to {max(runs):.1f})")
    print(f"ratio: {statistics.median(speeds['traxis']) / statistics.median(speeds['transformers']):.2f}")


if __name__ == "__main__":
    main()
