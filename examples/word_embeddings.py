"""Skip-gram word embeddings, trained with noise-contrastive estimation.

Each generated sentence keeps to one topic. The model never sees the topics, but learning to predict
a word's neighbours puts the words of a topic close together. A step changes only the rows it used.
"""

from collections.abc import Callable, Iterator

import numpy as np

import minigraph as mg

TOPICS = [
    ["otter", "heron", "badger", "newt", "owl", "hare"],
    ["plum", "barley", "leek", "walnut", "cheese", "honey"],
    ["chisel", "anvil", "rasp", "mallet", "awl", "vice"],
    ["sleet", "fog", "gale", "frost", "drizzle", "thunder"],
]
FILLERS = ["the", "and", "of", "a"]
WORDS = FILLERS + [word for topic in TOPICS for word in topic]  # The sampler wants frequent first.
SIZE, SENTENCES, SENTENCE_LENGTH, NOISE_WORDS = 8, 8, 6, 6


def batches(steps: int) -> Iterator[np.ndarray]:
    """Yield rows of a word and a neighbour that is at most two places away."""
    random = np.random.default_rng(0)
    places = range(SENTENCE_LENGTH)
    near = [(i, j) for i in places for j in places if 0 < abs(i - j) <= 2]
    choices = [[WORDS.index(word) for word in topic + FILLERS] for topic in TOPICS]
    for _ in range(steps):
        topics = random.integers(len(TOPICS), size=SENTENCES)
        sentences = np.array([random.choice(choices[topic], SENTENCE_LENGTH) for topic in topics])
        yield sentences[:, near].reshape(-1, 2).astype(np.int32)


def make_step() -> tuple[mg.Variable, Callable[[mg.Tensor], mg.Tensor]]:
    """Return the embeddings, and a function that trains them on a batch in any mode."""
    mg.set_random_seed(1)
    embeddings = mg.get_variable("embeddings", [len(WORDS), SIZE])
    weights = mg.get_variable("weights", [len(WORDS), SIZE])
    biases = mg.get_variable("biases", [len(WORDS)], initializer=mg.zeros_initializer())
    variables, optimizer = [embeddings, weights, biases], mg.train.AdagradOptimizer(0.5)

    def step(pairs: mg.Tensor) -> mg.Tensor:
        with mg.GradientTape() as tape:
            vectors = mg.nn.embedding_lookup(embeddings, pairs[:, 0])
            losses = mg.nn.nce_loss(weights, biases, pairs[:, 1:], vectors, NOISE_WORDS, len(WORDS))
            loss = mg.reduce_mean(losses)
        grads = tape.gradient(loss, variables)
        update = optimizer.apply_gradients(zip(grads, variables, strict=True))
        with mg.control_dependencies([update]):
            return mg.identity(loss)

    return embeddings, step


def nearest_words(embeddings: mg.Variable) -> mg.Tensor:
    """Return each word's three nearest by cosine, without the nearest of all, which is itself."""
    directions = mg.nn.l2_normalize(embeddings, axis=1)
    return mg.nn.top_k(mg.einsum("id,jd->ij", directions, directions), 4).indices[:, 1:]


def in_a_graph(steps: int) -> tuple[list[float], np.ndarray]:
    with mg.Graph().as_default(), mg.Session() as session:
        embeddings, step = make_step()
        pairs = mg.placeholder(mg.int32, [None, 2])
        loss, nearest = step(pairs), nearest_words(embeddings)
        session.run(mg.global_variables_initializer())
        losses = [float(session.run(loss, {pairs: batch})) for batch in batches(steps)]
        return losses, session.run(nearest)


def eagerly(steps: int) -> tuple[list[float], np.ndarray]:
    with mg.Graph().as_default(), mg.eager_mode():
        embeddings, step = make_step()
        losses = [float(step(mg.constant(batch))) for batch in batches(steps)]
        return losses, nearest_words(embeddings).numpy()


def main() -> None:
    for run in (in_a_graph, eagerly):
        losses, nearest = run(600)
        print(f"{run.__name__}: loss {np.mean(losses[:20]):.3f} -> {np.mean(losses[-20:]):.3f}")
        for word, *_ in TOPICS:
            print(f"  near {word}:", *[WORDS[other] for other in nearest[WORDS.index(word)]])


if __name__ == "__main__":
    main()
