"""A stand-in for CuPy, for testing GPU code where there is no GPU.

Its arrays compute with NumPy, but have only CuPy's names and arguments, and it refuses what CuPy
refuses. CUDA source really runs (`raw.py`), and a captured graph replays (`cuda.py`). It sees no
races between blocks, and no reads beyond an array. Never make it accept more than a GPU does.
"""

import functools
import json
import operator
import pathlib
import sys
import types

import numpy as np

from cupy import cuda
from cupy.cuda import note, waiting
from cupy.raw import RawKernel as RawKernel

_API = json.loads((pathlib.Path(__file__).parent / "api.json").read_text())
__version__ = _API["version"]
IS_STAND_IN = True

_WAITS = {
    "unique",
    "nonzero",
    "argwhere",
    "flatnonzero",
    "bincount",
    "delete",
    "sliding_window_view",
}
_BLAS = {"matmul", "dot", "vdot", "inner", "einsum", "tensordot"}
_WRITES_FIRST = {"copyto", "put", "put_along_axis", "fill_diagonal", "fill", "__setitem__", "at"}
_TAKES_HOST = {"take", "__getitem__", "__setitem__", "pad", "split", "array_split", "tile"}
_TAKES_HOST |= {"reshape", "transpose", "broadcast_to", "zeros", "ones", "empty", "full", "repeat"}


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, array, memory):
        self._array, self._memory = array, memory

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, function, method, *inputs, **options):
        if function.__name__ not in _API[""] or method == "reduceat":
            return NotImplemented
        return getattr(_Universal(function), method)(*inputs, **options)

    def __array_function__(self, function, kinds, arguments, options):
        owner = sys.modules.get(function.__module__.replace("numpy", "cupy", 1))
        ours = getattr(owner, function.__name__, None)
        return NotImplemented if ours is None else ours(*arguments, **options)

    def __getattr__(self, name):
        if name not in _API["ndarray"] or not hasattr(np.ndarray, name):
            raise AttributeError(f"'ndarray' object has no attribute {name!r}")
        if name in ("T", "mT"):
            return _run(name, operator.attrgetter(name), (self,), {})
        if name in ("base", "data", "flat", "device", "real", "imag"):
            raise NotImplementedError(f"the stand-in lacks ndarray.{name}")
        if not callable(value := getattr(self._array, name)):
            return value
        function = _take if name == "take" else getattr(np.ndarray, name)
        return functools.partial(_checked(name, function, _API["ndarray"][name]), self)

    @property
    def flags(self):
        names = "c_contiguous", "f_contiguous", "owndata"
        return types.SimpleNamespace(**{name: getattr(self._array.flags, name) for name in names})

    def get(self, stream=None, order="C", out=None, blocking=True):
        waiting("D2H")
        return np.array(self._array, order=order) if out is None else _filled(out, self._array)

    def set(self, arr, stream=None):
        waiting("H2D")
        if type(arr) is not np.ndarray or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set needs a NumPy array of the same dtype and shape")
        if not self._array.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        self._array[...] = arr

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self, order="C"):
        return self.get().tobytes(order)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __repr__(self):
        return repr(self.get())

    def __getitem__(self, key):
        key = _key(key)
        return _run("__getitem__", lambda x, key: x[_wrapped(x, key)], (self, key), {})

    def __setitem__(self, key, value):
        if not isinstance(value, ndarray) and np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        store = lambda x, key, value: x.__setitem__(_wrapped(x, key), value)  # noqa: E731
        _run("__setitem__", store, (self, _key(key), value), {})


def _filled(out, values):
    out[...] = values
    return out


def _key(key):
    key = key if isinstance(key, tuple) else (key,)
    for part in key:
        if isinstance(part, (list, np.ndarray)):
            waiting("H2D")
        elif isinstance(part, ndarray) and part.dtype == bool:
            waiting("D2H")
    return key


def _wrapped(x, key):
    """CuPy does not check arrays of indices: those beyond an axis wrap round."""
    key = [np.asarray(part) if isinstance(part, list) else part for part in key]
    widths = [
        0 if p is None or p is ... else p.ndim if getattr(p, "dtype", 0) == np.dtype(bool) else 1
        for p in key
    ]
    axis = 0
    for number, (part, width) in enumerate(zip(key, widths, strict=True)):
        if isinstance(part, np.ndarray) and part.dtype.kind in "iu" and x.shape[axis]:
            key[number] = part.astype(np.int64) % x.shape[axis]
        axis += x.ndim - sum(widths) if part is ... else width
    return (*key, ...) if not any(part is ... for part in key) else tuple(key)


def _take(x, indices, axis=None, out=None):
    return np.take(x, indices, axis, out, "wrap")


