"""TensorFlow's optimizers: ours, with what a program's own subclasses expect of their base."""

from collections.abc import Callable
from contextvars import ContextVar

import minigraph as mg
from minigraph.core.context import Binding
from minigraph.core.errors import with_short_traceback
from minigraph.train.mistakes import Pair
from minigraph.train.optimizer import GradientsAndVariables, Hyperparameter, hook_spellings
from minigraph.variables.calls import Update

_is_in_a_step = ContextVar("in a step of TensorFlow's optimizer", default=False)


class _Setting:
    """An attribute that holds a hyperparameter, until a subclass assigns something else to it."""

    def __init__(self, name: str, as_tensor: bool) -> None:
        self._name, self._as_tensor = name, as_tensor

    def __get__(self, optimizer: "Optimizer | None", owner: type) -> Hyperparameter:
        if optimizer is None or self._name not in vars(optimizer).get("_hyper", ()):
            raise AttributeError(f"{owner.__name__} has no hyperparameter {self._name!r}")
        return optimizer._get_hyper(self._name) if self._as_tensor else optimizer._hyper[self._name]


def _settings(name: str) -> tuple[_Setting, _Setting, _Setting]:
    """Return the attribute for the value as it was given, and two for it as a tensor."""
    return _Setting(name, False), _Setting(name, True), _Setting(name, True)


class Optimizer(mg.train.Optimizer):
    __doc__ = mg.train.Optimizer.__doc__

    _lr, _lr_t, _lr_tensor = _settings("learning_rate")
    _learning_rate, _learning_rate_t, _learning_rate_tensor = _settings("learning_rate")
    _beta1, _beta1_t, _beta1_tensor = _settings("beta1")
    _beta2, _beta2_t, _beta2_tensor = _settings("beta2")
    _epsilon, _epsilon_t, _epsilon_tensor = _settings("epsilon")
    _momentum, _momentum_t, _momentum_tensor = _settings("momentum")
    _decay, _decay_t, _decay_tensor = _settings("decay")

    @with_short_traceback
    def apply_gradients(
        self,
        grads_and_vars: GradientsAndVariables,
        global_step: mg.Variable | None = None,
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

    def _hypers_for(self, var: mg.Variable, *names: str) -> list[mg.Tensor]:
        """A Python number is float32, even for a float64 variable."""
        return list(map(self._get_hyper, names))

    def _refuse_setting(self, name: str) -> None:
        """Any attribute may be assigned."""

    def _update(
        self, grad: mg.Tensor | mg.IndexedSlices, var: mg.Variable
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
