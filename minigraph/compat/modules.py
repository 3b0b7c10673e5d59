"""Which modules `tensorflow` has, and the names in each: from the tables, and by one rule.

TensorFlow defines its functions in hundreds of private modules, and gathers them under public
names. Here it goes the other way: a private module holds the names of `tf`, and those of each
public module that a word of its path names. So `tf.python.ops.nn_ops` is `tf` with `tf.nn`, and
`tf.contrib.layers.python.layers.initializers` is `tf.contrib.layers`.
"""

import re

from minigraph.compat.behaviour import replaced
from minigraph.compat.tables import CONTRIB, PRIVATE, PUBLIC, Names

_LISTED = PUBLIC | CONTRIB | PRIVATE
# The paths of the listed modules, and of the packages on the way to them.
MODULES = {path.rsplit(".", depth)[0] for path in _LISTED for depth in range(path.count(".") + 1)}

# The paths that the rule covers.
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


def exists(path: str) -> bool:
    in_contrib = re.fullmatch(_IN_CONTRIB, path)
    by_rule = (
        in_contrib[1] in _LISTED if in_contrib else re.fullmatch(f"{_PACKAGE}|{_MODULE}", path)
    )
    return path in MODULES or bool(by_rule)


def names_in(path: str) -> Names:
    """Return a module's names, by the rule and as listed, each with TensorFlow's behaviour."""
    offered = {name: x for home in _homes(path) for name, x in _listed(home).items()}
    by_rule = {name: x for name, x in offered.items() if not _NAMESAKES.search(f"{path}.{name}")}
    return replaced(by_rule | _listed(path))


def _homes(path: str) -> list[str]:
    """Return the public modules whose names a private one holds. A package holds none."""
    if in_contrib := re.fullmatch(_IN_CONTRIB, path):
        return [in_contrib[1], f"{in_contrib[1]}.{path.rpartition('.')[2]}"]
    if re.fullmatch(_MODULE, path) and not re.fullmatch(_PACKAGE, path):
        words = re.split(r"[._]", path.removeprefix("tf.python."))
        return ["tf", *(f"tf.{_SYNONYMS.get(word, word)}" for word in words)]
    return []


def _listed(path: str) -> Names:
    names = _LISTED.get(path, {})
    return names() if callable(names) else names
