"""Time many features, on small and large inputs, beside PyTorch and JAX.

A ratio is minigraph's CPU time over the peer's, with one thread each: the least of a few
interleaved turns, after warming up. The peer is eager PyTorch, or `jax.jit` for a traced transform,
loop or first call. `features.py` has the rows. All of them take a few minutes.

The exit status is 1 if a row fails, if its two sides' results differ, or if an interface misses its
`--bar`.
"""

import argparse
import json
import os
import statistics
import sys
import time
from typing import NamedTuple

ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "NPROC": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
    "JAX_PLATFORMS": "cpu",
}
# In the order of `features.Sizes`.
SIZES = {
    "small": (4, 12, 8, 4, 12, 16, 32, 200, 2_000),
    "large": (16, 40, 48, 16, 96, 128, 1536, 30_000, 60_000),
}


class Result(NamedTuple):
    ratio: float
    row: str
    size: str
    interface: str


def seconds(step, count=1):
    """Return the CPU time of one call, with that of child processes."""

    def clock():
        times = os.times()
        return time.process_time() + times.children_user + times.children_system

    start = clock()
    for _ in range(count):
        step()
    return (clock() - start) / count


def measure(sides, patience):
    """Return minigraph's seconds and the peer's, for each interface."""
    times = {step: [seconds(step)] for steps in sides.values() for step in steps}
    traced = sides["function"][0] if "function" in sides else None
    if traced and times[traced][0] < 0.3:  # A plan is fused once it is hot.
        calls, end = 0, time.time() + patience
        while calls < 4 or time.time() < end:
            traced()
            calls += 1
        times[traced] = [seconds(traced)]
    for _ in range(5):
        for step, taken in times.items():
            if len(taken) < 3 or min(taken) < 0.1:
                taken.append(seconds(step, 1 + int(0.01 / min(taken))))
    return {name: [min(times[step]) for step in steps] for name, steps in sides.items()}


def sweep(backend, sizes, parts):
    """Time and print the rows whose names hold one of `parts`. Return results and failures."""
    import features  # The libraries read `ONE_THREAD` as they are imported.

    import minigraph as mg

    mg.set_backend(backend)
    results, failures = [], []
    print(f"{backend}. For each interface: ms, the peer's ms, ratio")
    for size, numbers in sizes.items():
        for row, (build, *arguments) in features.table(features.Sizes(*numbers)).items():
            if not any(part in row for part in parts):
                continue
            try:
                with mg.Graph().as_default(), mg.eager_mode():
                    sides = features.checked(build(*arguments))
                    found = measure(sides, 2 if "200" in row or "clip" in row else 0.3)
            except Exception as error:
                failures.append(f"FAILED {row} {size}: {error!r:.300}")
                continue
            line = f"{row:19}{size}"
            for name, (ours, theirs) in found.items():
                results.append(Result(ours / theirs, row, size, name))
                line += f" {name:>10}{ours * 1e3:9.3f}{theirs * 1e3:9.3f}{ours / theirs:7.2f}"
            print(line, flush=True)
    return results, failures


def ratios_of(results, interface, size="all"):
    return [x.ratio for x in results if x.interface == interface and size in (x.size, "all")]


def summarize(results, sizes):
    for interface in sorted({x.interface for x in results}):
        for size in (*sizes, "all"):
            if ratios := ratios_of(results, interface, size):
                mean = f"geometric mean {statistics.geometric_mean(ratios):.2f} of {len(ratios)}"
                slow = [f"{sum(x > limit for x in ratios)} over {limit}x" for limit in (2, 5, 10)]
                print(f"{interface}, {size}: {mean}", *slow, sep=" | ")
    print("Worst:", *["{:7.2f} {} {} {}".format(*x) for x in sorted(results)[-15:]], sep="\n")


def meets(results, bar):
    interface, most_mean, most_worst = bar.split(":")
    ratios = ratios_of(results, interface) or [float("inf")]
    mean, worst = statistics.geometric_mean(ratios), max(ratios)
    print(f"{interface}: mean {mean:.2f} (bar {most_mean}), worst {worst:.1f} (bar {most_worst})")
    return mean <= float(most_mean) and worst <= float(most_worst)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["numpy", "numba"], default="numpy")
    parser.add_argument("--only", default="", help="parts of rows' names, as in 'conv,pool'")
    parser.add_argument("--sizes", type=json.loads, default=SIZES, help="JSON, shaped like SIZES")
    parser.add_argument(
        "--bar",
        action="append",
        default=[],
        metavar="INTERFACE:MEAN:WORST",
        help="the largest geometric mean and ratio that pass, as in 'eager:2:12'",
    )
    options = parser.parse_args()
    os.environ.update(ONE_THREAD)
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)

    results, failures = sweep(options.backend, options.sizes, options.only.split(","))
    summarize(results, options.sizes)
    verdicts = [meets(results, bar) for bar in options.bar]
    print(*failures, f"{len(failures)} rows fail", sep="\n")
    return int(bool(failures) or not results or not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
