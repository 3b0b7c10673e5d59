"""A function's parameters as text, in the same form under TensorFlow and under minigraph."""

import enum
import inspect

_MARKS = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": ":"}


def _default(value):
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, (list, tuple)):
        return "({})".format(",".join(map(_default, value)))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, (bool, int, float, str)):
        return repr(value).replace(" ", "_")
    if type(value).__name__ == "DType":
        return value.name
    return "..."  # An object, such as an initializer, which the two libraries cannot share.


def describe(function, owner):
    """Return such as `["x", "axis=0", "*more", ":keyword=None"]`, or None if Python cannot tell.

    `owner` is the module or class that holds the function. A method's `self` is left out.
    """
    has_self = inspect.isclass(owner) and inspect.isfunction(function)
    if has_self:
        has_self = not isinstance(
            inspect.getattr_static(owner, function.__name__, None), staticmethod
        )
    elif inspect.isclass(function):
        makers = [
            each for each in (function.__init__, function.__new__) if inspect.isfunction(each)
        ]
        if not makers:
            return None
        function, has_self = makers[0], True
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None
    if has_self and parameters and parameters[0].kind.name != "VAR_POSITIONAL":
        del parameters[0]
    return [
        _MARKS.get(each.kind.name, "")
        + each.name
        + ("" if each.default is each.empty else "=" + _default(each.default))
        for each in parameters
    ]
