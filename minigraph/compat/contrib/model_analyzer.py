"""`slim.model_analyzer`: how large a model is."""

from collections.abc import Iterable

from minigraph.variables.variable import Variable

__all__ = ["analyze_vars"]


def analyze_vars(variables: Iterable[Variable], print_info: bool = False) -> tuple[int, int]:
    """Return the number of elements in some variables, and of bytes. Print a table if asked."""
    elements = size = 0
    for variable in variables:
        count = variable.shape.num_elements() or 0
        elements, size = elements + count, size + count * variable.dtype.size
        if print_info:
            print(f"{count:>12,}  {variable.name}  {variable.dtype.name} {variable.shape}")
    if print_info:
        print(f"{elements:>12,}  in all, which take {size:,} bytes")
    return elements, size
