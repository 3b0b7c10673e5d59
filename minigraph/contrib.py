"""The names that TensorFlow 1.x kept under `contrib`."""

import sys
from typing import TYPE_CHECKING

from minigraph.compat import contrib

if TYPE_CHECKING:
    from minigraph.compat.contrib import *  # noqa: F403

# It lives behind the fence, and this name is a second one for it.
sys.modules |= {f"{__name__}.{name}": getattr(contrib, name) for name in contrib.__all__}
sys.modules[__name__] = contrib
