"""Starting the servers, and talking to them without ever waiting for one that is gone."""

import itertools
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from minigraph.core.devices import CPU, backend_for
from minigraph.core.errors import DeadlineExceededError, UnavailableError, blame
from minigraph.core.store import GraphKeys
from minigraph.distribute.remote import RemoteCell, RemoteResources
from minigraph.distribute.server import Instruction, Move, Reply, Request, Server
from minigraph.extras import import_extra
from minigraph.variables.partitioned import parts_of

_PATIENCE = 0.5  # Seconds of waiting for a reply, before asking whether its server is alive.
_POLLING = 0.05  # Seconds between questions about initialization.


class ParameterServers:
    """Starts `count` servers as Dask actors, spread over the client's `workers`, by default all.

    Pass it to `Session`, here or in a Dask task. A server that does not answer at all for `timeout`
    seconds counts as lost. The servers last as long as the object that started them.
    """

    def __init__(
        self, client: Any, count: int, workers: Sequence[str] | None = None, timeout: float = 5.0
    ) -> None:
        import_extra("distributed", "distributed")
        addresses = sorted(client.nthreads())
        hosts = addresses if workers is None else list(workers)
        if not set(hosts) <= set(addresses):  # Dask would wait for such a worker to appear.
            problem = f"workers must be a list of addresses among {addresses}, not {workers!r}"
            raise blame("ParameterServers", ValueError(problem))
        if count < 1 or not hosts:
            problem = f"needs a count of 1 or more, and workers, but got {count} and {len(hosts)}"
            raise blame("ParameterServers", ValueError(problem))
        self._futures = [
            client.submit(Server, actor=True, pure=False, workers=[host])
            for host in itertools.islice(itertools.cycle(hosts), count)
        ]
        self._actors = [future.result(timeout=max(timeout, 60)) for future in self._futures]
        self._identities = [actor.identify().result(timeout) for actor in self._actors]
        self.count, self.timeout = count, timeout
        self.round_trips = [0] * count  # To each server, by this copy of the object.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_futures": [], "round_trips": [0] * self.count}

    def resources_for(self, graph: Any) -> RemoteResources:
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

    def _send(self, task: int, request: Request | Move) -> Any:
        self.round_trips[task] += 1
        return self._call(task, "serve", request, self._identities[task], backend_for(CPU))

    def _call(self, task: int, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._actors[task], method)(*arguments)
        except RuntimeError as error:
            raise _lost(task, str(error)) from error

    def _reply(self, task: int, future: Any) -> Reply:
        """Wait for as long as the server shows that it is alive."""
        try:
            while True:
                try:
                    reply = future.result(_PATIENCE)
                    break
                except TimeoutError:
                    self._require_same(task, self._call(task, "identify").result(self.timeout))
        except TimeoutError as error:
            raise _lost(task, f"no answer for {self.timeout} seconds") from error
        except OSError as error:
            raise _lost(task, str(error)) from error
        self._require_same(task, reply.identity)
        return reply

    def _require_same(self, task: int, identity: str) -> None:
        if identity != self._identities[task]:
            raise _lost(task, "it has been restarted, without its variables")

    def wait_until_initialized(
        self, session: Any, timeout: float = 60.0, var_list: Iterable[Any] | None = None
    ) -> None:
        """Wait for another worker to initialize or restore the variables that the servers hold.

        `var_list` defaults to the global variables of the session's graph.
        """
        if var_list is None:
            var_list = session.graph.get_collection(GraphKeys.GLOBAL_VARIABLES)
        cells = [variable.cell(session) for variable in parts_of(list(var_list))]
        waiting = [cell for cell in cells if isinstance(cell, RemoteCell)]
        deadline = time.monotonic() + timeout
        while waiting := self._uninitialized(waiting):
            if time.monotonic() > deadline:
                names = ", ".join(cell.name for cell in waiting)
                problem = f"after {timeout} seconds, no worker has initialized {names}"
                raise blame("wait_until_initialized", DeadlineExceededError(problem))
            time.sleep(_POLLING)

    def _uninitialized(self, cells: Sequence[RemoteCell]) -> list[RemoteCell]:
        missing = []
        for task in sorted({cell.task for cell in cells}):
            held = [cell for cell in cells if cell.task == task]
            questions = [Instruction("IsInitialized", (cell.named,)) for cell in held]
            answers = held[0].ask(Request(questions, [], list(range(len(held)))))
            missing += [cell for cell, answer in zip(held, answers, strict=True) if not answer]
        return missing

    def __repr__(self) -> str:
        return f"<{self.count} ParameterServers>"


def _lost(task: int, reason: str) -> UnavailableError:
    problem = f"is lost ({reason}); start new servers, and restore the last checkpoint"
    return blame(f"The parameter server /job:ps/task:{task}", UnavailableError(problem))
