"""The checker of a lab: a program with gaps for a student to fill, and a check for each step."""

import sys
import textwrap
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from minigraph import ConfigProto, Graph, Session, Tensor, TensorLike, constant, nest, placeholder
from minigraph.core.op import Attributes
from minigraph.eager.switching import eager_mode_of
from minigraph.extend import Array, Call, Op, Transform, transforming, use_mode

Check = Callable[[], None]
Result = TypeVar("Result")
ErrorHints = Mapping[type[Exception], str]


class _Hint(Exception):
    """An answer is wrong, and the message says how."""


class Lab:
    """Checks a student's answers step by step, and gives hints in place of tracebacks.

    A gap that is not yet filled raises `NotImplementedError`. Each check runs eagerly, with
    variables and random numbers of its own, so a notebook may run it again and again.
    """

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._checks: dict[int, tuple[str, Check, ErrorHints]] = {}
        self._passed: set[int] = set()
        self._random = np.random.default_rng(0)

    def check(
        self, step: int, title: str, errors: ErrorHints | None = None
    ) -> Callable[[Check], None]:
        """Decorate the check of a step, which runs at once. `errors` has hints by type of error."""

        def run(check: Check) -> None:
            self._checks[step] = title, check, errors or {}
            self._run(step)

        return run

    def finish(self) -> bool:
        """Say what to do next, and return whether all is done. If not, a script exits with 1."""
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        in_notebook = hasattr(shell, "kernel")
        if in_notebook:  # Any cell may have changed since its check ran.
            for step in sorted(self._checks):
                self._run(step)
        left = [step for step in range(1, self._steps + 1) if step not in self._passed]
        if not left:
            print(f"\nAll {self._steps} steps pass.")
            return True
        print(f"\nPassed: {self._steps - len(left)} of {self._steps} steps.", end=" ")
        print(f"Next: do step {left[0]}, then run {'its cells' if in_notebook else 'this'} again.")
        if not in_notebook:
            sys.exit(1)
        return False

    def require(self, condition: object, hint: str) -> None:
        """Fail the step with `hint`, unless `condition` holds."""
        if not condition:
            raise _Hint(hint)

    def compare(
        self,
        got: Any,
        expected: TensorLike,
        what: str,
        hint: str = "",
        mistakes: Mapping[str, TensorLike] | None = None,
    ) -> None:
        """Fail the step unless the array `got` is close to `expected`. `what` names it.

        `mistakes` maps hints to the wrong answers that they explain. Any other gets `hint`.
        """
        self.require(got is not None, f"{what} is None. Is a `return` missing?")
        kinds = Tensor, np.ndarray, np.generic, int, float
        is_array = isinstance(got, kinds) or hasattr(got, "numpy")
        self.require(is_array, f"{what} should be one tensor, but is a {type(got).__name__}.")
        got, expected = _array(got), _array(expected)
        if not _is_close(got, expected):
            known = [text for text, x in (mistakes or {}).items() if _is_close(got, _array(x))]
            raise _Hint(f"{what} {_difference(got, expected)}. {known[0] if known else hint}")

    def unpack(self, result: Any, count: int, what: str) -> Sequence[Any]:
        """Return `result`, which must be a list or a tuple of `count` things."""
        self.require(result is not None, f"{what} returns None. Is a `return` missing?")
        is_list = isinstance(result, (list, tuple))
        found = f"one of {len(result)}" if is_list else f"a lone {type(result).__name__}"
        problem = f"{what} should return a list or a tuple of {count}, but returns {found}."
        self.require(is_list and len(result) == count, problem)
        return list(result)

    def numbers(self, *shape: int, low: float = -2, high: float = 2) -> Tensor:
        """Return a float32 tensor of random numbers, which are the same in each run of a check."""
        return constant(self._random.uniform(low, high, shape).astype(np.float32))

    def calls(self, function: Callable[..., object], *arguments: object) -> list[Call]:
        """Return the calls of ops that `function(*arguments)` makes."""
        with transforming(_Recorder()) as recorder:
            function(*arguments)
        return recorder.calls

    def in_both_modes(self, function: Callable[..., Result], *tensors: Tensor) -> Result:
        """Return `function(*tensors)`. Fail the step unless a session computes the same."""
        eagerly = function(*tensors)
        leaves = nest.flatten(eagerly)
        if any(leaf is None for leaf in leaves):
            return eagerly  # `compare` and `unpack` know whose `return` is missing.
        advice = "Use minigraph's ops throughout: in a graph, a tensor has no value for NumPy or"
        advice += " for an `if` to read."
        self.require(all(isinstance(x, Tensor) for x in leaves), f"That is no tensor. {advice}")
        arrays = [x.static_value() for x in tensors]
        with Graph().as_default(), Session() as session:
            inputs = [placeholder(x.dtype, x.shape) for x in tensors]
            try:
                outputs = nest.flatten(function(*inputs))
            except Exception as error:
                error.add_note(f"This works eagerly, but not in a graph. {advice}")
                raise
            in_graph = session.run(outputs, dict(zip(inputs, arrays, strict=True)))
        for a, b in zip(in_graph, leaves, strict=True):
            same = np.array_equal(a, _array(b), equal_nan=True)
            self.require(same, f"A session gets another answer than eager mode. {advice}")
        return eagerly

    def _run(self, step: int) -> None:
        title, check, errors = self._checks[step]
        self._random = np.random.default_rng(step)
        self._passed.discard(step)
        try:
            with use_mode(eager_mode_of(Graph(), ConfigProto())):
                check()
        except _Hint as hint:
            verdict, lines = "not right yet", [str(hint)]
        except Exception as error:
            verdict, lines = _explain(error, check, errors)
        else:
            verdict, lines = "passed", []
            self._passed.add(step)
        print(f"Step {step}, {title}: {verdict}")
        for line in filter(None, lines):
            print(textwrap.fill(line, 100, initial_indent="    ", subsequent_indent="    "))


