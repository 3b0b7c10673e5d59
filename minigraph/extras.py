"""Packages that only some features need. They are imported on first use."""

import importlib
from typing import Any


class MissingExtra(ImportError):
    """A feature's package is not installed."""


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or say which of minigraph's extras brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        problem = f"this needs {module}; in minigraph's folder, run: pip install '.[{extra}]'"
        raise MissingExtra(problem, name=module) from error
