"""Starting a model from another's checkpoint, as fine-tuning does."""

from collections.abc import Callable
from typing import Any

from minigraph.core.errors import blame
from minigraph.train import Saver
from minigraph.train.checkpoints.archive import PathLike


def assign_from_checkpoint_fn(
    model_path: PathLike,
    var_list: Any,
    ignore_missing_vars: bool = False,
    reshape_variables: bool = False,
) -> Callable[[Any], None]:
    """Return a function of a session that restores some variables: a list, or a dict by name.

    With `ignore_missing_vars`, those that the checkpoint lacks keep their values.
    """
    if not var_list:
        raise blame("assign_from_checkpoint_fn", ValueError("var_list is empty"))
    saver = Saver(var_list, reshape=reshape_variables)
    return lambda session: saver.restore(session, model_path, partial=ignore_missing_vars)
