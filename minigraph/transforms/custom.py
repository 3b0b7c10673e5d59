"""Giving a whole Python function a derivative of one's own, in reverse or in forward mode."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from types import MethodType
from typing import Any

from minigraph import nest
from minigraph.core.callbacks import takes_keyword
from minigraph.core.context import Binding, Result
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, blaming
from minigraph.core.mode import use_mode_of
from minigraph.core.op import Call, Function, define_op
from minigraph.core.spec import ANY, UNCHECKED, Array, Spec
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.transform import Transform, transforming
from minigraph.ops.constants import with_zeros
from minigraph.ops.identity import identity
from minigraph.ops.rules import like_input
from minigraph.variables.variable import Variable

Backward = Callable[..., list[TensorLike | None]]  # From the results' gradients to the sources'.


class VariableUses(Transform):
    """Only lists the variables that a block uses."""

    def __init__(self) -> None:
        self.variables: dict[Variable, None] = {}  # A set that keeps its order.

    def notice_variable(self, variable: Variable) -> None:
        self.variables[variable] = None

    def notice_value(self, x: Operand, user: str | None) -> bool:
        """A function with a gradient of its own may use NumPy."""
        return True


@define_op(like_input, ANY, differentiable=False, elementwise=True, is_identity=True)
def detach(result: Array) -> Array:
    """Like `StopGradient`, for a result whose gradient goes another way."""
    return result


def _rule(*inputs: Spec, count: int, backward: Backward) -> list[Spec]:
    return [spec.with_shape(spec.shape) for spec in inputs[:count]]


@define_op(_rule, UNCHECKED, name="CustomGradient", plain_attributes=False)
def custom_gradient_op(*inputs: Array, count: int, backward: Backward) -> tuple[Array, ...]:
    """Hand on the function's `count` results. The other inputs are there to get the gradients."""
    return inputs[:count]


