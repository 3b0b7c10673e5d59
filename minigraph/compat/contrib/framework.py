"""`contrib.framework`: slim's scopes and variables, under their other name."""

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
from minigraph.compat.spellings import also_named

__all__ = [
    "VariableDeviceChooser", "add_arg_scope", "add_model_variable", "arg_scope",
    "assign_from_checkpoint_fn", "create_global_step", "current_arg_scope", "get_global_step",
    "get_model_variables", "get_or_create_global_step", "get_trainable_variables",
    "get_unique_variable", "get_variables", "get_variables_by_name", "get_variables_by_suffix",
    "get_variables_to_restore", "has_arg_scope", "init_from_checkpoint", "list_variables",
    "load_variable", "model_variable", "nest", "variable",
]  # fmt: skip

# Those of `train`, whose first argument has another name here.
list_variables = also_named(train.list_variables, checkpoint_dir="ckpt_dir_or_file")
load_variable = also_named(train.load_variable, checkpoint_dir="ckpt_dir_or_file")
init_from_checkpoint = also_named(train.init_from_checkpoint, checkpoint_dir="ckpt_dir_or_file")
