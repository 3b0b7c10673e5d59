"""Arithmetic, comparisons and reductions, under the names of TensorFlow 1.15's `tf.math`."""

# fmt: off
from minigraph.ops.activations import log_sigmoid, log_softmax, softmax, softplus, softsign
from minigraph.ops.arithmetic import (
    add, add_n, atan2, divide, floordiv, maximum, minimum, mod, multiply, squared_difference,
    subtract, div_no_nan as divide_no_nan, divide as truediv, mod as floormod, pow_ as pow,
)
from minigraph.ops.gathering import unsorted_segment_sum
from minigraph.ops.indexing import confusion_matrix, unsorted_segment_max, unsorted_segment_mean
from minigraph.ops.logic import (
    equal, greater, greater_equal, is_finite, is_inf, is_nan, less, less_equal, logical_and,
    logical_not, logical_or, logical_xor, not_equal,
)
from minigraph.ops.normalization import l2_normalize
from minigraph.ops.reductions import (
    argmax, argmin, count_nonzero, cumprod, cumsum, reduce_all, reduce_any, reduce_logsumexp,
    reduce_max, reduce_mean, reduce_min, reduce_prod, reduce_sum,
)
from minigraph.ops.sorting import in_top_k, top_k
from minigraph.ops.unary import (
    acos, acosh, asin, asinh, atan, atanh, ceil, cos, cosh, digamma, erf, erfc, exp, expm1, floor,
    lgamma, log, log1p, negative, reciprocal, rsqrt, sigmoid, sign, sin, sinh, sqrt, square, tan,
    tanh, abs_ as abs, round_ as round,
)

__all__ = [
    "abs", "acos", "acosh", "add", "add_n", "argmax", "argmin", "asin", "asinh", "atan", "atan2",
    "atanh", "ceil", "confusion_matrix", "cos", "cosh", "count_nonzero", "cumprod", "cumsum",
    "digamma", "divide", "divide_no_nan", "equal", "erf", "erfc", "exp", "expm1", "floor",
    "floordiv", "floormod", "greater", "greater_equal", "in_top_k", "is_finite", "is_inf", "is_nan",
    "l2_normalize", "less", "less_equal", "lgamma", "log", "log1p", "log_sigmoid", "log_softmax",
    "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod",
    "multiply", "negative", "not_equal", "pow", "reciprocal", "reduce_all", "reduce_any",
    "reduce_logsumexp", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod", "reduce_sum",
    "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "softmax", "softplus", "softsign", "sqrt",
    "square", "squared_difference", "subtract", "tan", "tanh", "top_k", "truediv",
    "unsorted_segment_max", "unsorted_segment_mean", "unsorted_segment_sum",
]
