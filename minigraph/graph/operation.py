"""The nodes and edges of a graph."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, TypeGuard

import numpy as np

from minigraph.core.arrays import QUIET
from minigraph.core.dtypes import variant
from minigraph.core.errors import Location, blame
from minigraph.core.op import Attributes, Call, Effect, Op
from minigraph.core.spec import Array, Shape, Size, Spec, is_known
from minigraph.core.tensor import Tensor, moments
from minigraph.ops.joining import concat_op, stack_op
from minigraph.ops.shapes import expand_dims_op

if TYPE_CHECKING:
    from minigraph.graph.control_flow.subgraph import Body
    from minigraph.graph.recording import GraphMode
    from minigraph.graph.session import Session

Feeds = Mapping[Any, Any]  # Values, by the tensors that they are for or by those tensors' names.
State = Tensor | tuple[Op, Any]  # A variable's handle, or a random op and its seed.


def refuse_copying(item: object, protocol: object) -> NoReturn:
    problem = "a graph cannot be copied or pickled, nor any part; build it again, and use a Saver"
    raise blame(repr(item), TypeError(problem))


class Operation(Call):
    """A call that a graph has recorded. `number` gives the order of creation."""

    outputs: list[GraphTensor]

    def __init__(
        self,
        graph: GraphMode,
        name: str,
        op: Op,
        inputs: list[Tensor],
        attributes: Attributes,
        location: Location,
    ) -> None:
        super().__init__(op, inputs, attributes, [])
        self.graph, self.name, self.location, self.number = graph, name, location, next(moments)
        self.control_inputs: list[Operation] = []
        self.device = ""
        self.returns_list = False  # Even a list of one output is not the output itself.
        self.gradient_of: Operation | None = None  # The forward op, if the backward pass made this.

    @property
    def type(self) -> str:
        return self.op.name

    @property
    def bodies(self) -> list[Body]:
        """Its branches, or its loop's condition and body."""
        owned = self.attributes.values() if self.op.is_control_flow else ()
        return [each for each in owned if hasattr(each, "operations")]

    @property
    def effects(self) -> Effect:
        """The op's own effects, and those in any branch or body that it owns."""
        effects = self.op.effects
        for body in self.bodies:
            effects |= body.effects
        return effects

    @property
    def is_stateful(self) -> bool:
        """Would it matter if this op did not run, even though nothing uses its outputs?"""
        return bool(self.effects & (Effect.WRITES | Effect.RANDOM | Effect.EXTERNAL))

    def state(self) -> set[State]:
        """Return the handles of the variables that it uses, and its seeded random streams."""
        found: set[State] = {x for x in self.inputs if x.dtype.is_ref}
        seed = self.attributes.get("seed")
        if self.op.effects & Effect.RANDOM and (seed, self.graph.store.seed.value) != (None, None):
            found.add((self.op, seed))
        return found.union(*[inner.state() for body in self.bodies for inner in body.operations])

    def add_output(self, spec: Spec) -> GraphTensor:
        self.outputs.append(GraphTensor(self, len(self.outputs), spec))
        return self.outputs[-1]

    def values(self) -> tuple[GraphTensor, ...]:
        return tuple(self.outputs)

    def get_attr(self, name: str) -> Any:
        return self.attributes[name]

    def run(self, feed_dict: Feeds | None = None, session: Session | None = None) -> None:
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
    graph: GraphMode

    def __init__(self, op: Operation, value_index: int, spec: Spec) -> None:
        self.graph, self.op, self.value_index, self.spec = op.graph, op, value_index, spec
        self.copy_of, self.moment = None, next(moments)

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.op.name}:{self.value_index}"

    @property
    def device(self) -> str:  # type: ignore[override]
        return self.op.device

    def consumers(self) -> list[Operation]:
        return [operation for operation in self.graph.operations if self in operation.inputs]

    def static_value(self) -> Array | None:
        """Return the value, an array of objects with None for its unknown parts, or None."""
        values: _Values = {}
        value = _evaluate(self, values, _DEPTH)
        if value is not None:  # The graph now counts on these values, so no feed may replace them.
            self.graph.root.unfeedable.update(x for x in values if values[x] is not None)
        elif self.spec.shape is None and self.op.op is stack_op:
            return np.full(len(self.op.inputs), None)  # As sizes, `[n, m]` still gives the rank.
        return value

    def eval(self, feed_dict: Feeds | None = None, session: Session | None = None) -> Any:
        return session_for("eval", session).run(self, feed_dict)

    __reduce_ex__ = refuse_copying

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} shape={self.shape} dtype={self.dtype}>"


