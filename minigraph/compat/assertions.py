"""`assert_equal` and its kin: `Assert`, with a condition and a message that are made for it.

A condition that is known to be false fails at once, even while a graph is built. Otherwise the
result is an op, which in a graph runs only if something depends on it.
"""

from collections.abc import Callable, Sequence

import numpy as np

import minigraph as mg
from minigraph import Tensor, TensorLike
from minigraph.core.errors import blame
from minigraph.ops.arithmetic import as_pair
from minigraph.ops.rules import either_name

Data = Sequence[TensorLike | str]  # What to show if the condition is false.
Check = mg.Operation | None  # Eagerly it is done, and there is no op.
Comparison = Callable[[TensorLike, TensorLike], Tensor]

ASSERTIONS: dict[str, Callable[..., Check]] = {}


def _define(op: str, check: Callable[..., Check]) -> None:
    check.__name__ = check.__qualname__ = op
    ASSERTIONS[op] = check


def _require(
    op: str, holds: Tensor, shown: Data, message: str | None, summarize: int | None
) -> Check:
    holds, shown = mg.reduce_all(holds), [message, *shown] if message else shown
    if (known := mg.constant_value(holds)) is not None and not known:
        values = [mg.constant_value(item) for item in shown]
        with mg.eager_mode():
            mg.Assert(False, ["?" if v is None else v for v in values], summarize, op)
    return mg.Assert(holds, shown, summarize)


def _comparing(op: str, sign: str, compare: Comparison) -> None:
    def check(
        x: TensorLike,
        y: TensorLike,
        data: Data | None = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Check:
        with mg.name_scope(name, op, [x, y]):
            x, y = as_pair(x, y)
            shown = data or [f"x {sign} y does not hold everywhere, for x =", x, "and y =", y]
            return _require(op, compare(x, y), shown, message, summarize)

    _define(op, check)


def _of_sign(op: str, sign: str, compare: Comparison) -> None:
    def check(
        x: TensorLike,
        data: Data | None = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Check:
        with mg.name_scope(name, op, [x]):
            x = mg.convert_to_tensor(x)
            shown = data or [f"x {sign} 0 does not hold everywhere, for x =", x]
            return _require(op, compare(x, 0), shown, message, summarize)

    _define(op, check)


def _of_rank(op: str, sign: str, compare: Comparison) -> None:
    def check(
        x: TensorLike,
        rank: TensorLike,
        data: Data | None = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Check:
        with mg.name_scope(name, op, [x]):
            x, rank = mg.convert_to_tensor(x), mg.convert_to_tensor(rank, mg.int32)
            rank.shape.assert_has_rank(0)
            holds = compare(mg.rank(x), rank)
            if (known := mg.constant_value(holds)) is not None and not known:
                wanted = mg.constant_value(rank)
                problem = f"needs a rank {sign} {wanted}, but got the shape {x.shape}"
                raise blame(op, ValueError(f"{message} {problem}" if message else problem))
            shown = data or [f"needs a rank {sign}", rank, "but got the shape", mg.shape(x)]
            return _require(op, holds, shown, message, summarize)

    _define(op, check)


def assert_near(
    x: TensorLike,
    y: TensorLike,
    rtol: TensorLike | None = None,
    atol: TensorLike | None = None,
    data: Data | None = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> Check:
    """Require `|x - y| < atol + rtol * |y|`. Both tolerances default to ten machine epsilons."""
    with mg.name_scope(name, "assert_near", [x, y]):
        x, y = as_pair(x, y)
        default = 10 * float(np.finfo(x.dtype.numpy).eps)
        slack = abs(y) * (default if rtol is None else rtol) + (default if atol is None else atol)
        shown = data or ["x is not near y everywhere, for x =", x, "and y =", y]
        return _require("assert_near", abs(x - y) < slack, shown, message, summarize)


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
_define("assert_near", assert_near)
