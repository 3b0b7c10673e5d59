"""`contrib.training`, of which minigraph has `HParams`: a model's settings, by name."""

import json
import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from minigraph.core.errors import blame, refuse_unsupported

# `name=value` or `name=[value, ...]`, and the comma after it.
_ASSIGNMENT = re.compile(r"([a-zA-Z][\w.]*)\s*=\s*(?:\[([^\]]*)\]|([^,\[]*))(?:$|,\s*)")
_TRUTH = {"true": True, "True": True, "false": False, "False": False}


class _Kind(NamedTuple):
    """What a setting's first value was, and so what later ones must be."""

    type: type
    is_list: bool

    def accepts(self, item: Any) -> bool:
        """An int will do for a float, but no number for a bool or a string, nor the reverse."""
        if issubclass(self.type, bool) or isinstance(item, bool):
            return self.type is type(item)
        for family in ((str, bytes), numbers.Integral, numbers.Number):
            if issubclass(self.type, family):
                return isinstance(item, family)
        return True

    def convert(self, name: str, value: Any) -> Any:
        if isinstance(value, list) != self.is_list:
            wanted = "a list" if self.is_list else "one value"
            raise _refusal(f"{name} takes {wanted}, not {value!r}")
        items = value if self.is_list else [value]
        if self.type is not type(None):  # A setting that began as None takes anything.
            if not all(map(self.accepts, items)):
                raise _refusal(f"{name} has the type {self.type.__name__}, unlike {value!r}")
            items = [item if type(item) is self.type else self.type(item) for item in items]
        return items if self.is_list else items[0]

    def read(self, name: str, text: str) -> Any:
        try:
            if self.type is bool:
                return _TRUTH[text] if text in _TRUTH else bool(int(text))
            return self.type(text)
        except (TypeError, ValueError):
            raise _refusal(f"{name} has the type {self.type.__name__}, unlike {text!r}") from None


class HParams:
    """Hyperparameters as attributes. Text or JSON can override them, but not change their types.

    >>> settings = mg.contrib.training.HParams(rate=0.1, sizes=[64, 64])
    >>> settings.parse("rate=1,sizes=[8,4]").values()
    {'rate': 1.0, 'sizes': [8, 4]}
    """

    def __init__(self, hparam_def: None = None, model_structure: Any = None, **kwargs: Any) -> None:
        refuse_unsupported("HParams", hparam_def=hparam_def)
        self._kinds: dict[str, _Kind] = {}
        self._model_structure = model_structure
        for name, value in kwargs.items():
            self.add_hparam(name, value)

    def add_hparam(self, name: str, value: Any) -> None:
        """Add a setting. Its type is that of `value`, or of the first item of a list or tuple."""
        if getattr(self, name, None) is not None:
            raise _refusal(f"the name {name!r} is taken; set_hparam changes a setting")
        is_list = isinstance(value, (list, tuple))
        if is_list and not value:
            raise _refusal(f"{name} is an empty list, so the type of its items is unknown")
        self._kinds[name] = _Kind(type(value[0] if is_list else value), is_list)
        setattr(self, name, value)

    def set_hparam(self, name: str, value: Any) -> None:
        """Change a setting that exists."""
        if name not in self:
            raise blame("HParams", KeyError(self._unknown(name)))
        setattr(self, name, self._kinds[name].convert(name, value))

    def del_hparam(self, name: str) -> None:
        """Remove a setting, if it exists."""
        if self._kinds.pop(name, None):
            delattr(self, name)

    def get(self, key: str, default: Any = None) -> Any:
        """Return a setting, or `default`, which must be of the setting's type."""
        if key not in self:
            return default
        if default is not None:
            self._kinds[key].convert(key, default)
        return getattr(self, key)

    def values(self) -> dict[str, Any]:
        """Return the settings by name."""
        return {name: getattr(self, name) for name in self._kinds}

    def override_from_dict(self, values_dict: Mapping[str, Any]) -> "HParams":
        """Change several settings, and return this object."""
        for name, value in values_dict.items():
            self.set_hparam(name, value)
        return self

    set_from_map = override_from_dict  # Its older name.

    def parse(self, values: str) -> "HParams":
        """Override settings from text, such as `"rate=0.1,cell=gru,sizes=[8,4]"`."""
        found: dict[str, Any] = {}
        for name, items, single in _assignments(values):
            if name not in self or name in found:
                raise _refusal(f"{name} is set twice" if name in found else self._unknown(name))
            kind = self._kinds[name]
            if items is None:
                found[name] = kind.read(name, single)
            else:
                found[name] = [kind.read(name, item) for item in re.findall("[^ ,]+", items)]
        return self.override_from_dict(found)

    def parse_json(self, values_json: str) -> "HParams":
        """Override settings from a JSON object."""
        return self.override_from_dict(json.loads(values_json))

    def to_json(
        self,
        indent: int | None = None,
        separators: tuple[str, str] | None = None,
        sort_keys: bool = False,
    ) -> str:
        """Return the settings as a JSON object."""
        return json.dumps(self.values(), indent=indent, separators=separators, sort_keys=sort_keys)

    def get_model_structure(self) -> Any:
        return self._model_structure

    def set_model_structure(self, model_structure: Any) -> None:
        self._model_structure = model_structure

    def _unknown(self, name: str) -> str:
        return f"there is no setting {name!r}, only {sorted(self._kinds)}"

    def __contains__(self, key: str) -> bool:
        return key in self._kinds

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.values().items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({sorted(self.values().items())})"


def _assignments(text: str) -> Iterator[tuple[str, ...]]:
    while text:
        if not (match := _ASSIGNMENT.match(text)):
            raise _refusal(f"expected name=value or name=[value,...], but found {text!r}")
        yield match.groups()
        text = text[match.end() :]


def _refusal(problem: str) -> Exception:
    return blame("HParams", ValueError(problem))
