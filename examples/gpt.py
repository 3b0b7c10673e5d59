"""A small GPT learns to write text, one character at a time, from Python's own reference manual.

Each block lets every position look at the earlier ones (attention), and then think on its own (two
dense layers). Both add to a running sum, so a deep stack still has a short path for the gradient.
"""

from pydoc_data.topics import topics

import numpy as np
from tqdm import trange

import minigraph as mg
from minigraph import layers

WORDS = " ".join(topics.values()).split()
TEXT = " ".join(word for word in WORDS if word.isascii() and word.rstrip(".,").isalpha())
BATCH = 16


class Block(layers.Layer):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = layers.LayerNormalization(), layers.LayerNormalization()
        self.attention = layers.MultiHeadAttention(heads, width // heads)
        self.widen, self.narrow = layers.Dense(4 * width, "gelu"), layers.Dense(width)

    def call(self, x: mg.Tensor) -> mg.Tensor:
        normal = self.first_norm(x)
        x += self.attention(normal, normal, use_causal_mask=True)
        return x + self.narrow(self.widen(self.second_norm(x)))


class GPT(layers.Layer):
    """Maps tokens, `[batch, time]` with `time <= context`, to the logits of each next token."""

    def __init__(
        self, vocabulary: int, context: int = 32, width: int = 64, heads: int = 4, depth: int = 2
    ) -> None:
        super().__init__()
        self.context = context
        self.tokens = layers.Embedding(vocabulary, width)
        self.positions = layers.Embedding(context, width)
        self.blocks = layers.Sequential([Block(width, heads) for _ in range(depth)])
        self.norm, self.readout = layers.LayerNormalization(), layers.Dense(vocabulary)

    def call(self, tokens: mg.Tensor) -> mg.Tensor:
        x = self.tokens(tokens) + self.positions(mg.range(mg.shape(tokens)[1]))
        return self.readout(self.norm(self.blocks(x)))


def train(model: GPT, tokens: np.ndarray, steps: int) -> list[float]:
    """Learn from windows at random places, and return each step's loss."""
    rate = mg.train.cosine_decay(0.006, mg.train.get_or_create_global_step(), steps)
    optimizer = mg.train.AdamWOptimizer(rate, weight_decay=0.01)

    @mg.function
    def step(windows: mg.Tensor) -> mg.Tensor:
        with mg.GradientTape() as tape:
            loss = mg.losses.sparse_softmax_cross_entropy(windows[:, 1:], model(windows[:, :-1]))
        pairs = zip(tape.gradient(loss, model.variables), model.variables, strict=True)
        optimizer.apply_gradients(pairs, mg.train.get_global_step())
        return loss

    random, losses = np.random.default_rng(0), []
    for _ in (bar := trange(steps, desc="training")):
        starts = random.integers(len(tokens) - model.context, size=(BATCH, 1))
        losses.append(float(step(mg.constant(tokens[starts + np.arange(model.context + 1)]))))
        bar.set_postfix(loss=f"{np.mean(losses[-50:]):.3f}", refresh=False)
    return losses


def sample(model: GPT, prompt: list[int], count: int, temperature: float = 0.6) -> list[int]:
    """Draw `count` further tokens, each given the last few. A low temperature takes fewer risks."""
    tokens = list(prompt)
    for _ in range(count):
        logits = model([tokens[-model.context :]])[:, -1]
        tokens.append(int(mg.multinomial(logits / temperature, 1)[0, 0]))
    return tokens


def learn_and_write(text: str, prompt: str, steps: int, count: int) -> tuple[list[float], str]:
    alphabet = sorted(set(text))
    with mg.Graph().as_default(), mg.eager_mode():
        mg.set_random_seed(1)
        model = GPT(len(alphabet))
        losses = train(model, np.array([alphabet.index(c) for c in text], np.int32), steps)
        written = sample(model, [alphabet.index(c) for c in prompt], count)
    return losses, "".join(alphabet[token] for token in written)


def main() -> None:
    _, written = learn_and_write(TEXT, "The value of ", steps=2000, count=400)
    print(written)


if __name__ == "__main__":
    main()
