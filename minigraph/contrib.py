"""The names that TensorFlow 1.x kept under `contrib`."""

from minigraph.compat.contrib import *  # noqa: F403
from minigraph.compat.contrib import __all__ as __all__
