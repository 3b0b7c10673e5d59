"""The ops underneath `Variable`, which take a variable's `handle`."""

# fmt: off
from minigraph.ops.handles import (
    assign_add_variable_op, assign_sub_variable_op, assign_variable_op, read_variable_op,
    resource_gather, resource_scatter_add, resource_scatter_sub, resource_scatter_update,
    var_handle_op, var_is_initialized_op,
)
from minigraph.variables.variable import Variable as ResourceVariable

__all__ = [
    "ResourceVariable", "assign_add_variable_op", "assign_sub_variable_op", "assign_variable_op",
    "read_variable_op", "resource_gather", "resource_scatter_add", "resource_scatter_sub",
    "resource_scatter_update", "var_handle_op", "var_is_initialized_op",
]
