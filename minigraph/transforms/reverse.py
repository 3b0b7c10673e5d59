"""Reverse mode: one backward pass gives the slopes of one number along all the inputs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from minigraph import nest
from minigraph.autodiff.custom import VariableUses
from minigraph.autodiff.tape import GradientTape
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import NOTHING, use_mode_of
from minigraph.core.spec import compatible
from minigraph.core.tensor import Tensor
from minigraph.core.transform import transforming
from minigraph.ops.identity import identity
from minigraph.variables.variable import Variable

Function = Callable[..., Any]
Positions = int | Sequence[int]


class Recording:
    """One call of `f` under a tape, which watches `inputs`: the arguments at `argnums`."""

    def __init__(
        self,
        subject: str,
        f: Function,
        args: Sequence[Any],
        argnums: Positions,
        has_aux: bool,
        persistent: bool = True,
    ) -> None:
        positions, arguments = _positions(subject, argnums, len(args)), list(args)
        self.subject, self.tape = subject, GradientTape(persistent, watch_accessed_variables=False)
        others = [x for n, x in enumerate(args) if n not in positions]
        variables = _variables_in(args) - _variables_in(others)
        with use_mode_of(nest.flatten(args)):
            for position in positions:
                arguments[position] = _map_tensors(self._as_input, args[position])
            chosen = tuple(arguments[position] for position in positions)
            self.inputs = chosen[0] if isinstance(argnums, int) else chosen
            with self.tape, transforming(VariableUses()) if variables else NOTHING as uses:
                self.tape.watch(tensors_in(self.inputs))
                results = f(*arguments)
                if has_aux and not (isinstance(results, (tuple, list)) and len(results) == 2):
                    problem = "with has_aux, the function must return a pair (output, aux)"
                    raise blame(subject, TypeError(f"{problem}, not {nest.outline(results)}"))
                self.outputs = _map_tensors(convert_to_tensor, results[0] if has_aux else results)
        for variable in variables.intersection(uses.variables) if uses else ():
            problem = (
                f"the function reads {variable.name!r} itself, and not the argument that stands "
                "for it, so that gradient would be missed; for a model's variables, use a tape"
            )
            raise blame(subject, ValueError(problem))
        self.aux = (results[1],) if has_aux else ()  # To append to a result.

    def _as_input(self, value: Any) -> Tensor:
        """A tensor of its own, so that `f(x, x)` gives each argument its share."""
        x = identity(value)
        if not x.dtype.is_floating:
            problem = f"differentiates along floats, but an argument is {x.dtype}; try cast()"
            raise blame(self.subject, TypeError(problem))
        return x

    def pull_back(self, weights: Sequence[Tensor] | None = None) -> Any:
        """Return the gradients of the weighted outputs: dense, and nested as the inputs are."""
        outputs, inputs = tensors_in(self.outputs), tensors_in(self.inputs)
        grads = self.tape.gradient(outputs, inputs, weights, unconnected_gradients="zero")
        return nested_as(self.inputs, map(convert_to_tensor, grads))


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `f(*primals)`, and a function from `v`, shaped as that, to the tuple of `v @ J`.

    `J` is the Jacobian along one argument. With `has_aux`, `f` returns `(output, aux)`, and `aux`
    is a third result.
    """
    recording = Recording("vjp", f, primals, range(len(primals)), has_aux)

    def pull_back(cotangents: Any) -> Any:
        return recording.pull_back(shaped_as("vjp", "cotangent", recording.outputs, cotangents))

    return recording.outputs, pull_back, *recording.aux


def value_and_grad(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the function returns `(value, gradient)`, or `((value, aux), gradient)`."""
    return _value_and_grad("value_and_grad", f, argnums, has_aux)


def grad(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the gradient of `f`, whose result must be one float.

    The gradient is along the argument at `argnums`, and nested as that is; for several positions,
    there is a tuple of them. With `has_aux`, `f` returns `(value, aux)`, and the new function
    `(gradient, aux)`.

        grad(lambda x: x * sin(x))(2.0)  # sin(2) + 2 cos(2)

    >>> with mg.eager_mode():
    ...     print(mg.grad(lambda x: x**3)(2.0).numpy())
    12.0
    """
    both = _value_and_grad("grad", f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, slopes = both(*args, **kwargs)
        return (slopes, value[1]) if has_aux else slopes

    return gradient


def _value_and_grad(subject: str, f: Function, argnums: Positions, has_aux: bool) -> Function:
    require_function(subject, f)

    @functools.wraps(f, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        call = Recording(subject, functools.partial(f, **kwargs), args, argnums, has_aux, False)
        value = call.outputs
        if not (isinstance(value, Tensor) and value.dtype.is_floating and not value.spec.shape):
            found = f"{value.dtype} {value.shape}" if isinstance(value, Tensor) else "no tensor"
            problem = f"the function must return one float, not {found}; reduce it, or use jacobian"
            raise blame(subject, TypeError(problem))
        value.set_shape(())  # If its rank is unknown, the run checks.
        return (value, *call.aux) if has_aux else value, call.pull_back()

    return both


def _variables_in(structure: Any) -> set[Variable]:
    return {leaf for leaf in nest.flatten(structure) if isinstance(leaf, Variable)}


def require_function(subject: str, f: Any) -> None:
    if not callable(f):
        raise blame(subject, TypeError(f"needs a function, not {f!r}"))


def _positions(subject: str, argnums: Positions, count: int) -> list[int]:
    given = [argnums] if isinstance(argnums, int) else argnums
    if not isinstance(given, Sequence) or not all(isinstance(n, int) for n in given):
        raise blame(subject, TypeError(f"argnums is a position or several, not {argnums!r}"))
    if not all(-count <= n < count for n in given):
        problem = f"argnums is {argnums}, but there are {count} positional arguments"
        raise blame(subject, TypeError(problem))
    if len({n % count for n in given}) < len(given):
        raise blame(subject, ValueError(f"argnums names an argument twice: {argnums}"))
    return [n % count for n in given]


# Nests, in which None stands for nothing


def tensors_in(structure: Any) -> list[Any]:
    return [leaf for leaf in nest.flatten(structure) if leaf is not None]


def _map_tensors(function: Callable[[Any], Any], structure: Any) -> Any:
    return nest.map_structure(lambda x: None if x is None else function(x), structure)


def nested_as(structure: Any, leaves: Any) -> Any:
    remaining = iter(leaves)
    return _map_tensors(lambda _: next(remaining), structure)


def shaped_as(subject: str, noun: str, structure: Any, given: Any) -> list[Any]:
    """Return the leaves of `given` as tensors, one like each float of `structure`."""
    if nest.outline(given) != nest.outline(structure):
        problem = f"the {noun}s must be nested as {nest.outline(structure)}"
        raise blame(subject, TypeError(f"{problem}, not as {nest.outline(given)}"))
    tensors = []
    for like, leaf in zip(nest.flatten(structure), nest.flatten(given), strict=True):
        if like is not None and like.dtype.is_floating:
            with use_mode_of([like]):
                leaf = convert_to_tensor(leaf, preferred_dtype=like.dtype)
            if leaf.dtype is not like.dtype or not compatible(leaf.spec.shape, like.spec.shape):
                problem = f"a {noun} of {leaf.dtype} {leaf.shape} does not fit"
                raise blame(subject, ValueError(f"{problem} {like.dtype} {like.shape}"))
        tensors += [] if like is None else [leaf]
    return tensors
