"""`contrib.opt`, of which minigraph has the bridge to SciPy's optimizers, such as L-BFGS."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import minigraph as mg
from minigraph import Session, Tensor, Variable
from minigraph.core.annotations import Number
from minigraph.core.errors import blaming, import_extra
from minigraph.core.spec import Array
from minigraph.graph.operation import session_for
from minigraph.variables.state import load_all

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
        def side(index: int, default: float) -> Array:
            limits = (by_variable[v][index] if v in by_variable else None for v in self._variables)
            return _vector(
                np.broadcast_to(default if limit is None else limit, v.shape.as_list())
                for limit, v in zip(limits, self._variables, strict=True)
            )

        return np.stack([side(0, -np.inf), side(1, np.inf)], axis=1)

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
