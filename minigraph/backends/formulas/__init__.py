"""What ops compute for one element, in terms that belong to no processor.

`table.py` has each op's formula, and `values.py` turns a formula into data. `steps.py` applies them
to a group's steps. A back end then spells the result out: in LLVM's language for the CPU
(`compiled/`), or in CUDA C for the GPU (`cuda/`). Here is the little that fusion needs without one.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from minigraph.core.op import Op
from minigraph.core.spec import LIKE

Formula = Callable[..., Any]  # It takes a `Value` for each input, and the op's attributes.
Input = TypeVar("Input")

users_formulas: dict[Op, Formula] = {}  # Those given to `formula_for`.


def inputs_read(op: Op, inputs: Sequence[Input]) -> list[Input]:
    """Return the inputs whose numbers matter, and not only their shapes."""
    return [x for x, kind in zip(inputs, op.kinds(len(inputs)), strict=True) if kind is not LIKE]