@custom_gradient_op.gradient
def _(call: Call, *grads: Tensor | None) -> list[TensorLike | None]:
    return [None] * len(grads) + call.attributes["backward"](*with_zeros(call, grads))


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate `f(*inputs)`, which returns its results and a function for their gradient.

    That function takes one gradient for each result and returns one for each input. If `f` uses
    trainable variables, it also takes `variables=`, and returns `(input_grads, variable_grads)`.
    """

    @functools.wraps(f)
    def wrapper(*arguments: object, **keywords: object) -> object:
        with use_mode_of(nest.flatten(arguments)):
            arguments, uses = nest.map_structure(convert_to_tensor, arguments), VariableUses()
            with transforming(uses):
                results, gradient = f(*arguments, **keywords)
            inputs, variables = nest.flatten(arguments), [v for v in uses.variables if v.trainable]
            if variables and not takes_keyword(gradient, "variables"):
                problem = f"{f.__name__} uses variables, so its gradient must take `variables=`"
                raise blame("custom_gradient", TypeError(problem))

            def backward(*upstream: Tensor) -> list[TensorLike | None]:
                grads = gradient(*upstream, **({"variables": variables} if variables else {}))
                if len(grads := nest.flatten(grads)) != (needed := len(inputs) + len(variables)):
                    problem = f"{f.__name__} needs {needed} gradients, but got {len(grads)}"
                    raise blame("custom_gradient", ValueError(problem))
                return grads

            outputs = [detach(result) for result in nest.flatten(results)]
            sources = inputs + [variable.handle for variable in variables]
            outputs = custom_gradient_op(*outputs, *sources, count=len(outputs), backward=backward)
        return nest.pack_sequence_as(results, outputs)

    return wrapper


# While a rule of `custom_jvp` runs: the ids of its function and arguments, and what that gave.
_solved: ContextVar[tuple[list[int], object]] = ContextVar("solved", default=([], None))


class custom_jvp:
    """Decorate a function, and give it a derivative with `defjvp`, which serves every transform.

    The rule takes the arguments at `nondiff_argnums`, a tuple of the others (the *primals*), and a
    tuple of their *tangents*. It returns the result and its tangent, which is linear in those.

    >>> square = mg.custom_jvp(lambda x: x * x)
    >>> rule = square.defjvp(lambda xs, dxs: (square(*xs), 2 * xs[0] * dxs[0]))
    >>> with mg.eager_mode():
    ...     print(mg.grad(square)(3.0).numpy(), mg.hessian(square)(3.0).numpy())
    6.0 2.0
    """

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, require_function("custom_jvp", fun), updated=())
        if not isinstance(nondiff_argnums, Sequence):
            raise blame("custom_jvp", TypeError("nondiff_argnums must be a tuple of positions"))
        self._function, self._fixed = fun, sorted(nondiff_argnums)
        self._rule: Callable[..., Any] | None = None

    def defjvp(self, jvp: Callable[..., Any]) -> Callable[..., Any]:
        """Set the rule, and return it, so that this can be its decorator."""
        self._rule = jvp
        return jvp

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        from minigraph.transforms.derivatives import transpose  # That builds on this module.

        with blaming("custom_jvp"):
            bound = inspect.signature(self._function).bind(*args, **kwargs)
            bound.apply_defaults()
            if (rule := self._rule) is None:
                raise TypeError("the function has no rule yet; give it one with defjvp")
            if bound.kwargs or not set(self._fixed) <= set(range(len(args := bound.args))):
                raise TypeError("each argument, and each of nondiff_argnums, needs a position")
        if _solved.get()[0] == list(map(id, nest.flatten([self, args]))):
            return _solved.get()[1]  # The rule asks for the result, which may have cost a search.

        def map_primals(function: Callable[[Tensor], Tensor]) -> tuple[object, ...]:
            pairs = enumerate(args)
            return tuple(x if n in self._fixed else map_tensors(function, x) for n, x in pairs)

        def backward(*upstream: Tensor) -> list[TensorLike | None]:
            linear = functools.partial(rule, *[args[n] for n in self._fixed], primals)
            with Binding(_solved, (list(map(id, nest.flatten([self, args]))), results)):
                grads = transpose(linear, primals, results, upstream)
            return grads + [grad if grad.dtype.is_floating else None for grad in upstream]

        with use_mode_of(nest.flatten(args)):
            args = map_primals(identity)
            primals = tuple(x for n, x in enumerate(args) if n not in self._fixed)
            # No tape follows the primals into the function. Whatever else that uses, such as a
            # variable, gets its gradient from the function's own ops, so `values` are sources too.
            plain = map_tensors(identity, self._function(*map_primals(detach)))
            values = tensors_in(plain)
            sources = *tensors_in(primals), *values
            outputs = custom_gradient_op(*values, *sources, count=len(values), backward=backward)
        results = with_tensors(plain, outputs)
        return with_tensors(plain, outputs)  # The caller may change its copy.


def require_function(subject: str, f: Function) -> Function:
    if not callable(f):
        raise blame(subject, TypeError(f"needs a function, not {f!r}"))
    return f


# Nests of tensors. None stands for nothing, and a dataclass may have integers as settings.


def map_tensors(function: Callable[[Any], Tensor], structure: Any) -> Any:
    """Apply `function` to each leaf that can stand for a tensor."""
    if isinstance(structure, Tensor):
        return function(structure)
    fields = iter(nest.settings(structure))

    def visit(leaf: object) -> object:
        is_setting = (field := next(fields)) and re.search(r"\b(int|bool)\b", str(field.type))
        return leaf if leaf is None or is_setting else function(leaf)

    return nest.map_structure(visit, structure)


def tensors_in(structure: object) -> list[Tensor]:
    return [leaf for leaf in nest.flatten(structure) if isinstance(leaf, Tensor)]


def with_tensors(structure: Result, values: Iterable[object]) -> Result:
    """Undo `tensors_in`."""
    remaining = iter(values)
    return nest.map_structure(lambda x: next(remaining) if isinstance(x, Tensor) else x, structure)
