"""minigraph: a small deep-learning framework whose graph and eager modes agree bit for bit."""

import typing as _typing

# fmt: off
from minigraph.core import namespaces as _namespaces
from minigraph import errors, layers, nest, nn, resource_variable_ops, train
from minigraph.backends import get_backend, set_backend
from minigraph.core.devices import ConfigProto, GPUOptions, colocate_with, device
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import (
    DType, DTypeLike, as_dtype, bool, double, float16, float32, float64, half, int8, int16, int32,
    int64, string, uint8, uint16,
)
from minigraph.core.scopes import control_dependencies, init_scope, name_scope
from minigraph.core.slices import IndexedSlices
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.core.tensor_shape import Dimension, ShapeLike, TensorShape
from minigraph.eager.switching import (
    disable_eager_execution, eager_mode, enable_eager_execution, executing_eagerly,
    get_default_graph, graph_mode, reset_default_graph,
)
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation, get_default_session
from minigraph.graph.session import InteractiveSession, Session
from minigraph.ops.activations import log_sigmoid
from minigraph.ops.arithmetic import (
    add, add_n, atan2, div, div_no_nan, divide, floordiv, maximum, minimum, mod, multiply,
    squared_difference, subtract, divide as truediv, pow_ as pow,
)
from minigraph.ops.clipping import clip_by_global_norm, clip_by_norm, clip_by_value, global_norm
from minigraph.ops.constants import (
    constant, eye, fill, linspace, one_hot, ones, ones_like, zeros, zeros_like, range_ as range,
)
from minigraph.ops.control_flow import (
    case, cond, constant_value, smart_cond, switch_case, while_loop,
)
from minigraph.ops.gathering import boolean_mask, gather, gather_nd, unique, unsorted_segment_sum
from minigraph.ops.identity import (
    cast, group, identity, no_op, placeholder, placeholder_with_default, stop_gradient,
    tuple_ as tuple,
)
from minigraph.ops.images import random_crop
from minigraph.ops.indexing import (
    confusion_matrix, scatter_nd, tensor_scatter_nd_add, tensor_scatter_nd_update,
    unsorted_segment_max, unsorted_segment_mean,
)
from minigraph.ops.joining import (
    concat, meshgrid, pad, repeat, reverse, roll, split, stack, tile, unstack, slice_ as slice,
)
from minigraph.ops.logic import (
    equal, greater, greater_equal, is_finite, is_inf, is_nan, less, less_equal, logical_and,
    logical_not, logical_or, logical_xor, not_equal, where, where_v2,
)
from minigraph.ops.matmul import matmul
from minigraph.ops.random import (
    multinomial, random_normal, random_shuffle, random_uniform, set_random_seed, truncated_normal,
)
from minigraph.ops.reductions import (
    argmax, argmin, count_nonzero, cumprod, cumsum, norm, reduce_all, reduce_any, reduce_logsumexp,
    reduce_max, reduce_mean, reduce_min, reduce_prod, reduce_sum,
)
from minigraph.ops.shapes import (
    broadcast_to, expand_dims, rank, reshape, shape, size, squeeze, transpose,
)
from minigraph.ops.unary import (
    acos, acosh, asin, asinh, atan, atanh, ceil, cos, cosh, digamma, erf, erfc, exp, expm1, floor,
    lgamma, log, log1p, negative, reciprocal, rsqrt, sigmoid, sign, sin, sinh, sqrt, square, tan,
    tanh, abs_ as abs, round_ as round,
)
from minigraph.transforms.backward import gradients
from minigraph.transforms.tape import GradientTape
from minigraph.variables import constraints, initializers, regularizers
from minigraph.variables.collections import (
    add_to_collection, add_to_collections, get_collection, get_collection_ref,
)
from minigraph.variables.initializers import (
    constant_initializer, glorot_normal_initializer, glorot_uniform_initializer, ones_initializer,
    orthogonal_initializer, random_normal_initializer, random_uniform_initializer,
    truncated_normal_initializer, variance_scaling_initializer, zeros_initializer,
)
from minigraph.variables.partitioned import fixed_size_partitioner
from minigraph.variables.sharing import get_variable, make_template
from minigraph.variables.state import (
    assign, assign_add, assign_sub, global_variables, global_variables_initializer,
    is_variable_initialized, local_variables, local_variables_initializer, model_variables,
    moving_average_variables, scatter_add, scatter_sub, scatter_update, trainable_variables,
    variables_initializer,
)
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import (
    AUTO_REUSE, VariableScope, get_variable_scope, variable_scope,
)

