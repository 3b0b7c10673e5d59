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
from minigraph import train
from minigraph.compat.behaviour import graphs, layers, losses, numbers, optimizers, sessions, writes
from minigraph.compat.behaviour import savers
from minigraph.compat.tables import Names
from minigraph.ops.reductions import same_dtype_mean

REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    mg.train.Optimizer: optimizers.Optimizer,
    mg.train.AdagradOptimizer: optimizers.AdagradOptimizer,
    mg.train.AdamOptimizer: optimizers.AdamOptimizer,
    mg.train.AdamWOptimizer: optimizers.AdamWOptimizer,
    mg.train.GradientDescentOptimizer: optimizers.GradientDescentOptimizer,
    mg.train.MomentumOptimizer: optimizers.MomentumOptimizer,
    mg.train.RMSPropOptimizer: optimizers.RMSPropOptimizer,
    mg.train.Saver: savers.Saver,
    mg.train.init_from_checkpoint: savers.init_from_checkpoint,
    mg.train.latest_checkpoint: savers.latest_checkpoint,
    mg.Graph: graphs.Graph,
    mg.enable_eager_execution: graphs.enable_eager_execution,
    mg.reset_default_graph: graphs.reset_default_graph,
    mg.layers.batch_normalization: layers.not_training_by_default(mg.layers.batch_normalization),
    mg.layers.dropout: layers.not_training_by_default(mg.layers.dropout),
    mg.Session: sessions.Session,
    mg.InteractiveSession: sessions.InteractiveSession,
    mg.summary.FileWriter: sessions.FileWriter,
    mg.nn.softmax_cross_entropy_with_logits: losses.softmax_cross_entropy_with_logits,
    mg.nn.softmax_cross_entropy_with_logits_v2: losses.softmax_cross_entropy_with_logits_v2,
    mg.nn.dropout: inspect.unwrap(mg.nn.dropout),  # Its second argument is `keep_prob`.
    mg.reduce_mean: same_dtype_mean,
    mg.floordiv: numbers.floordiv,
    mg.cast: numbers.through_float32("x", mg.cast),
    **{
        decay: numbers.through_float32("decay_rate", decay)
        for decay in (train.exponential_decay, train.natural_exp_decay, train.inverse_time_decay)
    },
    **{clip: numbers.row_by_row(clip) for clip in (mg.clip_by_value, mg.clip_by_norm)},
    **{f: numbers.each_row_by_row(f) for f in (mg.global_norm, mg.clip_by_global_norm)},
    mg.assign: writes.chaining(mg.assign),
    mg.assign_add: writes.chaining(mg.assign_add),
    mg.assign_sub: writes.chaining(mg.assign_sub),
    mg.scatter_add: writes.chaining(mg.scatter_add),
    mg.scatter_sub: writes.chaining(mg.scatter_sub),
    mg.scatter_update: writes.chaining(mg.scatter_update),
}


def replaced(names: Names) -> Names:
    """Return a module's names, with each function or class that has a replacement swapped."""
    return {name: REPLACEMENTS.get(x, x) if callable(x) else x for name, x in names.items()}
