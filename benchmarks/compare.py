"""Time minigraph beside TensorFlow, PyTorch and JAX, and print the ratios and peak memory.

Each contestant has a process of its own, and only the two sides of one ratio are alive at a time.
They take short turns, and the ratio is the median over the rounds, so that a busy moment touches
both of its sides.
"""

import argparse
import contextlib
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from workloads import NAMES, SIZES

HERE = pathlib.Path(__file__).parent
MINIGRAPH = [
    f"minigraph:{b}:{m}" for b in ("numpy", "numba") for m in ("graph", "function", "eager")
]
PEERS = ["tensorflow:graph", "tensorflow:eager", "pytorch:eager", "pytorch:compile", "jax:jit"]

_MODELS = ["tiny", "mlp", "cnn", "chain", "pinn", "lstm", "gpt", "resnet"]
_AS_FAST = dict.fromkeys(["run", "op", "bn_fetched", *_MODELS], 1.1)

# Ours, theirs, and for some workloads the most that our time may be of theirs.
TARGETS = [
    ("minigraph:numpy:graph", "tensorflow:graph", {"run": 0.05, "op": 0.5, "tiny": 0.7}),
    ("minigraph:numpy:graph", "tensorflow:graph", {"mlp": 1.0, "sparse": 0.5}),
    ("minigraph:numpy:graph", "tensorflow:graph", {"chain": 1.0, "lstm": 0.85, "gpt": 0.9}),
    ("minigraph:numpy:eager", "pytorch:eager", {"op": 1.0, "tiny": 1.4}),
    ("minigraph:numba:eager", "pytorch:eager", {"tiny": 1.0}),
    ("minigraph:numpy:eager", "tensorflow:eager", {"tiny": 0.1, "cnn": 1.0}),
    ("minigraph:numba:graph", "jax:jit", {"tiny": 0.5, "pinn": 0.6, "chain": 0.9, "mlp": 0.85}),
    ("minigraph:numba:graph", "jax:jit", {"lstm": 0.7, "gpt": 0.9, "loop": 2, "scan": 2}),
    ("minigraph:numba:graph", "pytorch:eager", {"cnn": 0.5, "bn": 0.8, "adam": 0.9}),
    ("minigraph:numba:graph", "pytorch:eager", {"lstm": 0.7, "gpt": 0.9, "resnet": 0.75}),
    ("minigraph:numba:graph", "pytorch:compile", {"cnn": 0.5, "gpt": 0.9, "resnet": 0.75}),
    ("minigraph:numba:graph", "tensorflow:graph", {"pinn": 0.8, "bn_fetched": 1.0}),
    ("minigraph:numpy:function", "minigraph:numpy:graph", _AS_FAST),
    ("minigraph:numba:function", "minigraph:numba:graph", _AS_FAST),
]
# The same for peak memory.
MEMORY_TARGETS = [
    ("minigraph:numpy:graph", "pytorch:eager", {"cnn": 1.0}),
    ("minigraph:numba:graph", "pytorch:eager", {"cnn": 1.0}),
]
FIRST_STEP = (
    "import on_minigraph as m, workloads as w; m.make('tiny', w.STANDARD['tiny'], 'graph')()"
)


def measure(contestants, workload, sizes, rounds):
    """Return each contestant's results, one for each round."""
    print(f"timing {workload}: {', '.join(contestants)}", file=sys.stderr)
    results = {contestant: [] for contestant in contestants}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        processes, errors = {}, stack.enter_context(tempfile.TemporaryFile("w+"))
        for contestant in contestants:
            command = [sys.executable, HERE / "measure.py", contestant, workload, sizes]
            processes[contestant] = stack.enter_context(
                subprocess.Popen(command, stderr=errors, **pipes)
            )
        for number in range(rounds + 1):
            for contestant in contestants[:: -1 if number % 2 else 1]:
                print(file=processes[contestant].stdin, flush=True)
                if not (line := processes[contestant].stdout.readline()):
                    errors.seek(0)
                    sys.exit(f"{contestant} failed on {workload}:\n{errors.read()}")
                results[contestant].append(json.loads(line))
    # In the first round, the other was still starting.
    return {contestant: runs[1:] for contestant, runs in results.items()}


def targets_of(workload):
    """Yield the pair of contestants, the figure and the limit of each target on `workload`."""
    for key, targets in {"seconds": TARGETS, "bytes": MEMORY_TARGETS}.items():
        for ours, theirs, limits in targets:
            if workload in limits:
                yield (ours, theirs), key, limits[workload]


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")


def print_figures(title, results, key, scale):
    def cell(contestant, groups):
        figures = [run[key] for group in groups.values() for run in group.get(contestant, [])]
        return f"{statistics.median(figures) * scale:.3g}" if figures else ""

    rows = [[c, *[cell(c, groups) for groups in results.values()]] for c in MINIGRAPH + PEERS]
    print_table(title, ["", *results], [row for row in rows if any(row[1:])])


def print_ratios(results):
    rows = []
    for workload, groups in results.items():
        for pair, key, limit in targets_of(workload):
            ratios = [a[key] / b[key] for a, b in zip(*groups[pair].values(), strict=True)]
            low, ratio, high = np.percentile(ratios, [25, 50, 75])
            label = workload if key == "seconds" else f"{workload}, memory"
            figures = [f"{ratio:.3f}", f"{low:.3f} to {high:.3f}", str(limit)]
            rows.append([label, *pair, *figures, "yes" if ratio <= limit else "NO"])
    print_table("Ratios", ["Workload", "Of", "To", "Ratio", "Quartiles", "Target", "Met"], rows)


def print_start_up():
    """Time whole processes, with Python's bytecode and Numba's machine code already on disk."""
    programs = {"import numpy": "numpy", "import minigraph": "numpy", FIRST_STEP: "numba"}
    times = {program: [] for program in programs}
    with tempfile.TemporaryDirectory() as bytecode:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(8):
            for program, backend in programs.items():
                start, options = time.perf_counter(), environment | {"MINIGRAPH_BACKEND": backend}
                subprocess.run([sys.executable, "-c", program], cwd=HERE, env=options, check=True)
                times[program].append(time.perf_counter() - start)
    numpy, minigraph, first_step = (statistics.median(each[1:]) for each in times.values())
    rows = [
        ["`import minigraph`, beyond `import numpy`", f"{minigraph - numpy:.3f}", "0.1"],
        ["A second process's first `tiny` step on Numba", f"{first_step:.2f}", "2"],
    ]
    print_table("Start-up", ["", "Seconds", "Target"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--sizes", choices=list(SIZES), default="standard")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--full-table", action="store_true", help="also time what no target needs")
    options = parser.parse_args()
    results = {}  # For each workload, the results of each group that ran together.
    for workload in options.workloads:
        groups = list(dict.fromkeys(pair for pair, _, _ in targets_of(workload)))
        if options.full_table:
            groups += [(c,) for c in MINIGRAPH + PEERS if not any(c in pair for pair in groups)]
        results[workload] = {
            group: measure(group, workload, options.sizes, options.rounds) for group in groups
        }
    print_figures("Milliseconds for a step", results, "seconds", 1e3)
    print_figures("Peak memory of the process, in GB", results, "bytes", 1e-9)
    print_ratios(results)
    print_start_up()


if __name__ == "__main__":
    main()
