"""Checkpoints: one `.npz` format for every mode. TensorFlow's can be read too.

`docs/checkpoints.md` describes both.
"""

from minigraph.train.checkpoints.checkpoint import Checkpoint
from minigraph.train.checkpoints.folder import (
    NewCheckpointReader,
    checkpoint_exists,
    get_checkpoint_state,
    latest_checkpoint,
    list_variables,
    load_checkpoint,
    load_variable,
)
from minigraph.train.checkpoints.matching import init_from_checkpoint
from minigraph.train.checkpoints.saver import Saver
