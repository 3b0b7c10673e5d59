"""Giving a whole Python function a gradient of one's own."""

import functools
from collections.abc import Callable
from typing import Any

from minigraph import nest
from minigraph.core.callbacks import takes_keyword
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import use_mode_of
from minigraph.core.op import Call, define_op
from minigraph.core.spec import ANY, UNCHECKED, Array, Spec
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.transform import Transform, transforming
from minigraph.ops.constants import zeros_like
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
    upstream = [zeros_like(y) if g is None else g for y, g in zip(call.outputs, grads, strict=True)]
    return [None] * len(grads) + call.attributes["backward"](*upstream)


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate `f(*inputs)`, which returns its results and a function for their gradient.

    That function takes one gradient for each result and returns one for each input. If `f` uses
    trainable variables, it also takes `variables=`, and returns `(input_grads, variable_grads)`.
    """

    @functools.wraps(f)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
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
