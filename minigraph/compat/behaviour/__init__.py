"""Where `tensorflow` behaves otherwise than `minigraph`: one table of replacements.

Every name of every module of `tensorflow` goes through the table, so `tf.train.AdamOptimizer` and
`tf.python.training.adam.AdamOptimizer` get the same one. To keep another of TensorFlow's ways,
write a wrapper or a subclass here, and enter it in the table at the end.

Only names are replaced. Inside minigraph, one function still calls the native form of another.
"""

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import minigraph as mg
from minigraph import Tensor, TensorLike, nn, train
from minigraph.compat.arguments import Arguments, adapted
from minigraph.compat.behaviour import optimizers
from minigraph.core.mode import use_mode_of
from minigraph.core.op import Effect
from minigraph.core.store import Store
from minigraph.eager.switching import eager_mode_of
from minigraph.graph.operation import GraphTensor
from minigraph.ops.arithmetic import as_pair
from minigraph.ops.reductions import same_dtype_mean
from minigraph.summary.graph_def import GraphDef
from minigraph.train.checkpoints.archive import PathLike
from minigraph.train.checkpoints.matching import Parts, start_from
from minigraph.variables.collections import VariableTable

# Functions whose results differ in TensorFlow, in ways that its programs may count on

Function = Callable[..., Any]


# Three results that TensorFlow gets wrong


