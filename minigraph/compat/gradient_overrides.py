"""Giving the ops of a block another gradient, as guided backpropagation and quantization do:

    @tf.RegisterGradient("Reversed")
    def _(op, grad):
        return -grad

    with graph.gradient_override_map({"Identity": "Reversed"}):
        y = tf.identity(x)

A transform swaps each such op for a copy of its record that differs only in the gradient.
"""

import copy
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import minigraph as mg
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode
from minigraph.core.op import Attributes, Call, Op
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, transforming
from minigraph.graph.all_ops import ALL_OPS

Function = Callable[..., Any]  # A program's own.

# The types of op that TensorFlow spells otherwise.
_OUR_TYPES = {
    "AddV2": "Add", "Sub": "Subtract", "Mul": "Multiply", "Div": "Divide", "RealDiv": "Divide",
    "Neg": "Negative", "Sum": "ReduceSum", "Mean": "ReduceMean", "Max": "ReduceMax",
    "Min": "ReduceMin", "Prod": "ReduceProd", "ConcatV2": "Concat", "Pack": "Stack",
    "GatherV2": "Gather", "PyFuncStateless": "PyFunc", "SelfAdjointEigV2": "SelfAdjointEig",
    "MaxPoolGrad": "MaxPoolGradient", "AvgPoolGrad": "AvgPoolGradient", "ReluGrad": "ReluGradient",
}  # fmt: skip

_registered: dict[str, Function] = {}


def _op_of_type(op_type: str) -> Op | None:
    """`CustomGradient` is the name of an op here, but in TensorFlow it is free for programs."""
    return None if op_type == "CustomGradient" else ALL_OPS.get(_OUR_TYPES.get(op_type, op_type))


def RegisterGradient(op_type: str) -> Callable[[Function], Function]:
    """Name a function `(op, *output_gradients)` that returns a gradient for each of `op.inputs`."""
    if not isinstance(op_type, str):
        raise blame("RegisterGradient", TypeError(f"needs a name, but got {op_type!r}"))

    def register(function: Function) -> Function:
        if op_type in _registered or _op_of_type(op_type):
            problem = f"{op_type!r} has a gradient already; choose another name"
            raise blame("RegisterGradient", KeyError(problem))
        _registered[op_type] = function
        return function

    return register


def gradient_override_map(
    self: mg.Graph, op_type_map: Mapping[str, str]
) -> AbstractContextManager[Any]:
    """Within a `with` block, give each type of op the gradient of another, or a registered one."""
    if not isinstance(op_type_map, Mapping) or not all(
        isinstance(name, str) for pair in op_type_map.items() for name in pair
    ):
        problem = f"needs a dictionary from types of op to names of gradients, not {op_type_map!r}"
        raise blame("gradient_override_map", TypeError(problem))
    overrides = {}
    for op_type, gradient in op_type_map.items():
        op = _op_of_type(op_type)
        if op is None or op.is_control_flow:
            problem = f"has no op {op_type!r} whose gradient it can replace; use custom_gradient"
            raise blame("gradient_override_map", NotImplementedError(f"minigraph {problem}"))
        overrides[op.name] = gradient
    return transforming(_Overriding(self, overrides))


class _Overriding(Transform):
    def __init__(self, graph: mg.Graph, overrides: dict[str, str]) -> None:
        self._graph, self._overrides = graph, overrides

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        # An inner block sees the op first, and its copy is left alone.
        is_original = op.name in self._overrides and op is ALL_OPS[op.name]
        if is_original and current_mode().responsible_for(inputs).root is self._graph:
            op = _with_gradient(op, self._overrides[op.name])
        return op(*inputs, name=name, **attributes)


@functools.cache
def _with_gradient(op: Op, name: str) -> Op:
    twin = copy.copy(op)
    twin.differentiable, twin.all_inputs_carry_gradients, twin.backward = True, True, None
    twin.gradient_function = functools.partial(_call_gradient, name)
    return twin


def _call_gradient(name: str, call: Call, *grads: Tensor | None) -> Any:
    """The name is looked up only now, so a program may register it after it has built the op."""
    if name not in _registered:
        if (other := _op_of_type(name)) is None:
            problem = f"no gradient is registered as {name!r}; use @tf.RegisterGradient({name!r})"
            raise blame(call.op.name, LookupError(problem))
        gradient = other.gradient_function
        return gradient(call, *grads) if gradient else [None] * len(call.inputs)
    # What a gradient function may ask of an op, for one that a tape has recorded.
    taped = SimpleNamespace(name=call.op.name, type=call.op.name, inputs=call.inputs)
    taped.outputs, taped.get_attr = call.outputs, call.attributes.__getitem__
    pairs = zip(call.outputs, grads, strict=True)
    filled = [mg.zeros_like(y) if grad is None else grad for y, grad in pairs]
    results = _registered[name](call if isinstance(call, mg.Operation) else taped, *filled)
    results = results if isinstance(results, (list, tuple)) else [results]
    if len(results) < len(call.inputs):
        problem = f"gave {len(results)} gradients for {len(call.inputs)} inputs"
        raise blame(f"The gradient {name!r} of {call.op.name}", ValueError(problem))
    return results


def Defun(
    *input_types: mg.DTypeLike,
    python_grad_func: Function | None = None,
    grad_func: Any = None,
    **hints: object,
) -> Callable[[Function], Function]:
    """Decorate a function that TensorFlow would make into one op. Here its ops stay apart.

    Its gradient is `python_grad_func(op, *output_gradients)`, or else
    `grad_func(*inputs, *output_gradients)`, or else the usual one.
    """

    def decorate(function: Function) -> Function:
        def with_gradient(*inputs: Tensor) -> Any:
            results = function(*inputs)
            op = SimpleNamespace(inputs=inputs, outputs=mg.nest.flatten(results))
            if python_grad_func:
                return results, lambda *grads: python_grad_func(op, *grads)
            return results, lambda *grads: grad_func(*inputs, *grads)

        @functools.wraps(function)
        def call(*arguments: mg.TensorLike, name: str | None = None) -> Any:
            typed = itertools.zip_longest(arguments, input_types)
            run = mg.custom_gradient(with_gradient) if python_grad_func or grad_func else function
            with mg.name_scope(name, function.__name__.strip("<>")):
                return run(*itertools.starmap(mg.convert_to_tensor, typed))

        return call

    return decorate
