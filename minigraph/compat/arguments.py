"""TensorFlow's signatures for functions that are written with others.

Its programs give any argument by position or by name. Each wrapper here therefore first finds the
name of every argument, and its `__signature__` tells `help` and `inspect` what it takes.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any, TypeVar, cast

from minigraph.core.errors import blaming

Arguments = dict[str, Any]  # Those of one call, by name.
Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


def adapted(
    function: Callable[..., Result],
    adapt: Callable[[Arguments], Arguments],
    parameters: Sequence[Parameter] | None = None,
) -> Callable[..., Result]:
    """Return a function that takes `parameters`, and passes `function` what `adapt` makes of them.

    By default they are those of `function`.
    """
    signature = inspect.Signature(parameters) if parameters else inspect.signature(function)
    taken = signature.parameters
    places = [name for name in taken if taken[name].kind is not Parameter.KEYWORD_ONLY]
    known, required = {*taken}, {name for name in taken if taken[name].default is Parameter.empty}

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        given = dict(zip(places, args, strict=False), **kwargs)  # Far quicker than `bind`.
        if len(given) == len(args) + len(kwargs) and required <= given.keys() <= known:
            return function(**adapt(given))
        if parameters:  # The call is wrong, and this or else the function itself will say how.
            with blaming(call.__name__):
                signature.bind(*args, **kwargs)
        return function(*args, **kwargs)

    vars(call)["__signature__"] = signature
    return call


def respelled(function: Callable[..., Result], names: str, required: int) -> Callable[..., Result]:
    """Give `function` only these of its parameters, in this order. `new=old` renames one.

    So many of the first ones are `required`, and lose their defaults.
    """
    old = {pair[0]: pair[-1] for pair in (name.split("=") for name in names.split())}
    own = inspect.signature(function).parameters
    parameters = [own[old[new]].replace(name=new) for new in old]
    parameters[:required] = [each.replace(default=each.empty) for each in parameters[:required]]
    return adapted(function, lambda given: {old[new]: x for new, x in given.items()}, parameters)


def also_named(function: Callable[..., Result], /, **others: str) -> Callable[..., Result]:
    """Let `function` take some of its arguments by other names too, given as `other="own"`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        renamed = {own: kwargs.pop(other) for other, own in others.items() if other in kwargs}
        return function(*args, **kwargs, **renamed)

    own = inspect.signature(function).parameters.values()
    added = [Parameter(other, Parameter.KEYWORD_ONLY, default=None) for other in others]
    vars(call)["__signature__"] = inspect.Signature([*own, *added])
    return call


def spelled_out(**after: str) -> Callable[[Function], Function]:
    """Turn a function's `**options: Unpack[Options]` into a parameter for each key of `Options`.

    So several functions can share a long list of them. The function gets them all: the default is
    None, or is written `Annotated[type, default]`. `own="key"` puts one of the function's own
    parameters among them, after that key.
    """

    def decorate(function: Function) -> Function:
        *own, options = inspect.signature(function).parameters.values()
        hints = typing.get_args(options.annotation)[0].__annotations__
        defaults = {key: getattr(hint, "__metadata__", [None])[0] for key, hint in hints.items()}
        names, kind = list(defaults), Parameter.POSITIONAL_OR_KEYWORD
        for name, key in after.items():
            names.insert(names.index(key) + 1, name)
        parameters = [each for each in own if each.name not in after]
        parameters += [Parameter(name, kind, default=defaults.get(name)) for name in names]
        return cast(Function, adapted(function, defaults.__or__, parameters))

    return decorate
