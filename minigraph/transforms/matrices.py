"""All the first derivatives of a function, and all the second ones."""

import functools
from typing import Any

from minigraph import nest
from minigraph.autodiff.backward import BackwardPass, as_anchor
from minigraph.autodiff.blocks import calls_of
from minigraph.autodiff.gradients import gradients
from minigraph.autodiff.jacobians import jacobians
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import Tensor
from minigraph.transforms.reverse import (
    Function,
    Positions,
    Recording,
    nested_as,
    require_function,
    tensors_in,
)


def jacobian(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the slope of each element of `f` along each of an argument.

    For a result `y` and an argument `x`, that has the shape `y.shape + x.shape`. It is nested as
    the result is and, inside that, as the argument. `argnums` and `has_aux` are as for `grad`.
    """
    require_function("jacobian", f)

    @functools.wraps(f, updated=())
    def slopes(*args: Any, **kwargs: Any) -> Any:
        call = Recording("jacobian", functools.partial(f, **kwargs), args, argnums, has_aux)

        def for_output(y: Tensor) -> Any:
            if not y.dtype.is_floating:
                raise blame("jacobian", TypeError(f"a result is {y.dtype}, not a float"))
            return nested_as(call.inputs, call.tape.jacobian(y, tensors_in(call.inputs), "zero"))

        result = nested_as(call.outputs, map(for_output, tensors_in(call.outputs)))
        return (result, *call.aux) if has_aux else result

    return slopes


def hessian(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Return the Jacobian of the Jacobian: for one number, in the shape `x.shape + x.shape`."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)


def hessians(
    ys: Any,
    xs: Any,
    name: str = "hessians",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
) -> list[Tensor]:
    """Return the Hessian of the sum of `ys` for each of `xs`, in the shape `x.shape + x.shape`.

    Like `gradients`, it needs a graph. In code for both modes, use `hessian`.
    """
    with name_scope(name, "hessians", [ys, xs]):
        results: list[Any] = []
        for x, slope in zip(nest.flatten(xs), gradients(ys, xs), strict=True):
            if slope is None:
                raise blame("hessians", ValueError(f"`ys` does not depend on {x!r}"))
            source, slope = as_anchor("hessians", x), convert_to_tensor(slope)
            backward = BackwardPass(calls_of(current_mode().history([slope, source])), [source])
            results += jacobians(backward, slope, [source], "zero")
        return results
