"""The modules under `tf.contrib`."""

from types import ModuleType

import minigraph as mg
from minigraph import data
from minigraph.compat import contrib, slim
from minigraph.compat.contrib import layer_tools, learning, model_analyzer, preprocessing
from minigraph.compat.contrib.block_cells import LSTMBlockCell
from minigraph.compat.op_spellings import MORE
from minigraph.compat.tables import Names, Table, all_of, public, some_of
from minigraph.data import mnist
from minigraph.ops.control_flow import constant_value


def _exports(module: ModuleType) -> Names:
    """What a module means to offer, without the names that it only imports."""
    return {name: getattr(module, name) for name in module.__all__}


_MNIST = some_of(mnist, "read_data_sets")
_LAYERS = all_of(**_exports(contrib.layers))
_TOOLS = all_of(**_exports(layer_tools))

CONTRIB: Table = {
    "tf.contrib.data": all_of(data),
    "tf.contrib.eager": all_of(contrib.eager),
    "tf.contrib.framework": all_of(contrib.framework),
    "tf.contrib.framework.nest": lambda: public(mg.nest) | MORE["tf.nest"](),
    "tf.contrib.layers": all_of(contrib.layers),
    "tf.contrib.layers.python.layers.utils": _TOOLS,
    "tf.contrib.learn.preprocessing": all_of(**_exports(preprocessing)),
    "tf.contrib.legacy_seq2seq": all_of(contrib.legacy_seq2seq),
    "tf.contrib.metrics": all_of(**_exports(contrib.metrics)),
    "tf.contrib.opt": all_of(**_exports(contrib.opt)),
    "tf.contrib.rnn": all_of(mg.rnn, LSTMBlockCell=LSTMBlockCell),
    "tf.contrib.seq2seq": all_of(contrib.seq2seq),
    "tf.contrib.slim": all_of(contrib.layers, slim),
    "tf.contrib.slim.learning": all_of(**_exports(learning)),
    "tf.contrib.slim.losses": all_of(slim.losses),
    "tf.contrib.slim.metrics": all_of(**_exports(contrib.metrics)),
    "tf.contrib.slim.model_analyzer": all_of(**_exports(model_analyzer)),
    "tf.contrib.slim.utils": _TOOLS,
    "tf.contrib.training": all_of(**_exports(contrib.training)),
    "tf.contrib.util": all_of(constant_value=constant_value),
    # MNIST, in both of its homes
    "tf.contrib.learn.python.learn.datasets.mnist": _MNIST,
    "tf.examples.tutorials.mnist.input_data": _MNIST,
}

# TensorFlow spreads these over files, which programs import one by one, where the rule for
# private modules does not reach.
for _file in ("initializers", "layers", "normalization", "regularizers"):
    CONTRIB[f"tf.contrib.slim.{_file}"] = _LAYERS
for _file in ("", ".text", ".categorical_vocabulary"):
    _path = f"tf.contrib.learn.python.learn.preprocessing{_file}"
    CONTRIB[_path] = CONTRIB["tf.contrib.learn.preprocessing"]
