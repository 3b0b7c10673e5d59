"""The border with NumPy: how Python values become arrays, and how kernels are called."""

import contextvars
import os
import reprlib
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.context import Binding
from minigraph.core.dtypes import DType
from minigraph.core.mode import current_mode
from minigraph.core.spec import Array
from minigraph.core.store import Store
from minigraph.core.tensor_shape import TensorShape

# Infinities and NaNs are values like any other, so kernels run with NumPy's warnings off. NumPy
# keeps that setting in a context variable: `QUIET.copy().run(kernel, ...)` leaves the user's alone,
# and costs a tenth of `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")
[(_WARNINGS, _NO_WARNINGS)] = QUIET.items()
_NO_OVERFLOW = QUIET.copy()
_NO_OVERFLOW.run(np.seterr, over="raise")
_users_warnings: contextvars.ContextVar[object] = contextvars.ContextVar(
    "the user's NumPy warnings"
)


def quietly(kernel: Callable[..., Any], /, *arrays: object, **keywords: object) -> Any:
    """Like `QUIET.run`, but in the caller's context, for a kernel that may call the user's code."""
    before = _WARNINGS.get()
    try:
        if before is not _NO_WARNINGS:
            _users_warnings.set(before)
            _WARNINGS.set(_NO_WARNINGS)
        return kernel(*arrays, **keywords)
    finally:
        _WARNINGS.set(before)


def as_the_user() -> Binding[object]:
    """Within a kernel's `with` block, give NumPy back the warnings that the user had chosen."""
    return Binding(_WARNINGS, _users_warnings.get(_WARNINGS.get()))


def to_array(value: Any, dtype: DType | None = None, copy: bool = True) -> Array:
    """Return a C-contiguous array. Python numbers become 32-bit; only floats are ever rounded."""
    if type(value) in (float, int) and dtype and dtype.is_floating and abs(value) < 65504:
        return np.array(value, dtype.numpy)  # The usual constant, as in `x * 2`, fits any float.
    if type(value) is int and dtype is dtypes.int32 and abs(value) < 1 << 31:
        return np.array(value, dtype.numpy)
    if dtype is dtypes.string:
        return np.asarray(np.frompyfunc(_as_bytes, 1, 1)(np.asarray(value, object)), object, "C")
    array = np.asarray(value)
    if type(value) is bool and dtype in (None, dtypes.bool):
        return array
    if array.dtype.kind not in "biuf":
        if dtype is None and isinstance(next(array.flat, None), (str, bytes, os.PathLike)):
            return to_array(value, dtypes.string)
        array = _numbers_in(array)
    if dtype is None and not array.size and isinstance(value, TensorShape):
        dtype = dtypes.int32  # A scalar's shape has no size that would show it to be integers.
    elif dtype is None:
        dtype = _own_dtype(value, array) if _is_typed(value) else _default_dtype(array)
    elif array.dtype.kind == "f" and not dtype.is_floating and array.size and not _is_typed(value):
        raise TypeError(f"{reprlib.repr(value)} is not {dtype}; cast the tensor to a float type")
    if array.dtype == dtype.numpy:
        return np.array(array, order="C", copy=copy or None)
    if dtype.is_floating and not current_mode().store.checks_conversions:
        return QUIET.copy().run(array.astype, dtype.numpy, order="C")
    return _converted(array, dtype)


def as_declared(value: object, dtype: DType, store: Store) -> Array:
    """Return data, fed or generated, in its declared dtype. It may be `value` itself."""
    if dtype is dtypes.string:
        return to_array(value, dtype)
    if not store.checks_conversions:
        return QUIET.copy().run(np.asarray, value, dtype.numpy, order="C")
    array = np.asarray(value, order="C")
    return array if array.dtype is dtype.numpy else _converted(_numbers_in(array), dtype)


def _converted(array: Array, dtype: DType) -> Array:
    """The rule for every conversion but `cast`: it may round to a float, and change no more."""
    try:
        converted = _NO_OVERFLOW.copy().run(array.astype, dtype.numpy, order="C")
        if dtype.is_floating or not np.count_nonzero(converted != array):
            return converted
    except FloatingPointError:
        converted = QUIET.copy().run(array.astype, dtype.numpy)
    changed = np.isinf(converted) > np.isinf(array) if dtype.is_floating else converted != array
    fix = "ask for a wider dtype"
    if array.dtype.kind == "f" and not dtype.is_floating:
        fix = "for a tensor of floats, write 0.0 and not 0; to drop fractions, cast() or astype()"
    raise TypeError(f"{dtype} cannot hold {array[changed][0]}; {fix}")


def _numbers_in(array: Array) -> Array:
    """A table whose columns differ in dtype, as pandas's may, arrives as an array of objects."""
    if array.dtype.kind == "O" and array.size:
        array = np.asarray(array.tolist())
        if array.dtype.kind == "O" and all(isinstance(x, (Number, np.bool_)) for x in array.flat):
            array = array.astype(float)  # Such as decimals.
    if array.dtype.kind not in "biuf":
        fix = "; string tensors are out of scope" if array.dtype.kind in "US" else ""
        if array.ndim == 1 and any(x is None for x in array.flat):
            fix = ". For a size that is not known yet, write -1 in reshape, or shape(x)[0]"
        shown = reprlib.repr(array.tolist())
        raise TypeError(f"a tensor holds numbers or booleans, not {shown}{fix}")
    return array


def _as_bytes(text: str | bytes | os.PathLike[str]) -> bytes:
    if isinstance(text, os.PathLike):
        return os.fsencode(text)
    if not isinstance(text, (str, bytes)):
        raise TypeError(f"a tensor of strings cannot hold {reprlib.repr(text)}")
    return text.encode() if isinstance(text, str) else text


def _is_typed(value: object) -> bool:
    """Tell whether `value` has a dtype of its own, as an array or a list of arrays does."""
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
        if isinstance(value, np.integer):  # A shape such as [np.prod(sizes), 3] is still int32.
            return False
    return hasattr(value, "__array__")


def _own_dtype(value: object, array: Array) -> DType:
    """In `[np.float32(1), 0.5]`, the Python number follows the first, rather than widening it."""
    while isinstance(value, (list, tuple)):
        value = value[0]
    first = np.asarray(value).dtype
    return dtypes.as_dtype(first if first.kind == array.dtype.kind == "f" else array.dtype)


def _default_dtype(array: Array) -> DType:
    if array.dtype.kind in "iu":
        small = not array.size or (array.min() >= -(2**31) and array.max() < 2**31)
        return dtypes.int32 if small else dtypes.int64
    return dtypes.float32 if array.dtype.kind == "f" else dtypes.bool
