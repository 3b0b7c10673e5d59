"""A call with another framework's arguments gets the arguments that there are."""

import difflib
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from minigraph import layers, nn, train
from minigraph.core.errors import blame
from minigraph.core.tensor import Operand
from minigraph.variables.variable import Variable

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
_CALL_FAILED = re.compile(
    r"[\w.]+\(\) ((?:got an unexpected keyword argument '(\w+)')|(?:missing|takes|got multiple) .*)"
)


def _explaining(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except TypeError as error:
            failed = _CALL_FAILED.match(str(error))
            if not failed or not _is_about_this_call(function, failed[2], arguments, keywords):
                raise
            problem, keyword = failed.groups()
        names = [
            p.name + "=" * (p.kind is p.KEYWORD_ONLY)
            for p in inspect.signature(function).parameters.values()
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and not re.match("_|self", p.name)
        ]
        shown = ", ".join(names[:6] + ["..."] * (len(names) > 6))
        message = f"{problem}; {_fix_for(keyword, names)}the arguments are ({shown})"
        is_maker = function.__name__ == "__init__"
        raise blame(
            type(arguments[0]).__name__ if is_maker else function.__name__, TypeError(message)
        )

    return call


def _is_about_this_call(function: Any, keyword: str | None, arguments: Any, keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return True
    return keyword in keywords  # `**kwargs` has taken it to a base class.


def _fix_for(keyword: str | None, names: list[str]) -> str:
    if keyword in _DROPPED:
        return f"leave it out: {_DROPPED[keyword]}. Here "
    meant = _RENAMED.get(keyword or "", keyword or "")
    return "".join(f"write `{name}`. Here " for name in difflib.get_close_matches(meant, names, 1))


def install() -> None:
    offered = [getattr(module, name) for module in (layers, train) for name in module.__all__]
    makers: set[Any] = {
        next(base for base in cls.__mro__ if "__init__" in vars(base))
        for cls in offered
        if isinstance(cls, type) and issubclass(cls, (layers.Layer, train.Optimizer))
    }
    for cls in makers - {layers.Layer, train.Optimizer} | {Variable}:
        cls.__init__ = _explaining(cls.__init__)  # type: ignore[method-assign]
    for name in ("sum", "mean", "var", "std", "max", "min", "argmax", "argmin", "cumsum"):
        setattr(Operand, name, _explaining(getattr(Operand, name)))
    for kind in ("sigmoid", "softmax", "sparse_softmax"):  # Their arguments must be named.
        name = f"{kind}_cross_entropy_with_logits"
        setattr(nn, name, _explaining(getattr(nn, name)))
