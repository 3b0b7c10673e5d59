"""One parameter server: it keeps cells by name, and runs the variable ops that it is sent."""

import uuid
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minigraph.backends import set_backend
from minigraph.core.arrays import QUIET
from minigraph.core.dtypes import DType, as_dtype
from minigraph.core.resources import Cell
from minigraph.core.spec import Array, Spec
from minigraph.core.tensor import registry


class Named(NamedTuple):
    """A variable, as all the workers that build one model describe it."""

    name: str
    dtype: DType
    shape: tuple[int, ...]


class Instruction(NamedTuple):
    """One op. An input is a variable, or the position of a value; its output is the next value."""

    op: str
    inputs: tuple[Named | int, ...]
    attributes: dict[str, Any]


@dataclass
class Request:
    """All that one round trip carries."""

    instructions: list[Instruction]
    values: list[Any]  # None is an absent gradient.
    wanted: list[int]  # The positions of the values to send back.


@dataclass
class Reply:
    """The wanted values, or else the number of the instruction that failed, and its error."""

    identity: str
    values: list[Any]
    failure: tuple[int, Exception] | None = None


class Server:
    """The actor. Dask runs its methods one at a time, so each request is atomic."""

    def __init__(self) -> None:
        self._identity, self._cells = uuid.uuid4().hex, dict[str, Cell]()

    async def identify(self) -> str:
        """Being a coroutine, this is answered even while a long request runs."""
        return self._identity

    def serve(self, request: Request, identity: str, backend: str) -> Reply:
        if identity != self._identity:  # Dask has replaced a lost actor by an empty one.
            return Reply(self._identity, [])
        set_backend(backend)
        values = [
            x if x is None else np.require(x, requirements=["C", "A"]) for x in request.values
        ]
        for number, instruction in enumerate(request.instructions):
            try:
                values.append(self._run(instruction, values))
            except Exception as error:
                return Reply(identity, [], (number, error))
        return Reply(identity, [values[position] for position in request.wanted])

    def _run(self, instruction: Instruction, values: list[Any]) -> Array | None:
        if instruction.op not in registry:
            raise LookupError(
                "the server's process has no such op; import the module that defines it there, "
                "as client.run(importlib.import_module, name) does"
            )
        op, attributes = registry[instruction.op], instruction.attributes
        inputs = [self._cell(x) if isinstance(x, Named) else values[x] for x in instruction.inputs]
        if any(x is None for x in inputs):
            return None
        specs = [
            Spec(as_dtype(x.dtype).ref if isinstance(x, Cell) else as_dtype(x.dtype), x.shape)
            for x in inputs
        ]
        output, kernel = op.prepare(specs, attributes)
        # Not under the process's lock on variables: a `Saver` in this process may hold that while
        # it waits for us.
        result = QUIET.copy().run(getattr(kernel, "__wrapped__", kernel), *inputs, **attributes)
        return None if output is None else result

    def _cell(self, variable: Named) -> Cell:
        cell = self._cells.setdefault(variable.name, Cell(*variable))
        if (cell.dtype, cell.shape) != (variable.dtype.numpy, variable.shape):
            raise ValueError(
                f"the server holds {variable.name!r} as {cell.dtype} {cell.shape}, but this graph "
                f"has it as {variable.dtype} {variable.shape}; all workers must build one model"
            )
        return cell
