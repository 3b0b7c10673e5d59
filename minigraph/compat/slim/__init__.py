"""TF-Slim: models as plain functions, with `arg_scope` for the arguments that layers share."""

# fmt: off
from minigraph.compat.slim import losses
from minigraph.compat.slim.arg_scopes import (
    add_arg_scope, arg_scope, arg_scope_func_key, current_arg_scope, has_arg_scope,
)
from minigraph.compat.slim.conventions import collect_named_outputs, convert_collection_to_dict
from minigraph.compat.slim.layers import (
    apply_regularization, avg_pool2d, avg_pool3d, conv2d, conv2d_transpose, convolution3d, dropout,
    flatten, fully_connected, max_pool2d, max_pool3d, one_hot_encoding, repeat,
    separable_convolution2d, softmax, stack, variance_scaling_initializer, xavier_initializer,
)
from minigraph.compat.slim.normalization import batch_norm, group_norm, instance_norm, layer_norm
from minigraph.compat.slim.variables import (
    MODEL_VARIABLES, VARIABLES_TO_RESTORE, VariableDeviceChooser, add_model_variable,
    assign_from_checkpoint_fn, get_model_variables, get_trainable_variables, get_unique_variable,
    get_variables, get_variables_by_name, get_variables_by_suffix, get_variables_to_restore,
    global_step, model_variable, variable, variable_device,
)
from minigraph.train.schedules import create_global_step, get_global_step, get_or_create_global_step
from minigraph.variables.regularizers import l1_l2_regularizer, l1_regularizer, l2_regularizer
from minigraph.variables.state import moving_average_variables

# Second names. `repeat` names its scopes after the first.
conv3d, separable_conv2d = convolution3d, separable_convolution2d
convolution2d, convolution2d_transpose = conv2d, conv2d_transpose
xavier_initializer_conv2d = xavier_initializer

__all__ = [
    "MODEL_VARIABLES", "VARIABLES_TO_RESTORE", "VariableDeviceChooser", "add_arg_scope",
    "add_model_variable", "apply_regularization", "arg_scope", "arg_scope_func_key",
    "assign_from_checkpoint_fn", "avg_pool2d", "avg_pool3d", "batch_norm", "collect_named_outputs",
    "conv2d", "conv2d_transpose", "conv3d", "convert_collection_to_dict", "convolution2d",
    "convolution2d_transpose", "convolution3d", "create_global_step", "current_arg_scope",
    "dropout", "flatten", "fully_connected", "get_global_step", "get_model_variables",
    "get_or_create_global_step", "get_trainable_variables", "get_unique_variable", "get_variables",
    "get_variables_by_name", "get_variables_by_suffix", "get_variables_to_restore", "global_step",
    "group_norm", "has_arg_scope", "instance_norm", "l1_l2_regularizer", "l1_regularizer",
    "l2_regularizer", "layer_norm", "losses", "max_pool2d", "max_pool3d", "model_variable",
    "moving_average_variables", "one_hot_encoding", "repeat", "separable_conv2d",
    "separable_convolution2d", "softmax", "stack", "variable", "variable_device",
    "variance_scaling_initializer", "xavier_initializer", "xavier_initializer_conv2d",
]
