# %% [markdown]
# # Lab 8. Attention
#
# A language model holds one vector for each word of a text. *Attention* is how those vectors
# exchange information. Each position offers a *key*, which says what it is about, and a *value*,
# which is what it has to tell. Each position also asks a *query*. It gets back an average of all
# the values, in which those count most whose keys best match its query.
#
# You will build the attention of a model such as GPT from matrix products, make it generate text
# without repeating its work, and train it.
#
# **You need:** matrix products, and NumPy's broadcasting, `reshape` and `transpose`. No other lab.
# In the manual, `docs/tensors.md`, and "Masks" in `docs/models.md`.
#
# **How to work:** replace each `raise NotImplementedError` with your code, and run the file, or in
# a notebook the cell and the check below it. Compute with minigraph's ops, but leave all of `mg.nn`
# and `mg.layers` to the checks. `x.shape.as_list()` gives a shape as a list of integers, and
# `a @ b` multiplies the matrices in the last two axes, for each index of the others.

# %%
import numpy as np

import minigraph as mg
from minigraph.testing import Lab

lab = Lab(steps=6)

# %% [markdown]
# ## Step 1. Softmax
#
# *Softmax* turns a row of scores into weights that are positive and add up to 1:
#
#     weights[j] = exp(scores[j]) / sum over k of exp(scores[k])
#
# In float32, `exp(89)` is already infinite, and `exp(-104)` is zero. But adding one number to all
# the scores of a row leaves its weights as they are: check that on paper, and use it. You have
# `mg.exp`, and `mg.reduce_sum` and `mg.reduce_max`, which take `(x, axis, keepdims)`.


# %%
def softmax(scores):
    """The rows lie along the last axis."""
    # ---- Your code for step 1 begins.
    powers = mg.exp(scores - mg.reduce_max(scores, -1, keepdims=True))
    return powers / mg.reduce_sum(powers, -1, keepdims=True)
    # ---- Your code ends.


# %%
@lab.check(1, "softmax", {ValueError: "Mind which axis you reduce, and `keepdims`."})
def _():
    cases = [
        (lab.numbers(3, 3), "Each row should add up to 1. Mind the axis, and `keepdims`."),
        (lab.numbers(2, 3, 4), "The rows lie along the last axis, however many axes there are."),
        (lab.numbers(2, 3) + 500, "These scores are near 500, so `exp` overflows."),
        (lab.numbers(2, 3) + np.float32([[0], [-500]]), "Each row needs a shift of its own."),
        (lab.numbers(2, 3) * [1, 1, 400], "After the shift, no score may be large and positive."),
    ]
    for scores, hint in cases:
        lab.compare(lab.in_both_modes(softmax, scores), mg.nn.softmax(scores), "The result", hint)
    used = {call.op.name for call in lab.calls(softmax, scores)}
    lab.require(not used & {"Softmax", "LogSoftmax"}, "Build it from `mg.exp`, without `mg.nn`.")


# %% [markdown]
# ## Step 2. Attend
#
# The *score* of a query for a key is their dot product, divided by the square root of `depth`, the
# length of those vectors. (A sum of `depth` random products is about that large. Without the
# division, softmax would give nearly all the weight to one key, and its gradient would vanish.)
# Softmax turns each query's scores into weights, and the result is the weighted sum of the values.
#
# Write that with two matrix products and no loop. There may be further axes in front, such as one
# for the batch. `mg.matrix_transpose` swaps the last two axes. The given `hide` does nothing until
# there is a mask, in step 3; call it on the scores now.


# %%
def hide(scores, mask):
    """Where `mask` is False, lower the score so far that its weight is zero."""
    return scores if mask is None else mg.where_v2(mask, scores, -np.inf)


def attend(queries, keys, values, mask=None):
    """From `[..., n, depth]`, `[..., m, depth]` and `[..., m, width]` to `[..., n, width]`."""
    # ---- Your code for step 2 begins.
    depth = queries.shape.as_list()[-1]
    scores = queries @ mg.matrix_transpose(keys) / depth**0.5
    return softmax(hide(scores, mask)) @ values
    # ---- Your code ends.


