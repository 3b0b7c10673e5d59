"""Naming a model's variables by the attributes that lead to them, as in `blocks.0.kernel`.

Such a path belongs to the model. A variable's own name depends on what else the program has made.
"""

from collections.abc import Iterable
from typing import Any

from minigraph.core.errors import blame
from minigraph.layers.contents import SEQUENCES, Container, searched_attributes
from minigraph.variables.partitioned import parts_of
from minigraph.variables.table import Owner
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import VariableScope


class Paths:
    """The paths of what `model` holds now. What it holds twice has the first of its paths.

    A variable that is in no attribute has its layer's path, and its name within that layer.
    `running` has those of a layer that a call has made, and the model has yet to take over.
    """

    def __init__(self, model: Container, running: Owner | None = None) -> None:
        self.layers: dict[Any, str] = {}  # With the start that their variables' paths share.
        self._paths: dict[Variable, str] = {}
        self._search(model, "")
        owners = [layer._own for layer in self.layers] + ([running] if running else [])
        names = {id(v): name for owner in owners for name, v in owner.named.items()}
        for variable in (
            *model._weights(),
            *parts_of([*running.named.values()] if running else []),
        ):
            if variable not in self._paths:
                name = names.get(id(variable), variable.checkpoint_key)
                self._paths[variable] = self._by_scope(name).replace("/", ".")
        self.variables: dict[str, Variable] = {}
        for variable, path in self._paths.items():
            if self.variables.setdefault(path, variable) is not variable:
                problem = f"two variables have the path {path!r}; rename an attribute or a key"
                raise blame(f"Layer {model.name!r}", ValueError(problem))

    def _search(self, item: Any, prefix: str) -> None:
        parts: Iterable[tuple[Any, Any]] = ()
        if isinstance(item, Variable):
            self._paths.setdefault(item, prefix.removesuffix("."))
        elif isinstance(item, Container) and item not in self.layers:
            self.layers[item] = prefix
            for name, value in searched_attributes(item).items():
                self._search(value, prefix if name == item._list_name else f"{prefix}{name}.")
        elif isinstance(item, dict):
            parts = item.items()
        elif isinstance(item, SEQUENCES):
            parts = enumerate(item)
        for key, part in parts:
            self._search(part, f"{prefix}{key}.")

    def _by_scope(self, name: str) -> str:
        """Put the path of the innermost layer whose scope has `name` in the place of that scope."""
        scopes = {
            f"{layer._scope.name}/": prefix
            for layer, prefix in reversed(self.layers.items())
            if isinstance(layer._scope, VariableScope)
        }
        scope = max(filter(name.startswith, scopes), key=len, default="")
        return scopes.get(scope, "") + name.removeprefix(scope)

    def layer_at(self, path: str) -> Any:
        """Return the innermost layer that would hold a variable with this path."""
        around = [layer for layer, prefix in self.layers.items() if path.startswith(prefix)]
        return max(around, key=lambda layer: len(self.layers[layer]))
