"""TensorFlow's optimizers: ours, with what a program's own subclasses expect of their base."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import minigraph as mg
from minigraph import Variable
from minigraph.core.context import Binding
from minigraph.core.errors import with_short_traceback
from minigraph.core.mode import current_mode
from minigraph.train.mistakes import Pair
from minigraph.train.optimizer import GradientsAndVariables, Hyperparameter, hook_spellings
from minigraph.variables.calls import Update

_is_in_a_step = ContextVar("in a step of TensorFlow's optimizer", default=False)
_SETTING = re.compile(r"_(lr|learning_rate|beta1|beta2|epsilon|momentum|decay)(_t|_tensor)?")


class Optimizer(mg.train.Optimizer):
    __doc__ = mg.train.Optimizer.__doc__

    def __getattr__(self, name: str) -> Hyperparameter:
        """`_beta1` is that setting as it was given, and `_beta1_t` is it as a tensor."""
        found = _SETTING.fullmatch(name)
        setting = found[1].replace("lr", "learning_rate") if found else ""
        if not found or setting not in vars(self).get("_hyper", ()):
            return self.__getattribute__(name)  # It raises the usual error.
        return self._get_hyper(setting) if found[2] else self._hyper[setting]

    @with_short_traceback
    def apply_gradients(
        self,
        grads_and_vars: GradientsAndVariables,
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> mg.Operation | None:
        with Binding(_is_in_a_step, True):
            return super().apply_gradients(grads_and_vars, global_step, name)

    def _pending_updates(self, pairs: list[Pair]) -> list[Update]:
        """A step runs the layers' updates only if the program has made it depend on them."""
        return []

    def _merge_repeats(self, pairs: list[Pair]) -> list[Pair]:
        """A variable takes a step for each of its gradients."""
        return pairs

    def _hypers_for(self, var: Variable, *names: str) -> list[mg.Tensor]:
        """A Python number is float32, even for a float64 variable."""
        return list(map(self._get_hyper, names))

    def _call_if_callable(self, param: Any) -> Any:
        return current_mode().call_setting(param)[0] if callable(param) else param

    def _get_or_make_slot_with_initializer(
        self, var: Variable, initializer: Any, shape: Any, dtype: Any, slot_name: str, op_name: str
    ) -> Variable:
        """Return a slot, made by `initializer(shape, dtype)` if it is new."""
        return self._get_or_make_slot(var, lambda: initializer(shape, dtype), slot_name, op_name)

    def _refuse_setting(self, name: str) -> None:
        """Any attribute may be assigned."""

    def _update(
        self, grad: mg.Tensor | mg.IndexedSlices, var: Variable
    ) -> mg.Operation | mg.Tensor | None:
        """Of two spellings of a hook, TensorFlow calls the old one in a graph.

        In research code that is often the only one that works, since nothing ever ran the other.
        """
        has_old, has_new = hook_spellings(type(self).__mro__, isinstance(grad, mg.IndexedSlices))
        if not (has_old and has_new):
            return super()._update(grad, var)
        old = var.graph is not None
        try:
            return self._update_by(old, grad, var)
        except NotImplementedError:
            return self._update_by(not old, grad, var)


def op_of_an_eager_tensor(tensor: mg.Tensor) -> None:
    """Hooks that were written for graphs end in `assign(...).op`. Eagerly an op is None."""
    if not _is_in_a_step.get():
        problem = "only a graph's tensors have that, and this one is eager"
        raise AttributeError(f"{type(tensor).__name__!r} object has no attribute 'op'; {problem}")


# Each of minigraph's optimizers has a namesake here, which is also an `Optimizer` of TensorFlow's.
NAMESAKES: dict[Callable[..., object], type] = {mg.train.Optimizer: Optimizer}
for _name in mg.train.__all__:
    if _name.endswith("Optimizer") and (_ours := getattr(mg.train, _name)) not in NAMESAKES:
        _members = {"__doc__": _ours.__doc__, "__module__": __name__}
        NAMESAKES[_ours] = globals()[_name] = type(_name, (_ours, Optimizer), _members)
