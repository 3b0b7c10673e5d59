"""A run with dropout, batch norm and Adam, which the tests also start as a new process.

python training_run.py MODE SOURCE TARGET [MODE SOURCE TARGET ...] resumes each for 10 steps.
"""

import sys

import numpy as np

import minigraph as mg


def batch(number):
    return np.random.default_rng(number).normal(size=(8, 5)).astype(np.float32)


def train(mode, source, target, steps=10, seed=None):
    """Restore `source` if there is one, train, and save as `target`. Eagerly, build last."""
    with mg.Graph().as_default(), mg.graph_mode() if mode == "session" else mg.eager_mode():
        mg.set_random_seed(seed)
        hidden, norm, last = mg.layers.Dense(6), mg.layers.BatchNormalization(), mg.layers.Dense(1)
        counter = mg.train.get_or_create_global_step()
        optimizer = mg.train.AdamOptimizer(mg.train.exponential_decay(0.01, counter, 5, 0.5))

        def loss(x):
            features = mg.nn.dropout(mg.nn.relu(norm(hidden(x), training=True)), rate=0.3)
            return mg.reduce_mean(mg.square(last(features) - x[:, :1]))

        def step(x):
            return optimizer.minimize(lambda: loss(x), counter)

        session, run = None, mg.function(step) if mode == "function" else step
        if mode == "session":
            x, session = mg.placeholder(mg.float32, [None, 5]), mg.Session()
            run = session.make_callable([step(x), mg.get_collection(mg.GraphKeys.UPDATE_OPS)], [x])
            if not source:
                session.run(mg.global_variables_initializer())
        saver = mg.train.Saver()
        if source:
            saver.restore(session, source)
        for _ in range(steps):
            run(batch(int(counter.eval(session))))
        return saver.save(session, target)


if __name__ == "__main__":
    for start in range(1, len(sys.argv), 3):
        train(*sys.argv[start : start + 3], seed=7)
