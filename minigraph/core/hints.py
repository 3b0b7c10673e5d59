"""Errors that say what to write here, for the habits that people bring from other frameworks."""

import difflib
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from minigraph.core.context import Parameters, Result
from minigraph.core.errors import OUR_FILES, blame

# Attributes. A class inherits its hints. `__getattr__` would do, but slows every other attribute.

_TAPE = "compute the loss inside `with GradientTape() as tape:`, then call tape.gradient(loss, x)"
_STEP = "optimizer.minimize(lambda: loss(x)) computes fresh gradients and applies them"
_DEVICE = 'write set_backend("cuda"), or use `with device("/GPU:0"):`; copies are made for you'
_NO_SUM = "leave it out: gradients never add up between steps"


class Missing:
    """Stands in a class for an attribute that it lacks, and says what to do instead."""

    def __init__(self, fix: str, name: str = "", home: type = object) -> None:
        self._fix, self._name, self._home = fix, name, home

    def __set_name__(self, home: type, name: str) -> None:
        setattr(home, name, Missing(self._fix, name, home))  # Several names may share a fix.

    def __get__(self, instance: object, owner: type) -> Any:
        try:  # Another base of the user's class may have it.
            return getattr(super(self._home, owner if instance is None else instance), self._name)
        except AttributeError:
            problem = f"{owner.__name__!r} object has no attribute {self._name!r}; {self._fix}"
        raise AttributeError(problem)


class Hinting:
    __slots__ = ()

    def __dir__(self) -> list[str]:
        """Keep the hints out of an editor's completions."""
        names = object.__dir__(self)
        return [n for n in names if not isinstance(inspect.getattr_static(self, n, None), Missing)]


class TensorHints(Hinting):
    __slots__ = ()

    if not TYPE_CHECKING:
        backward = grad = Missing(f"{_TAPE}. Or else {_STEP}")
        requires_grad = requires_grad_ = Missing("make it a Variable, or call tape.watch(x)")
        detach = Missing("write stop_gradient(x)")
        view = Missing("write x.reshape(...)")
        permute = Missing("write x.transpose(...)")
        unsqueeze = Missing("write expand_dims(x, axis)")
        size = numel = Missing("write x.shape for the sizes, or size(x) for their product")
        float = double = long = to = Missing('write cast(x, "float32"), or another dtype')
        cpu = cuda = Missing(_DEVICE)
        dot = mm = Missing("write x @ y")
        copy = clone = Missing("leave it out: a tensor never changes, so it needs no copy")
        data = Missing("write x.numpy() for the value, or variable.assign(value) to change it")
        assign_add = assign_sub = Missing("only a Variable can change, or v[index].assign(value)")


class LayerHints(Hinting):
    if not TYPE_CHECKING:
        _own = Missing("call super().__init__() at the start of its __init__")
        compile = fit = evaluate = Missing(f"write the training loop yourself: {_STEP}")
        predict = forward = Missing("call the model, as in model(x); a subclass defines `call`")
        parameters = Missing("write model.trainable_variables")
        named_parameters = Missing("write model.named_variables()")
        train = eval = Missing("pass training=True or training=False in each call")
        summary = Missing("print(model), or debug.summary(model)")
        save = Missing("write model.save_weights(path), or use train.Checkpoint")
        to = cpu = cuda = Missing(_DEVICE)
        zero_grad = Missing(_NO_SUM)
        kernel = bias = Missing("a layer makes its variables when it is first called")
        weight = Missing("it is called `kernel`, and has the inputs first: (inputs, outputs)")


class OptimizerHints(Hinting):
    if not TYPE_CHECKING:
        step = Missing(_STEP)
        zero_grad = Missing(_NO_SUM)
        _hyper = Missing("call super().__init__(use_locking, name) at the start of its __init__")


def is_users_attribute(cls: type, name: str) -> bool:
    """Tell whether a class that the user wrote mentions an attribute, and so gives it a meaning."""
    members = [member for base in cls.__mro__ for member in vars(base).values()]
    codes = [getattr(inspect.unwrap(x), "__code__", None) for x in members if callable(x)]
    return isinstance(getattr(cls, name, None), property) or any(
        code and name in code.co_names and not code.co_filename.startswith(OUR_FILES)
        for code in codes
    )


# Names in modules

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


