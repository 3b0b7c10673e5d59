"""TF-Slim: models as plain functions, with `arg_scope` for the arguments that layers share."""

from minigraph.compat.slim import *  # noqa: F403
from minigraph.compat.slim import __all__ as __all__
