"""Set one workload up for one contestant, and time it whenever a line arrives on standard input.

echo | python benchmarks/measure.py minigraph:numpy:graph tiny
"""

import importlib
import json
import os
import statistics
import sys
import time

from workloads import SIZES

WARM_UP_SECONDS = 2  # Long enough for a plan to become hot, and be compiled.


def seconds_per_step(step, duration):
    """Warm up for a third of `duration`, then return the median over batches of about 2 ms."""
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < duration / 3:
        step()
        count += 1
    batch, times = max(1, round(count * 0.002 / (duration / 3))), []
    start = time.perf_counter()
    while time.perf_counter() - start < duration * 2 / 3 or len(times) < 3:
        before = time.perf_counter()
        for _ in range(batch):
            step()
        times.append((time.perf_counter() - before) / batch)
    return statistics.median(times)


def peak_bytes():
    """Return the most memory that this process has held."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def main(contestant, workload, sizes="standard"):
    framework, *backend, mode = contestant.split(":")
    os.environ["MINIGRAPH_BACKEND"] = "".join(backend) or "numpy"
    step = importlib.import_module(f"on_{framework}").make(workload, SIZES[sizes][workload], mode)
    for _ in range(3):  # These compile.
        step()
    for turn, _ in enumerate(sys.stdin):
        if turn == 0:  # In its own turn, so that two contestants never warm up at once.
            seconds_per_step(step, WARM_UP_SECONDS)
        seconds = seconds_per_step(step, 0.3)
        print(json.dumps({"seconds": seconds, "bytes": peak_bytes()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
