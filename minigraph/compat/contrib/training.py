"""Around training: a model's settings, a step of a slim model, and a search by SciPy."""

import functools
import json
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

import minigraph as mg
from minigraph import IndexedSlices, Session, Tensor, TensorLike, Variable
from minigraph.compat.behaviour import row_by_row
from minigraph.core.annotations import Number
from minigraph.core.errors import blame, blaming, import_extra, refuse_unsupported
from minigraph.core.spec import Array
from minigraph.graph.operation import session_for
from minigraph.variables.state import load_all

# `contrib.training`, of which minigraph has `HParams`: a model's settings, by name

# `name=value` or `name=[value, ...]`, and the comma after it.
_ASSIGNMENT = re.compile(r"([a-zA-Z][\w.]*)\s*=\s*(?:\[([^\]]*)\]|([^,\[]*))(?:$|,\s*)")
_TRUTH = {"true": True, "True": True, "false": False, "False": False}


class _Kind(NamedTuple):
    """What a setting's first value was, and so what later ones must be."""

    type: type
    is_list: bool

    def accepts(self, item: object) -> bool:
        """An int will do for a float, but no number for a bool or a string, nor the reverse."""
        if issubclass(self.type, bool) or isinstance(item, bool):
            return self.type is type(item)
        for family in ((str, bytes), numbers.Integral, numbers.Number):
            if issubclass(self.type, family):
                return isinstance(item, family)
        return True

    def convert(self, name: str, value: Any) -> Any:
        if isinstance(value, list) != self.is_list:
            wanted = "a list" if self.is_list else "one value"
            raise _refusal(f"{name} takes {wanted}, not {value!r}")
        items = value if self.is_list else [value]
        if self.type is not type(None):  # A setting that began as None takes anything.
            if not all(map(self.accepts, items)):
                raise _refusal(f"{name} has the type {self.type.__name__}, unlike {value!r}")
            items = [item if type(item) is self.type else self.type(item) for item in items]
        return items if self.is_list else items[0]

    def read(self, name: str, text: str) -> Any:
        try:
            if self.type is bool:
                return _TRUTH[text] if text in _TRUTH else bool(int(text))
            return self.type(text)
        except (TypeError, ValueError):
            raise _refusal(f"{name} has the type {self.type.__name__}, unlike {text!r}") from None


class HParams:
    """Hyperparameters as attributes. Text or JSON can override them, but not change their types.

    >>> settings = mg.contrib.training.HParams(rate=0.1, sizes=[64, 64])
    >>> settings.parse("rate=1,sizes=[8,4]").values()
    {'rate': 1.0, 'sizes': [8, 4]}
    """

    def __init__(self, hparam_def: None = None, model_structure: Any = None, **kwargs: Any) -> None:
        refuse_unsupported("HParams", hparam_def=hparam_def)
        self._kinds: dict[str, _Kind] = {}
        self._model_structure = model_structure
        for name, value in kwargs.items():
            self.add_hparam(name, value)

    def add_hparam(self, name: str, value: Any) -> None:
        """Add a setting. Its type is that of `value`, or of the first item of a list or tuple."""
        if getattr(self, name, None) is not None:
            raise _refusal(f"the name {name!r} is taken; set_hparam changes a setting")
        is_list = isinstance(value, (list, tuple))
        if is_list and not value:
            raise _refusal(f"{name} is an empty list, so the type of its items is unknown")
        self._kinds[name] = _Kind(type(value[0] if is_list else value), is_list)
        setattr(self, name, value)

    def set_hparam(self, name: str, value: Any) -> None:
        """Change a setting that exists."""
        if name not in self:
            raise blame("HParams", KeyError(self._unknown(name)))
        setattr(self, name, self._kinds[name].convert(name, value))

    def del_hparam(self, name: str) -> None:
        """Remove a setting, if it exists."""
        if self._kinds.pop(name, None):
            delattr(self, name)

    def get(self, key: str, default: Any = None) -> Any:
        """Return a setting, or `default`, which must be of the setting's type."""
        if key not in self:
            return default
        if default is not None:
            self._kinds[key].convert(key, default)
        return getattr(self, key)

    def values(self) -> dict[str, Any]:
        """Return the settings by name."""
        return {name: getattr(self, name) for name in self._kinds}

    def override_from_dict(self, values_dict: Mapping[str, Any]) -> "HParams":
        """Change several settings, and return this object."""
        for name, value in values_dict.items():
            self.set_hparam(name, value)
        return self

    set_from_map = override_from_dict  # Its older name.

    def parse(self, values: str) -> "HParams":
        """Override settings from text, such as `"rate=0.1,cell=gru,sizes=[8,4]"`."""
        found: dict[str, Any] = {}
        while values:
            if not (match := _ASSIGNMENT.match(values)):
                raise _refusal(f"expected name=value or name=[value,...], but found {values!r}")
            (name, items, single), values = match.groups(), values[match.end() :]
            if name not in self or name in found:
                raise _refusal(f"{name} is set twice" if name in found else self._unknown(name))
            kind = self._kinds[name]
            if items is None:
                found[name] = kind.read(name, single)
            else:
                found[name] = [kind.read(name, item) for item in re.findall("[^ ,]+", items)]
        return self.override_from_dict(found)

    def parse_json(self, values_json: str) -> "HParams":
        """Override settings from a JSON object."""
        return self.override_from_dict(json.loads(values_json))

    def to_json(
        self,
        indent: int | None = None,
        separators: tuple[str, str] | None = None,
        sort_keys: bool = False,
    ) -> str:
        """Return the settings as a JSON object."""
        return json.dumps(self.values(), indent=indent, separators=separators, sort_keys=sort_keys)

    def get_model_structure(self) -> Any:
        return self._model_structure

    def set_model_structure(self, model_structure: Any) -> None:
        self._model_structure = model_structure

    def _unknown(self, name: str) -> str:
        return f"there is no setting {name!r}, only {sorted(self._kinds)}"

    def __contains__(self, key: str) -> bool:
        return key in self._kinds

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.values().items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({sorted(self.values().items())})"


