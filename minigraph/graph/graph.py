"""`Graph`: the outermost recording, with its collections and its lookups by name."""

from collections.abc import Generator, Hashable, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self

from minigraph.core import devices, scopes
from minigraph.core.context import block
from minigraph.core.mode import Mode, use_mode
from minigraph.core.store import Store
from minigraph.core.tensor import Operand, Tensor
from minigraph.graph.operation import Operation, refuse_copying
from minigraph.graph.recording import GraphMode

if TYPE_CHECKING:
    from minigraph.summary.graph_def import GraphDef


class Graph(GraphMode):
    """A recording of ops. Inside `with graph.as_default():` it is the current mode."""

    def __init__(self) -> None:
        store = Store()
        super().__init__(self, store, store.names)
        self.eager_store: Store | None = None  # Made when eager mode is first entered.
        self.unfeedable: set[Tensor] = set()
        self._by_name: dict[str, Operation] = {}
        self._indexed = 0

    def responsible_for(self, values: Iterable[object]) -> Mode:
        """Ops join the graph of their inputs, even if another is the default."""
        for value in values:
            graph = value.graph if isinstance(value, (Operand, Operation)) else None
            if isinstance(graph, Graph):
                return graph
        return self

    # Scopes

    def as_default(self) -> AbstractContextManager[Self]:
        """Record the ops of a `with` block in this graph."""
        return use_mode(self)

    @block
    def name_scope(self, name: str | None) -> Generator[str, None, None]:
        with self.as_default(), scopes.name_scope(name) as prefix:
            yield prefix

    def get_name_scope(self) -> str:
        return scopes.name_prefix.get(self.store).removesuffix("/")

    def device(
        self, device_name_or_function: str | devices.DeviceFunction | None
    ) -> AbstractContextManager[object]:
        with self.as_default():
            return devices.device(device_name_or_function)

    # The seed and the collections, which the store keeps

    @property
    def seed(self) -> int | None:
        return self.store.seed.value

    @seed.setter
    def seed(self, value: int | None) -> None:
        for store in filter(None, (self.store, self.eager_store)):
            store.set_seed(value)

    @property
    def finalized(self) -> bool:
        return self.store.finalized

    def finalize(self) -> None:
        """Make any further addition an error, to catch a loop that keeps adding ops."""
        self.store.finalized = True

    def add_to_collection(self, name: Hashable, value: object) -> None:
        self.store.add(name, value)

    def get_collection(self, name: Hashable, scope: str | None = None) -> list[Any]:
        return self.store.get(name, scope)

    def get_collection_ref(self, name: Hashable) -> list[Any]:
        return self.store.editable(name)

    def clear_collection(self, name: Hashable) -> None:
        self.store.editable(name).clear()

    # The operations

    def get_operations(self) -> list[Operation]:
        return list(self.operations)

    def as_graph_def(self, *, add_shapes: bool = False) -> "GraphDef":
        """Describe the operations so far. Their `output_shapes` are there whether asked or not."""
        from minigraph.summary.graph_def import GraphDef, NodeDef

        return GraphDef(list(map(NodeDef.of, self.operations)))

    def get_operation_by_name(self, name: str) -> Operation:
        for operation in self.operations[self._indexed :]:
            self._by_name.setdefault(operation.name, operation)
            self._indexed += 1
        if name not in self._by_name:
            raise KeyError(f"the graph has no operation named {name!r}")
        return self._by_name[name]

    def get_tensor_by_name(self, name: str) -> Tensor:
        operation_name, _, index = name.rpartition(":")
        if not index.isdecimal():
            raise ValueError(f"{name!r} is no tensor's name; those look like '{name}:0'")
        outputs = self.get_operation_by_name(operation_name).outputs
        if int(index) >= len(outputs):
            raise KeyError(f"{operation_name!r} has {len(outputs)} outputs, so {name!r} is none")
        return outputs[int(index)]

    __reduce_ex__ = refuse_copying

    def __repr__(self) -> str:
        return f"<Graph of {len(self.operations)} operations>"
