"""The decorator: it finds or makes the trace for a call's signature, and runs it."""

import functools
import inspect
import threading
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigraph.core import nest
from minigraph.core.arrays import to_array
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, user_location
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.slices import flatten_parts, map_parts
from minigraph.core.tensor import Tensor
from minigraph.eager.mode import EagerMode
from minigraph.tracing.inlining import inline
from minigraph.tracing.signature import TENSOR_TYPES, TensorSpec, conform, describe, signature_of
from minigraph.tracing.trace import Trace

_TRACES_BEFORE_WARNING = 5
Arguments = dict[str, Any]  # By parameter name.


class Function:
    """What `function` returns. `trace_count` tells for how many signatures it has been traced."""

    def __init__(self, body: Callable[..., Any], input_signature: Sequence[Any] | None) -> None:
        functools.update_wrapper(self, body, updated=())
        self.python_function, self.input_signature = body, input_signature
        self._name = getattr(body, "__name__", type(body).__name__)
        self._parameters = inspect.signature(body)
        self._traces: dict[Any, Trace] = {}
        self._shortcuts: dict[Any, Trace] = {}  # For calls with nothing but tensors and arrays.
        self._lock = threading.RLock()
        self._warned = False

    @property
    def trace_count(self) -> int:
        return len(self._traces)

    def __get__(self, instance: Any, owner: Any = None) -> "Function":
        """As a method, it has its own traces for each object."""
        if instance is None:
            return self
        bound = vars(instance).setdefault("_traced_methods", {})
        if self not in bound or bound[self].python_function.__self__ is not instance:
            method = Function(
                types.MethodType(self.python_function, instance), self.input_signature
            )
            bound = vars(instance)["_traced_methods"] = bound | {self: method}
        return bound[self]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = current_mode()
        if not isinstance(mode, EagerMode):
            return self._inline(mode.responsible_for(nest.flatten([args, kwargs])), args, kwargs)
        shortcut = None
        if (
            not kwargs
            and not self.input_signature
            and all(isinstance(x, TENSOR_TYPES) for x in args)
        ):
            tensors = [self._as_eager(mode, x) for x in args]
            shortcut = (mode.store, *[x.spec for x in tensors])
            if trace := self._shortcuts.get(shortcut):
                return trace.run(tensors)
        trace, tensors, kept = self.trace_for(mode, args, kwargs)
        if shortcut and len(tensors) == len(args):
            self._shortcuts[shortcut] = kept
        return trace.run(tensors)

    def _as_eager(self, mode: EagerMode, value: Any) -> Tensor:
        try:
            return (
                mode.adopt(value) if isinstance(value, Tensor) else mode.constant(to_array(value))
            )
        except (TypeError, ValueError) as error:
            raise blame(self._name, error) from None

    def _bind(self, args: Sequence[Any], kwargs: Arguments) -> tuple[Arguments, Arguments]:
        """Return every argument by name, and the `TensorSpec`s of those that have some."""
        try:
            bound = self._parameters.bind(*args, **kwargs)
            bound.apply_defaults()
            arguments, expected, specs = dict(bound.arguments), {}, list(self.input_signature or ())
            for name, parameter in self._parameters.parameters.items():
                if specs:
                    rest = parameter.kind is parameter.VAR_POSITIONAL
                    expected[name], specs = (tuple(specs), []) if rest else (specs[0], specs[1:])
                    arguments[name] = conform(name, expected[name], arguments[name])
            if specs:
                raise TypeError("input_signature has more entries than the function has parameters")
        except (TypeError, ValueError) as error:
            raise blame(self._name, error) from None
        return arguments, expected

    def _call_body(self, arguments: Arguments) -> Any:
        bound = inspect.BoundArguments(self._parameters, arguments)
        return self.python_function(*bound.args, **bound.kwargs)

    def _inline(self, graph: Any, args: Sequence[Any], kwargs: Arguments) -> Any:
        with use_mode(graph):
            arguments = self._bind(args, kwargs)[0]
            if any(isinstance(x, (np.ndarray, np.generic)) for x in flatten_parts(arguments)):
                arguments = map_parts(
                    lambda x: convert_to_tensor(x) if isinstance(x, TENSOR_TYPES) else x, arguments
                )
        return inline(graph, lambda: self._call_body(arguments))

    def trace_for(
        self, mode: EagerMode, args: Sequence[Any], kwargs: Arguments
    ) -> tuple[Trace, list[Tensor], Trace]:
        """Return the trace for this call, its eager arguments, and the trace for later calls."""
        arguments, expected = self._bind(args, kwargs)
        leaves = [
            (name, leaf) for name, value in arguments.items() for leaf in flatten_parts(value)
        ]
        tensors = [
            self._as_eager(mode, leaf) for _, leaf in leaves if isinstance(leaf, TENSOR_TYPES)
        ]
        key = (
            mode.store,
            tuple(
                (name, signature_of(expected.get(name, value))) for name, value in arguments.items()
            ),
        )
        with self._lock:
            if trace := self._traces.get(key):
                return trace, tensors, trace
            declared = iter(nest.flatten(list(expected.values())))
            names = [name for name, leaf in leaves if isinstance(leaf, TENSOR_TYPES)]
            specs = [
                (name, (next(declared) if name in expected else x).spec)
                for name, x in zip(names, tensors, strict=True)
            ]

            def body(parameters: list[Tensor]) -> Any:
                remaining = iter(parameters)
                swap = lambda x: next(remaining) if isinstance(x, TENSOR_TYPES) else x  # noqa: E731
                return self._call_body(
                    {name: map_parts(swap, value) for name, value in arguments.items()}
                )

            made: list[Any] = []
            with _on_new_variable(mode, made.append):
                first = later = Trace(mode, self._name, specs, body)
            if made:  # What a call does when it makes variables, it must not do again.
                with _on_new_variable(mode, self._refuse_variable):
                    later = Trace(mode, self._name, specs, body)
            self._warn_of_retracing(key)
            self._traces[key] = later
            return first, tensors, later

    def _refuse_variable(self, variable: Any) -> None:
        problem = (
            f"makes a new variable ({variable.name}) in every call. Move `v = Variable(...)`, "
            "layers and optimizers out of the function, or make them once, as in "
            "`if self.v is None: self.v = Variable(...)`; wrap functional layers in make_template"
        )
        raise blame(self._name, ValueError(problem))

    def _warn_of_retracing(self, key: Any) -> None:
        earlier = [signature for store, signature in self._traces if store is key[0]]
        if self._warned or len(earlier) + 1 < _TRACES_BEFORE_WARNING:
            return
        self._warned = True
        changes = [
            f"`{name}` was {describe(old)} and is now {describe(new)}"
            for (name, old), (_, new) in zip(earlier[-1], key[1], strict=True)
            if old != new
        ]
        message = (
            f"{self._name} has been traced {len(earlier) + 1} times, which is slow: "
            f"{'; '.join(changes)}. Pass numbers that change as arrays or tensors, and give "
            "sizes that change as None in input_signature"
        )
        warnings.warn_explicit(message, UserWarning, *user_location())

    def __repr__(self) -> str:
        return f"<Function {self._name}, traced {self.trace_count} times>"


