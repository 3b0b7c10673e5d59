"""`tf.logging`: the standard library's logger named "tensorflow"."""

import functools
import logging
from collections import Counter
from typing import Any

from minigraph.compat.tables import Names
from minigraph.core.errors import Location, user_location


@functools.cache
def get_logger() -> logging.Logger:
    logger = logging.getLogger("tensorflow")
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
        logger.addHandler(handler)
    return logger


_calls: Counter[Location] = Counter()


def _earlier_calls() -> int:
    """Count this call, and return how many the user's line has made before it."""
    _calls[location := user_location()] += 1
    return _calls[location] - 1


def log_if(level: int, msg: str, condition: bool, *args: Any) -> None:
    if condition:
        get_logger().log(level, msg, *args)


def log_every_n(level: int, msg: str, n: int, *args: Any) -> None:
    log_if(level, msg, _earlier_calls() % n == 0, *args)


def log_first_n(level: int, msg: str, n: int, *args: Any) -> None:
    log_if(level, msg, _earlier_calls() < n, *args)


def names() -> Names:
    """Return the contents of `tf.logging`."""
    logger = get_logger()
    return {
        **{name: getattr(logging, name) for name in ("DEBUG", "INFO", "WARN", "ERROR", "FATAL")},
        **{name: getattr(logger, name) for name in ("debug", "info", "warning", "error", "log")},
        **{each.__name__: each for each in (log_if, log_every_n, log_first_n)},
        "vlog": logger.log,
        "warn": logger.warning,
        "fatal": logger.critical,
        "set_verbosity": lambda v: logger.setLevel(v),
        "get_verbosity": logger.getEffectiveLevel,
    }
