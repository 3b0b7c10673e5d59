"""`assert_equal` and its kin: `Assert`, with a condition and a message that are made for it.

A condition that is known to be false fails at once, even while a graph is built. Otherwise the
result is an op, which in a graph runs only if something depends on it.
"""

import functools
import inspect
from collections.abc import Callable, Sequence

import numpy as np

import minigraph as mg
from minigraph import Tensor, TensorLike
from minigraph.compat.arguments import adapted
from minigraph.core.errors import blaming
from minigraph.ops.arithmetic import as_pair
from minigraph.ops.rules import either_name

Data = Sequence[TensorLike | str]
Check = mg.Operation | None  # Eagerly it is done, and there is no op.
Comparison = Callable[[TensorLike, TensorLike], Tensor]
Condition = tuple[Tensor, Data]  # Where it holds, and what to show unless that is everywhere.


def _compared(sign: str, compare: Comparison, x: TensorLike, y: TensorLike) -> Condition:
    x, y = as_pair(x, y)
    return compare(x, y), [f"x {sign} y does not hold everywhere, for x =", x, "and y =", y]


def _of_sign(sign: str, compare: Comparison, x: TensorLike) -> Condition:
    x = mg.convert_to_tensor(x)
    return compare(x, 0), [f"x {sign} 0 does not hold everywhere, for x =", x]


def _of_rank(sign: str, compare: Comparison, x: TensorLike, rank: TensorLike) -> Condition:
    x, rank = mg.convert_to_tensor(x), mg.convert_to_tensor(rank, mg.int32)
    rank.shape.assert_has_rank(0)
    if _is_false(holds := compare(mg.rank(x), rank)):
        wanted = mg.constant_value(rank)
        raise ValueError(f"needs a rank {sign} {wanted}, but got the shape {x.shape}")
    return holds, [f"needs a rank {sign}", rank, "but got the shape", mg.shape(x)]


def _near(
    x: TensorLike, y: TensorLike, rtol: TensorLike | None = None, atol: TensorLike | None = None
) -> Condition:
    """Require `|x - y| < atol + rtol * |y|`. Both tolerances default to ten machine epsilons."""
    x, y = as_pair(x, y)
    default = 10 * float(np.finfo(x.dtype.numpy).eps)
    slack = abs(y) * (default if rtol is None else rtol) + (default if atol is None else atol)
    return abs(x - y) < slack, ["x is not near y everywhere, for x =", x, "and y =", y]


def _is_false(holds: Tensor) -> bool:
    return (known := mg.constant_value(holds)) is not None and not known


def _assertion(op: str, condition: Callable[..., Condition], *how: object) -> Callable[..., Check]:
    """It takes the arguments of `condition` that come after `how`, and then those of `check`."""

    def check(
        data: Data | None = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
        **operands: TensorLike,
    ) -> Check:
        with mg.name_scope(name, op, list(operands.values())):
            with blaming(f"{op}: {message}" if message else op):
                holds, shown = condition(*how, **operands)
            holds, shown = mg.reduce_all(holds), data or shown
            shown = [message, *shown] if message else shown
            if _is_false(holds):
                values = [mg.constant_value(item) for item in shown]
                with mg.eager_mode():
                    mg.Assert(False, ["?" if v is None else v for v in values], summarize, op)
            return mg.Assert(holds, shown, summarize)

    check.__name__, check.__qualname__, check.__doc__ = op, op, condition.__doc__
    first = inspect.signature(functools.partial(condition, *how)).parameters.values()
    *last, _ = inspect.signature(check).parameters.values()
    return adapted(check, dict, [*first, *last])


_CONDITIONS: dict[str, tuple[Callable[..., Condition], str, Comparison]] = {
    "assert_equal": (_compared, "==", mg.equal),
    "assert_none_equal": (_compared, "!=", mg.not_equal),
    "assert_less": (_compared, "<", mg.less),
    "assert_less_equal": (_compared, "<=", mg.less_equal),
    "assert_greater": (_compared, ">", mg.greater),
    "assert_greater_equal": (_compared, ">=", mg.greater_equal),
    "assert_positive": (_of_sign, ">", mg.greater),
    "assert_non_negative": (_of_sign, ">=", mg.greater_equal),
    "assert_negative": (_of_sign, "<", mg.less),
    "assert_non_positive": (_of_sign, "<=", mg.less_equal),
    "assert_rank": (_of_rank, "of", mg.equal),
    "assert_rank_at_least": (_of_rank, "of at least", mg.greater_equal),
}
ASSERTIONS = {op: _assertion(op, *row) for op, row in _CONDITIONS.items()}
ASSERTIONS["assert_near"] = _assertion("assert_near", _near)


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