@contextmanager
def _on_new_variable(mode: EagerMode, action: Callable[[Any], None]) -> Iterator[None]:
    """Within a block, call `action` for each variable that this thread makes."""
    thread = threading.get_ident()

    def listener(variable: Any) -> None:
        if threading.get_ident() == thread:
            action(variable)

    mode.store.variable_listeners.append(listener)
    try:
        yield
    finally:
        mode.store.variable_listeners.remove(listener)


def function(
    func: Callable[..., Any] | None = None, input_signature: Sequence[Any] | None = None
) -> Any:
    """Turn an eager function into a graph, which gives the same bits, faster.

    The body's Python runs only when it is traced: once for each signature, which is the dtypes and
    shapes of tensors and arrays and the values of other arguments. Every stateful op that it
    makes runs in each call, in order. Inside a graph, or another function, the body is inlined.
    """
    if input_signature is not None and not (
        isinstance(input_signature, (list, tuple))
        and all(isinstance(x, TensorSpec) for x in nest.flatten(input_signature))
    ):
        raise blame("function", TypeError("input_signature must be a list of TensorSpecs"))
    if func is None:
        return functools.partial(function, input_signature=input_signature)
    if not callable(func):
        raise blame("function", TypeError(f"needs a function, not {func!r}"))
    return Function(func, input_signature)
