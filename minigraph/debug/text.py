"""The pieces of a report in text: names, counts and tables."""

from collections.abc import Iterable, Sequence


class Text(str):
    """A string that a prompt or a notebook displays without quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


def printable(name: str) -> str:
    """Spell out line breaks and other control characters, so that a name stays on its line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def some(names: Iterable[str], most: int = 4) -> str:
    """List the first few of `names`, and count the others."""
    shown = [printable(name) for name in dict.fromkeys(names)]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Align the first `text_columns` to the left, and the numbers after them to the right."""
    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    formats = [f"{'<' if n < text_columns else '>'}{width}" for n, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)
