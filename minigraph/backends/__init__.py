"""Back ends: sets of kernels that take the place of the ops' own, in every mode at once.

Fusion runs several ops in one trip through memory, without changing a bit. `fusion.py` finds the
groups. One runs block by block on NumPy (`groups.py`), or as a loop that `compiled/` or `cuda/`
makes from `formulas/`.
"""

import os

from minigraph.core.devices import gpu
from minigraph.core.errors import blame, import_extra
from minigraph.core.op import Op, known_backends, use_backend


def set_backend(name: str) -> None:
    """Use "numpy", "numba", "cuda", or a name that `Op.kernel_for` was given, in the process.

    "cuda" makes the GPU the default device. The modes agree bit for bit on each back end. Two
    back ends may round differently.
    """
    if name == "numba":
        import_extra("numba", "fast")
        from minigraph.backends import compiled
    elif name == "cuda":
        gpu()
    elif name not in known_backends:
        problem = f"{name!r} is not one of {sorted({*known_backends, 'numba', 'cuda'})}"
        raise blame("The back end", ValueError(problem))
    if name != Op.backend:
        use_backend(name)


def get_backend() -> str:
    """Return the name of the back end in use. `MINIGRAPH_BACKEND` sets the first one."""
    return Op.backend


set_backend(os.environ.get("MINIGRAPH_BACKEND") or "numpy")
