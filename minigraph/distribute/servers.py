"""The worker's side: it starts the servers, and never waits for one that is gone."""

from __future__ import annotations

import itertools
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from minigraph.core import errors
from minigraph.core.devices import CPU, backend_for, parse_device
from minigraph.core.errors import DeadlineExceededError, InvalidArgumentError, UnavailableError
from minigraph.core.resources import Cell, Resources
from minigraph.core.spec import Array
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Operand
from minigraph.distribute.batching import batch_remote_steps, prefetch_branch_reads, redo_formulas
from minigraph.distribute.server import Instruction, Move, Named, Reply, Request, Server, pickled
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation
from minigraph.graph.session import Session
from minigraph.ops.handles import Declaration, assign_op, new_handle, read_op
from minigraph.variables.partitioned import parts_of

if TYPE_CHECKING:
    from distributed import BaseActorFuture, Client

_PATIENCE = 0.5  # Seconds of waiting for a reply, before asking whether its server is alive.
_POLLING = 0.05  # Seconds between questions about initialization.


class ParameterServers:
    """Starts `count` servers as Dask actors, spread over the client's `workers`, by default all.

    Pass it to `Session`, here or in a Dask task. A server that does not answer at all for `timeout`
    seconds counts as lost. The servers last as long as the object that started them.
    """

    def __init__(
        self, client: Client, count: int, workers: Sequence[str] | None = None, timeout: float = 5.0
    ) -> None:
        errors.import_extra("distributed", "distributed")
        addresses = sorted(client.nthreads())
        hosts = addresses if workers is None else list(workers)
        if not set(hosts) <= set(addresses):  # Dask would wait for such a worker to appear.
            problem = f"workers must be a list of addresses among {addresses}, not {workers!r}"
            raise errors.blame("ParameterServers", ValueError(problem))
        if count < 1 or not hosts:
            problem = f"needs a count of 1 or more, and workers, but got {count} and {len(hosts)}"
            raise errors.blame("ParameterServers", ValueError(problem))
        self._futures = [
            client.submit(Server, actor=True, pure=False, workers=[host])
            for host in itertools.islice(itertools.cycle(hosts), count)
        ]
        with client.as_current():  # An actor finds its client on first use.
            self._actors = [future.result(timeout=max(timeout, 60)) for future in self._futures]
            self._identities = [self._call(n, "identify").result(timeout) for n in range(count)]
        self.count, self.timeout = count, timeout
        self.round_trips = [0] * count  # To each server, by this copy of the object.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_futures": [], "round_trips": [0] * self.count}

    def resources_for(self, graph: Graph) -> RemoteResources:
        """Return the cells and streams for a new session."""
        # A copied actor finds its Dask worker on first use, through a context variable. A plan
        # runs in a context of its own, so that first use must be here.
        for actor in self._actors:
            with suppress(RuntimeError):  # It is lost, as any run that needs it will say.
                _ = actor.identify
        return RemoteResources(graph, self)

    def exchange(self, requests: Mapping[int, Request | Move]) -> dict[int, Reply]:
        """Send one request to each of some servers, all at once, and return their replies."""
        pending = {task: self._send(task, request) for task, request in requests.items()}
        return {task: self._reply(task, future) for task, future in pending.items()}

    def tell(self, tasks: Iterable[int], move: Move, wait: bool = True) -> None:
        """Send one move to all of these servers that can still be reached."""
        pending = {}
        for task in tasks:
            with suppress(UnavailableError):
                pending[task] = self._send(task, move)
        for task in pending if wait else ():
            with suppress(UnavailableError):
                self._reply(task, pending[task])

    def _send(self, task: int, request: Request | Move) -> BaseActorFuture[Reply]:
        self.round_trips[task] += 1
        return self._call(task, "serve", request, self._identities[task], backend_for(CPU))

    def _call(self, task: int, method: str, *arguments: object) -> BaseActorFuture[Any]:
        try:
            return getattr(self._actors[task], method)(*arguments)
        except RuntimeError as error:
            raise _lost(task, str(error)) from error

    def _reply(self, task: int, future: BaseActorFuture[Reply]) -> Reply:
        """Wait for as long as the server shows that it is alive."""
        try:
            while True:
                with suppress(TimeoutError):
                    self._require_same(task, (reply := future.result(_PATIENCE)).identity)
                    return reply
                self._require_same(task, self._call(task, "identify").result(self.timeout))
        except TimeoutError as error:
            raise _lost(task, f"no answer for {self.timeout} seconds") from error
        except OSError as error:
            raise _lost(task, str(error)) from error

    def _require_same(self, task: int, identity: str) -> None:
        if identity != self._identities[task]:
            raise _lost(task, "it has been restarted, without its variables")

    def wait_until_initialized(
        self, session: Session, timeout: float = 60.0, var_list: Iterable[Operand] | None = None
    ) -> None:
        """Wait for another worker to initialize or restore the variables that the servers hold.

        `var_list` defaults to the global variables of the session's graph.
        """
        if var_list is None:
            var_list = session.graph.get_collection(GraphKeys.GLOBAL_VARIABLES)
        cells = [variable.cell(session) for variable in parts_of(list(var_list))]
        waiting = [cell for cell in cells if isinstance(cell, RemoteCell)]
        deadline = time.monotonic() + timeout
        while waiting := list(itertools.dropwhile(lambda cell: cell.is_initialized, waiting)):
            if time.monotonic() > deadline:
                names = ", ".join(cell.name for cell in waiting if not cell.is_initialized)
                problem = f"after {timeout} seconds, no worker has initialized {names}"
                raise errors.blame("wait_until_initialized", DeadlineExceededError(problem))
            time.sleep(_POLLING)

    def __repr__(self) -> str:
        return f"<{self.count} ParameterServers>"


