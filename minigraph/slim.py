"""TF-Slim: models as plain functions, with `arg_scope` for the arguments that layers share."""

import sys
from typing import TYPE_CHECKING

from minigraph.compat import slim

if TYPE_CHECKING:
    from minigraph.compat.slim import *  # noqa: F403

# It lives behind the fence, and this name is a second one for it.
sys.modules |= {__name__: slim, f"{__name__}.losses": slim.losses}