# %%
built_in = mg.nn.scaled_dot_product_attention
SHAPES = {ValueError: "Write down the shape of each tensor there. `x.T` reverses all the axes."}


@lab.check(2, "attend", SHAPES)
def _():
    for front, n, m, depth, width in [([], 4, 4, 4, 4), ([], 2, 3, 4, 5), ([2, 3], 4, 5, 6, 2)]:
        q, k = lab.numbers(*front, n, depth), lab.numbers(*front, m, depth)
        v = lab.numbers(*front, m, width)
        mistakes = {
            "The scores have not been scaled.": built_in(q * depth**0.5, k, v),
            "Divide by the square root of the depth.": built_in(q / depth**0.5, k, v),
            "Scale the scores, before the softmax.": built_in(q * depth**0.5, k, v) / depth**0.5,
        }
        if n == m:
            mistakes["The queries and the keys have changed places."] = built_in(k, q, v)
        hint = "The scores are [..., n, m], with a row for each query. `depth` is a key's length."
        got = lab.in_both_modes(attend, q, k, v)
        lab.compare(got, built_in(q, k, v), "The result", hint, mistakes)
    mask = mg.constant([True, False, True, True, False])
    hint = "With a mask, call `hide` on the scores, before the softmax."
    lab.compare(attend(q, k, v, mask), built_in(q, k, v, mask), "The result", hint)


# %% [markdown]
# ## Step 3. No looking ahead
#
# A language model learns to predict each next word, so a position must not see those after it. A
# *mask* is a boolean matrix that is True where a query may see a key. The *causal* mask lets each
# position see itself and all that come before it.
#
# There may be fewer queries than keys. They then belong to the *last* positions of the text, which
# step 6 will need. `mg.range(n)` is NumPy's `arange`, and comparisons broadcast.


# %%
def causal_mask(n, m):
    """Return a boolean tensor `[n, m]`, for `n` queries and `m` keys."""
    # ---- Your code for step 3 begins.
    return mg.range(m - n, m)[:, None] >= mg.range(m)
    # ---- Your code ends.


# %%
@lab.check(3, "no looking ahead")
def _():
    for n, m, rows in [(3, 3, "100 110 111"), (2, 4, "1110 1111"), (1, 5, "11111")]:
        expected = np.array([[digit == "1" for digit in row] for row in rows.split()])
        mistakes = {
            "True means that the query may see the key.": ~expected,
            "A position sees itself too.": expected & ~np.eye(n, m, m - n, dtype=bool),
            "That looks ahead, and not back. The rows are the queries.": expected.T,
        }
        hint = f"Query 0 stands at position {m - n} here, and the last query at the last key's."
        mask = causal_mask(n, m)
        lab.compare(mask, expected, f"causal_mask({n}, {m})", hint, mistakes)
        is_boolean = mg.convert_to_tensor(mask).dtype is mg.bool
        lab.require(is_boolean, "The mask should hold booleans, as a comparison gives them.")


# %% [markdown]
# ## Step 4. Several heads
#
# One query can ask only one question. So a model cuts each vector into `heads` equal pieces, and
# lets each piece attend by itself, as a *head*. Head 0 gets the first `depth` features of every
# position, head 1 the next `depth`, and so on. With the heads along an axis in front of the
# positions, your `attend` serves them all at once. Afterwards the pieces are joined again.
#
# `mg.reshape(x, shape)` and `mg.transpose(x, order)` are as in NumPy.


