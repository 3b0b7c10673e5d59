"""A name from another framework gets an `AttributeError` that says what to write here."""

import difflib
import inspect
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from minigraph import layers, nn, train
from minigraph.core.errors import blame
from minigraph.core.tensor import Operand, Tensor
from minigraph.eager.tensor import EagerTensor
from minigraph.layers.linear import KernelLayer

_TAPE = "compute the loss inside `with GradientTape() as tape:`, then call tape.gradient(loss, x)"
_STEP = "optimizer.minimize(lambda: loss(x)) computes fresh gradients and applies them"

# For each class or module: names, and what to do instead.
_MEMBERS: dict[type, dict[str, str]] = {
    Operand: {
        "backward grad": f"{_TAPE}. Or else {_STEP}",
        "requires_grad requires_grad_": "make it a Variable, or call tape.watch(x)",
        "detach": "write stop_gradient(x)",
        "view": "write x.reshape(...)",
        "permute": "write x.transpose(...)",
        "unsqueeze": "write expand_dims(x, axis)",
        "size numel": "write x.shape for the sizes, or size(x) for the number of elements",
        "float double long to": 'write cast(x, "float32"), or another dtype',
        "cpu cuda": "leave it out: everything is on the CPU",
        "dot mm": "write x @ y",
        "copy clone": "leave it out: a tensor never changes, so it needs no copy",
        "data": "write x.numpy() for the value, or variable.assign(value) to change it",
    },
    Tensor: {
        "assign assign_add assign_sub": "only a Variable can change. Note that `v -= step` turns "
        "the name `v` into a tensor; write v.assign_sub(step)",
    },
    EagerTensor: {"name op": "only a graph's tensors have that, and this one is eager"},
    layers.Layer: {
        "_own": "call super().__init__() at the start of its __init__",
        "compile fit evaluate": f"write the training loop yourself: {_STEP}",
        "predict forward": "call the model itself, as in model(x); a subclass defines `call`",
        "parameters": "write model.trainable_variables",
        "named_parameters": "write model.named_variables()",
        "train eval": "pass training=True or training=False in each call",
        "summary": "print(model), or debug.summary(model)",
        "save": "write model.save_weights(path), or use train.Saver",
        "to cpu cuda": "leave it out: everything is on the CPU",
        "zero_grad": "leave it out: gradients never add up between steps",
    },
    KernelLayer: {
        "kernel bias": "a layer makes its variables when it is first called, as in layer(x)",
        "weight": "it is called `kernel`, and has the inputs first: (inputs, outputs)",
    },
    train.Optimizer: {
        "step": _STEP,
        "zero_grad": "leave it out: gradients never add up between steps",
        "_hyper _slots": "call super().__init__(use_locking, name) at the start of its __init__",
    },
}
_ANYWHERE = {
    "tensor array asarray from_numpy": "write constant(value)",
    "sum mean max min prod all any": "write reduce_{name}(x), or x.{name}()",
    "dot mm bmm": "write matmul(a, b), or a @ b",
    "cat concatenate": "write concat(tensors, axis)",
    "arange": "write range(...)",
    "randn rand": "write random_normal(shape), or random_uniform(shape)",
    "manual_seed seed": "write set_random_seed(seed)",
    "clip clamp": "write clip_by_value(x, low, high)",
    "no_grad": "leave it out: gradients are recorded only inside a GradientTape",
    "keras Module Model": "subclass layers.Layer, or list layers in layers.Sequential",
    "Input InputLayer": "leave it out: a layer takes its input's size from its first call",
    "Parameter": "write Variable(value)",
    "optim optimizers SGD": "the optimizers are in `train`, such as GradientDescentOptimizer",
    "Adam AdamW Adagrad": "write train.{name}Optimizer",
    "Linear": "write layers.Dense(outputs)",
    "Conv2d": "write layers.Conv2D(filters, kernel_size), which takes the channels last",
    "BatchNorm1d BatchNorm2d": "write layers.BatchNormalization()",
    "MaxPool2d MaxPool2D": "write layers.MaxPooling2D(pool_size, strides)",
    "ReLU Activation Tanh Sigmoid Softmax": "Sequential takes plain functions, such as nn.relu",
    "LSTM GRU": "write nn.dynamic_rnn(rnn.{name}Cell(units), inputs, dtype=float32)",
    "CrossEntropyLoss cross_entropy": "write losses.sparse_softmax_cross_entropy(labels, logits)",
    "MSELoss mse_loss": "write losses.mean_squared_error(labels, predictions)",
}


def _by_name(table: dict[str, str]) -> dict[str, str]:
    return {name: fix.format(name=name) for names, fix in table.items() for name in names.split()}


class _Missing:
    """Stands in a class for an attribute that it lacks. Unlike `__getattr__`, it slows no other."""

    def __init__(self, home: type, name: str, fix: str) -> None:
        self._home, self._name, self._fix = home, name, fix

    def __get__(self, instance: Any, owner: type) -> Any:
        try:  # Another base of the user's class may have it.
            return getattr(super(self._home, owner if instance is None else instance), self._name)
        except AttributeError:
            problem = f"{owner.__name__!r} object has no attribute {self._name!r}; {self._fix}"
        raise AttributeError(problem)


def _real_names(self: object) -> list[str]:
    """Keeps the stand-ins out of an editor's completions."""
    names = object.__dir__(self)
    return [n for n in names if not isinstance(inspect.getattr_static(self, n, None), _Missing)]


def _refuse_item_assignment(self: Operand, index: Any, value: Any) -> NoReturn:
    fix = (
        "a tensor never changes. Compute a new one, as with where(mask, new, old) or concat"
        if isinstance(self, Tensor)
        else "write v.assign(whole_value), or scatter_update(v, rows, values)"
    )
    raise blame("x[index] = value", TypeError(f"item assignment is not supported: {fix}"))


def explain_missing(module: str, name: str) -> AttributeError:
    """Return the error for a name that one of our modules lacks."""
    homes = {"": sys.modules["minigraph"], "layers.": layers, "nn.": nn, "train.": train}
    offered = {each: prefix + each for prefix, home in homes.items() for each in home.__all__}
    close = [offered[each] for each in difflib.get_close_matches(name, offered, 1, 0.85)]
    fix = _by_name(_ANYWHERE).get(name) or "".join(f"is it mg.{each}?" for each in close)
    return AttributeError(f"module {module!r} has no attribute {name!r}" + (fix and f"; {fix}"))


def _module_hook(module: str) -> Callable[[str], NoReturn]:
    def missing(name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else explain_missing(module, name)

    return missing


def install() -> None:
    for cls, table in _MEMBERS.items():
        for name, fix in _by_name(table).items():
            setattr(cls, name, _Missing(cls, name, fix))
        setattr(cls, "__dir__", _real_names)  # noqa: B010
    setattr(Operand, "__setitem__", _refuse_item_assignment)  # noqa: B010
    for module in (layers, nn, train):
        vars(module)["__getattr__"] = _module_hook(module.__name__)
