"""AMC against uniform pruning and random search, on the network of examples/amc_fashion_mnist.py.

Usage: python -m bench.pruning DATA [--out DIR] [--seeds 0 1 2] [--macs 0.5 0.25]
    [--episodes 200]

Finished runs are kept in DIR. The latencies are timed at the end, and need an idle machine.
"""

import argparse
import json
import statistics
import time
import timeit
from pathlib import Path

import safetensors.torch
import torch

from examples.amc_fashion_mnist import accuracy, fine_tune, plain_network, read_splits, train
from pyrl import amc

METHODS = {"AMC": amc.search, "Random": amc.random_search, "Uniform": amc.uniform}


def original(out, training):
    torch.manual_seed(0)
    model, file = plain_network(), out / "original.safetensors"
    if not file.exists():
        weights = train(model, training, 3, 5e-3).state_dict()
        safetensors.torch.save_file(
            {name: each.contiguous() for name, each in weights.items()}, file
        )
    model.load_state_dict(safetensors.torch.load_file(file))
    return model.eval()


def prune(model, splits, method, macs, episodes, seed, file):
    training, validation, test = splits
    evaluating = []

    def evaluate(candidate):
        start = time.process_time()
        score = accuracy(candidate, validation)
        evaluating.append(time.process_time() - start)
        return score

    start = time.process_time()
    options = {} if method == "Uniform" else {"episodes": episodes, "progress": False}
    result = METHODS[method](model, training.pixels[:512], evaluate, macs, seed=seed, **options)
    found = {"seconds": time.process_time() - start, "evaluating": sum(evaluating)}
    found |= {"ratio": result.macs_ratio, "widths": list(result.widths.values())}
    found["before"] = accuracy(result.model, test)
    torch.manual_seed(seed)
    found["after"] = accuracy(fine_tune(result.model, training), test)
    result.save(file.with_suffix(".pyrl"))
    file.write_text(json.dumps(found))


@torch.no_grad()
def milliseconds(model):
    batch = torch.randn(64, 1, 28, 28)
    return min(timeit.repeat(lambda: model(batch), number=1, repeat=15)) * 1e3


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default="runs/pruning")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--macs", type=float, nargs="+", default=[0.5, 0.25])
    parser.add_argument("--episodes", type=int, default=200)
    flags = parser.parse_args()
    torch.set_num_threads(1)
    flags.out.mkdir(parents=True, exist_ok=True)
    splits = read_splits(flags.data)
    model = original(flags.out, splits[0])
    rows = {
        (macs, method): {seed: flags.out / f"{method}-{macs}-{seed}.json" for seed in flags.seeds}
        for macs in flags.macs
        for method in METHODS
    }
    # Uniform pruning at the whole cost cuts nothing, and shows what fine-tuning alone gains.
    rows = {**rows, (1, "Uniform"): {flags.seeds[-1]: flags.out / "Uniform-1.json"}}
    for seed in flags.seeds:
        for (macs, method), files in rows.items():
            if seed in files and not files[seed].exists():
                prune(model, splits, method, macs, flags.episodes, seed, files[seed])

    print("| Method | Cost | Before fine-tuning | After | Latency, ms | Search, s | Evaluating |")
    print("|---|---|---|---|---|---|---|")
    for (_, method), files in rows.items():
        runs = [json.loads(file.read_text()) for file in files.values()]
        for run, file in zip(runs, files.values(), strict=True):
            run["ms"] = milliseconds(amc.load(file.with_suffix(".pyrl"), model))
        mean = {
            key: statistics.fmean(run[key] for run in runs) for key in runs[0] if key != "widths"
        }
        before, after = (
            f"{mean[key]:.2f} ({', '.join(f'{run[key]:.1f}' for run in runs)})"
            for key in ("before", "after")
        )
        timing = f"{mean['ms']:.1f} | {mean['seconds']:.0f} | {mean['evaluating']:.0f}"
        print(f"| {method} | {mean['ratio']:.3f} | {before} | {after} | {timing} |")


if __name__ == "__main__":
    main()
