"""Which ops have builders, and how a builder becomes an op's kernel."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from minigraph.backends.compiled.launches import Buffer, Declined, Launches, known, new, require
from minigraph.backends.compiled.running import Runnable
from minigraph.backends.groups import sizes
from minigraph.core import dtypes
from minigraph.core.op import Attributes, Function, Kernel, Op
from minigraph.core.spec import Spec

Builder = Callable[..., Any]  # `build(code, *buffers, **attributes)` returns as the kernel would.

builders: dict[Op, list[Builder]] = defaultdict(list)


def joins(*ops: Op) -> Callable[[Function], Function]:
    """Register a builder for hot plans. It must give the bits of the kernel that the op has."""

    def register(builder: Function) -> Function:
        for op in ops:
            builders[op].insert(0, builder)
        return builder

    return register


def replaces(*ops: Op) -> Callable[[Function], Function]:
    """Register a builder that the op follows in every mode, if its first input is float32."""

    def register(builder: Function) -> Function:
        def for_float32(code: Launches, first: Buffer, *inputs: Buffer, **attributes: Any) -> Any:
            require(first.dtype == "float32")
            return builder(code, first, *inputs, **attributes)

        for op in ops:
            joins(op)(for_float32)
            op.kernel_for("numba")(functools.partial(choose, op))
        return builder

    return register


def build(code: Launches, op: Op, inputs: Sequence[Buffer], attributes: Attributes) -> Any:
    """Add the launches of one op, by the latest of its builders that does not decline."""
    require(all(x.size for x in inputs))
    for builder in builders.get(op, ()):
        with code.attempt():
            return builder(code, *inputs, **attributes)
    raise Declined


def choose(op: Op, /, *specs: Spec, **attributes: Any) -> Kernel | None:
    """Return the op's launches as a kernel, which leaves to NumPy what they give up on."""
    if any(x.dtype.base_dtype not in dtypes.ELEMENTS for x in specs):
        return None
    code, arguments = Launches(), [new(sizes(x), x.dtype.numpy) for x in specs]
    pairs = zip(arguments, specs, strict=True)
    inputs = [known(s.values, x.dtype).reshape(*x.shape) if s.values else x for x, s in pairs]
    code.is_late = op.uses_variable
    try:
        results = build(code, op, inputs, attributes)
    except Declined:
        return None
    return Runnable(code, arguments, sum(x.dtype.is_ref for x in specs), results, op.kernel).run
