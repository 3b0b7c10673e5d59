"""Branches and loops. The mode runs or records them; what they accept is checked here, once.

Every tensor that leaves a branch or enters a turn of a loop passes through `boundary`. A graph
makes new tensors there, and for their gradients, so eager mode must too, or it would add the same
terms in another order.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.context import Binding
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import Location, blame
from minigraph.core.mode import Branch, LoopBody, LoopCondition, current_mode
from minigraph.core.op import Effect, Function, define_op
from minigraph.core.scopes import control_dependencies, name_scope
from minigraph.core.slices import map_parts
from minigraph.core.spec import BOOL, Array, Shape, Spec, either
from minigraph.core.tensor import Operand, Tensor, TensorLike, moments
from minigraph.core.tensor_shape import TensorShape, as_shape
from minigraph.core.transform import Transform, dispatch_cond, dispatch_while_loop, transforms
from minigraph.ops.identity import boundary, identity, stop_gradient
from minigraph.ops.logic import equal
from minigraph.ops.rules import either_name, no_output


@dataclass
class Turns:
    """How often Python has run the body of a loop, or of any loop inside it."""

    count: int = 0
    made: dict[Location, int] = field(default_factory=dict)  # When a line first made a variable.


class Path(NamedTuple):
    """Code that a graph records once, and that eager mode runs any number of times."""

    start: int = -1  # The moment at which the innermost branch or loop began.
    is_in_branch: bool = False
    turns: Turns | None = None  # Inside a loop.


path: ContextVar[Path] = ContextVar("branch or loop", default=Path())  # noqa: B039 (A tuple.)


class Diverging(Transform):
    """A transform under which one condition may stand for many, as it does under `vmap`.

    It rewrites each branch and loop in terms of plain ones, before any transform gets to see it.
    """

    def plain_cond(self, pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
        raise NotImplementedError

    def plain_while_loop(
        self, condition: LoopCondition, body: LoopBody, state: list[Tensor], shapes: Sequence[Shape]
    ) -> list[Tensor]:
        raise NotImplementedError


def diverging() -> Diverging | None:
    return next((each for each in transforms.get() if isinstance(each, Diverging)), None)


def _predicate_rule(pred: Spec) -> Spec:
    if any(size not in (1, None) for size in pred.shape or ()):
        raise ValueError(f"a condition must be one boolean, but has the shape {pred.shape}")
    return pred.with_shape(())


@define_op(_predicate_rule, BOOL, name="Condition", changes_only_shape=True)
def as_condition(pred: Array) -> Array:
    return pred.reshape(())


def _require_callable(op: str, argument: str, function: Function | None) -> Function:
    if not callable(function):
        raise blame(op, TypeError(f"`{argument}` must be a function, such as `lambda: x`"))
    return function


# Branches


def _fresh(results: Any) -> Any:
    """Pass a branch's results through `boundary`, but not its ops, which have no value."""
    return map_parts(lambda x: x if x is None or hasattr(x, "outputs") else boundary(x), results)


def cond(
    pred: TensorLike,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Branch | None = None,
    fn2: Branch | None = None,
) -> Any:
    """Return `true_fn()` if `pred` holds, else `false_fn()`. Only that branch's effects happen.

    Both must return the same structure and dtypes. Unless `strict`, a list of one is unpacked.

    >>> x = mg.placeholder(mg.float32, [])
    >>> y = mg.cond(x > 0, lambda: x, lambda: -x)
    >>> print(mg.Session().run(y, {x: -2}))
    2.0
    """
    yes = _require_callable("cond", "true_fn", either_name("cond", true_fn=true_fn, fn1=fn1))
    no = _require_callable("cond", "false_fn", either_name("cond", false_fn=false_fn, fn2=fn2))

    def results_of(branch: Branch) -> Any:
        with Binding(path, Path(next(moments), True, path.get().turns)):
            results = _fresh(branch())
        is_single = type(results) in (list, tuple) and len(results) == 1
        return results[0] if is_single and not strict else results

    with name_scope(name, "cond", [pred]):
        current_mode().store.skipped_a_path = True
        choose = transform.plain_cond if (transform := diverging()) else dispatch_cond
        return choose(as_condition(pred), lambda: results_of(yes), lambda: results_of(no))


def constant_value(tensor: Any, partial: bool = False) -> Any:
    """Return a tensor's value if it is known without running the graph, else None."""
    if not isinstance(tensor, Operand):
        return tensor
    value = tensor.static_value() if isinstance(tensor, Tensor) else None
    return None if value is None or (value.dtype == object and not partial) else np.array(value)[()]


