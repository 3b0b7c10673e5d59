"""The state that outlives a step: variables' cells and random streams.

A variable's value lives in a *cell*, and ops reach the cell through a tensor called its *handle*.
A graph only describes these. Each session has its own cells and streams, and so has eager mode.
"""

import copy
import functools
import sys
import weakref
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from minigraph.core.context import Parameters, Result, guarding_lock
from minigraph.core.dtypes import DType
from minigraph.core.errors import FailedPreconditionError
from minigraph.core.spec import Array, is_on_gpu
from minigraph.core.store import Store

if TYPE_CHECKING:
    from minigraph.core.tensor import Tensor
    from minigraph.graph.operation import Operation

# The initializers that would undo each load of weights, and whether a run has followed it.
Loads = dict[frozenset["Operation"], bool]

# One lock for all variables: an update may span several, and a single lock cannot deadlock.
VARIABLE_LOCK = guarding_lock()


def atomic(kernel: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Return `kernel`, made to run while no other variable op does."""

    @functools.wraps(kernel)
    def locked(*arrays: Parameters.args, **attributes: Parameters.kwargs) -> Result:
        with VARIABLE_LOCK:
            return kernel(*arrays, **attributes)

    return locked


def on_host(value: Any) -> Any:
    """Return what a kernel gave, copied to the host if it is on the GPU."""
    if not is_on_gpu(value):
        return value
    with VARIABLE_LOCK:  # It also makes threads take turns on the GPU.
        return value.get()


class Cell:
    """A variable's storage.

    A read is a snapshot, yet copies nothing. Instead, a write first checks whether anything else
    still refers to the array (a view does), and moves to a copy if so.

    While `array` is None, the value is the one `on_gpu`, if any. So it lives where it was last
    written, and `read`, `assign` and `writable` serve wherever that is.
    """

    def __init__(self, name: str, dtype: DType, shape: tuple[int, ...]) -> None:
        self.name, self.dtype, self.shape = name, dtype.numpy, shape
        self.array: Array | None = None
        self.on_gpu: Any = None  # CuPy's.
        self.provisional: Array | None = None  # While this is `array`, nothing has written to it.

    @property
    def is_initialized(self) -> bool:
        return self.array is not None or self.on_gpu is not None

    def peek(self) -> Array | None:
        """Like `read`, but None if there is no value yet."""
        return self.read() if self.is_initialized else None

    def __copy__(self) -> "Cell":
        """The two share an array on the host, until one is written."""
        twin = object.__new__(Cell)
        vars(twin).update(vars(self), array=self.peek(), on_gpu=None)
        return twin

    def read(self) -> Array:
        if self.array is None:
            if self.on_gpu is not None:
                return on_host(self.on_gpu)
            raise FailedPreconditionError(
                f"the variable {self.name!r} is not initialized in this session; "
                "run global_variables_initializer() first, made after all variables and optimizers"
            )
        return self.array

    def assign(self, value: Array) -> None:
        array = np.array(value, self.dtype, order="C")
        if array.shape != self.shape:
            raise ValueError(f"{self.name!r} has the shape {self.shape}, but gets {array.shape}")
        self.array = array

    def writable(self) -> Array:
        """Return the array, for changing in place."""
        if self.array is None or sys.getrefcount(self.array) > _UNSHARED:
            self.array = self.read().copy()
        return self.array


def _count_unshared() -> int:
    """What `getrefcount` says of an array that only its cell holds varies between Pythons."""
    cell = Cell.__new__(Cell)
    cell.array = np.zeros(())
    return sys.getrefcount(cell.array)


_UNSHARED = _count_unshared()


class Resources:
    """The cells and random streams of one session, or of eager mode."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seed = store.seed
        self._by_owner: weakref.WeakKeyDictionary[Hashable, Any] = weakref.WeakKeyDictionary()
        self._streams: dict[str, np.random.Generator] = {}
        self._branch = ""
        # For a session's checks. They know a variable by its handle.
        self.loads: Loads = {}
        self.used: set[Tensor] = set()  # Since they were initialized.
        self.before_saving: Callable[[Tensor], None] | None = None

    def get_or_create(self, owner: Hashable, create: Callable[[], Result]) -> Result:
        """Return the state of `owner`, such as a variable's cell. It is freed when `owner` is."""
        with VARIABLE_LOCK:
            if owner not in self._by_owner:
                self._by_owner[owner] = create()
            return self._by_owner[owner]

    def assign_all(self, values: dict[Cell, Array]) -> None:
        """Set every cell or, after Ctrl-C or with memory running out, none. It empties `values`."""
        before = {cell: cell.array for cell in values}
        try:
            while values:  # Each array is freed as soon as its cell has a copy.
                cell, value = values.popitem()
                cell.assign(value)
        except BaseException:
            for cell, array in before.items():
                cell.array = array
            raise

    @property
    def streams(self) -> dict[str, "np.random.Generator"]:
        """The streams in use, by name. `set_random_seed` starts them all again."""
        if self._seed is not self._store.seed:
            self._seed, self._streams = self._store.seed, {}
        return self._streams

    def stream(self, op_type: str, op_seed: int | None) -> "np.random.Generator":
        """Return the stream that all ops of this type and seed draw from, in turn."""
        name, streams = f"{op_type}:{op_seed}", self.streams
        if name not in streams:
            seeded = (self._seed.value, op_seed) != (None, None)
            full_name = self._branch + name if seeded else None
            streams.setdefault(name, new_stream(self._seed.value, full_name))
        return streams[name]

    def branch(self, name: str) -> "Resources":
        """Return resources with the same cells, and streams of their own that `name` seeds."""
        twin = copy.copy(self)
        twin._streams, twin._branch = {}, name
        return twin


def new_stream(graph_seed: int | None, name: str | None) -> "np.random.Generator":
    """Return the stream that a seed and a name determine, or an unpredictable one for no name."""
    if name is None:
        return np.random.default_rng()
    return np.random.default_rng(list(f"{graph_seed}/{name}".encode()))
