"""`contrib.framework`: slim's scopes and variables, under their other name."""

from typing import Any

from minigraph import nest, train
from minigraph.compat.slim import (
    VariableDeviceChooser,
    add_arg_scope,
    add_model_variable,
    arg_scope,
    assign_from_checkpoint_fn,
    create_global_step,
    current_arg_scope,
    get_global_step,
    get_model_variables,
    get_or_create_global_step,
    get_trainable_variables,
    get_unique_variable,
    get_variables,
    get_variables_by_name,
    get_variables_by_suffix,
    get_variables_to_restore,
    has_arg_scope,
    model_variable,
    variable,
)
from minigraph.core.errors import blame
from minigraph.core.spec import Array

__all__ = [
    "VariableDeviceChooser", "add_arg_scope", "add_model_variable", "arg_scope",
    "assign_from_checkpoint_fn", "create_global_step", "current_arg_scope", "get_global_step",
    "get_model_variables", "get_or_create_global_step", "get_trainable_variables",
    "get_unique_variable", "get_variables", "get_variables_by_name", "get_variables_by_suffix",
    "get_variables_to_restore", "has_arg_scope", "init_from_checkpoint", "list_variables",
    "load_variable", "model_variable", "nest", "variable",
]  # fmt: skip


def list_variables(checkpoint_dir: Any = None, *, ckpt_dir_or_file: Any = None) -> Any:
    """`train.list_variables`, whose argument has another name here."""
    return train.list_variables(_either(checkpoint_dir, ckpt_dir_or_file))


def load_variable(
    checkpoint_dir: Any = None, name: Any = None, *, ckpt_dir_or_file: Any = None
) -> Array:
    """`train.load_variable`, whose first argument has another name here."""
    return train.load_variable(_either(checkpoint_dir, ckpt_dir_or_file), name)


def init_from_checkpoint(checkpoint_dir: Any, assignment_map: Any) -> None:
    """`train.init_from_checkpoint`, whose first argument has another name here."""
    train.init_from_checkpoint(checkpoint_dir, assignment_map)


def _either(checkpoint_dir: Any, ckpt_dir_or_file: Any) -> Any:
    if (checkpoint_dir is None) == (ckpt_dir_or_file is None):
        raise blame("contrib.framework", TypeError("needs one checkpoint, as `checkpoint_dir`"))
    return ckpt_dir_or_file if checkpoint_dir is None else checkpoint_dir
