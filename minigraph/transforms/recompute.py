"""Trading time for memory. `autodiff/segments.py` has the mechanism."""

import functools
from typing import Any

from minigraph import nest
from minigraph.autodiff.segments import begin_segment, end_segment
from minigraph.core import dtypes
from minigraph.core.mode import use_mode_of
from minigraph.core.tensor import Tensor
from minigraph.transforms.reverse import Function, require_function


def recompute_grad(f: Function) -> Function:
    """Return `f`, made to keep none of its inner values: a backward pass computes them again.

    Results and gradients have the same bits as those of `f`. Its Python runs only once, and so do
    its random draws and its updates.
    """
    require_function("recompute_grad", f)

    @functools.wraps(f, updated=())
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        given = nest.flatten([args, kwargs])
        with use_mode_of(given):
            segment = begin_segment()
            results = f(*args, **kwargs)
            ended = {x: x for x in given if isinstance(x, Tensor)}  # They are not the segment's.

            def end(y: Any) -> Any:
                if not (isinstance(y, Tensor) and y.dtype in dtypes.FLOATS):
                    return y
                if y not in ended:
                    ended[y] = end_segment(y, segment)
                return ended[y]

            return nest.map_structure(end, results)

    return recomputed
