"""One parameter server: it keeps cells by name, and runs the variable ops that it is sent.

Dask never answers a call that it cannot pickle or unpickle. So messages hold only arrays and plain
values, and a user's objects, an op's attributes or an exception, travel in them as bytes.
"""

import pickle
import traceback
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from minigraph.core.arrays import QUIET
from minigraph.core.dtypes import DType, as_dtype
from minigraph.core.errors import import_extra
from minigraph.core.op import Attributes, Op, held_to, known_backends
from minigraph.core.resources import Cell
from minigraph.core.spec import Array, Spec
from minigraph.graph.all_ops import ALL_OPS

Values = list[Array | None]  # None is an absent gradient.

_IMPORT_IT = (
    "import the module that defines it there, as client.run(importlib.import_module, name) does"
)


def pickled(value: Any) -> bytes:
    """Unlike `pickle`, this also takes lambdas, and the classes of a script."""
    return import_extra("cloudpickle", "distributed").dumps(value)


def aligned(values: Values) -> Values:
    """An array that has travelled may be a view into a message, at any address."""
    return [x if x is None else np.require(x, requirements=["C", "A"]) for x in values]


class Named(NamedTuple):
    """A variable, as all the workers that build one model describe it."""

    name: str
    dtype: DType
    shape: tuple[int, ...]


class Instruction(NamedTuple):
    """One op. An input is a variable, or the position of a value; its outputs are the next ones."""

    op: str
    inputs: tuple[Named | int, ...]
    attributes: bytes = pickle.dumps({})
    outputs: int = 1


@dataclass
class Request:
    """All that one round trip carries."""

    instructions: list[Instruction]
    values: Values
    wanted: list[int]  # The positions of the values to send back.


class Move(NamedTuple):
    """A part of a restore, which sets variables on several servers or on none.

    "stage" puts values aside, and "commit" gives them to the variables. "finish" or "undo" ends it.
    """

    kind: Literal["stage", "commit", "finish", "undo"]
    ticket: str  # Which restore it belongs to.
    values: tuple[tuple[Named, Array], ...] = ()


class Failure:
    """What an instruction raised, in a form that can always be sent."""

    def __init__(self, number: int, error: BaseException) -> None:
        self.number, self._error = number, b""
        self._text = "".join(traceback.format_exception_only(error)).strip()
        with suppress(Exception):
            self._error = pickled(error)

    def error(self) -> Exception:
        """Return the exception itself if it has survived the journey, and else its text."""
        with suppress(Exception):
            if isinstance(error := pickle.loads(self._error), Exception):
                str(error)  # Even this may fail.
                return error
        return RuntimeError(f"the server raised {self._text}")


@dataclass
class Reply:
    """The wanted values, or else a failure."""

    identity: str
    values: Values
    failure: Failure | None = None


class Server:
    """The actor. Dask runs its methods one at a time, so each request is atomic."""

    def __init__(self) -> None:
        self._identity, self._cells = uuid.uuid4().hex, dict[str, Cell]()
        # For each restore under way, the arrays that wait for its commit, or those from before it.
        self._staged: dict[str, dict[Cell, Array | None]] = {}
        self._replaced: dict[str, dict[Cell, Array | None]] = {}

    async def identify(self) -> str:
        """Being a coroutine, this is answered even while a long request runs."""
        return self._identity

    def serve(self, request: Request | Move, identity: str, backend: str) -> Reply:
        if identity != self._identity:  # Dask has replaced a lost actor by an empty one.
            return Reply(self._identity, [])
        number, found = 0, []
        try:
            if isinstance(request, Move):
                self._make(request)
                return Reply(identity, [])
            _load_backend(backend)
            # All of them first, so that a request that cannot be read does nothing.
            for number, instruction in enumerate(request.instructions):  # noqa: B007
                found.append(_find(instruction))
            values = aligned(request.values)
            for number, instruction in enumerate(request.instructions):
                values += QUIET.copy().run(self._run, instruction, *found[number], values, backend)
            return Reply(identity, [values[position] for position in request.wanted])
        except BaseException as error:  # Even a `SystemExit` must not end other tasks' process.
            return Reply(identity, [], Failure(number, error))

    def _run(
        self, instruction: Instruction, op: Op, attributes: Attributes, values: Values, backend: str
    ) -> Values:
        inputs = [self._cell(x) if isinstance(x, Named) else values[x] for x in instruction.inputs]
        specs = [
            Spec(as_dtype(x.dtype).ref, x.shape)
            if isinstance(x, Cell)
            else Spec(as_dtype(x.dtype), x.shape).holding(x if kind.static else None)
            for kind, x in zip(op.kinds(len(inputs)), inputs, strict=True)
            if x is not None
        ]
        if len(specs) < len(inputs):
            return [None] * instruction.outputs
        output, kernel = op.prepare(specs, attributes, backend)
        # Not under the process's lock on variables: a `Saver` in this process may hold that while
        # it waits for us. A user's own kernel has that lock inside the check of its results.
        if op.uses_variable:
            kernel = getattr(kernel, "__wrapped__", None) or held_to(output, op.kernel.__wrapped__)  # type: ignore[attr-defined]
        result = kernel(*inputs, **attributes)
        return result if isinstance(output, list) else [result] * instruction.outputs

    def _make(self, move: Move) -> None:
        if move.kind == "stage":
            for variable, value in move.values:
                (spare := Cell(*variable)).assign(value)
                self._staged.setdefault(move.ticket, {})[self._cell(variable)] = spare.array
        elif move.kind == "commit":  # If the "undo" has overtaken it, nothing is left to commit.
            self._replaced[move.ticket] = _swap(self._staged.pop(move.ticket))
        else:
            self._staged.pop(move.ticket, None)
            replaced = self._replaced.pop(move.ticket, {})
            if move.kind == "undo":
                _swap(replaced)

    def _cell(self, variable: Named) -> Cell:
        cell = self._cells.setdefault(variable.name, Cell(*variable))
        if (cell.dtype, cell.shape) != (variable.dtype.numpy, variable.shape):
            raise ValueError(
                f"the server holds {variable.name!r} as {cell.dtype} {cell.shape}, but this graph "
                f"has it as {variable.dtype} {variable.shape}; all workers must build one model"
            )
        return cell


def _swap(arrays: dict[Cell, Array | None]) -> dict[Cell, Array | None]:
    """Give the cells these arrays, and return those that they had."""
    for cell in arrays:
        cell.array, arrays[cell] = arrays[cell], cell.array
    return arrays


def _load_backend(name: str) -> None:
    """Register a back end's kernels, but leave the process on the one that its tasks chose."""
    if name == "numba":
        import_extra("numba", "fast")
        from minigraph.backends import compiled  # noqa: F401 (Its ops get their kernels.)
    if name not in known_backends:
        raise LookupError(f"the server's process has no back end {name!r}; {_IMPORT_IT}")


def _find(instruction: Instruction) -> tuple[Op, Attributes]:
    try:
        attributes = pickle.loads(instruction.attributes)
    except Exception as error:
        problem = f"the server cannot unpickle its attributes ({type(error).__name__}: {error})"
        raise ValueError(problem) from error
    if instruction.op not in ALL_OPS:
        raise LookupError(f"the server's process has no such op; {_IMPORT_IT}")
    return ALL_OPS[instruction.op], attributes
