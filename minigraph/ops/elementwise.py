"""Ops whose kernel is one of NumPy's universal functions, such as `np.add`, or takes `out` too."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.kinds import Kind
from minigraph.core.op import Attributes, Kernel, Op, Specs
from minigraph.core.spec import Spec, is_known
from minigraph.ops.buffers import reusing_memory


class _Universal(Op):
    is_built_in = True

    def _choose_kernel(
        self, inputs: Sequence[Spec], attributes: Attributes, specs: Specs, backend: str
    ) -> Kernel:
        if inputs[0].dtype is dtypes.string:  # For rank 0, NumPy gives the bare `bytes`.
            return lambda *arrays: np.asarray(self.kernel(*arrays), object)
        kernel = super()._choose_kernel(inputs, attributes, specs, backend)
        if kernel is self.kernel and isinstance(specs, Spec) and is_known(specs.shape):
            return reusing_memory(kernel, specs.shape, specs.dtype.numpy)
        return kernel


def universal_op(
    function: Kernel, rule: Callable[..., Specs], *takes: Kind, name: str = "", **options: Any
) -> Op:
    """Like `define_op`, for an elementwise op that puts large results in reused memory."""
    name = name or function.__name__.title().replace("_", "")
    return _Universal(name, function, rule, takes, elementwise=True, **options)
