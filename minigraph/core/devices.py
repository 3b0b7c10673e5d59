"""Where ops are asked to run: on this process's CPU, on its GPU, or on a parameter server."""

import functools
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any

from minigraph.core.context import Scoped
from minigraph.core.errors import InvalidArgumentError, blame, import_extra
from minigraph.core.mode import current_mode
from minigraph.core.op import Op
from minigraph.core.tensor import Tensor

if TYPE_CHECKING:
    from minigraph.graph.operation import Operation
    from minigraph.variables.variable import Variable

DeviceFunction = Callable[[Any], str | None]

_FIELD = re.compile(
    r"job:(?P<job>\w+)|replica:(?P<replica>\d+)|task:(?P<task>\d+)"
    r"|(?:device:|(?=[cg]pu\b))(?P<type>[a-z_]+)(?::(?:(?P<index>\d+)|\*))?",
    re.IGNORECASE,
)
CPU, GPU = "/device:CPU:0", "/device:GPU:0"
_THIS_PROCESS = "/job:localhost/replica:0/task:0"

device_stack: Scoped[tuple[DeviceFunction, ...]] = Scoped("devices", ())


def device(device_name_or_function: str | DeviceFunction | None) -> AbstractContextManager[object]:
    """Place the ops of a block by a name, or by a function of each op. None starts afresh."""
    store, choice = current_mode().store, device_name_or_function
    if choice is None:
        return device_stack.set(store, ())
    if isinstance(choice, str):
        name = merge_devices(choice)
        choice = lambda node: merge_devices(name, node.device)  # noqa: E731
    return device_stack.set(store, (choice, *device_stack.get(store)))


def colocate_with(
    op: "Variable | Tensor | Operation | None", ignore_existing: bool = False
) -> AbstractContextManager[object]:
    """Place the ops of a block where a variable, tensor or op is, whatever `device` says."""
    return device_stack.set(current_mode().store, () if op is None else (lambda _: op.device,))


def place(
    node: "Node | Operation", inputs: Sequence[Tensor], stack: Sequence[DeviceFunction]
) -> None:
    """Set `node.device`, from the innermost block outwards. A variable's ops stay with it."""
    if inputs and inputs[0].dtype.is_ref:
        node.device = inputs[0].device
        return
    for function in stack:
        node.device = merge_devices(function(node) or "")


@dataclass
class Node:
    """What a device function sees of an op where there is no graph."""

    name: str
    type: str
    device: str = ""

    @property
    def op(self) -> str:
        return self.type


# Devices' names


def parse_device(name: str) -> dict[str, str]:
    """Return the fields that a name such as "/job:ps/task:1/cpu:0" sets."""
    fields: dict[str, str] = {}
    for part in filter(None, name.split("/")):
        if not (match := _FIELD.fullmatch(part)):
            problem = f"{name!r} is not a device; write one like '/job:ps/task:0/device:CPU:0'"
            raise blame("device", ValueError(problem))
        fields |= {key: value for key, value in match.groupdict().items() if value}
    return fields | ({"type": fields["type"].upper()} if "type" in fields else {})


@functools.lru_cache(256)
def merge_devices(outer: str, inner: str = "") -> str:
    """Return the canonical name with the fields of both. Those of `inner` win."""
    fields = parse_device(outer) | parse_device(inner)
    name = "".join(f"/{key}:{fields[key]}" for key in ("job", "replica", "task") if key in fields)
    if "type" in fields:
        name += f"/device:{fields['type']}:{fields.get('index', '*')}"
    return name


# The devices that there are


@functools.lru_cache(256)
def require_available(name: str) -> None:
    """Raise unless `name` can mean this process's CPU, or its GPU."""
    fields = parse_device(name)
    nearest = GPU if fields.get("type") == "GPU" else CPU
    if nearest == GPU and (lack := why_no_gpu()):
        problem = f"only {CPU!r}, because {lack}. To run on the CPU instead"
    elif not fields.items() <= parse_device(_THIS_PROCESS + nearest).items():
        problem = f"only {nearest!r}; to run there instead"
    else:
        return
    raise InvalidArgumentError(
        f"there is no device {name!r}, {problem}, "
        "pass config=ConfigProto(allow_soft_placement=True)"
    )


def backend_for(name: str) -> str:
    """Return the back end that runs the ops on a device. With "cuda", the default is the GPU."""
    kind = _type_of(name)
    if kind == "GPU" and not why_no_gpu():
        return "cuda"
    return "numpy" if kind and Op.backend == "cuda" else Op.backend


@functools.lru_cache(256)
def _type_of(name: str) -> str:
    fields = parse_device(name)
    return "CPU" if fields.get("job") == "ps" else fields.get("type", "")


@functools.cache
def why_no_gpu() -> str:
    """Say what is missing, or return "" if ops can run on a GPU."""
    try:
        gpu()
    except (ImportError, RuntimeError) as error:
        return str(error)
    return ""


@functools.cache
def gpu() -> ModuleType:
    """Return the GPU's back end. It is imported only when it is first needed."""
    runtime = import_extra("cupy", "gpu").cuda.runtime
    try:
        cause = "" if runtime.getDeviceCount() else "CUDA counts 0 devices"
    except RuntimeError as error:  # There is no driver, or no card.
        cause = str(error)
    if cause:
        raise RuntimeError(f"CuPy is installed, but finds no GPU ({cause})")
    from minigraph.backends import cuda

    return cuda


@dataclass(slots=True)
class GPUOptions:
    """Accepted for TensorFlow's sake; no option here has an effect."""

    allow_growth: bool = False
    per_process_gpu_memory_fraction: float = 0.0


@dataclass(slots=True, kw_only=True)
class ConfigProto:
    """With `allow_soft_placement`, ops placed on a missing device run on one that exists.

    The other options have no effect on results, and are accepted for TensorFlow's sake.
    """

    allow_soft_placement: bool = False
    log_device_placement: bool = False
    intra_op_parallelism_threads: int = 0
    inter_op_parallelism_threads: int = 0
    device_count: dict[str, int] = field(default_factory=dict)
    gpu_options: GPUOptions = field(default_factory=GPUOptions)