if _typing.TYPE_CHECKING:
    from minigraph import (
        losses, metrics, rnn, compat as compat, data as data, debug as debug,
        distribute as distribute, export as export, extend as extend, image as image,
        linalg as linalg, math as math, random as random, summary as summary, testing as testing,
    )
    from minigraph.compat import contrib as contrib, slim as slim
    from minigraph.layers.substitution import functional_call, stateful_call
    from minigraph.ops.contraction import einsum, tensordot
    from minigraph.ops.external import Assert, Print, check_numerics, py_func, string_join
    from minigraph.ops.linear_algebra import (
        cholesky, cross, diag, diag_part, matrix_band_part, matrix_determinant, matrix_diag,
        matrix_diag_part, matrix_inverse, matrix_solve, matrix_transpose, matrix_triangular_solve,
        qr, self_adjoint_eig, svd, trace,
    )
    from minigraph.ops.sequences import TensorArray, map_fn, reverse_sequence, scan, sequence_mask
    from minigraph.ops.sorting import argsort, sort
    from minigraph.tracing import TensorSpec, function
    from minigraph.transforms.custom import custom_gradient, custom_jvp
    from minigraph.transforms.derivatives import (
        grad, hessian, hessians, jacobian, jvp, recompute_grad, value_and_grad, vjp,
    )
    from minigraph.transforms.vmap import vectorized_map, vmap
else:
    __getattr__, __dir__ = _namespaces.on_first_use(__name__, {
        "": "losses metrics rnn compat data debug distribute export extend image linalg math "
            "random summary testing contrib slim",
        ".layers.substitution": "functional_call stateful_call",
        ".ops.contraction": "einsum tensordot",
        ".ops.external": "Assert Print check_numerics py_func string_join",
        ".ops.linear_algebra": "cholesky cross diag diag_part matrix_band_part matrix_determinant "
            "matrix_diag matrix_diag_part matrix_inverse matrix_solve "
            "matrix_transpose matrix_triangular_solve qr self_adjoint_eig svd trace",
        ".ops.sequences": "TensorArray map_fn reverse_sequence scan sequence_mask",
        ".ops.sorting": "argsort sort",
        ".tracing": "TensorSpec function",
        ".transforms.custom": "custom_gradient custom_jvp",
        ".transforms.derivatives": "grad hessian hessians jacobian jvp recompute_grad "
            "value_and_grad vjp",
        ".transforms.vmap": "vectorized_map vmap",
    })

