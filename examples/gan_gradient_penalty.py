"""A Wasserstein GAN with a gradient penalty, after Gulrajani et al. (2017), for points in a plane.

The penalty keeps the critic's slope near one. It is a function of a gradient, so training the
critic takes the gradient of a gradient: one tape inside another, in either mode.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import minigraph as mg

CENTER, SPREAD = [2.0, -1.0], [0.6, 0.2]  # Of the cloud of real points.
BATCH, CRITIC_UPDATES, PENALTY = 64, 3, 1.0


def network(name: str, outputs: int) -> mg.layers.Sequential:
    layers = [mg.layers.Dense(32, mg.nn.leaky_relu), mg.layers.Dense(outputs)]
    return mg.layers.Sequential(layers, name=name)


class GAN:
    """A generator that turns noise into points, and a critic that scores how real they look."""

    def __init__(self) -> None:
        mg.set_random_seed(1)
        self.generator, self.critic = network("generator", 2), network("critic", 1)
        self.optimizers = {
            self.generator: mg.train.AdamOptimizer(0.003, beta1=0.0, beta2=0.9),
            self.critic: mg.train.AdamOptimizer(0.02, beta1=0.0, beta2=0.9),
        }

    def generate(self, count: int) -> mg.Tensor:
        return self.generator(mg.random_normal([count, 2]))

    def critic_loss(self) -> mg.Tensor:
        """`mean(critic(fake) - critic(real)) + PENALTY * mean((slope - 1) ** 2)`."""
        real, fake = mg.random_normal([BATCH, 2], CENTER, SPREAD), self.generate(BATCH)
        between = real + mg.random_uniform([BATCH, 1]) * (fake - real)
        with mg.GradientTape() as tape:
            tape.watch(between)
            scores = self.critic(between)
        slopes = mg.norm(tape.gradient(scores, between), axis=1)
        penalty = mg.reduce_mean(mg.square(slopes - 1))
        return mg.reduce_mean(self.critic(fake) - self.critic(real)) + PENALTY * penalty

    def generator_loss(self) -> mg.Tensor:
        return -mg.reduce_mean(self.critic(self.generate(BATCH)))

    def improve(self, player: mg.layers.Layer, loss_of: Callable[[], mg.Tensor]) -> Any:
        with mg.GradientTape() as tape:
            loss = loss_of()
        grads = tape.gradient(loss, player.variables)
        return self.optimizers[player].apply_gradients(zip(grads, player.variables, strict=True))

    def step(self) -> Any:
        """A session runs these updates in the order they were made, just as eager mode does."""
        updates = [self.improve(self.critic, self.critic_loss) for _ in range(CRITIC_UPDATES)]
        return mg.group(*updates, self.improve(self.generator, self.generator_loss))


def in_a_graph(steps: int) -> np.ndarray:
    with mg.Graph().as_default(), mg.Session() as session:
        gan = GAN()
        step, points = gan.step(), gan.generate(1000)
        session.run(mg.global_variables_initializer())
        for _ in range(steps):
            session.run(step)
        return session.run(points)


def eagerly(steps: int) -> np.ndarray:
    with mg.Graph().as_default(), mg.eager_mode():
        gan = GAN()
        for _ in range(steps):
            gan.step()
        return gan.generate(1000).numpy()


def main() -> None:
    print(f"real points: center {CENTER}, spread {SPREAD}")
    for run in (in_a_graph, eagerly):
        points = run(300)
        print(f"{run.__name__}: center {points.mean(0).round(2)}, spread {points.std(0).round(2)}")


if __name__ == "__main__":
    main()