def _leaves(value):
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _mapped(function, value):
    if isinstance(value, dict):
        return {key: _mapped(function, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(_mapped(function, x) for x in value)
    return function(value)


def _bare(value):
    return value._array if isinstance(value, ndarray) else value


def _run(name, function, arguments, options):
    """Apply a NumPy function to the arrays inside, and wrap its results."""
    given = list(_leaves([arguments, options]))
    arrays = [x for x in given if isinstance(x, ndarray)]
    if any(isinstance(x, np.ndarray) for x in given):
        if name not in _TAKES_HOST:
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        if name == "take":
            waiting("H2D")
    makes = name in ("zeros", "ones", "empty")
    takes_sizes = makes or name in ("reshape", "tile", "broadcast_to", "transpose", "split", "pad")
    if takes_sizes and len(arrays) > (not makes):
        raise TypeError("'ndarray' object cannot be interpreted as an integer")
    if (
        name in _WAITS
        or (name == "repeat" and len(arrays) > 1)
        or (name, len(given)) == ("where", 1)
    ):
        waiting("D2H")
    if name in _BLAS and arrays[0].dtype.kind == "f":
        waiting("cuBLAS")
    written = [*_leaves(options.get("out", ())), *(arguments[:1] if name in _WRITES_FIRST else ())]
    cuda.before_writing(x._array for x in written if x is not None)
    arguments, options = _mapped(_bare, arguments), _mapped(_bare, options)
    fresh = []

    def compute():
        with np.errstate(all="ignore"):
            return function(*arguments, **options)

    def wrap(value):
        if not isinstance(value, (np.ndarray, np.generic)):
            return value
        value = np.asarray(value)
        for x in arrays:
            if value is x._array:
                return x
            if np.may_share_memory(value, x._array):
                return ndarray(value, x._memory)
        fresh.append(value)
        return ndarray(value, cuda.allocate(value))

    result = _mapped(wrap, compute())

    def again():
        for old, new in zip(_leaves(_mapped(_bare, kept)), _leaves(compute()), strict=False):
            if any(old is x for x in fresh):
                old[...] = new

    kept = _mapped(_bare, result)
    note(again, [x._memory for x in arrays])
    return result


def _checked(name, function, parameters):
    def call(*arguments, **options):
        options.pop("like", None)
        for key in options:
            if parameters is not None and key not in parameters:
                raise TypeError(f"{name}() got an unexpected keyword argument {key!r}")
        return _run(name, function, arguments, options)

    return call


class _Universal:
    def __init__(self, function):
        self._function, self.__name__ = function, function.__name__

    def __call__(self, *inputs, **options):
        if set(options) - {"out", "dtype", "casting"}:
            raise TypeError(f"Wrong arguments {options}")
        inputs, out = inputs[: self._function.nin], inputs[self._function.nin :]
        if out and out[0] is not None:
            options["out"] = out
        return _run(self.__name__, self._function, inputs, options)

    def _only_sums_and_products(self, method):
        if self._function not in (np.add, np.multiply):
            raise NotImplementedError(f"`cupy_{self.__name__}.{method}` is not supported yet")
        return _checked(
            method, getattr(self._function, method), ["axis", "dtype", "out", "keepdims"]
        )

    reduce = property(lambda self: self._only_sums_and_products("reduce"))
    accumulate = property(lambda self: self._only_sums_and_products("accumulate"))

    def outer(self, a, b):
        return _run("outer", self._function.outer, (a, b), {})

    def at(self, target, indices, values):
        def in_any_order(target, indices, values):  # CuPy uses atomic additions.
            places = np.arange(target.size).reshape(target.shape)[_wrapped(target, indices)]
            order = np.random.default_rng().permutation(places.size)
            values = np.broadcast_to(values, places.shape).ravel()[order]
            self._function.at(target, np.unravel_index(places.ravel()[order], target.shape), values)

        _run("at", in_any_order, (target, _key(indices), values), {})


def asarray(a, dtype=None, order=None):
    if isinstance(a, ndarray):
        return _run("asarray", np.asarray, (a, dtype, order), {})
    host = np.array(a, dtype, order=order or "K")
    if host.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    if host.ndim:  # A lone number is written by a kernel.
        waiting("H2D")
    return _run("asarray", host.copy, ("K",), {})


def array(obj, dtype=None, copy=True, order="K"):
    return asarray(obj, dtype, order).copy(order) if copy else asarray(obj, dtype, order)


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def get_array_module(*arrays):
    return sys.modules[__name__] if any(isinstance(x, ndarray) for x in arrays) else np


def empty(shape, dtype=float, order="C"):
    """Its contents are junk, and a replayed graph does not touch them."""
    array = cuda.spoil(np.empty(shape, dtype, order))
    return ndarray(array, cuda.allocate(array))


def array_equal(a1, a2, equal_nan=False):
    return _run("array_equal", lambda *a: np.bool_(np.array_equal(*a)), (a1, a2, equal_nan), {})


def empty_like(prototype, dtype=None):
    return empty(prototype.shape, dtype or prototype.dtype)


def _export(module, theirs, listed):
    for name, parameters in listed.items():
        value = _take if name == "take" else getattr(theirs, name, None)
        if value is None or hasattr(module, name):
            continue
        if isinstance(value, np.ufunc):
            value = _Universal(value)
        elif theirs is np.linalg and name != "norm" and not isinstance(value, type):
            inner = _checked(name, value, parameters)
            value = lambda *a, inner=inner, **k: (waiting("cuSOLVER"), inner(*a, **k))[1]  # noqa: E731
        elif callable(value) and not isinstance(value, type):
            value = _checked(name, value, parameters)
        setattr(module, name, value)
    sys.modules[module.__name__] = module
    return module


lib = sys.modules["cupy.lib"] = types.ModuleType("cupy.lib")
lib.stride_tricks = _export(
    types.ModuleType("cupy.lib.stride_tricks"), np.lib.stride_tricks, _API["lib.stride_tricks"]
)
linalg = _export(types.ModuleType("cupy.linalg"), np.linalg, _API["linalg"])
# Names such as `bool`, `any` and `sum` would hide the built-in ones here, so they are found late.
_late = _export(types.ModuleType("cupy._late"), np, _API[""])


def __getattr__(name):
    return getattr(_late, name)
