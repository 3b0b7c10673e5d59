"""TensorFlow's other names for ordinary ops, and for their arguments."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import minigraph as mg
from minigraph.compat import compositions, image_ops, nests, spellings
from minigraph.compat import compositions as pooling
from minigraph.compat import compositions as triangular
from minigraph.compat.assertions import ASSERTIONS, assert_all_finite
from minigraph.compat.tables import Names, Table, pick, some_of
from minigraph.ops import arithmetic as division
from minigraph.variables import variable as replicas


def _with_keywords(function: Callable[..., Any], /, **others: str) -> Callable[..., Any]:
    """Let `function` take some of its arguments by other names too, given as `other="own"`."""

    @functools.wraps(function)
    def respelled(*args: Any, **kwargs: Any) -> Any:
        renamed = {own: kwargs.pop(other) for other, own in others.items() if other in kwargs}
        return function(*args, **kwargs, **renamed)

    signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(other, keyword, default=None) for other in others]
    vars(respelled)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), *added]
    )
    return respelled


def _top_level() -> Names:
    return {
        **ASSERTIONS,
        **pick(mg, "get_static_value=constant_value lin_space=linspace reverse_v2=reverse"),
        **pick(compositions, "batch_gather depth_to_space ensure_shape log_sigmoid scalar_mul"),
        **pick(compositions, "space_to_depth tables_initializer"),
        **pick(division, "truncatediv realdiv=truncatediv"),
        **pick(replicas, "VariableAggregation VariableSynchronization"),
        **pick(triangular, "matrix_triangular_solve"),
        **pick(spellings, "as_dtype"),
        "verify_tensor_all_finite": assert_all_finite,
    }


def _data() -> Names:
    return {
        "make_one_shot_iterator": lambda dataset: dataset.make_one_shot_iterator(),
        "make_initializable_iterator": lambda dataset, shared_name=None: (
            dataset.make_initializable_iterator(shared_name)
        ),
        "get_output_types": lambda dataset_or_iterator: dataset_or_iterator.output_types,
        "get_output_shapes": lambda dataset_or_iterator: dataset_or_iterator.output_shapes,
    }


def _nn() -> Names:
    oldest_batch_norm = spellings.batch_norm_with_global_normalization
    return {
        **pick(compositions, "atrous_conv2d crelu depth_to_space relu_layer space_to_depth"),
        **pick(compositions, "local_response_normalization lrn=local_response_normalization"),
        **pick(compositions, "zero_fraction"),
        **pick(pooling, "avg_pool2d max_pool2d"),
        oldest_batch_norm.__name__: _with_keywords(
            oldest_batch_norm, input="t", mean="m", variance="v"
        ),
    }


_IMAGE_OPS = """
    convert_image_dtype crop_to_bounding_box grayscale_to_rgb pad_to_bounding_box
    per_image_standardization resize_image_with_crop_or_pad total_variation
    resize_with_crop_or_pad=resize_image_with_crop_or_pad
"""

# For a module such as "tf" or "tf.nn", what gathers more names for it. These take precedence over
# those in `modules.py`, and a module that is not there is a new one.
MORE: Table = {
    "tf": _top_level,
    "tf.data": _data,
    "tf.dtypes": some_of(spellings, "as_dtype"),
    "tf.math": some_of(
        compositions, "log_sigmoid reduce_std reduce_variance scalar_mul zero_fraction"
    ),
    "tf.nest": some_of(
        nests, "assert_same_structure flatten is_nested map_structure pack_sequence_as"
    ),
    "tf.nn": _nn,
    "tf.random": some_of(compositions, "categorical"),
    "tf.train": some_of(compositions, "global_step"),
    "tf.debugging": lambda: ASSERTIONS | {"assert_all_finite": assert_all_finite},
    "tf.image": some_of(image_ops, _IMAGE_OPS),
    "tf.initializers": some_of(compositions, "lecun_normal lecun_uniform tables_initializer"),
    "tf.linalg": lambda: pick(
        triangular, "LinearOperatorLowerTriangular triangular_solve=matrix_triangular_solve"
    ),
}
