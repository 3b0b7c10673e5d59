"""Templates: functions that make their variables in the first call, and share them afterwards."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from minigraph.context import Binding
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode
from minigraph.core.store import GraphKeys, Store
from minigraph.variables.collections import unfrozen
from minigraph.variables.copying import Stateful
from minigraph.variables.table import layer_call
from minigraph.variables.variable_scopes import VariableScope, template_call, variable_scope


class Template(Stateful):
    """What `make_template` returns. It has one set of variables in each graph, and one eagerly."""

    def __init__(
        self,
        name: str,
        func: Callable[..., Any],
        unique_name: str | None,
        custom_getter: Callable[..., Any] | None,
    ) -> None:
        self.name, self.func = name, func
        self._unique_name, self._custom_getter = unique_name, custom_getter
        self._scopes: weakref.WeakKeyDictionary[Store, VariableScope] = weakref.WeakKeyDictionary()
        self._called: weakref.WeakSet[Store] = weakref.WeakSet()

    def open_scope(self) -> VariableScope:
        """Return the template's scope, which lies in the one that is current the first time."""
        store = current_mode().store
        if store not in self._scopes:
            with variable_scope(
                self._unique_name,
                self.name,
                custom_getter=self._custom_getter,
                auxiliary_name_scope=False,
            ) as self._scopes[store]:
                if not (self._unique_name or layer_call.get()):
                    self._scopes[store].note_chosen_name(self.name)
        return self._scopes[store]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        store = current_mode().store
        repeated = store in self._called
        with (
            variable_scope(self.open_scope(), reuse=repeated),
            Binding(template_call, (self.name, repeated)),
        ):
            result = self.func(*args, **kwargs)
        self._called.add(store)
        return result

    @property
    def variable_scope(self) -> VariableScope | None:
        return self._scopes.get(current_mode().store)

    def _collected(self, key: str) -> list[Any]:
        scope = self.variable_scope
        variables = current_mode().store.get(key) if scope else []
        return [v for v in variables if scope and v.checkpoint_key.startswith(scope.qualify(""))]

    @property
    def global_variables(self) -> list[Any]:
        return self._collected(GraphKeys.GLOBAL_VARIABLES)

    @property
    def variables(self) -> list[Any]:
        return self.global_variables + self._collected(GraphKeys.LOCAL_VARIABLES)

    @property
    def trainable_variables(self) -> list[Any]:
        return unfrozen(self._collected(GraphKeys.TRAINABLE_VARIABLES))

    @property
    def non_trainable_variables(self) -> list[Any]:
        trainable = set(self.trainable_variables)
        return [variable for variable in self.variables if variable not in trainable]

    def __getstate__(self) -> dict[str, Any]:
        if self._scopes:
            problem = (
                "it cannot be copied or pickled once it has a scope, where a copy would find the "
                "same variables. Call make_template again, and assign the values to the new ones"
            )
            raise blame(f"Template {self.name!r}", TypeError(problem))
        return vars(self) | {"_scopes": None, "_called": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _scopes=weakref.WeakKeyDictionary(), _called=weakref.WeakSet())


def make_template(
    name_: str,
    func_: Callable[..., Any],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Callable[..., Any] | None = None,
    **kwargs: Any,
) -> Template:
    """Wrap `func_` so that all its calls share the variables that it gets by `get_variable`.

    That is what functional and slim layers need in eager mode, which calls them in every step.
    """
    template = Template(
        name_, functools.partial(func_, **kwargs) if kwargs else func_, unique_name_, custom_getter_
    )
    if create_scope_now_:
        template.open_scope()
    return template
