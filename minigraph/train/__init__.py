"""Training: optimizers, schedules, averages and checkpoints."""

import typing as _typing

# fmt: off
from minigraph.core import namespaces as _namespaces
from minigraph.ops.updates import (
    resource_apply_adam, resource_apply_momentum, resource_sparse_apply_momentum,
)
from minigraph.train.optimizer import Optimizer
from minigraph.train.optimizers import (
    AdagradOptimizer, AdamOptimizer, AdamWOptimizer, GradientDescentOptimizer, MomentumOptimizer,
    RMSPropOptimizer,
)

if _typing.TYPE_CHECKING:
    from minigraph.train.averaging import ExponentialMovingAverage
    from minigraph.train.checkpoints.checkpoint import Checkpoint
    from minigraph.train.checkpoints.folder import (
        NewCheckpointReader, checkpoint_exists, get_checkpoint_state, latest_checkpoint,
        list_variables, load_checkpoint, load_variable,
    )
    from minigraph.train.checkpoints.matching import init_from_checkpoint
    from minigraph.train.checkpoints.saver import Saver
    from minigraph.train.device_setter import replica_device_setter
    from minigraph.train.schedules import (
        cosine_decay, create_global_step, exponential_decay, get_global_step,
        get_or_create_global_step, inverse_time_decay, linear_warmup, natural_exp_decay,
        piecewise_constant, polynomial_decay,
    )
else:
    __getattr__, __dir__ = _namespaces.on_first_use(__name__, {
        ".train.averaging": "ExponentialMovingAverage",
        ".train.checkpoints.checkpoint": "Checkpoint",
        ".train.checkpoints.folder": "NewCheckpointReader checkpoint_exists get_checkpoint_state "
            "latest_checkpoint list_variables load_checkpoint load_variable",
        ".train.checkpoints.matching": "init_from_checkpoint",
        ".train.checkpoints.saver": "Saver",
        ".train.device_setter": "replica_device_setter",
        ".train.schedules": "cosine_decay create_global_step exponential_decay get_global_step "
            "get_or_create_global_step inverse_time_decay linear_warmup "
            "natural_exp_decay piecewise_constant polynomial_decay",
    })

__all__ = [
    "AdagradOptimizer", "AdamOptimizer", "AdamWOptimizer", "Checkpoint", "ExponentialMovingAverage",
    "GradientDescentOptimizer", "MomentumOptimizer", "NewCheckpointReader", "Optimizer",
    "RMSPropOptimizer", "Saver", "checkpoint_exists", "cosine_decay", "create_global_step",
    "exponential_decay", "get_checkpoint_state", "get_global_step", "get_or_create_global_step",
    "init_from_checkpoint", "inverse_time_decay", "latest_checkpoint", "linear_warmup",
    "list_variables", "load_checkpoint", "load_variable", "natural_exp_decay", "piecewise_constant",
    "polynomial_decay", "replica_device_setter", "resource_apply_adam", "resource_apply_momentum",
    "resource_sparse_apply_momentum",
]