def smart_cond(
    pred: TensorLike,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    name: str | None = None,
) -> Any:
    """Like `cond`, but if `pred` is known now, the other branch is never built."""
    yes = _require_callable("smart_cond", "true_fn", true_fn)
    no = _require_callable("smart_cond", "false_fn", false_fn)
    if not isinstance(pred, Operand):
        if pred not in (True, False):
            raise blame("smart_cond", TypeError(f"needs a bool or a tensor, not {pred!r}"))
        return yes() if pred else no()
    if (known := constant_value(as_condition(pred))) is None:
        return cond(pred, yes, no, strict=True, name=name)
    # It counts as a branch, since a graph may not have known `pred`.
    with Binding(path, Path(next(moments), True, path.get().turns)):
        return _fresh(yes() if known else no())


@define_op(no_output, BOOL, name="CaseIsExclusive", effects=Effect.EXTERNAL)
def _require_at_most_one(*preds: Array) -> None:
    if sum(map(int, preds)) > 1:
        raise ValueError(f"at most one condition may hold, but they are {list(map(bool, preds))}")


@define_op(no_output, BOOL, name="CaseIsCovered", effects=Effect.EXTERNAL)
def _require_one(*preds: Array) -> None:
    if not any(preds):
        raise ValueError("no condition holds, and there is no default")


def case(
    pred_fn_pairs: Any,
    default: Branch | None = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str = "case",
) -> Any:
    """Return the result of the first `(pred, fn)` pair whose condition holds, else `default()`.

    With `exclusive`, it is an error if several hold.
    """
    pairs = list(pred_fn_pairs.items() if isinstance(pred_fn_pairs, dict) else pred_fn_pairs)
    if not pairs or any(not isinstance(pair, (tuple, list)) or len(pair) != 2 for pair in pairs):
        raise blame("case", TypeError("needs a list of (condition, function) pairs"))
    with name_scope(name, "case", [pred for pred, _ in pairs]):
        preds = [as_condition(pred) for pred, _ in pairs]
        checks = [_require_at_most_one(*preds)] if exclusive else []
        if default is None:
            checks.append(_require_one(*preds))

        branches = [branch for _, branch in pairs] + [default or pairs[-1][1]]

        def among(first: int, last: int) -> Branch:
            """Halve the choice at each level, so that many pairs do not nest deeply."""
            if first == last:
                return branches[first]
            middle = (first + last + 1) // 2
            halves = among(first, middle - 1), among(middle, last)
            earlier = preds[first:middle]
            return lambda: cond(functools.reduce(operator.or_, earlier), *halves, strict)

        with control_dependencies(checks):
            return among(0, len(pairs))()


def switch_case(
    branch_index: TensorLike,
    branch_fns: Sequence[Branch] | Sequence[tuple[int, Branch]] | dict[int, Branch],
    default: Branch | None = None,
    name: str = "switch_case",
) -> Any:
    """Return `branch_fns[branch_index]()`. Out of range, `default` runs, or else the last one.

    The functions come in a list, or with their numbers from 0 up, in a dict or a list of pairs.
    """
    given = list(branch_fns.items()) if isinstance(branch_fns, dict) else branch_fns
    if not isinstance(given, (list, tuple)) or not given:
        raise blame("switch_case", TypeError("needs a list or a dict of functions"))
    pairs = [each if isinstance(each, (list, tuple)) else (n, each) for n, each in enumerate(given)]
    if (numbers := sorted(number for number, _ in pairs)) != list(range(len(pairs))):
        problem = f"the branches must be numbered 0, 1, 2 and so on, not {numbers}"
        raise blame("switch_case", ValueError(problem))
    for number, branch in pairs:
        _require_callable("switch_case", f"branch_fns[{number}]", branch)
    with name_scope(name, "switch_case", [branch_index]):
        index = convert_to_tensor(branch_index)
        if not index.dtype.is_integer or not index.shape.is_compatible_with([]):
            raise blame("switch_case", TypeError(f"the index must be one integer, not {index!r}"))
        cases = [(equal(index, number), branch) for number, branch in pairs]
        _, last = max(pairs, key=operator.itemgetter(0))
        return case(cases, default or last, strict=True)


# Loops

_ONE_BOOLEAN = Spec(dtypes.bool, ())


