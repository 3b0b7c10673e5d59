"""The options of a session, or of eager mode."""

from dataclasses import dataclass, field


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
