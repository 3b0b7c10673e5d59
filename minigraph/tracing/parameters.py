"""Matching a call's arguments with the function's parameters, and with `input_signature`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minigraph.tracing.signature import conform


class Parameters:
    """Gives one value for each parameter, so `f(x, 2)`, `f(x, n=2)` and a default look alike."""

    def __init__(self, body: Callable[..., Any], input_signature: Sequence[Any] | None) -> None:
        self._signature = inspect.signature(body)
        self._all = list(self._signature.parameters.values())
        self.names = [parameter.name for parameter in self._all]
        self._input_signature = list(input_signature or ())
        self._is_variadic = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in self._all)
        self._valid_forms: set[tuple[Any, ...]] = set()  # Each is (len(args), *kwargs).

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Return the parameters' values. Those that `input_signature` covers become `Declared`."""
        form = (len(args), *kwargs)
        if form in self._valid_forms:  # `inspect` takes longer than a small plan, so ask it once.
            values = list(args)
            for parameter in self._all[len(args) :]:
                values.append(kwargs.get(parameter.name, parameter.default))
        else:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            values = list(bound.arguments.values())
            if not self._is_variadic:
                self._valid_forms.add(form)
        if self._input_signature:
            self._declare(values)
        return values

    def _declare(self, values: list[Any]) -> None:
        for number, expected in enumerate(self._input_signature):
            if number == len(values):
                raise TypeError("input_signature has more entries than the function has parameters")
            name = self.names[number]
            if self._is_variadic and self._all[number].kind is inspect.Parameter.VAR_POSITIONAL:
                values[number] = conform(name, self._input_signature[number:], values[number])
                return
            values[number] = conform(name, expected, values[number])

    def call(self, body: Callable[..., Any], values: Sequence[Any]) -> Any:
        """Call `body` with one value for each parameter."""
        by_name: Any = dict(zip(self.names, values, strict=True))
        bound = inspect.BoundArguments(self._signature, by_name)
        return body(*bound.args, **bound.kwargs)
