"""Letting a user's op into the Numba back end's loops, without importing Numba before its time."""

import importlib
from collections.abc import Callable
from typing import Any

from minigraph.core.errors import blame
from minigraph.core.kinds import LIKE
from minigraph.core.op import Function, Op

users_formulas: dict[Op, Callable[..., Any]] = {}


def formula_for(op: Op) -> Callable[[Function], Function]:
    """Register `formula(*inputs, **attributes)`, which computes one element of an elementwise op.

    It uses operators, and NumPy's `where`, `exp`, `tanh`, `log` and the like, so the op's kernel
    may serve. On Numba and on the GPU, the op is then compiled for float32, and can be fused.
    """
    if not op.elementwise or op.is_built_in or LIKE in op.takes:
        raise blame(
            "formula_for",
            ValueError(f"needs an elementwise op of yours that reads all its inputs, not {op}"),
        )

    def choose(*inputs: Any, **attributes: Any) -> Any:
        fusing = importlib.import_module("minigraph.backends.compiled.fusing")
        return fusing.kernel_alone(op, inputs, attributes)

    def register(formula: Function) -> Function:
        users_formulas[op] = formula
        op.kernel_for("numba")(choose)
        return formula

    return register