def _refusal(problem: str) -> Exception:
    return blame("HParams", ValueError(problem))


# Around the training of a slim model: a step, a count of the variables, a batch's accuracy


def create_train_op(
    total_loss: Tensor,
    optimizer: mg.train.Optimizer,
    global_step: Variable | EllipsisType | None = ...,
    update_ops: Iterable[mg.Operation | Tensor] | None = None,
    variables_to_train: Iterable[Variable] | None = None,
    clip_gradient_norm: float = 0,
    summarize_gradients: bool = False,
    gate_gradients: int = 1,
    aggregation_method: int | None = None,
    colocate_gradients_with_ops: bool = False,
    gradient_multipliers: Mapping[Variable | str, float | Tensor] | None = None,
    check_numerics: bool = True,
) -> Tensor:
    """Return the loss, as a graph's tensor that also runs `UPDATE_OPS` and a step of `optimizer`.

    Gradients are scaled by `gradient_multipliers`, found by variable or by name, and then each is
    clipped to `clip_gradient_norm`. `global_step=None` counts no steps.
    """
    refuse_unsupported("create_train_op", summarize_gradients=summarize_gradients)
    step = mg.train.get_or_create_global_step() if global_step is ... else global_step
    updates = mg.get_collection(mg.GraphKeys.UPDATE_OPS) if update_ops is None else update_ops
    with mg.control_dependencies(updates):
        loss = mg.identity(total_loss)
    if check_numerics:
        loss = mg.check_numerics(loss, "the loss is not finite")
    multipliers = gradient_multipliers or {}

    def adjusted(gradient: Tensor | IndexedSlices, variable: Variable) -> Tensor | IndexedSlices:
        factor = multipliers.get(variable, multipliers.get(variable.op.name))
        if factor is not None and isinstance(gradient, IndexedSlices):
            rows = gradient.values * factor
            gradient = IndexedSlices(rows, gradient.indices, gradient.dense_shape)
        elif factor is not None:
            gradient = gradient * factor
        clip = row_by_row(mg.clip_by_norm)
        return clip(gradient, clip_gradient_norm) if clip_gradient_norm > 0 else gradient

    pairs = optimizer.compute_gradients(
        total_loss,
        variables_to_train,
        gate_gradients=gate_gradients,
        aggregation_method=aggregation_method,
        colocate_gradients_with_ops=colocate_gradients_with_ops,
    )
    pairs = [(None if g is None else adjusted(g, v), v) for g, v in pairs]
    with mg.control_dependencies([optimizer.apply_gradients(pairs, step)]):
        return mg.identity(loss, "train_op")


def analyze_vars(variables: Iterable[Variable], print_info: bool = False) -> tuple[int, int]:
    """Return the number of elements in some variables, and of bytes. Print a table if asked."""
    elements = size = 0
    for variable in variables:
        count = variable.shape.num_elements() or 0
        elements, size = elements + count, size + count * variable.dtype.size
        if print_info:
            print(f"{count:>12,}  {variable.name}  {variable.dtype.name} {variable.shape}")
    if print_info:
        print(f"{elements:>12,}  in all, which take {size:,} bytes")
    return elements, size