# %%
def split_heads(x, heads):
    """From `[batch, time, heads * depth]` to `[batch, heads, time, depth]`."""
    # ---- Your code for step 4 begins.
    batch, time, width = x.shape.as_list()
    return mg.transpose(mg.reshape(x, [batch, time, heads, width // heads]), [0, 2, 1, 3])
    # ---- Your code ends.


def join_heads(x):
    """The reverse of `split_heads`."""
    # ---- Your code for step 4 begins.
    batch, heads, time, depth = x.shape.as_list()
    return mg.reshape(mg.transpose(x, [0, 2, 1, 3]), [batch, time, heads * depth])
    # ---- Your code ends.


# %%
@lab.check(4, "several heads", SHAPES)
def _():
    alone = "A reshape alone keeps the elements in their order, so it mixes positions with heads."
    for batch, time, heads, depth in [(2, 5, 3, 4), (1, 3, 2, 3)]:
        x = lab.numbers(batch, time, heads * depth)
        b, h, t, d = np.indices([batch, heads, time, depth])
        pieces, dealt = mg.constant(x.numpy()[b, t, h * depth + d]), x.numpy()[b, t, d * heads + h]
        mistakes = {
            alone: mg.reshape(x, pieces.shape),
            "A head's features lie side by side. Which of the new axes comes first?": dealt,
        }
        got = lab.in_both_modes(lambda x, heads=heads: split_heads(x, heads), x)
        lab.compare(got, pieces, "split_heads(x)", "Cut the last axis in two first.", mistakes)
        got, hint = lab.in_both_modes(join_heads, pieces), "Undo the last thing first."
        lab.compare(got, x, "join_heads(x)", hint, {alone: mg.reshape(pieces, x.shape)})


# %% [markdown]
# ## Step 5. Self-attention
#
# In *self-attention*, the queries, the keys and the values all come from the same vectors `x`. Each
# is `x` times a matrix of weights of its own. Cut all three into heads, attend with the causal
# mask, join the heads, and multiply by a fourth matrix, which lets the heads' findings mix.


# %%
def self_attention(x, weights, heads):
    """From `[batch, time, width]` to the same. `weights` is a dictionary of four matrices.

    Their names are "query", "key", "value" and "output", and each is `[width, width]`.
    """
    # ---- Your code for step 5 begins.
    q, k, v = (split_heads(x @ weights[name], heads) for name in ("query", "key", "value"))
    time = x.shape.as_list()[1]
    return join_heads(attend(q, k, v, causal_mask(time, time))) @ weights["output"]
    # ---- Your code ends.


# %%
def make_weights(width):
    return {name: lab.numbers(width, width) / 3 for name in ("query", "key", "value", "output")}


def built_in_layer(x, weights, heads, causal=True):
    width = x.shape.as_list()[-1]
    layer = mg.layers.MultiHeadAttention(heads, width // heads, use_bias=False)
    layer(x, x)
    for name, matrix in weights.items():
        kernel = getattr(layer, f"{name}_dense").kernel
        kernel.assign(mg.reshape(matrix, kernel.shape))
    return layer(x, x, use_causal_mask=causal)


@lab.check(5, "self-attention", SHAPES)
def _():
    for time, heads in [(4, 2), (5, 3)]:
        x, weights = lab.numbers(2, time, 6), make_weights(6)
        unmixed, flipped = weights | {"output": mg.eye(6)}, {n: w.T for n, w in weights.items()}
        mistakes = {
            "With no mask, positions can see ahead.": built_in_layer(x, weights, heads, False),
            "That is one head. Cut the vectors into `heads` pieces.": built_in_layer(x, weights, 1),
            "The fourth matrix is missing.": built_in_layer(x, unmixed, heads),
            "Multiply by each matrix as it is, on the right.": built_in_layer(x, flipped, heads),
        }

        def run(x, *matrices, names=tuple(weights), heads=heads):
            return self_attention(x, dict(zip(names, matrices, strict=True)), heads)

        got = lab.in_both_modes(run, x, *weights.values())
        hint = "The queries, the keys and the values each have their own matrix."
        lab.compare(got, built_in_layer(x, weights, heads), "The result", hint, mistakes)


# %% [markdown]
# ## Step 6. Remember the keys and values
#
# A model writes one word at a time. Running `self_attention` on the whole text for each new word
# would repeat nearly all the work: under a causal mask, nothing at the earlier positions changes.
# So models keep the earlier keys and values in a *cache*, and compute only for the new positions.
#
# `x` now holds just the new positions: one, or several. `cache` is a pair `(keys, values)` for all
# the earlier ones, each `[batch, heads, earlier, depth]`, where `earlier` is 0 at first.
# `mg.concat([a, b], axis)` is NumPy's `concatenate`.


# %%
def continue_attention(x, weights, heads, cache):
    """Return the whole text's `self_attention` at the new positions, and the new cache."""
    # ---- Your code for step 6 begins.
    q, k, v = (split_heads(x @ weights[name], heads) for name in ("query", "key", "value"))
    keys, values = mg.concat([cache[0], k], 2), mg.concat([cache[1], v], 2)
    mask = causal_mask(x.shape.as_list()[1], keys.shape.as_list()[2])
    return join_heads(attend(q, keys, values, mask)) @ weights["output"], (keys, values)
    # ---- Your code ends.


# %%
@lab.check(6, "remember the keys and values", {ValueError: "Which axis of the cache is time?"})
def _():
    x, weights, heads = lab.numbers(2, 7, 6), make_weights(6), 2
    expected, cache = built_in_layer(x, weights, heads), (mg.zeros([2, heads, 0, 3]),) * 2
    for start, stop, hint in [
        (0, 1, "The first position sees only itself, so its key must join the cache first."),
        (1, 2, "A new query attends to the earlier keys too."),
        (2, 5, "Several new positions need a mask, and go after the earlier ones."),
        (5, 7, "Several new positions need a mask, and go after the earlier ones."),
    ]:
        result = continue_attention(x[:, start:stop], weights, heads, cache)
        output, cache = lab.unpack(result, 2, "continue_attention")
        what = f"For the positions {list(range(start, stop))}, the output"
        lab.compare(output, expected[:, start:stop], what, hint)
        for part in lab.unpack(cache, 2, "The cache that `continue_attention`"):
            problem = f"After {stop} positions, the cache should be {(2, heads, stop, 3)}"
            lab.require(part.shape == [2, heads, stop, 3], f"{problem}, but is {part.shape}.")


# %% [markdown]
# ## What you have built
#
# Each text here is four random digits, and then the same four backwards. A model with one layer of
# your attention learns to predict the second half. For that, each position must learn where to
# look. Then the model completes some texts, one digit at a time, with your cache.

# %%
if lab.finish():
    with mg.eager_mode():
        width, heads, generator = 16, 2, np.random.default_rng(0)
        weights = {name: mg.Variable(matrix / 2) for name, matrix in make_weights(width).items()}
        digits, places = (mg.Variable(lab.numbers(rows, width) / 4) for rows in (10, 7))
        readout, optimizer = mg.Variable(mg.zeros([width, 10])), mg.train.AdamOptimizer(0.02)

        def loss():
            half = generator.integers(10, size=(32, 4))
            texts = np.concatenate([half, half[:, ::-1]], 1)
            x = mg.gather(digits, texts[:, :-1]) + places
            logits = self_attention(x, weights, heads) @ readout
            return mg.losses.sparse_softmax_cross_entropy(texts[:, 4:], logits[:, 3:])

        for _ in range(150):
            optimizer.minimize(loss)
        for text in ([3, 1, 4, 1], [2, 7, 1, 8], [9, 0, 5, 6]):
            new, cache = list(text), (mg.zeros([1, heads, 0, width // heads]),) * 2
            while len(text) < 8:
                x = mg.gather(digits, [new]) + places[len(text) - len(new) : len(text)]
                output, cache = continue_attention(x, weights, heads, cache)
                new = [int(mg.argmax(output @ readout, 2)[0, -1])]
                text += new
            print(*text[:4], "->", *text[4:])

# %% [markdown] **Going further.** Plot each head's weights, to see where it looks. What does your
# `attend` give for a query that may see no key at all? See how `minigraph/ops/activations.py` deals
# with that, and then read `examples/gpt.py`, a whole language model.
