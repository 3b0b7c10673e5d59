"""`tf.logging`: the standard library's logger named "tensorflow"."""

import functools
import logging
from typing import Any


@functools.cache
def get_logger() -> logging.Logger:
    logger = logging.getLogger("tensorflow")
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
        logger.addHandler(handler)
    return logger


def names() -> dict[str, Any]:
    """Return the contents of `tf.logging`."""
    logger = get_logger()
    return {
        **{name: getattr(logging, name) for name in ("DEBUG", "INFO", "WARN", "ERROR", "FATAL")},
        **{name: getattr(logger, name) for name in ("debug", "info", "warning", "error", "log")},
        "warn": logger.warning,
        "fatal": logger.critical,
        "set_verbosity": logger.setLevel,
        "get_verbosity": logger.getEffectiveLevel,
    }
