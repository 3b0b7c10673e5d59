"""Which kernel an op gets on the GPU, and how its inputs get there.

The GPU may round differently from the CPU. So where an op on floats runs follows from its device
alone, in every mode. Integers are exact anywhere, and a few of them stay wherever they are.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import cupy as cp
import numpy as np

from minigraph.backends.formulas import inputs_read, users_formulas
from minigraph.backends.groups import fused
from minigraph.core import dtypes
from minigraph.core.errors import kernel_failure
from minigraph.core.op import Attributes, Effect, Kernel, Op, Specs, foreign_backends, held_to
from minigraph.core.resources import VARIABLE_LOCK, on_host
from minigraph.core.spec import LIKE, Array, Kind, Spec, is_known, is_on_gpu
from minigraph.graph.control_flow.loop import value_in_turn
from minigraph.ops.containers import Elements, LinkedList, Tree, to_list
from minigraph.ops.summation import twins

_FEW = 1 << 10  # Integers or booleans, such as sizes and counters, that are quicker on the host.
_ZERO = cp.zeros(1, np.int64)

formula_kernels: list[Callable[..., Kernel | None]] = []  # Chosen by specs, before any twin.
twins[fused] = fused.kernel


class Container:
    """A loop's list or a `TensorArray` whose items are on the GPU. It moves as one array does."""

    shape = ()

    def __init__(self, contents: LinkedList | Elements) -> None:
        self.contents = contents

    def get(self) -> LinkedList | Elements:
        return _moved(self.contents, cp.asnumpy)


def _moved(value: Any, move: Callable[[Array | np.generic], Array]) -> Any:
    def moved_tree(tree: Tree) -> Tree:
        return tree and (_moved(tree[0], move), moved_tree(tree[1]), moved_tree(tree[2]))

    if isinstance(value, Elements):
        return dataclasses.replace(value, tree=moved_tree(value.tree))
    if isinstance(value, LinkedList):
        return to_list.kernel([_moved(item, move) for item in value], reverse=False)
    return move(value) if isinstance(value, (np.ndarray, np.generic, cp.ndarray)) else value


def to_gpu(value: Any) -> Any:
    if isinstance(value, cp.ndarray):
        return value
    return value.contents if isinstance(value, Container) else _moved(value, _uploaded)


def _uploaded(array: Array | np.generic) -> Array:
    if array.ndim:
        return cp.asarray(array, order="C")
    # CuPy writes a lone number with a kernel, which would turn a subnormal one into zero.
    return cp.asarray(np.asarray(array).view(f"i{array.itemsize}")).view(array.dtype)


def _finished(result: Any) -> Any:
    if isinstance(result, cp.ndarray):
        return result if result.flags.c_contiguous else result.copy()
    if type(result) in (list, tuple):
        return list(map(_finished, result))
    return Container(result) if isinstance(result, (LinkedList, Elements)) else result


def _is_few(spec: Spec) -> bool:
    is_exact = (spec.dtype.is_integer or spec.dtype.is_bool) and not spec.dtype.is_ref
    return is_exact and is_known(spec.shape) and math.prod(spec.shape) <= _FEW


@functools.lru_cache(256)
def _stand_in(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Return an array that has only a shape, for an input of the kind `LIKE`."""
    return cp.broadcast_to(_ZERO.view(dtype)[0], shape)


class GpuKernel:
    """An op's kernel for one signature. It takes its inputs from wherever they are."""

    def __init__(self, op: Op, inputs: Sequence[Spec], attributes: Attributes, outputs: Specs):
        self.op, self._inputs, self._attributes, self._outputs = op, inputs, attributes, outputs
        self.kinds = op.kinds(len(inputs))
        made = [outputs] if isinstance(outputs, Spec) else outputs or []
        is_plain = op.is_built_in and op is not fused and not op.effects
        self.may_stay_on_host = is_plain and all(map(_is_few, inputs_read(op, inputs) + made))

    @functools.cached_property
    def _own(self) -> Kernel | None:
        """It is chosen on first use, since recording a graph asks for kernels that never run."""
        if all(is_known(x.shape) for x in self._inputs):
            for choose in formula_kernels:
                if kernel := choose(self.op, self._inputs, self._attributes, self._outputs):
                    return kernel
        return twins.get(self.op)

    @functools.cached_property
    def _shared(self) -> Kernel:
        if self.op.is_built_in:
            return self.op.kernel
        choose = self.op.chooser("cuda")
        if choose and (kernel := choose(*self._inputs, **self._attributes)):
            return held_to(self._outputs, kernel)
        kernel = held_to(self._outputs, self.op.kernel)  # It was written for NumPy's arrays.
        return lambda *arrays, **attributes: kernel(*map(on_host, arrays), **attributes)

    def placed(self, kind: Kind, x: Any) -> Any:
        """Return an input as the kernel takes it."""
        if kind.on_host:
            return on_host(x)
        if not isinstance(x, (np.ndarray, np.generic)):
            return to_gpu(x)
        if kind is LIKE:
            return x if x.dtype == object else _stand_in(x.shape, x.dtype)
        return _uploaded(x) if x.ndim or not self._own else x

    def __call__(self, *arrays: Any, **attributes: Any) -> Any:
        if self.may_stay_on_host and not any(map(is_on_gpu, arrays)):
            return self.op.kernel(*arrays, **attributes)
        with VARIABLE_LOCK:
            is_absent = self.op.takes_absent and any(x is None for x in arrays)
            kernel = self._shared if is_absent else self._own or self._shared
            return _finished(kernel(*map(self.placed, self.kinds, arrays), **attributes))


def passes_through(op: Op) -> bool:
    """Does it only hand values on, between a plan and its branches or loops, wherever they are?"""
    return op.is_control_flow or op is value_in_turn


def belongs_on_host(op: Op, specs: Sequence[Spec]) -> bool:
    """Strings, Python's functions, NumPy's generators and users' own NumPy kernels do."""
    if not op.is_built_in:
        return op not in users_formulas and not op.chooser("cuda")
    if op.effects & (Effect.EXTERNAL | Effect.RANDOM):
        return op not in twins
    return op.on_host or any(x.dtype is dtypes.string for x in specs)


def _choose(
    op: Op, inputs: Sequence[Spec], attributes: Attributes, outputs: Specs
) -> Kernel | None:
    made = [outputs] if isinstance(outputs, Spec) else outputs or []
    keeps_its_own = passes_through(op) or belongs_on_host(op, [*inputs, *made])
    return None if keeps_its_own else GpuKernel(op, inputs, attributes, outputs)


foreign_backends["cuda"] = _choose


def arrays_of(tensors: Sequence[Any], op: Op | None = None) -> list[Any]:
    """Return the arrays of eager tensors, for the GPU. A tensor keeps the copy that goes there."""
    arrays = []
    for number, x in enumerate(tensors):
        if (array := getattr(x, "on_gpu", None)) is None:
            array, spec = x.array, x.spec
            is_sent = spec.shape and spec.dtype in dtypes.ELEMENTS and not _is_few(spec)
            if is_sent and not (op and op.kinds(len(tensors))[number] is LIKE):
                try:
                    with VARIABLE_LOCK:
                        array = x.on_gpu = _uploaded(array)
                except MemoryError as error:
                    raise kernel_failure("copying to the GPU", error)  # noqa: B904
        arrays.append(array)
    return arrays