def _lost(task: int, reason: str) -> UnavailableError:
    problem = f"is lost ({reason}); start new servers, and restore the last checkpoint"
    return errors.blame(f"The parameter server /job:ps/task:{task}", UnavailableError(problem))


# A session's resources when some of its variables live on servers.


def _ask(servers: ParameterServers, tasks: Iterable[int], request: Request | Move) -> list[Any]:
    """Send one request to some servers. Return their values, or raise the first failure."""
    replies = servers.exchange(dict.fromkeys(tasks, request))
    for task, reply in replies.items():
        if reply.failure:
            raise errors.kernel_failure(f"The server /job:ps/task:{task}", reply.failure.error())
    return [value for reply in replies.values() for value in reply.values]


class RemoteCell:
    """Stands for a cell on a server, for `Saver` and `eval`. Plans batch their traffic instead."""

    array = None  # No value is ever kept on this side.

    def __init__(self, servers: ParameterServers, task: int, named: Named) -> None:
        self.servers, self.task, self.named = servers, task, named
        self.name, self.dtype, self.shape = named.name, named.dtype.numpy, named.shape

    def _get(self, op: str) -> Array:
        request = Request([Instruction(op, (self.named,))], [], [0])
        return _ask(self.servers, [self.task], request)[0]

    @property
    def is_initialized(self) -> bool:
        return bool(self._get("IsInitialized"))

    def read(self) -> Array:
        return self._get(read_op.name)

    def peek(self) -> None:
        return None

    def assign(self, value: Array) -> None:
        write = Instruction(assign_op.name, (self.named, 0), pickled({"returns": False}), outputs=0)
        _ask(self.servers, [self.task], Request([write], [np.asarray(value)], []))


class RemoteResources(Resources):
    """Variables on `/job:ps` get remote cells. The others, and the random streams, stay here."""

    passes = (redo_formulas, prefetch_branch_reads, batch_remote_steps)

    def __init__(self, graph: Graph, servers: ParameterServers) -> None:
        super().__init__(graph.store)
        self._graph, self._servers = graph, servers
        self._handles: dict[Declaration, Operation] = {}
        self._seen = 0

    def assign_all(self, values: dict[Cell, Array]) -> None:
        """No variable changes until every server has all its values, and a commit can be undone."""
        remote: list[Any] = [cell for cell in values if isinstance(cell, RemoteCell)]
        before = {cell: cell.array for cell in values if not isinstance(cell, RemoteCell)}
        ticket, tasks = uuid.uuid4().hex, sorted({cell.task for cell in remote})
        try:
            for cell in remote:  # One by one, so that no message is larger than a variable.
                staged = ((cell.named, np.asarray(values.pop(cell))),)
                _ask(self._servers, [cell.task], Move("stage", ticket, staged))
            super().assign_all(values)
            _ask(self._servers, tasks, Move("commit", ticket))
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
