"""Dealing variables out to parameter servers."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from minigraph.core import devices


def replica_device_setter(
    ps_tasks: int = 0,
    ps_device: str = "/job:ps",
    worker_device: str = "/job:worker",
    merge_devices: bool = True,
    cluster: Any = None,
    ps_ops: Sequence[str] | None = None,
    ps_strategy: Callable[[Any], int] | None = None,
) -> devices.DeviceFunction | None:
    """Return a function for `device` that puts variables on the servers in turn.

    Other ops go to `worker_device`. `cluster`, a dict from jobs to lists of addresses, can give
    the number of servers. Without servers the result is None, which places nothing.
    """
    job = devices.parse_device(ps_device).get("job")
    count = len(cluster.get(job, ())) if cluster else ps_tasks
    if not count:
        return None
    turns = itertools.cycle(range(count))

    def choose(op: Any) -> str:
        if op.device and not merge_devices:
            return op.device
        if op.type not in (ps_ops or ["VarHandleOp"]):
            return devices.merge_devices(worker_device or "", op.device)
        if devices.parse_device(op.device).get("job", job) != job:
            return op.device
        task = ps_strategy(op) if ps_strategy else next(turns)
        return devices.merge_devices(f"{ps_device}/task:{task}", op.device)

    return choose
