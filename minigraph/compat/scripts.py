"""What a script starts with: `tf.flags`, `tf.app.run` and `tf.logging`.

The flags are absl's, except that unknown ones are left alone. The logger is Python's "tensorflow".
"""

import functools
import logging
import sys
from collections import Counter
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from minigraph.core.errors import Location, import_extra, user_location


def _absl() -> ModuleType:
    return import_extra("absl.flags", "compat")


def _parse(argv: list[str]) -> list[str]:
    """Set the flags, and return the other arguments."""
    try:
        return _absl().FLAGS(argv, known_only=True)
    except _absl().Error as error:
        sys.exit(f"{argv[0]}: {error}")


def _forwarded(method: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(_absl().FLAGS, method)(*args, **kwargs)


class _Flags:
    """absl's `FLAGS`, which reads the command line when a value is first needed."""

    def __getattr__(self, name: str) -> Any:
        if not _absl().FLAGS.is_parsed() and name in _absl().FLAGS:
            _parse(sys.argv)
        return getattr(_absl().FLAGS, name)

    def __getattribute__(self, name: str) -> Any:
        """Old programs print `FLAGS.__flags` or `FLAGS.__dict__["__flags"]`."""
        return vars(_absl().FLAGS) if name == "__dict__" else object.__getattribute__(self, name)

    # Python looks these up in the class, so `__getattr__` never hears of them.
    __setattr__, __delattr__ = _forwarded("__setattr__"), _forwarded("__delattr__")
    __getitem__, __setitem__ = _forwarded("__getitem__"), _forwarded("__setitem__")
    __call__, __contains__ = _forwarded("__call__"), _forwarded("__contains__")
    __iter__, __len__ = _forwarded("__iter__"), _forwarded("__len__")
    __dir__, __str__ = _forwarded("__dir__"), _forwarded("__str__")


_OLD_KEYWORDS = {"flag_name": "name", "default_value": "default", "docstring": "help"}


def _with_old_keywords(define: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(define)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        return define(*args, **{_OLD_KEYWORDS.get(key, key): x for key, x in kwargs.items()})

    return renaming


@functools.cache
def flags() -> dict[str, object]:
    """Return the contents of `tf.flags`."""
    _absl().disclaim_key_flags()  # So that `--help` lists a flag under the script, and not here.
    found = {name: getattr(_absl(), name) for name in _absl().__all__}
    defines = {name: _with_old_keywords(x) for name, x in found.items() if "DEFINE" in name}
    return found | defines | {"FLAGS": _Flags()}


def run(main: Callable[[list[str]], Any] | None = None, argv: list[str] | None = None) -> NoReturn:
    """Parse the flags, call `main` or else the script's own, and exit with what it returns."""
    remaining = _parse(sys.argv if argv is None else argv)
    if {"-h", "--help"}.intersection(remaining[1:]):
        print(_absl().FLAGS.get_help(include_special_flags=False))
        sys.exit(0)
    sys.exit((main or sys.modules["__main__"].main)(remaining))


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


def log_if(level: int, msg: str, condition: bool, *args: object) -> None:
    if condition:
        get_logger().log(level, msg, *args)


def log_every_n(level: int, msg: str, n: int, *args: object) -> None:
    log_if(level, msg, _earlier_calls() % n == 0, *args)


def log_first_n(level: int, msg: str, n: int, *args: object) -> None:
    log_if(level, msg, _earlier_calls() < n, *args)


def logs() -> dict[str, object]:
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
