"""Ops that reach outside the computation: they check it, print it, or call the user's Python.

They have effects, so no pass may merge them or run them early. The few ops on strings are here too.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.annotations import ArrayLike
from minigraph.core.arrays import as_the_user, to_array
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, as_dtype, string
from minigraph.core.errors import Location, OpError, UnknownError, blame, user_location
from minigraph.core.op import Call, Effect, Kernel, define_op
from minigraph.core.resources import Resources
from minigraph.core.spec import ANY, BOOL, FLOAT, UNCHECKED, Array, Kind, Spec
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.identity import pass_on
from minigraph.ops.rules import common_shape, like_input, no_output

# Checking and printing


def _summary(array: Array, limit: int) -> str:
    if array.ndim == 0 or not 0 <= limit < array.size:
        return str(array)
    return str(array.ravel()[:limit])[:-1] + " ...]"


def _show(texts: Sequence[str | None], arrays: Sequence[Array], limit: int) -> str:
    """Join the texts, with the next array in the place of each None."""
    remaining = iter(arrays)
    return " ".join(_summary(next(remaining), limit) if text is None else text for text in texts)


def _separate(data: Sequence[TensorLike | str]) -> tuple[tuple[str | None, ...], list[TensorLike]]:
    """Python's strings travel as an attribute, and so are shown as text, not as bytes."""
    texts = tuple(item if isinstance(item, str) else None for item in data)
    return texts, [item for item in data if not isinstance(item, str)]


@define_op(no_output, BOOL, UNCHECKED, effects=Effect.EXTERNAL)
def _assert(condition: Array, *data: Array, texts: Sequence[str | None], limit: int) -> None:
    if not condition:
        raise ValueError(f"assertion failed: {_show(texts, data, limit)}")


def Assert(
    condition: TensorLike,
    data: Sequence[TensorLike | str],
    summarize: int | None = None,
    name: str | None = None,
) -> Any:
    """Return an op that fails, showing `data`, unless `condition` holds.

    In a graph it runs only if something depends on it: see `control_dependencies`.
    """
    texts, tensors = _separate(data)
    limit = 3 if summarize is None else summarize
    return _assert(condition, *tensors, texts=texts, limit=limit, name=name)


@functools.cache
class _Line:
    """Eager mode makes the op anew in each step, so `first_n` counts by the line of source."""

    def __init__(self, location: Location) -> None:
        self.location = location


@define_op(
    like_input, ANY, UNCHECKED, effects=Effect.EXTERNAL, uses_resources=True, plain_attributes=False
)
def _print(
    x: Array,
    *data: Array,
    texts: Sequence[str | None],
    limit: int,
    first_n: int,
    line: _Line,
    resources: Resources,
) -> Array:
    if first_n < 0 or next(resources.get_or_create(line, itertools.count)) < first_n:
        print(_show(texts, data, limit), file=sys.stderr)
    return x


_print.gradient(pass_on)


def Print(
    input_: TensorLike,
    data: Sequence[TensorLike | str],
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `input_`, and write `message` and `data` to standard error when it is computed."""
    texts, tensors = _separate([message, *data] if message else data)
    limit, first_n = 3 if summarize is None else summarize, -1 if first_n is None else first_n
    line = _Line(user_location())
    return _print(input_, *tensors, texts=texts, limit=limit, first_n=first_n, line=line, name=name)


@define_op(like_input, FLOAT, name="CheckNumerics", effects=Effect.EXTERNAL)
def check_numerics_op(x: Array, message: str) -> Array:
    if not np.isfinite(x).all():
        raise ValueError(f"{message}: the tensor holds {'NaN' if np.isnan(x).any() else 'Inf'}")
    return x


@check_numerics_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return check_numerics_op(grad, message=f"the gradient of {call.attributes['message']}")


def check_numerics(tensor: TensorLike, message: str, name: str | None = None) -> Tensor:
    """Return `tensor`, and fail with `message` if it, or its gradient, is not finite."""
    return check_numerics_op(tensor, message=message, name=name)


# Calling the user's Python


def _py_func_rule(*inputs: Spec, dtypes: Sequence[DType], **_: Kernel) -> list[Spec] | None:
    return [Spec(dtype, None) for dtype in dtypes] or None


@define_op(
    _py_func_rule, UNCHECKED, effects=Effect.EXTERNAL, differentiable=False, plain_attributes=False
)
def _py_func(*inputs: Array, function: Kernel, dtypes: Sequence[DType]) -> list[Array]:
    try:
        with as_the_user():
            results = function(*[np.array(x)[()] for x in inputs])
    except (OpError, TypeError, ValueError):
        raise
    except Exception as error:
        raise UnknownError(f"{type(error).__name__}: {error}") from error
    if not dtypes:
        return []
    listed = isinstance(results, (list, tuple))
    arrays = [_returned(result) for result in (results if listed else [results])]
    if [array.dtype for array in arrays] != [dtype.numpy for dtype in dtypes]:
        found = ", ".join(array.dtype.name for array in arrays)
        raise TypeError(f"the function returned [{found}], but Tout is {list(dtypes)}")
    return [to_array(array, dtype) for array, dtype in zip(arrays, dtypes, strict=True)]


def _returned(result: ArrayLike | str | bytes) -> Array:
    array = np.asarray(result)
    return to_array(result, string) if array.dtype.kind in "US" else array


def py_func(
    func: Callable[..., Any],
    inp: Sequence[TensorLike],
    Tout: DTypeLike | Sequence[DTypeLike],
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """Call `func` on copies of the inputs, as arrays. It must return arrays of the dtypes `Tout`.

    The results have no static shape (see `set_shape`), and no gradient.
    """
    dtypes = tuple(map(as_dtype, nest.flatten(Tout)))
    results = _py_func(*map(strings_as_tensor, inp), function=func, dtypes=dtypes, name=name)
    return results if isinstance(Tout, (list, tuple)) else results[0]


# Just enough of byte strings to greet the world, and to carry a text beside its numbers.

STRING = Kind("strings", frozenset({dtypes.string}), default=dtypes.string)


def strings_as_tensor(value: Any) -> Any:
    """Convert a string, or a list or an array of them. Return anything else as it is."""
    first = value
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    if isinstance(first, np.ndarray) and first.size:
        first = first.flat[0]
    return convert_to_tensor(value, dtypes.string) if isinstance(first, (str, bytes)) else value


def _string_join_rule(*parts: Spec, separator: bytes) -> Spec:
    shapes = [part.shape for part in parts if part.shape != ()]
    return Spec(dtypes.string, common_shape(shapes or [()], "the shapes of the strings"))


@define_op(_string_join_rule, STRING, differentiable=False)
def _string_join(*parts: Array, separator: bytes) -> Array:
    join = np.frompyfunc(lambda *each: separator.join(each), len(parts), 1)
    return np.asarray(join(*parts), object)


def string_join(
    inputs: Sequence[TensorLike | str | bytes], separator: str = "", name: str | None = None
) -> Tensor:
    """Join strings element by element. Each of `inputs` is one string, or has the others' shape."""
    if not len(inputs):
        raise blame("StringJoin", ValueError("needs at least one tensor"))
    parts = [x.tolist() if isinstance(x, np.ndarray) else x for x in inputs]
    return _string_join(*parts, separator=separator.encode(), name=name)
