"""A physics-informed network: it learns a damped oscillation from its equation, with no data.

    u'' + 2 d u' + w² u = 0,   u(0) = 1,   u'(0) = 0

The loss is how far the network is from obeying that. `u` is written for one moment; `grad` gives
its derivatives, `vmap` takes those at many moments, and the optimizer differentiates it all again.
"""

import numpy as np

import minigraph as mg

DAMPING, FREQUENCY = 1.0, 6.0


def exact(t):
    ringing = np.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(ringing * t) + DAMPING / ringing * np.sin(ringing * t))


def main(steps=1500):
    mg.set_random_seed(0)
    hidden = [mg.layers.Dense(24, mg.tanh) for _ in range(2)]
    network = mg.layers.Sequential([*hidden, mg.layers.Dense(1)])
    optimizer = mg.train.AdamOptimizer(0.005)

    def u(t):
        """The factor t² makes it start at 1, and at rest, whatever the weights."""
        return 1 + 5 * t * t * network(mg.reshape(4 * t - 2, [1, 1]))[0, 0]

    def residual(t):
        speed, acceleration = mg.value_and_grad(mg.grad(u))(t)
        return (acceleration + 2 * DAMPING * speed) / FREQUENCY**2 + u(t)

    @mg.function
    def train_step(moments):
        optimizer.minimize(lambda: mg.reduce_mean(mg.vmap(residual)(moments) ** 2))

    moments = np.linspace(0, 1, 40, dtype=np.float32)
    for _ in range(steps):
        train_step(moments)
    between = np.linspace(0, 1, 101, dtype=np.float32)
    error = np.abs(mg.vmap(u)(between).numpy() - exact(between)).max()
    print(f"largest distance from the exact solution: {error:.4f}")
    return error


if __name__ == "__main__":
    with mg.eager_mode():
        main()