# Most of the modules that load on first use are left out. `from minigraph import *` would import
# them, and replace Python's own `math`.
__all__ = [
    "AUTO_REUSE", "Assert", "ConfigProto", "DType", "DTypeLike", "Dimension", "GPUOptions",
    "GradientTape", "Graph", "GraphKeys", "IndexedSlices", "InteractiveSession", "Operation",
    "Print", "Session", "ShapeLike", "Tensor", "TensorArray", "TensorLike", "TensorShape",
    "TensorSpec", "Variable", "VariableScope", "abs", "acos", "acosh", "add", "add_n",
    "add_to_collection", "add_to_collections", "argmax", "argmin", "argsort", "as_dtype", "asin",
    "asinh", "assign", "assign_add", "assign_sub", "atan", "atan2", "atanh", "bool", "boolean_mask",
    "broadcast_to", "case", "cast", "ceil", "check_numerics", "cholesky", "clip_by_global_norm",
    "clip_by_norm", "clip_by_value", "colocate_with", "concat", "cond", "confusion_matrix",
    "constant", "constant_initializer", "constant_value", "constraints", "control_dependencies",
    "convert_to_tensor", "cos", "cosh", "count_nonzero", "cross", "cumprod", "cumsum",
    "custom_gradient", "custom_jvp", "device", "diag", "diag_part", "digamma",
    "disable_eager_execution", "div", "div_no_nan", "divide", "double", "eager_mode", "einsum",
    "enable_eager_execution", "equal", "erf", "erfc", "errors", "executing_eagerly", "exp",
    "expand_dims", "expm1", "eye", "fill", "fixed_size_partitioner", "float16", "float32",
    "float64", "floor", "floordiv", "function", "functional_call", "gather", "gather_nd",
    "get_backend", "get_collection", "get_collection_ref", "get_default_graph",
    "get_default_session", "get_variable", "get_variable_scope", "global_norm", "global_variables",
    "global_variables_initializer", "glorot_normal_initializer", "glorot_uniform_initializer",
    "grad", "gradients", "graph_mode", "greater", "greater_equal", "group", "half", "hessian",
    "hessians", "identity", "init_scope", "initializers", "int8", "int16", "int32", "int64",
    "is_finite", "is_inf", "is_nan", "is_variable_initialized", "jacobian", "jvp", "layers", "less",
    "less_equal", "lgamma", "linspace", "local_variables", "local_variables_initializer", "log",
    "log1p", "log_sigmoid", "logical_and", "logical_not", "logical_or", "logical_xor", "losses",
    "make_template", "map_fn", "matmul", "matrix_band_part", "matrix_determinant", "matrix_diag",
    "matrix_diag_part", "matrix_inverse", "matrix_solve", "matrix_transpose",
    "matrix_triangular_solve", "maximum", "meshgrid", "metrics", "minimum", "mod",
    "model_variables", "moving_average_variables", "multinomial", "multiply", "name_scope",
    "negative", "nest", "newaxis", "nn", "no_op", "norm", "not_equal", "one_hot", "ones",
    "ones_initializer", "ones_like", "orthogonal_initializer", "pad", "placeholder",
    "placeholder_with_default", "pow", "py_func", "qr", "random_crop", "random_normal",
    "random_normal_initializer", "random_shuffle", "random_uniform", "random_uniform_initializer",
    "range", "rank", "reciprocal", "recompute_grad", "reduce_all", "reduce_any", "reduce_logsumexp",
    "reduce_max", "reduce_mean", "reduce_min", "reduce_prod", "reduce_sum", "regularizers",
    "repeat", "reset_default_graph", "reshape", "resource_variable_ops", "reverse",
    "reverse_sequence", "rnn", "roll", "round", "rsqrt", "scan", "scatter_add", "scatter_nd",
    "scatter_sub", "scatter_update", "self_adjoint_eig", "sequence_mask", "set_backend",
    "set_random_seed", "shape", "sigmoid", "sign", "sin", "sinh", "size", "slice", "smart_cond",
    "sort", "split", "sqrt", "square", "squared_difference", "squeeze", "stack", "stateful_call",
    "stop_gradient", "string", "string_join", "subtract", "svd", "switch_case", "tan", "tanh",
    "tensor_scatter_nd_add", "tensor_scatter_nd_update", "tensordot", "tile", "trace", "train",
    "trainable_variables", "transpose", "truediv", "truncated_normal",
    "truncated_normal_initializer", "tuple", "uint8", "uint16", "unique", "unsorted_segment_max",
    "unsorted_segment_mean", "unsorted_segment_sum", "unstack", "value_and_grad", "variable_scope",
    "variables_initializer", "variance_scaling_initializer", "vectorized_map", "vjp", "vmap",
    "where", "where_v2", "while_loop", "zeros", "zeros_initializer", "zeros_like",
]

__version__ = "0.1.0"

newaxis = None
