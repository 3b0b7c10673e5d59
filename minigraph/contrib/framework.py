"""`contrib.framework`: slim's scopes and variables, under their other name."""

from minigraph import nest
from minigraph.slim import (
    add_arg_scope,
    arg_scope,
    get_global_step,
    get_model_variables,
    get_or_create_global_step,
    get_trainable_variables,
    get_unique_variable,
    get_variables,
    get_variables_by_name,
    get_variables_to_restore,
    model_variable,
    variable,
)
from minigraph.train import list_variables, load_variable

__all__ = [
    "add_arg_scope", "arg_scope", "get_global_step", "get_model_variables",
    "get_or_create_global_step", "get_trainable_variables", "get_unique_variable", "get_variables",
    "get_variables_by_name", "get_variables_to_restore", "list_variables", "load_variable",
    "model_variable", "nest", "variable",
]  # fmt: skip
