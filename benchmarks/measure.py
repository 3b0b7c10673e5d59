"""Time one workload on one contestant, in this process, and print the result as JSON.

python benchmarks/measure.py minigraph:numpy:graph tiny
"""

import importlib
import json
import os
import resource
import statistics
import sys
import time

from workloads import SIZES


def seconds_per_step(step, duration):
    """Warm up, then return the median over batches of steps that take about 10 ms each."""
    for _ in range(2):  # These compile.
        step()
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < duration / 3:
        step()
        count += 1
    batch, times = max(1, round(count * 0.01 / (duration / 3))), []
    start = time.perf_counter()
    while time.perf_counter() - start < duration or len(times) < 5:
        before = time.perf_counter()
        for _ in range(batch):
            step()
        times.append((time.perf_counter() - before) / batch)
    return statistics.median(times)


def main(contestant, workload, sizes="standard", duration="0.6"):
    framework, *backend, mode = contestant.split(":")
    os.environ["MINIGRAPH_BACKEND"] = "".join(backend) or "numpy"
    step = importlib.import_module(f"on_{framework}").make(workload, SIZES[sizes][workload], mode)
    seconds = seconds_per_step(step, float(duration))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        json.dumps({"seconds": seconds, "bytes": peak * (1 if sys.platform == "darwin" else 1024)})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