def accuracy(
    predictions: TensorLike,
    labels: TensorLike,
    weights: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The share of right predictions. Unlike `minigraph.metrics`, it has no state."""
    with mg.name_scope(name, "accuracy", [predictions, labels]):
        if (labels := mg.convert_to_tensor(labels)).dtype.is_floating:
            problem = f"needs class numbers as labels, not {labels.dtype.name}; try argmax()"
            raise blame("accuracy", ValueError(problem))
        correct = mg.cast(mg.equal(predictions, labels), mg.float32)
        if weights is None:
            return mg.reduce_mean(correct)
        return mg.reduce_sum(correct * weights) / mg.reduce_sum(mg.ones_like(correct) * weights)


# `contrib.opt`, of which minigraph has the bridge to SciPy's optimizers, such as L-BFGS

Bounds = Mapping[Variable, tuple[Number | None, Number | None]]


class ScipyOptimizerInterface:
    """Minimizes a graph's `loss` with `scipy.optimize.minimize`, by default with L-BFGS-B.

    SciPy sees the variables as one long vector. `equalities` are tensors to keep at zero,
    `inequalities` tensors to keep at or above it, and `var_to_bounds` gives variables a pair
    `(lowest, highest)`. The other arguments, such as `method` and `options`, go to SciPy.
    """

    @blaming("ScipyOptimizerInterface")
    def __init__(
        self,
        loss: Tensor,
        var_list: Iterable[Variable] | None = None,
        equalities: Sequence[Tensor] | None = None,
        inequalities: Sequence[Tensor] | None = None,
        var_to_bounds: Bounds | None = None,
        **optimizer_kwargs: Any,
    ) -> None:
        if getattr(loss, "graph", None) is None:
            raise TypeError("needs a loss that is a tensor of a graph")
        if taken := {"jac", "callback", "constraints", "bounds"} & set(optimizer_kwargs):
            instead = "use var_to_bounds, equalities, inequalities and step_callback"
            raise ValueError(f"sets {sorted(taken)} itself; {instead}")
        self._variables = list(mg.trainable_variables() if var_list is None else var_list)
        if not self._variables:
            raise ValueError("there are no variables to optimize")
        self.optimizer_kwargs = optimizer_kwargs
        self._loss = self._with_gradient(loss)
        self._constraints = [("eq", *self._with_gradient(x)) for x in equalities or ()]
        self._constraints += [("ineq", *self._with_gradient(x)) for x in inequalities or ()]
        self._bounds = None if var_to_bounds is None else self._bounds_from(var_to_bounds)

    def _with_gradient(self, y: Tensor) -> tuple[Tensor, list[Tensor]]:
        pairs = zip(mg.gradients(y, self._variables), self._variables, strict=True)
        return y, [mg.zeros_like(v) if g is None else mg.convert_to_tensor(g) for g, v in pairs]

    def _bounds_from(self, by_variable: Bounds) -> Array:
        lows, highs = [], []
        for variable in self._variables:
            (low, high), shape = by_variable.get(variable, (None, None)), variable.shape.as_list()
            lows.append(np.broadcast_to(-np.inf if low is None else low, shape))
            highs.append(np.broadcast_to(np.inf if high is None else high, shape))
        return np.stack([_vector(lows), _vector(highs)], axis=1)

    def minimize(
        self,
        session: Session | None = None,
        feed_dict: Mapping[Tensor, mg.TensorLike] | None = None,
        fetches: Sequence[Tensor | Variable] | None = None,
        step_callback: Callable[[Array], None] | None = None,
        loss_callback: Callable[..., None] | None = None,
        **run_kwargs: Any,
    ) -> None:
        """Run the whole search, and leave the variables at the best point that it found.

        `loss_callback` gets the values of `fetches` at each point that is tried, and
        `step_callback` the vector after each step. If the search fails, no variable changes.
        """
        optimize = import_extra("scipy.optimize", "compat")
        run = functools.partial(session_for("minimize", session).run, **run_kwargs)
        start = run(self._variables)
        ends = np.cumsum([np.size(array) for array in start])

        def move_to(point: Array) -> None:
            parts = zip(self._variables, start, np.split(point, ends[:-1]), strict=True)
            values = {v: part.reshape(old.shape).astype(old.dtype) for v, old, part in parts}
            load_all(values, session)

        def value_at(tensors: Any, point: Array) -> Any:
            move_to(point)
            return run(tensors, feed_dict)

        def loss_and_slope(point: Array) -> tuple[float, Array]:
            (loss, gradients), watched = value_at([self._loss, list(fetches or ())], point)
            if loss_callback:
                loss_callback(*watched)
            return loss.item(), _vector(gradients)

        constraints = [
            {
                "type": kind,
                "fun": functools.partial(value_at, tensor),
                "jac": lambda point, gradients=gradients: _vector(value_at(gradients, point)),
            }
            for kind, tensor, gradients in self._constraints
        ]
        best = _vector(start)
        try:
            best = optimize.minimize(
                loss_and_slope,
                best.copy(),
                jac=True,
                bounds=self._bounds,
                constraints=constraints,
                callback=step_callback and (lambda point, *_: step_callback(point)),
                **{"method": "L-BFGS-B"} | self.optimizer_kwargs,
            ).x
        finally:
            move_to(best)


def _vector(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.ravel(array) for array in arrays], dtype=np.float64)
