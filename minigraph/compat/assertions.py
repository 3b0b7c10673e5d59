"""`assert_equal` and its kin: `Assert`, with a condition and a message that are made for it.

A condition that is known to be false fails at once, even while a graph is built. Otherwise the
result is an op, which in a graph runs only if something depends on it.
"""

from collections.abc import Callable, Sequence
from typing import TypedDict, Unpack

import numpy as np

import minigraph as mg
from minigraph import Tensor, TensorLike
from minigraph.compat.arguments import spelled_out
from minigraph.core.errors import blame
from minigraph.ops.arithmetic import as_pair
from minigraph.ops.rules import either_name

Data = Sequence[TensorLike | str]  # What to show if the condition is false.
Check = mg.Operation | None  # Eagerly it is done, and there is no op.
Comparison = Callable[[TensorLike, TensorLike], Tensor]

ASSERTIONS: dict[str, Callable[..., Check]] = {}


class _Report(TypedDict, total=False):
    """The last arguments of every assertion."""

    data: Data | None
    summarize: int | None
    message: str | None
    name: str | None


def _define(op: str, check: Callable[..., Check]) -> None:
    check.__name__ = check.__qualname__ = op
    ASSERTIONS[op] = spelled_out()(check)


def _require(op: str, holds: Tensor, shown: Data, report: _Report) -> Check:
    holds, shown = mg.reduce_all(holds), report["data"] or shown
    shown = [report["message"], *shown] if report["message"] else shown
    if (known := mg.constant_value(holds)) is not None and not known:
        values = [mg.constant_value(item) for item in shown]
        with mg.eager_mode():
            mg.Assert(False, ["?" if v is None else v for v in values], report["summarize"], op)
    return mg.Assert(holds, shown, report["summarize"])


def _comparing(op: str, sign: str, compare: Comparison) -> None:
    def check(x: TensorLike, y: TensorLike, **report: Unpack[_Report]) -> Check:
        with mg.name_scope(report["name"], op, [x, y]):
            x, y = as_pair(x, y)
            shown: Data = [f"x {sign} y does not hold everywhere, for x =", x, "and y =", y]
            return _require(op, compare(x, y), shown, report)

    _define(op, check)


def _of_sign(op: str, sign: str, compare: Comparison) -> None:
    def check(x: TensorLike, **report: Unpack[_Report]) -> Check:
        with mg.name_scope(report["name"], op, [x]):
            x = mg.convert_to_tensor(x)
            shown: Data = [f"x {sign} 0 does not hold everywhere, for x =", x]
            return _require(op, compare(x, 0), shown, report)

    _define(op, check)


def _of_rank(op: str, sign: str, compare: Comparison) -> None:
    def check(x: TensorLike, rank: TensorLike, **report: Unpack[_Report]) -> Check:
        with mg.name_scope(report["name"], op, [x]):
            x, rank = mg.convert_to_tensor(x), mg.convert_to_tensor(rank, mg.int32)
            rank.shape.assert_has_rank(0)
            holds = compare(mg.rank(x), rank)
            if (known := mg.constant_value(holds)) is not None and not known:
                wanted, message = mg.constant_value(rank), report["message"]
                problem = f"needs a rank {sign} {wanted}, but got the shape {x.shape}"
                raise blame(op, ValueError(f"{message} {problem}" if message else problem))
            shown: Data = [f"needs a rank {sign}", rank, "but got the shape", mg.shape(x)]
            return _require(op, holds, shown, report)

    _define(op, check)


def _assert_near(
    x: TensorLike,
    y: TensorLike,
    rtol: TensorLike | None = None,
    atol: TensorLike | None = None,
    **report: Unpack[_Report],
) -> Check:
    """Require `|x - y| < atol + rtol * |y|`. Both tolerances default to ten machine epsilons."""
    with mg.name_scope(report["name"], "assert_near", [x, y]):
        x, y = as_pair(x, y)
        default = 10 * float(np.finfo(x.dtype.numpy).eps)
        slack = abs(y) * (default if rtol is None else rtol) + (default if atol is None else atol)
        shown: Data = ["x is not near y everywhere, for x =", x, "and y =", y]
        return _require("assert_near", abs(x - y) < slack, shown, report)


def assert_all_finite(
    t: TensorLike | None = None,
    msg: str | None = None,
    name: str | None = None,
    x: TensorLike | None = None,
    message: str | None = None,
) -> Tensor:
    """Return the tensor, and fail with the message if it holds NaN or an infinity."""
    text = either_name("assert_all_finite", "", msg=msg, message=message)
    return mg.check_numerics(either_name("assert_all_finite", t=t, x=x), text, name)


_comparing("assert_equal", "==", mg.equal)
_comparing("assert_none_equal", "!=", mg.not_equal)
_comparing("assert_less", "<", mg.less)
_comparing("assert_less_equal", "<=", mg.less_equal)
_comparing("assert_greater", ">", mg.greater)
_comparing("assert_greater_equal", ">=", mg.greater_equal)
_of_sign("assert_positive", ">", mg.greater)
_of_sign("assert_non_negative", ">=", mg.greater_equal)
_of_sign("assert_negative", "<", mg.less)
_of_sign("assert_non_positive", "<=", mg.less_equal)
_of_rank("assert_rank", "of", mg.equal)
_of_rank("assert_rank_at_least", "of at least", mg.greater_equal)
_define("assert_near", _assert_near)
