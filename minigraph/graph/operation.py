"""The nodes and edges of a graph."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable
from typing import Any, NoReturn

from minigraph.core.errors import Location, blame
from minigraph.core.op import Attributes, Call, Effect, Op
from minigraph.core.spec import Array, Spec
from minigraph.core.tensor import Tensor
from minigraph.graph.default_session import session_for
from minigraph.graph.static_values import static_value

_numbers = itertools.count()


def refuse_copying(item: object, protocol: object) -> NoReturn:
    problem = "a graph cannot be copied or pickled, nor any part; build it again, and use a Saver"
    raise blame(repr(item), TypeError(problem))


class Operation(Call):
    """A call that a graph has recorded. `number` gives the order of creation."""

    outputs: list[Any]

    def __init__(
        self,
        graph: Any,
        name: str,
        op: Op,
        inputs: list[Tensor],
        attributes: Attributes,
        location: Location,
    ) -> None:
        super().__init__(op, inputs, attributes, [])
        self.graph, self.name, self.location, self.number = graph, name, location, next(_numbers)
        self.control_inputs: list[Operation] = []
        self.device = ""
        self.returns_list = False  # Even a list of one output is not the output itself.
        self.gradient_of: Operation | None = None  # The forward op, if the backward pass made this.

    @property
    def type(self) -> str:
        return self.op.name

    @property
    def effects(self) -> Effect:
        """The op's own effects, and those in any branch or body that it owns."""
        effects = self.op.effects
        for attribute in self.attributes.values() if self.op.is_control_flow else ():
            effects |= getattr(attribute, "effects", Effect.NONE)
        return effects

    @property
    def is_stateful(self) -> bool:
        """Would it matter if this op did not run, even though nothing uses its outputs?"""
        return bool(self.effects & (Effect.WRITES | Effect.RANDOM | Effect.EXTERNAL))

    def add_output(self, spec: Spec) -> GraphTensor:
        self.outputs.append(GraphTensor(self, len(self.outputs), spec))
        return self.outputs[-1]

    def values(self) -> tuple[Any, ...]:
        return tuple(self.outputs)

    def get_attr(self, name: str) -> Any:
        return self.attributes[name]

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        """Run this op in `session`, or in the default one."""
        session_for("run", session).run(self, feed_dict)

    def __str__(self) -> str:
        text = f"{self.type} {self.name!r}"
        if forward := self.gradient_of:
            text += f" (in the gradient of {forward.name!r}, {forward.location})"
        return text

    __reduce_ex__ = refuse_copying

    def __repr__(self) -> str:
        return f"<Operation {self.name!r} type={self.type}>"


class GraphTensor(Tensor):
    """An output of an operation. It has a value only while a session runs."""

    __slots__ = ("copy_of", "graph", "op", "value_index")

    def __init__(self, op: Operation, value_index: int, spec: Spec) -> None:
        self.graph, self.op, self.value_index, self.spec = op.graph, op, value_index, spec
        self.copy_of = None

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.op.name}:{self.value_index}"

    @property
    def device(self) -> str:  # type: ignore[override]
        return self.op.device

    def consumers(self) -> list[Operation]:
        return [operation for operation in self.graph.operations if self in operation.inputs]

    def static_value(self) -> Array | None:
        return static_value(self)

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        return session_for("eval", session).run(self, feed_dict)

    __reduce_ex__ = refuse_copying

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} shape={self.shape} dtype={self.dtype}>"


def ancestors(
    ends: Iterable[Any], fed: Container[Tensor] = (), within: Any = None
) -> list[Operation]:
    """Return the operations that some tensors and operations need, in order of creation.

    The search stops at `fed` tensors, and stays `within` one graph if that is given.
    """
    found: set[Operation] = set()
    pending = list(ends)
    while pending:
        item = pending.pop()
        if item is None or item.graph is None or item in fed:
            continue
        operation = item if isinstance(item, Operation) else item.op
        if operation not in found and within in (None, operation.graph):
            found.add(operation)
            pending += operation.inputs
            pending += operation.control_inputs
    return sorted(found, key=lambda operation: operation.number)
