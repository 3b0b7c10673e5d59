"""A session's resources when some of its variables live on servers."""

import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.core.devices import parse_device
from minigraph.core.errors import InvalidArgumentError, kernel_failure
from minigraph.core.resources import Cell, Resources
from minigraph.core.spec import Array
from minigraph.distribute.batching import batch_remote_steps
from minigraph.distribute.prefetching import prefetch_branch_reads
from minigraph.distribute.server import Instruction, Move, Named, Reply, Request, pickled
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan
from minigraph.ops.handles import new_handle


def _values_in(reply: Reply, task: int) -> list[Array]:
    if reply.failure:
        raise kernel_failure(f"The server /job:ps/task:{task}", reply.failure.error())
    return reply.values


class RemoteCell:
    """Stands for a cell on a server, for `Saver` and `eval`. Plans batch their traffic instead."""

    array = None  # No value is ever kept on this side.

    def __init__(self, servers: Any, task: int, named: Named) -> None:
        self.servers, self.task, self.named = servers, task, named
        self.name, self.dtype, self.shape = named.name, named.dtype.numpy, named.shape

    def ask(self, request: Request | Move) -> list[Array]:
        return _values_in(self.servers.exchange({self.task: request})[self.task], self.task)

    def read(self) -> Array:
        return self.ask(Request([Instruction("ReadVariable", (self.named,))], [], [0]))[0]

    def peek(self) -> None:
        return None

    def assign(self, value: Array) -> None:
        write = Instruction("Assign", (self.named, 0), pickled({"returns": False}), outputs=0)
        self.ask(Request([write], [np.asarray(value)], []))


class RemoteResources(Resources):
    """Variables on `/job:ps` get remote cells. The others, and the random streams, stay here."""

    def __init__(self, graph: Any, servers: Any) -> None:
        super().__init__(graph.store)
        self._graph, self._servers = graph, servers
        self._handles: dict[Any, Operation] = {}
        self._seen = 0
        self.passes = (prefetch_branch_reads, self.batch_remote_steps)

    def batch_remote_steps(self, plan: Plan) -> None:
        batch_remote_steps(plan, self._servers)

    def assign_all(self, values: dict[Cell, Array]) -> None:
        """No variable changes until every server has all its values, and a commit can be undone."""
        remote: list[Any] = [cell for cell in values if isinstance(cell, RemoteCell)]
        before = {cell: cell.array for cell in values if not isinstance(cell, RemoteCell)}
        ticket, tasks = uuid.uuid4().hex, sorted({cell.task for cell in remote})
        try:
            for cell in remote:  # One by one, so that no message is larger than a variable.
                cell.ask(Move("stage", ticket, ((cell.named, np.asarray(values.pop(cell))),)))
            super().assign_all(values)
            replies = self._servers.exchange(dict.fromkeys(tasks, Move("commit", ticket)))
            for task, reply in replies.items():
                _values_in(reply, task)
        except BaseException:
            for cell, array in before.items():
                cell.array = array
            self._servers.tell(tasks, Move("undo", ticket))
            raise
        self._servers.tell(tasks, Move("finish", ticket), wait=False)

    def offers(self, device: str) -> bool:
        """Whatever is not a variable's op runs here, in the worker."""
        fields = parse_device(device)
        if fields.get("job") == "ps":
            self._task_of(device)
        return fields.get("job") in ("ps", "worker") and fields.get("type", "CPU") == "CPU"

    def _task_of(self, device: str) -> int:
        task, count = int(parse_device(device).get("task", 0)), self._servers.count
        if task >= count:
            raise InvalidArgumentError(f"there is no device {device!r}, with {count} servers")
        return task

    def get_or_create(self, owner: Any, create: Callable[[], Any]) -> Any:
        added = self._graph.operations[self._seen :]
        self._handles |= {o.attributes["declaration"]: o for o in added if o.op is new_handle}
        self._seen += len(added)
        handle = self._handles.get(owner)
        if handle is None or parse_device(handle.device).get("job") != "ps":
            return super().get_or_create(owner, create)
        # Unlike the name that `var_handle_op` was given, its operation's name is unique.
        task, named = self._task_of(handle.device), Named(handle.name, owner.dtype, owner.shape)
        return super().get_or_create(owner, lambda: RemoteCell(self._servers, task, named))