def floordiv(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x // y`. For floats that is the floor of the rounded quotient: `1 // 0.1` is 10."""
    x, y = as_pair(x, y)
    return mg.floor(x / y, name) if x.dtype.is_floating else mg.floordiv(x, y, name)


def through_float32(parameter: str, function: Function) -> Function:
    """A Python float becomes float32 before any cast."""

    def rounded(given: Arguments) -> Arguments:
        if hasattr(given[parameter], "dtype"):
            return given
        with use_mode_of(given.values()):
            return given | {parameter: mg.convert_to_tensor(given[parameter])}

    return adapted(function, rounded)


class _Rows(mg.IndexedSlices):
    may_repeat = False


def row_by_row(clip: Function) -> Function:
    """Clipping `t`, or each of `t_list`, does not add up a sparse gradient's repeated rows."""

    def as_rows(t: TensorLike) -> TensorLike:
        return _Rows(t.values, t.indices, t.dense_shape) if isinstance(t, mg.IndexedSlices) else t

    def marked(given: Arguments) -> Arguments:
        if "t" in given:
            return given | {"t": as_rows(given["t"])}
        return given | {"t_list": list(map(as_rows, given["t_list"]))}

    return adapted(clip, marked)


# A softmax cross-entropy flattens labels and logits to matrices, so the labels may have any shape
# with as many rows as the logits, or with one row. minigraph refuses those shapes, since they may
# pair up the wrong rows.


def pair_rows(given: Arguments) -> Arguments:
    if any(given.get(name) not in (None, -1) for name in ("axis", "dim")):
        return given
    with use_mode_of([given["labels"], given["logits"]]):
        logits = mg.convert_to_tensor(given["logits"])
        labels = mg.convert_to_tensor(given["labels"], preferred_dtype=logits.dtype)
        return given | {"labels": _lined_up(labels, logits), "logits": logits}


def _lined_up(labels: Tensor, logits: Tensor) -> Tensor:
    """Give the labels the leading sizes of the logits, or ones if they are a single row."""
    ranks = labels.shape.ndims, logits.shape.ndims
    is_flat = ranks[0] in (0, 1) or ranks[1] == 0 or ranks == (2, 2)
    if is_flat or (labels.shape.is_fully_defined() and labels.shape == logits.shape):
        return labels
    width = labels.shape[-1:]
    if width != [1] and not width.is_compatible_with(logits.shape[-1:]):
        return labels  # They may be class numbers, and the loss says what to do with those.
    sizes = mg.shape(labels)
    is_one_row = mg.equal(mg.reduce_prod(sizes[:-1]), 1)
    leading = mg.where_v2(is_one_row, 1, mg.shape(logits)[:-1])
    return mg.reshape(labels, mg.concat([leading, sizes[-1:]], 0))


# TensorFlow's writes return the variable itself, so old optimizers say `m = tf.assign(m, m * beta)`
# and then `tf.scatter_add(m, rows, values)`. Ours return a value, which in a graph can be traced.


def chaining(write: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(write)
    def chained(ref: mg.Variable | Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if isinstance(ref, GraphTensor) and ref.op.op.effects & Effect.WRITES:
            for variable in ref.graph.store.part(VariableTable).by_key.values():
                if variable.anchor is ref.op.input:
                    with mg.control_dependencies([ref]):
                        return write(variable, *args, **kwargs)
        return write(ref, *args, **kwargs)

    return chained


# Graphs and eager mode, in which `==` is identity and layers refuse less


def follow_tensorflow(store: Store) -> None:
    store.compares_values = store.checks_layers = store.guards_gradients = False
    store.checks_conversions = store.checks_intent = False
    store.allows_rebinding = True
    store.floor_division = floordiv
    store.renews_orders = False
    store.matches_eager_mode = False


def _in_both_modes(graph: mg.Graph) -> None:
    follow_tensorflow(graph.store)
    follow_tensorflow(eager_mode_of(graph).store)


class Graph(mg.Graph):
    __doc__ = mg.Graph.__doc__

    def __init__(self) -> None:
        super().__init__()
        _in_both_modes(self)

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        """The default graph is one too."""
        return (cls is Graph and mg.Graph in other.__mro__) or NotImplemented


def enable_eager_execution(config: mg.ConfigProto | None = None) -> None:
    """Make eager mode the default, in every thread."""
    mg.enable_eager_execution(config)
    _in_both_modes(mg.get_default_graph())


def reset_default_graph() -> None:
    """Start again with an empty default graph."""
    mg.reset_default_graph()
    _in_both_modes(mg.get_default_graph())


class Session(mg.Session):
    __doc__ = mg.Session.__doc__

    @property
    def graph_def(self) -> GraphDef:
        return self.graph.as_graph_def()


class InteractiveSession(mg.InteractiveSession, Session):
    __doc__ = mg.InteractiveSession.__doc__


class FileWriter(mg.summary.FileWriter):
    __doc__ = mg.summary.FileWriter.__doc__

    def add_event(self, event: Any) -> None:
        if not self._file.closed:
            return super().add_event(event)
        warnings.warn("this FileWriter is closed, so it drops events; reopen() it", stacklevel=4)


class Saver(mg.train.Saver):
    """Saves and restores `var_list`, by default the global variables that exist now."""

    def _series(self, path: str) -> str:
        """All its checkpoints count towards `max_to_keep`."""
        return ""

    def _later_variables(self, *args: object, **kwargs: object) -> dict[str, mg.Variable]:
        return {}

    def _require_sense(self, *args: object, **kwargs: object) -> None:
        """A name is a variable's identity."""

    def _resume(self, *args: object, **kwargs: object) -> None:
        """Random streams stay as they are, and an initializer may follow."""


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """Return the path of the checkpoint that was saved last in a folder; None if that is gone."""
    latest, _ = mg.train.get_checkpoint_state(checkpoint_dir, latest_filename) or (None, None)
    return latest if latest and mg.train.checkpoint_exists(latest) else None


def init_from_checkpoint(
    ckpt_dir_or_file: PathLike, assignment_map: Mapping[str, Parts | str]
) -> None:
    """Make variables start at saved values. A scope leaves out those of a plain `Variable(...)`."""
    start_from(ckpt_dir_or_file, assignment_map, by_name_only=True)


# The table

_LAYERS = mg.layers.batch_normalization, mg.layers.dropout
_LOSSES = nn.softmax_cross_entropy_with_logits, nn.softmax_cross_entropy_with_logits_v2
_DECAYS = train.exponential_decay, train.natural_exp_decay, train.inverse_time_decay
_CLIPS = mg.clip_by_value, mg.clip_by_norm, mg.global_norm, mg.clip_by_global_norm
_WRITES = mg.assign, mg.assign_add, mg.assign_sub, mg.scatter_add, mg.scatter_sub, mg.scatter_update

REPLACEMENTS: dict[Function, Function] = {
    **optimizers.NAMESAKES,
    train.Saver: Saver,
    train.init_from_checkpoint: init_from_checkpoint,
    train.latest_checkpoint: latest_checkpoint,
    mg.Graph: Graph,
    mg.enable_eager_execution: enable_eager_execution,
    mg.reset_default_graph: reset_default_graph,
    mg.Session: Session,
    mg.InteractiveSession: InteractiveSession,
    mg.summary.FileWriter: FileWriter,
    nn.dropout: inspect.unwrap(nn.dropout),  # Its second argument is `keep_prob`.
    mg.reduce_mean: same_dtype_mean,
    mg.floordiv: floordiv,
    mg.cast: through_float32("x", mg.cast),
    **{decay: through_float32("decay_rate", decay) for decay in _DECAYS},
    **{layer: adapted(layer, lambda given: {"training": False} | given) for layer in _LAYERS},
    **{loss: adapted(loss, pair_rows) for loss in _LOSSES},
    **{clip: row_by_row(clip) for clip in _CLIPS},
    **{write: chaining(write) for write in _WRITES},
}


def replaced(names: dict[str, Any]) -> dict[str, Any]:
    """Return a module's names, with each function or class that has a replacement swapped."""
    return {name: REPLACEMENTS.get(x, x) if callable(x) else x for name, x in names.items()}
