"""Where `tensorflow` behaves otherwise than `minigraph`: one table of replacements.

Every name of every module of `tensorflow` goes through the table, so `tf.train.AdamOptimizer` and
`tf.python.training.adam.AdamOptimizer` get the same one. To keep another of TensorFlow's ways,
write a wrapper or a subclass in this package, and enter it here.

Only names are replaced. Inside minigraph, one function still calls the native form of another.
"""

import inspect
from collections.abc import Callable
from typing import Any

import minigraph as mg
from minigraph import nn, train
from minigraph.compat.arguments import adapted
from minigraph.compat.behaviour import classes, functions, optimizers
from minigraph.ops.reductions import same_dtype_mean

_LAYERS = mg.layers.batch_normalization, mg.layers.dropout
_LOSSES = nn.softmax_cross_entropy_with_logits, nn.softmax_cross_entropy_with_logits_v2
_DECAYS = train.exponential_decay, train.natural_exp_decay, train.inverse_time_decay
_CLIPS = mg.clip_by_value, mg.clip_by_norm, mg.global_norm, mg.clip_by_global_norm
_WRITES = mg.assign, mg.assign_add, mg.assign_sub, mg.scatter_add, mg.scatter_sub, mg.scatter_update

REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    **optimizers.NAMESAKES,
    train.Saver: classes.Saver,
    train.init_from_checkpoint: classes.init_from_checkpoint,
    train.latest_checkpoint: classes.latest_checkpoint,
    mg.Graph: classes.Graph,
    mg.enable_eager_execution: classes.enable_eager_execution,
    mg.reset_default_graph: classes.reset_default_graph,
    mg.Session: classes.Session,
    mg.InteractiveSession: classes.InteractiveSession,
    mg.summary.FileWriter: classes.FileWriter,
    nn.dropout: inspect.unwrap(nn.dropout),  # Its second argument is `keep_prob`.
    mg.reduce_mean: same_dtype_mean,
    mg.floordiv: functions.floordiv,
    mg.cast: functions.through_float32("x", mg.cast),
    **{decay: functions.through_float32("decay_rate", decay) for decay in _DECAYS},
    **{layer: functions.not_training_by_default(layer) for layer in _LAYERS},
    **{loss: adapted(loss, functions.pair_rows) for loss in _LOSSES},
    **{clip: functions.row_by_row(clip) for clip in _CLIPS},
    **{write: functions.chaining(write) for write in _WRITES},
}


def replaced(names: dict[str, Any]) -> dict[str, Any]:
    """Return a module's names, with each function or class that has a replacement swapped."""
    return {name: REPLACEMENTS.get(x, x) if callable(x) else x for name, x in names.items()}
