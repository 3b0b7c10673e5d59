"""The modules under `tensorflow.python`, which programs reach into.

TensorFlow defines its functions in hundreds of private modules, and gathers them under public
names. Here it goes the other way, by one rule: a private module holds the names of `tf`, and those
of each public module that a word of its path names. So `tf.python.ops.nn_ops` is `tf` with `tf.nn`,
and `tf.contrib.layers.python.layers.initializers` is `tf.contrib.layers`.
"""

import re

from minigraph.compat.tables import Names, Table

_PACKAGE = (
    r"tf\.python\.(client|eager|framework|layers|platform|util|lib(\.io)?|summary(\.writer)?"
    r"|data(\.ops|\.util)?|ops(\.losses|\.linalg)?|training)"
)
_MODULE = rf"{_PACKAGE}\.\w+|tf\.python\.(\w+_ops|pywrap_tensorflow)"
_IN_CONTRIB = r"(tf\.contrib\.\w+)\.python(\.\w+){0,2}"

# The words that are not themselves the name of their public module.
_SYNONYMS = {
    "training": "train",
    "pywrap": "train",  # For `NewCheckpointReader`.
    "init": "initializers",
    "check": "debugging",
    "embedding": "nn",
    "sampling": "nn",
    "rnn": "nn.rnn_cell",
    "dataset": "data",
    "googletest": "test",
}

# Where the rule would be wrong: TensorFlow has another function of that name there, or the same
# one with its arguments in another order.
_NAMESAKES = re.compile(
    r"\.gen_array_ops\.(concat|reverse|split)$|\.gen_nn_ops\.(\w+_with_logits|fused_batch_norm)$"
    r"|\.gen_random_ops\.|\.(gen_)?state_ops\.Variable$|\.confusion_matrix\.confusion_matrix$"
    r"|\.(image_ops|linalg)\w*\.transpose$|\.(nccl_ops|summary_ops_v2|parallel_for|tf_inspect)\."
)


def is_private(path: str, modules: Table) -> bool:
    """Tell whether the rule gives a module or a package of this path."""
    if in_contrib := re.fullmatch(_IN_CONTRIB, path):
        return bool(modules.get(in_contrib[1], dict)())
    return bool(re.fullmatch(f"{_PACKAGE}|{_MODULE}", path))


def private_names(path: str, modules: Table) -> Names:
    """Apply the rule. A path that it does not cover, or a package of modules, gets no names."""
    if in_contrib := re.fullmatch(_IN_CONTRIB, path):
        homes = [in_contrib[1], f"{in_contrib[1]}.{path.rpartition('.')[2]}"]
    elif re.fullmatch(_MODULE, path) and not re.fullmatch(_PACKAGE, path):
        words = re.split(r"[._]", path.removeprefix("tf.python."))
        homes = ["tf", *(f"tf.{_SYNONYMS.get(word, word)}" for word in words)]
    else:
        homes = []
    found = {name: x for home in homes for name, x in modules.get(home, dict)().items()}
    return {name: x for name, x in found.items() if not _NAMESAKES.search(f"{path}.{name}")}
