"""A graph as plain data, in the form that TensorFlow and TensorBoard know as `GraphDef`."""

from typing import TYPE_CHECKING, NamedTuple

from minigraph.core.spec import Array, Shape
from minigraph.ops.identity import const

if TYPE_CHECKING:
    from minigraph.graph.operation import Operation


class NodeDef(NamedTuple):
    """An operation, with names in place of references. An input `^name` is only waited for."""

    name: str
    op: str
    input: list[str]
    device: str
    output_shapes: list[Shape]
    value: Array | None  # Of a constant, which is part of the graph itself.

    @classmethod
    def of(cls, operation: "Operation") -> "NodeDef":
        inputs = [x.name.removesuffix(":0") for x in operation.inputs]
        inputs += [f"^{other.name}" for other in operation.control_inputs]
        shapes = [y.spec.shape for y in operation.outputs]
        value = operation.attributes["value"].copy() if operation.op is const else None
        return cls(operation.name, operation.type, inputs, operation.device, shapes, value)

    def __str__(self) -> str:
        fields = [("name", self.name), ("op", self.op), *(("input", x) for x in self.input)]
        lines = [f'{key}: "{text}"' for key, text in [*fields, ("device", self.device)] if text]
        lines += [] if self.value is None else f"value: {self.value}".splitlines()
        return "\n  ".join(["node {", *lines]) + "\n}\n"


class GraphDef(NamedTuple):
    """A description of a graph, to print or to give to a `summary.FileWriter`."""

    node: list[NodeDef]

    def __repr__(self) -> str:
        return "".join(map(str, self.node))
