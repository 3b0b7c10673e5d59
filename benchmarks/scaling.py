"""How costs grow: with a graph's length, with the steps of an eager loop, with a table's size."""

import functools
import gc
import sys
import time
import tracemalloc

import numpy as np
from measure import seconds_per_step
from on_minigraph import eagerly, in_a_session, tiny

import minigraph as mg
from minigraph.ops import buffers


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


def seconds_for(make_work, size):
    with mg.Graph().as_default():
        work = make_work(size)
        gc.collect()
        start = time.process_time()
        work()
        return time.process_time() - start


def tenfold(make_work, size):
    """Return the time for each item at ten times `size`, over that at `size`."""
    small, large = (min(seconds_for(make_work, n) for _ in range(3)) for n in (size, 10 * size))
    return large / small / 10


def in_eager_mode(work):
    def run():
        with mg.eager_mode():
            work()

    return run


def variables_in_a_function(count):
    made = []

    @mg.function
    def build():
        made.extend(mg.Variable(mg.random_normal([2])) for _ in range(count - len(made)))

    return in_eager_mode(build)


def sines(y, count):
    for _ in range(count):
        y = mg.sin(y)
    return y


def long_branch(count):
    x = mg.placeholder(mg.float32, [])
    y = mg.cond(x > 0, lambda: sines(x, count), lambda: x)
    return lambda: mg.Session().run(mg.gradients(y, x), {x: 1})


def long_loop_body(count):
    x = mg.placeholder(mg.float32, [])
    _, y = mg.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, sines(y, count)), (0, x))
    return lambda: mg.Session().run(mg.gradients(y, x), {x: 1})


def lookup_in_each_turn(turns):
    table = mg.ones([100, 512])
    start = 0, mg.zeros([512])
    _, y = mg.while_loop(
        lambda i, _: i < turns, lambda i, y: (i + 1, y + mg.gather(table, i % 100)), start
    )
    return functools.partial(mg.Session().run, mg.gradients(y, table))


def deep(count):
    return mg.layers.Sequential([mg.layers.Dense(1, use_bias=False) for _ in range(count)])


def first_call(count):
    return functools.partial(deep(count), [[1.0]])


def first_call_with_waiting_weights(count):
    model, state = deep(count), {f"{n}.kernel": np.ones((1, 1)) for n in range(count)}

    return in_eager_mode(lambda: (model.load_state_dict(state), model([[1.0]])))


def nested_and_frozen(count):
    model = deep(5)
    for _ in range(count - 1):
        model = mg.layers.Sequential([deep(5), model])
    model.trainable = False
    return in_eager_mode(lambda: model([[1.0]]))


def recomputed_chain(count):
    def chain(y):
        for _ in range(count):
            y = mg.recompute_grad(mg.sin)(y)
        return y

    return in_eager_mode(lambda: mg.grad(chain)(1.0))


def inference_memory_ratio():
    """Return the peak of an LSTM's forward run once the graph has gradients, over that before."""
    with mg.Graph().as_default(), mg.Session() as session:
        _, state = mg.nn.dynamic_rnn(mg.rnn.LSTMCell(64), mg.zeros([32, 1000, 16]), dtype="float32")
        session.run(mg.global_variables_initializer())
        peaks = []
        for fetch in (state.h, state.c):  # Another fetch, so that it gets a plan of its own.
            tracemalloc.start()
            session.run(fetch)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
            mg.gradients(state.h, mg.trainable_variables())
    return peaks[1] / peaks[0]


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


def pool_seconds(count):
    """Return the time to hold so many pooled arrays at once, all of different sizes."""
    times = []
    for _ in range(5):
        start = time.process_time()
        held = [buffers.empty((16_384 + n,), np.dtype(np.float32)) for n in range(count)]
        del held
        times.append(time.process_time() - start)
    return min(times)


def main():
    short, long = chain_seconds(33_333), chain_seconds(333_333)  # The gradient triples the ops.
    rows = [
        (f"Time for each op, a million ({long:.0f} s) over 100,000", long / short / 10, 1.5),
        (
            "For each variable made in a function, 2,000 over 200",
            tenfold(variables_in_a_function, 200),
            1.5,
        ),
        (
            "For each op in a branch, with gradient, 20,000 over 2,000",
            tenfold(long_branch, 2000),
            1.5,
        ),
        ("The same in a loop's body", tenfold(long_loop_body, 2000), 1.5),
        ("For each turn with a lookup, 20,000 over 2,000", tenfold(lookup_in_each_turn, 2000), 1.5),
        ("For each layer in a model's first call, 2,000 over 200", tenfold(first_call, 200), 1.5),
        ("The same, with weights that wait", tenfold(first_call_with_waiting_weights, 200), 1.5),
        ("For each level of a frozen model, 100 over 10", tenfold(nested_and_frozen, 10), 1.5),
        ("For each recomputed segment, 10,000 over 1,000", tenfold(recomputed_chain, 1000), 1.5),
        (
            "Memory of inference with gradients in the graph, over without",
            inference_memory_ratio(),
            1.5,
        ),
        (
            "For each live array of the pool, 5,000 over 500",
            pool_seconds(5000) / pool_seconds(500) / 10,
            2,
        ),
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