class _Recorder(Transform):
    def __init__(self) -> None:
        self.calls: list[Call] = []

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        result = op(*inputs, name=name, **attributes)
        self.calls.append(Call(op, inputs, attributes, nest.flatten(result)))
        return result


def _explain(error: Exception, check: Check, hints: ErrorHints) -> tuple[str, list[str]]:
    """Return a verdict on an error, and lines that say where in the lab it arose."""
    entries = traceback.walk_tb(error.__traceback__)
    in_lab = [entry for entry in entries if entry[0].f_globals is check.__globals__]
    named = [entry for entry in in_lab[1:] if entry[0].f_code.co_name.isidentifier()]
    frames = traceback.StackSummary.extract(iter(named[-2:] or in_lab[-1:]))
    last = frames[-1]
    if isinstance(error, NotImplementedError) and not error.args:
        return "to do", [f"Fill the gap in `{last.name}`, at line {last.lineno}."]
    lines = [f"line {frame.lineno}, in `{frame.name}`: {frame.line}" for frame in frames]
    lines += [f"{type(error).__name__}: {error}".partition("\n  at ")[0]]
    by_type = [hint for kind, hint in hints.items() if isinstance(error, kind)]
    return "an error", lines + getattr(error, "__notes__", by_type[:1])


def _array(value: TensorLike) -> Array:
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value, np.float64)


def _is_close(a: Array, b: Array) -> bool:
    """Allow for float32's rounding, which is in proportion to the largest number involved."""
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, 1e-4, 1e-4 * scale + 1e-12, equal_nan=True)


def _difference(got: Array, expected: Array) -> str:
    if got.shape != expected.shape:
        return f"has the shape {got.shape}, but should have {expected.shape}"
    if not np.isfinite(got).all():
        return "holds NaN or infinity"
    if _is_close(-got, expected):
        return "has the wrong sign"
    worst = np.unravel_index(np.abs(got - expected).argmax(), got.shape)
    place = f" at {list(map(int, worst))}" if worst else ""
    return f"is {got[worst]:.5g}{place}, but should be {expected[worst]:.5g}"
