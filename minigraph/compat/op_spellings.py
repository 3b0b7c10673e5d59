"""TensorFlow's other names for ordinary ops."""

from minigraph.compat import triangular
from minigraph.compat.assertions import ASSERTIONS, assert_all_finite
from minigraph.compat.tables import Names, Table, pick
from minigraph.ops import division


def _top_level() -> Names:
    return {
        **ASSERTIONS,
        **pick(division, "truncatediv realdiv=truncatediv"),
        **pick(triangular, "matrix_triangular_solve"),
        "verify_tensor_all_finite": assert_all_finite,
    }


# For a module such as "tf" or "tf.nn", what gathers more names for it. These take precedence over
# those in `modules.py`, and a module that is not there is a new one.
MORE: Table = {
    "tf": _top_level,
    "tf.debugging": lambda: ASSERTIONS | {"assert_all_finite": assert_all_finite},
    "tf.linalg": lambda: pick(
        triangular, "LinearOperatorLowerTriangular triangular_solve=matrix_triangular_solve"
    ),
}
