"""How costs grow: with a graph's length, with the steps of an eager loop, with a table's size."""

import gc
import sys
import time
import tracemalloc

import numpy as np
from measure import seconds_per_step
from on_minigraph import eagerly, in_a_session, tiny

import minigraph as mg


def chain_seconds(length):
    """Build a chain of ops, differentiate it, and compile and run both."""
    gc.collect()
    start = time.process_time()
    with mg.Graph().as_default(), mg.Session() as session:
        y = x = mg.placeholder(mg.float32, [])
        for _ in range(length):
            y = mg.sin(y)
        session.run([y, mg.gradients(y, x)], {x: 1.0})
    return time.process_time() - start


def eager_growth(steps):
    """Return the bytes that Python and NumPy hold after `steps` more training steps."""
    with mg.Graph().as_default(), mg.eager_mode():
        step = eagerly(*tiny((8, [4, 4, 10])))
        step()
        tracemalloc.start()
        for _ in range(steps):
            step()
        gc.collect()
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    return grown


def sparse_step(rows, runner):
    table = mg.Variable(lambda: mg.ones([rows, 64]))
    optimizer = mg.train.MomentumOptimizer(0.1, 0.9)

    def step(ids):
        return optimizer.minimize(lambda: mg.reduce_sum(mg.sin(mg.gather(table, ids))))

    # Repeated rows cost more, and would be likelier in the small table.
    return runner(step, np.random.default_rng(0).choice(rows, 256, replace=False))


def sparse_ratio(runner):
    with mg.Graph().as_default(), mg.eager_mode() if runner is eagerly else mg.graph_mode():
        large, small = sparse_step(1_000_000, runner), sparse_step(10_000, runner)
        return np.median(
            [seconds_per_step(large, 0.2) / seconds_per_step(small, 0.2) for _ in range(5)]
        )


def main():
    short, long = chain_seconds(25_000), chain_seconds(100_000)
    rows = [
        (f"Time for each op, 100,000 ops ({long:.0f} s) over 25,000", long / short / 4, 1.5),
        ("MB gained in 20,000 eager training steps", eager_growth(20_000) / 1e6, 1),
        (
            "Sparse Momentum step in a session, 1,000,000 rows over 10,000",
            sparse_ratio(in_a_session),
            1.5,
        ),
        ("The same, eagerly", sparse_ratio(eagerly), 1.5),
    ]
    print("| | Measured | At most |\n| --- | --- | --- |")
    for label, value, limit in rows:
        print(f"| {label} | {value:.2f} | {limit} |")
    return int(any(value > limit for _, value, limit in rows))


if __name__ == "__main__":
    sys.exit(main())