def while_loop(
    cond: Callable[..., TensorLike],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: TensorLike | None = None,
    return_same_structure: bool = False,
) -> Any:
    """Do `loop_vars = body(*loop_vars)` while `cond(*loop_vars)` holds, and return them.

    Each must keep its dtype and its shape, or else the looser one in `shape_invariants`.

    >>> _, power = mg.while_loop(lambda i, x: i < 5, lambda i, x: (i + 1, x * 2), (0, 1))
    >>> print(mg.Session().run(power))
    32
    """
    _require_callable("while_loop", "cond", cond)
    _require_callable("while_loop", "body", body)
    if not isinstance(loop_vars, (list, tuple)) or not loop_vars:
        raise blame("while_loop", TypeError("`loop_vars` must be a list or tuple, not empty"))
    turns = path.get().turns or Turns()
    inside, turns_before = Path(next(moments), path.get().is_in_branch, turns), turns.count
    outline = nest.outline(loop_vars)
    is_flat = outline == ["tensor"] * len(loop_vars)
    with name_scope(name, "while", [loop_vars, maximum_iterations]), Binding(path, inside):
        start = [boundary(leaf) for leaf in nest.flatten(loop_vars)]
        shapes, count = _invariant_shapes(start, shape_invariants), len(start)
        if maximum_iterations is not None:  # One more loop variable counts the turns left.
            start, shapes = [*start, identity(maximum_iterations)], [*shapes, ()]

        def nested(state: list[Tensor]) -> Sequence[object]:
            return state[:count] if is_flat else nest.pack_sequence_as(loop_vars, state)

        def holds(state: list[Tensor]) -> Tensor:
            pred: Any = cond(*nested(state))
            if type(pred) is not current_mode().ready_type or pred.spec != _ONE_BOOLEAN:
                pred = as_condition(pred)
            return pred if maximum_iterations is None else pred & (state[-1] > 0)

        def advance(state: list[Tensor]) -> list[Tensor]:
            turns.count += 1
            new = _next_state(body(*nested(state)), outline, start, shapes)
            return new if maximum_iterations is None else [*new, state[-1] - 1]

        loop = transform.plain_while_loop if (transform := diverging()) else dispatch_while_loop
        final = loop(holds, advance, start, shapes)[:count]
        if turns.count == turns_before:
            current_mode().root.rehearse(advance, start)
        leaves = final if back_prop else map(stop_gradient, final)
        results = nest.pack_sequence_as(loop_vars, leaves)
    return results[0] if len(results) == 1 and not return_same_structure else results


def _invariant_shapes(start: list[Tensor], invariants: object) -> list[Shape]:
    if invariants is None:
        return [x.spec.shape for x in start]
    given = nest.flatten(invariants)
    if len(given) != len(start) or not all(isinstance(shape, TensorShape) for shape in given):
        raise blame("while_loop", TypeError("give one TensorShape for each loop variable"))
    shapes = [as_shape(shape) for shape in given]
    for number, (x, shape) in enumerate(zip(start, shapes, strict=True)):
        _require_within(number, x, shape)
    return shapes


def _require_within(number: int, x: Tensor, shape: Shape) -> None:
    if x.spec.shape != shape and either(x.spec.shape, shape) != shape:
        problem = (
            f"loop variable {number} must keep the shape {shape}, but gets {x.shape}; "
            "to let a size vary, give None for it in `shape_invariants`"
        )
        raise blame("while_loop", ValueError(problem))


def _next_state(
    results: object, expected: object, start: list[Tensor], shapes: Sequence[Shape]
) -> list[Tensor]:
    if nest.outline(results) != expected and nest.outline([results]) != expected:
        problem = f"the body must return {expected}, like loop_vars, not {nest.outline(results)}"
        raise blame("while_loop", ValueError(problem))
    state, mode = [], current_mode()
    plain: Any = None if transforms.get() else mode.ready_type
    for number, (leaf, x) in enumerate(zip(nest.flatten(results), start, strict=False)):
        if type(leaf) is plain and leaf.spec == x.spec and x.spec.dtype in dtypes.ELEMENTS:
            state.append(mode.constant(leaf.static_value()))  # As `boundary` would, but sooner.
            continue
        new = boundary(convert_to_tensor(leaf, preferred_dtype=x.dtype))
        if new.dtype is not x.dtype:
            problem = f"loop variable {number} must keep the dtype {x.dtype}, but gets {new.dtype}"
            raise blame("while_loop", TypeError(problem))
        _require_within(number, new, shapes[number])
        state.append(new)
    return state
