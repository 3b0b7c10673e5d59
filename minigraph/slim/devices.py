"""Choosing a device for each variable."""

from typing import Any

from minigraph.core.devices import Node, merge_devices
from minigraph.variables.variable_scopes import get_variable_scope


class VariableDeviceChooser:
    """A device function that gives the next parameter server on each call.

    Without servers it gives just `placement`. `num_tasks` is another name for their number.
    TensorFlow 1.15 spells `ps_device` as `job_name`, and `placement` as the last three.
    """

    def __init__(
        self,
        num_parameter_servers: int = 0,
        ps_device: str = "/job:ps",
        placement: str = "CPU:0",
        *,
        num_tasks: int = 0,
        job_name: str | None = None,
        device_type: str | None = None,
        device_index: int | None = None,
        replica: int | None = None,
    ) -> None:
        if job_name is not None:
            ps_device = f"/job:{job_name}"
        if device_type is not None or device_index is not None:
            placement = f"{device_type or 'CPU'}:{device_index or 0}"
        if replica is not None:
            placement = merge_devices(f"/replica:{replica}", placement)
        self._count, self._next_task = num_parameter_servers or num_tasks, 0
        self._ps_device, self._placement = ps_device, placement

    def __call__(self, op: Any) -> str:
        if not self._count:
            return merge_devices(self._placement)
        task, self._next_task = self._next_task, (self._next_task + 1) % self._count
        return merge_devices(f"{self._ps_device}/task:{task}", self._placement)


def variable_device(device: Any, name: str) -> str:
    """Return the device for the variable `name` in the current scope.

    A function is called with a node that has the variable's full name; None gives "".
    """
    if callable(device):
        device = device(Node(get_variable_scope().qualify(name), "VarHandleOp"))
    return device or ""
