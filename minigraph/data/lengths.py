"""How many elements each stage of a pipeline gives, where that is known before it runs.

A length is a whole number, `ENDLESS`, or None if it is unknown. So is a count that is a tensor.
"""

import math
from collections.abc import Sequence

Length = float | None
ENDLESS = math.inf


def of_range(limits: Sequence[int | None]) -> Length:
    known = [limit for limit in limits if limit is not None]
    if len(known) < len(limits) or known[2:] == [0]:  # A step of zero fails when it runs.
        return None
    numbers = range(*known)
    return max(0, -((numbers.start - numbers.stop) // numbers.step))  # `len` may overflow.


def zipped(lengths: Sequence[Length]) -> Length:
    known = [length for length in lengths if length is not None]
    return min(known, default=0) if len(known) == len(lengths) else None


def batched(length: Length, size: int | None, drop_remainder: bool) -> Length:
    if length is None or size is None:
        return None
    if length == ENDLESS:
        return ENDLESS
    return (length if drop_remainder else length + size - 1) // size


def repeated(length: Length, count: int | None) -> Length:
    if length is None or count is None:
        return None
    if length == 0 or count == 0:
        return 0
    return ENDLESS if count < 0 else length * count


def taken(length: Length, count: int | None) -> Length:
    if length is None or count is None:
        return None
    return length if count < 0 else min(length, count)


def skipped(length: Length, count: int | None) -> Length:
    if length is None or count is None:
        return None
    return 0 if count < 0 else max(0, length - count)
