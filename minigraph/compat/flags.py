"""`tf.flags` and `tf.app.run`. They are absl's, except that unknown flags are left alone."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from minigraph.extras import import_extra


def _absl() -> Any:
    return import_extra("absl.flags", "flags")


def _parse(argv: list[str]) -> list[str]:
    """Set the flags, and return the other arguments."""
    try:
        return _absl().FLAGS(argv, known_only=True)
    except _absl().Error as error:
        sys.exit(f"{argv[0]}: {error}")


class _Flags:
    """absl's `FLAGS`, which reads the command line when a value is first needed."""

    def __getattr__(self, name: str) -> Any:
        if not _absl().FLAGS.is_parsed() and name in _absl().FLAGS:
            _parse(sys.argv)
        return getattr(_absl().FLAGS, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_absl().FLAGS, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> list[str]:
        return _absl().FLAGS(*args, **kwargs)

    def __getitem__(self, name: str) -> Any:
        return _absl().FLAGS[name]

    def __iter__(self) -> Any:
        return iter(_absl().FLAGS)


@functools.cache
def names() -> dict[str, Any]:
    """Return the contents of `tf.flags`."""
    return {name: getattr(_absl(), name) for name in _absl().__all__} | {"FLAGS": _Flags()}


def run(main: Callable[[list[str]], Any] | None = None, argv: list[str] | None = None) -> NoReturn:
    """Parse the flags, call `main` or else the script's own, and exit with what it returns."""
    remaining = _parse(sys.argv if argv is None else argv)
    if {"-h", "--help"}.intersection(remaining[1:]):
        print(_absl().FLAGS.get_help(include_special_flags=False))
        sys.exit(0)
    sys.exit((main or sys.modules["__main__"].main)(remaining))
