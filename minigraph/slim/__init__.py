"""TF-Slim: models as plain functions, with `arg_scope` for the arguments that layers share."""

from minigraph.slim import losses
from minigraph.slim.arg_scopes import add_arg_scope, arg_scope
from minigraph.slim.devices import VariableDeviceChooser, variable_device
from minigraph.slim.layers import (
    avg_pool2d,
    conv2d,
    conv2d_transpose,
    dropout,
    flatten,
    fully_connected,
    max_pool2d,
    repeat,
    stack,
    xavier_initializer,
)
from minigraph.slim.normalization import batch_norm
from minigraph.slim.variables import (
    MODEL_VARIABLES,
    VARIABLES_TO_RESTORE,
    get_model_variables,
    get_trainable_variables,
    get_unique_variable,
    get_variables,
    get_variables_by_name,
    get_variables_to_restore,
    global_step,
    model_variable,
    variable,
)
from minigraph.train.step_counter import get_global_step, get_or_create_global_step
from minigraph.variables.regularizers import l1_l2_regularizer, l1_regularizer, l2_regularizer
from minigraph.variables.state import moving_average_variables

__all__ = [
    "MODEL_VARIABLES", "VARIABLES_TO_RESTORE", "VariableDeviceChooser", "add_arg_scope",
    "arg_scope", "avg_pool2d", "batch_norm", "conv2d", "conv2d_transpose", "dropout", "flatten",
    "fully_connected", "get_global_step", "get_model_variables", "get_or_create_global_step",
    "get_trainable_variables", "get_unique_variable", "get_variables", "get_variables_by_name",
    "get_variables_to_restore", "global_step", "l1_l2_regularizer", "l1_regularizer",
    "l2_regularizer", "losses", "max_pool2d", "model_variable", "moving_average_variables",
    "repeat", "stack", "variable", "variable_device", "xavier_initializer",
]  # fmt: skip