def missing_name(module: str, name: str) -> AttributeError:
    """Return the error for a name that one of our modules lacks."""
    problem = f"module {module!r} has no attribute {name!r}"
    if name.startswith("_"):
        return AttributeError(problem)
    fixes = [fix.format(name=name) for names, fix in _ANYWHERE.items() if name in names.split()]
    offered = {
        each: f"mg{home}.{each}"
        for home in ("", ".layers", ".nn", ".train")
        for each in getattr(sys.modules.get(f"minigraph{home}"), "__all__", ())
    }
    close = [f"is it {offered[x]}?" for x in difflib.get_close_matches(name, offered, 1, 0.85)]
    return AttributeError("; ".join([problem, *(fixes or close)]))


# Arguments

_NOT_NEEDED = "a layer takes its input's size from its first call"
_RENAMED = {
    "lr": "learning_rate", "dim": "axis", "keepdim": "keepdims", "eps": "epsilon", "p": "rate",
    "bias": "use_bias", "out_features": "units", "out_channels": "filters", "requires_grad":
    "trainable", "num_embeddings": "input_dim", "embedding_dim": "output_dim",
}  # fmt: skip
_DROPPED = {
    **dict.fromkeys(["input_shape", "input_dim", "in_features", "in_channels"], _NOT_NEEDED),
    "params": "give the variables to minimize(loss, var_list=...)",
    "betas": "write `beta1` and `beta2`",
    "weight_decay": "AdamWOptimizer has it",
}


def _require_fit(
    subject: str, signature: inspect.Signature, args: Sequence[object], kwargs: Mapping[str, object]
) -> None:
    """Raise an error that lists the parameters, unless a call fits them."""
    parameters = [p for p in signature.parameters.values() if p.name != "self" and p.name[0] != "_"]
    names = [p.name + "=" * (p.kind is p.KEYWORD_ONLY) for p in parameters]
    if unknown := [keyword for keyword in kwargs if keyword not in signature.parameters]:
        problem = f"got an unexpected keyword argument {unknown[0]!r}{_fix_for(unknown[0], names)}"
    else:
        try:
            signature.bind(*args, **kwargs)
            return
        except TypeError as error:
            problem = str(error)
    shown = ", ".join(names[:6] + ["..."] * (len(names) > 6))
    raise blame(subject, TypeError(f"{problem}. The arguments are ({shown})")) from None


def _fix_for(keyword: str, names: list[str]) -> str:
    if keyword in _DROPPED:
        return f"; leave it out: {_DROPPED[keyword]}"
    close = difflib.get_close_matches(_RENAMED.get(keyword, keyword), names, 1)
    return "".join(f"; write `{name}`" for name in close)


def explaining(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate a function that people call with another framework's arguments."""

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except TypeError:
            _require_fit(function.__name__, inspect.signature(function), args, kwargs)
            raise

    return call


def refusing(
    is_ambiguous: Callable[..., bool], problem: str
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Decorate a function whose unnamed arguments other frameworks would read otherwise."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @functools.wraps(function)
        def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            if len(args) > 1 and is_ambiguous(*args):
                raise blame(function.__name__, TypeError(problem.format(*args)))
            return function(*args, **kwargs)

        return call

    return decorate


class Explaining:
    """A class that people make with another framework's arguments."""

    if not TYPE_CHECKING:

        def __new__(cls, *args: object, **kwargs: object) -> Self:
            if (args or kwargs) and (signature := _whole_signature(cls)):  # A copy has neither.
                _require_fit(cls.__name__, signature, (None, *args), kwargs)
            return super().__new__(cls)


@functools.lru_cache(256)
def _whole_signature(cls: type) -> inspect.Signature | None:
    """Return that of one of our `__init__`s, with the keywords that it passes on to its bases."""
    found: dict[str, inspect.Parameter] = {}
    for make in (vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base)):
        if not getattr(make, "__module__", "").startswith("minigraph."):
            return None
        *named, last = inspect.signature(make).parameters.values()
        is_first, passes_on = not found, last.kind is last.VAR_KEYWORD
        for each in named if passes_on else [*named, last]:
            inherited = each.replace(kind=each.KEYWORD_ONLY, default=None)
            found.setdefault(each.name, each if is_first else inherited)
        if not passes_on:
            return inspect.Signature(list(found.values()))
    return None