Element = Tensor | Operation  # What can be fetched, or waited for.


def operation_of(element: Element) -> Operation:
    return element if isinstance(element, Operation) else element.op


def ancestors(
    ends: Iterable[Element | None], fed: Container[Tensor] = (), within: GraphMode | None = None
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
        operation = operation_of(item)
        if operation not in found and within in (None, operation.graph):
            found.add(operation)
            pending += operation.inputs
            pending += operation.control_inputs
    return sorted(found, key=lambda operation: operation.number)


# The session that `tensor.eval()` and `operation.run()` use.

entered_session: ContextVar[Any] = ContextVar("session", default=None)
interactive_sessions: list[Session] = []  # Not a context variable: it outlasts a notebook's cell.


def get_default_session() -> Session | Any:
    """Return the session of the innermost `with` block, or an `InteractiveSession`, or None."""
    return entered_session.get() or (interactive_sessions[-1] if interactive_sessions else None)


def session_for(method: str, session: Session | None) -> Any:
    if not (session := session or get_default_session()):
        problem = "needs a session: pass `session=`, or call it inside `with Session():`"
        raise blame(method, ValueError(f"{problem}. In eager_mode(), values need none"))
    return session


# Values that are known while a graph is built, so that `reshape(x, [n, 2])` has a static shape.

_DEPTH, _ELEMENTS = 32, 1024  # Sizes and flags are small and near. Beyond that, stop looking.
_Values = dict[Tensor, Array | None]


def _evaluate(tensor: Tensor, values: _Values, depth: int) -> Array | None:
    if not isinstance(tensor, GraphTensor):
        return tensor.static_value()
    if tensor not in values:
        value = _compute(tensor, values, depth) if depth else None
        if value is not None and value.dtype == object:
            known = [element is not None for element in value.flat]
            if all(known):
                value = value.astype(tensor.dtype.numpy)
            elif not any(known):
                value = None
        values[tensor] = value
    return values[tensor]


def _compute(tensor: GraphTensor, values: _Values, depth: int) -> Array | None:
    call, shape = tensor.op, tensor.spec.shape
    if call.effects or call.op.is_control_flow or tensor.dtype is variant or tensor.dtype.is_ref:
        return None
    if tensor.spec.values is not None and is_known(shape):
        return np.array(tensor.spec.values, object).reshape(shape)
    joins_vectors = call.op is concat_op and shape == (None,)
    if not (joins_vectors or _is_small(shape) or (is_known(shape) and not call.inputs)):
        return None
    inputs = []
    for x in call.inputs:
        value = _evaluate(x, values, depth - 1)
        if value is None and _is_small(sizes := _shape_as_part(x, call, shape or ())):
            value = np.full(sizes, None)
        if value is None or (value.dtype == object and not call.op.moves_elements):
            return None
        inputs.append(value)
    try:
        result = QUIET.copy().run(call.op.kernel, *inputs, **call.attributes)
    except Exception:  # An unknown index, or a fault that the run will report.
        return None
    if call.returns_list:
        result = result[tensor.value_index]
    return None if result is None else np.asarray(result)


def _is_small(shape: Shape) -> TypeGuard[tuple[int, ...]]:
    return is_known(shape) and math.prod(shape) <= _ELEMENTS


def _shape_as_part(x: Tensor, call: Operation, whole: tuple[Size, ...]) -> Shape:
    """In `[n, 6]` and `concat([[n], [6]], 0)`, `n` must be a scalar, even if nothing says so."""
    if call.op is stack_op and call.attributes["axis"] % len(whole) == 0:
        return whole[1:]
    is_listed = x.op.op in (stack_op, expand_dims_op)
    if call.op is concat_op and len(whole) == 1 and is_listed:
        return (len(x.op.inputs),)
    return x.spec.shape
