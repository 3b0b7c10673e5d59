"""A character-level language model: an LSTM learns a short text, and then recites it.

The text is read in windows, and the state at the end of one is where the next begins. Eagerly that
state is a Python value; a session fetches it and feeds it back in the place of the zero state.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import minigraph as mg

TEXT = (
    "the ferry leaves at dawn with bread and letters. "
    "the gulls follow it as far as the red buoy. "
    "on the island a baker waits, and a child counts the waves. "
    "at dusk the ferry brings back wool and answers. "
)
ALPHABET = sorted(set(TEXT))
BATCH, WINDOW, UNITS = 8, 10, 64


class CharModel(mg.layers.Layer):
    """Gives the logits of each next character, and the state after the last one."""

    def __init__(self) -> None:
        super().__init__()
        self.cell = mg.rnn.BasicLSTMCell(UNITS)
        self.readout = mg.layers.Dense(len(ALPHABET))

    def call(self, characters: mg.Tensor, state: Any) -> tuple[mg.Tensor, Any]:
        inputs = mg.one_hot(characters, len(ALPHABET))
        outputs, state = mg.nn.dynamic_rnn(self.cell, inputs, initial_state=state)
        return self.readout(outputs), state


def encode(text: str) -> np.ndarray:
    return np.array([ALPHABET.index(character) for character in text], np.int32)


def windows(steps: int) -> Iterator[np.ndarray]:
    """Each row goes round and round the text. A window has one more character, for the targets."""
    starts = np.arange(BATCH)[:, None] * (len(TEXT) // BATCH)
    for step in range(steps):
        yield encode(TEXT).take(starts + step * WINDOW + np.arange(WINDOW + 1), mode="wrap")


def make_steps() -> tuple[Any, Any, Any]:
    """Return the cell and two functions `(characters, state) -> (result, state)`, for any mode."""
    mg.set_random_seed(1)
    model, optimizer = CharModel(), mg.train.AdamOptimizer(0.02)

    def train(window: mg.Tensor, state: Any) -> tuple[mg.Tensor, Any]:
        with mg.GradientTape() as tape:
            logits, state = model(window[:, :-1], state)
            loss = mg.rnn.sequence_loss(logits, window[:, 1:], mg.ones([BATCH, WINDOW]))
        grads, _ = mg.clip_by_global_norm(tape.gradient(loss, model.variables), 5.0)
        update = optimizer.apply_gradients(zip(grads, model.variables, strict=True))
        with mg.control_dependencies([update]):
            return mg.identity(loss), state

    def draw(characters: mg.Tensor, state: Any) -> tuple[mg.Tensor, Any]:
        logits, state = model(characters, state)
        return mg.multinomial(logits[:, -1] / 0.3, 1, output_dtype=mg.int32), state

    return model.cell, train, draw


def learn_and_recite(
    train: Callable[..., Any], draw: Callable[..., Any], steps: int
) -> tuple[list[float], str]:
    """Return the losses and a sample. Both functions take None for the zero state."""
    losses, state = [], None
    for window in windows(steps):
        loss, state = train(window, state)
        losses.append(float(loss))
    text = "the ferry leaves"
    characters, state = encode(text)[None], None
    while len(text) < 90:
        characters, state = draw(characters, state)
        text += ALPHABET[int(characters[0, 0])]
    return losses, text


def in_a_graph(steps: int) -> tuple[list[float], str]:
    with mg.Graph().as_default(), mg.Session() as session:
        cell, train, draw = make_steps()

        def build(step: Callable[..., Any], batch: int) -> Callable[..., Any]:
            characters = mg.placeholder(mg.int32, [batch, None])
            first = cell.zero_state(batch, mg.float32)
            fetches = step(characters, first)
            return lambda values, state: session.run(
                fetches, {characters: values} | ({first: state} if state else {})
            )

        train, draw = build(train, BATCH), build(draw, 1)
        session.run(mg.global_variables_initializer())
        return learn_and_recite(train, draw, steps)


def eagerly(steps: int) -> tuple[list[float], str]:
    with mg.Graph().as_default(), mg.eager_mode():
        cell, train, draw = make_steps()

        def wrap(step: Callable[..., Any], batch: int) -> Callable[..., Any]:
            first = cell.zero_state(batch, mg.float32)
            return lambda values, state: step(mg.constant(values), state or first)

        return learn_and_recite(wrap(train, BATCH), wrap(draw, 1), steps)


def main() -> None:
    for run in (in_a_graph, eagerly):
        losses, text = run(200)
        print(f"{run.__name__}: loss {losses[0]:.3f} -> {losses[-1]:.3f}\n  {text}")


if __name__ == "__main__":
    main()
