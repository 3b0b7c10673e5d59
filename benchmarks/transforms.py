"""What `vmap` saves in time, and `recompute_grad` in memory."""

import concurrent.futures
import itertools
import sys
import tracemalloc

import numpy as np
from measure import seconds_per_step

import minigraph as mg


def attention_loss(weights, x, label):
    """One block on 8 tokens of width 16: attention, a residual, layer norm and a classifier."""
    queries, keys, values = (x @ weights[name] for name in "qkv")
    mixed = x + mg.nn.softmax(mg.matmul(queries, keys, transpose_b=True) / 4) @ values
    mean, variance = mg.nn.moments(mixed, [1], keep_dims=True)
    logits = mg.reduce_mean(((mixed - mean) * mg.rsqrt(variance + 1e-5)) @ weights["out"], 0)
    return mg.nn.sparse_softmax_cross_entropy_with_logits(labels=label, logits=logits)


def vmap_over_loop():
    with mg.eager_mode():
        weights = {name: mg.random_normal([16, 16]) / 4 for name in ("q", "k", "v", "out")}
        xs, labels = mg.random_normal([512, 8, 16]), mg.random_uniform([512], 0, 16, mg.int32)
        examples, slopes = list(zip(xs, labels, strict=True)), mg.grad(attention_loss)
        batched = seconds_per_step(lambda: mg.vmap(slopes, (None, 0, 0))(weights, xs, labels), 1)
        return batched / seconds_per_step(lambda: [slopes(weights, *x) for x in examples], 1)


def peak_bytes(mode, recomputes):
    """Of a training step of 8 blocks, each of 8 layers with batch norm and dropout."""

    def make_block():
        pairs = [(mg.layers.Dense(64), mg.layers.BatchNormalization()) for _ in range(8)]

        def block(x):
            for dense, norm in pairs:
                x = mg.nn.dropout(mg.tanh(norm(dense(x), training=True)), keep_prob=0.9)
            return x

        return mg.recompute_grad(block) if recomputes else block

    def loss(x):
        for block in blocks:
            x = block(x)
        return mg.reduce_mean(x * x)

    def step(x):
        return optimizer.minimize(lambda: loss(x))

    batch = np.ones((4096, 64), np.float32)
    with mg.Session() if mode == "graph" else mg.eager_mode() as session:
        blocks, optimizer = [make_block() for _ in range(8)], mg.train.GradientDescentOptimizer(0.1)
        if mode == "graph":
            x = mg.placeholder(mg.float32, [None, 64])
            run = session.make_callable(step(x), [x])
            session.run(mg.global_variables_initializer())
        else:
            run = mg.function(step) if mode == "function" else step
        run(batch[:2])  # This makes the variables, and loads any compiled kernels.
        tracemalloc.start()
        run(batch)
        return tracemalloc.get_traced_memory()[1]


def main():
    rows = [("Time of `vmap` over a loop's, for 512 gradients", vmap_over_loop(), 0.1)]
    modes = "eager", "function", "graph"
    # Each in a new process, since the pool of buffers keeps what an earlier step has used.
    with concurrent.futures.ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        cases = list(itertools.product(modes, (True, False)))
        peaks = dict(zip(cases, pool.map(peak_bytes, *zip(*cases, strict=True)), strict=True))
    for mode in modes:
        saving, plain = peaks[mode, True], peaks[mode, False]
        label = f"Peak memory with `recompute_grad` over that without ({plain / 1e6:.0f} MB)"
        rows.append((f"{label}, {mode}", saving / plain, 0.5))
    print("| | Measured | At most |\n| --- | --- | --- |")
    for label, value, limit in rows:
        print(f"| {label} | {value:.3f} | {limit} |")
    return int(any(value > limit for _, value, limit in rows))


if __name__ == "__main__":
    sys.exit(main())
