"""Reports in text: a plan as Python source, a table of a model's layers, and a run's profile."""

import copy
import operator
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from minigraph import GraphKeys, Operation, Session, Variable, nest
from minigraph.backends.fusion import leave_python
from minigraph.backends.groups import Group
from minigraph.core.op import Kernel
from minigraph.core.resources import Cell, on_host
from minigraph.core.tensor import Operand
from minigraph.debug.subject import Subject, examine, steps_in
from minigraph.extend import Array, Effect, Pass, Plan, Program, blame, fuse, rewriting
from minigraph.graph.compiler import BUILT_IN_PASSES, passes_for
from minigraph.layers import Layer

_ROWS_SHOWN = 12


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


# What a run does, and what a model holds


def explain(target: Any, /, *args: Any, **kwargs: Any) -> str:
    """Return the source that would run `target`, under comments on pruning and on each pass.

    `target` is fetches, with a `feed_dict` to settle unknown shapes, or a `function`.
    """
    subject = examine(target, args, kwargs)
    plan = subject.compiler.checked_plan(tuple(array.shape for array in subject.arguments))
    notes = _describe_pruning(subject)
    for number, rewrite in enumerate(passes_for(plan)):
        name = printable(getattr(rewrite, "__name__", type(rewrite).__name__))
        changes = _apply_and_describe(rewrite, plan)
        if changes or number < len(BUILT_IN_PASSES) or rewrite not in BUILT_IN_PASSES:
            notes.append(f"{name}: {changes or 'removed no step, and changed no kernel'}")
    fuse(plan)
    program, groups = Program(plan), ""
    for name, group in program.namespace.items():
        if isinstance(group, Group):
            steps = f"{len(group.roles)} steps on {group.shape} {group.runner.description}"
            notes.append(f"fuse, once the plan is hot: {name} runs {steps}")
            groups += Program(group.body).source.replace("def run", f"def {name}", 1) + "\n"
    leave_python(plan)
    if replays := [s.attributes["replay"] for s in steps_in(plan) if "replay" in s.attributes]:
        notes.append(f"replay, once hot: Python calls {' '.join(s.op.name for s in plan.steps)}")
        notes += [printable(line) for each in replays for line in each.label.split("\n")]
    return Text("".join(f"# {note}\n" for note in notes) + "\n" + groups + program.source)


def _describe_pruning(subject: Subject) -> list[str]:
    needed, everything = set(subject.operations), subject.graph.operations
    pruned = [operation for operation in everything if operation not in needed]
    notes = [f"pruning: kept {len(needed):,} of {counted(len(everything), 'op')}"]
    if pruned:
        scopes = Counter(operation.name.partition("/")[0] for operation in pruned).most_common()
        names = [name if count == 1 else f"{name} ({count})" for name, count in scopes]
        notes.append(f"  pruned: {some(names, 8)}")
    initializers = {v.initializer for v in subject.graph.store.get(GraphKeys.GLOBAL_VARIABLES)}
    effects = Effect.WRITES | Effect.EXTERNAL
    if skipped := [o.name for o in pruned if o.effects & effects and o not in initializers]:
        notes.append(f"  pruned, so their effects do not happen: {some(skipped, 8)}")
    return notes


def _apply_and_describe(rewrite: Pass, plan: Plan) -> str:
    before = {step.operation: (step.op, step.kernel) for step in steps_in(plan)}
    rewrite(plan)
    after = {step.operation: (step.op, step.kernel) for step in steps_in(plan)}
    changes = []
    if removed := [operation.name for operation in before if operation not in after]:
        changes.append(f"removed {counted(len(removed), 'step')} ({some(removed)})")
    if added := [operation.name for operation in after if operation not in before]:
        changes.append(f"added {counted(len(added), 'step')} ({some(added)})")
    if chosen := sum(before[o] != after[o] for o in after if o in before):
        changes.append(f"chose the kernel of {counted(chosen, 'step')}")
    return "; ".join(changes)


def summary(layer: Layer, /, *args: Any, **kwargs: Any) -> str:
    """Return a table of `layer` and the layers in it, with their variables' shapes and sizes.

    Given inputs, it calls the layer on them, which builds it, and lists the output shapes too.
    """
    if not isinstance(layer, Layer):
        raise blame("summary", TypeError(f"needs a Layer, not {layer!r}"))
    outputs: dict[Layer, str] = {}

    def note(each: Layer, inputs: Any, y: Any) -> None:
        outputs[each] = ", ".join(str(x.shape) for x in nest.flatten(y) if isinstance(x, Operand))

    if args or kwargs:
        with ExitStack() as hooks:
            for each in layer.all_layers():
                hooks.enter_context(each.register_forward_hook(note))
            layer(*args, **kwargs)
    elif not layer.built:
        problem = f"{layer.name!r} is not built yet; give it an input, as in summary(layer, x)"
        raise blame("summary", ValueError(problem))
    header = ["layer", "type", *(["output"] if outputs else []), "variables", "parameters"]
    rows, layers = [], layer.all_layers()
    # A shared variable is listed once, with the innermost layer that has it.
    owners = {variable: each for each in layers for variable in each.variables}
    for each in layers:
        own = [variable for variable in each.variables if owners[variable] is each]
        depth = sum(each in other.all_layers()[1:] for other in layers)
        names = [f"{v.checkpoint_key.rpartition('/')[2]} {v.shape}" for v in own] or [""]
        sizes = [f"{_size([v]):,}" for v in own] or [""]
        start = ["  " * depth + each.name, type(each).__name__]
        start += [outputs.get(each, "")] if outputs else []
        for name, size in zip(names, sizes, strict=True):
            rows.append([*start, name, size])
            start = [""] * len(start)
    trainable, others = _size(layer.trainable_variables), _size(layer.non_trainable_variables)
    total = f"{trainable + others:,} parameters: {trainable:,} trainable, {others:,} not"
    return Text(f"{table(header, rows, len(header) - 1)}\n{total}")


def _size(variables: Iterable[Variable]) -> int:
    return sum(variable.shape.num_elements() or 0 for variable in variables)


# Where a run spends its time and memory


@dataclass
class Cost:
    """The average over the runs: kernel calls, their time, and the new arrays that they return."""

    calls: float = 0
    seconds: float = 0
    bytes: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(operator.add, astuple(self), astuple(other)))


@dataclass(repr=False)
class Profile:
    """The cost of each operation in one run. It prints as tables, the slowest rows first."""

    operations: dict[Operation, Cost]

    @property
    def total(self) -> Cost:
        return sum(self.operations.values(), Cost())

    @property
    def by_op(self) -> dict[str, Cost]:
        """The cost of each type of op."""
        return self._grouped(lambda operation: operation.type)

    @property
    def by_layer(self) -> dict[str, Cost]:
        """The cost of each name scope, with that of its gradient."""
        return self._grouped(_layer_of)

    def _grouped(self, key: Callable[[Operation], str]) -> dict[str, Cost]:
        groups: dict[str, Cost] = defaultdict(Cost)
        for operation, cost in self.operations.items():
            groups[key(operation)] += cost
        return dict(sorted(groups.items(), key=lambda item: -item[1].seconds))

    def __repr__(self) -> str:
        return f"{self._table('op', self.by_op)}\n\n{self._table('layer', self.by_layer)}"

    def _table(self, title: str, groups: dict[str, Cost]) -> str:
        items, total = list(groups.items()), self.total
        if rest := [cost for _, cost in items[_ROWS_SHOWN:]]:
            items[_ROWS_SHOWN:] = [(f"({len(rest)} more)", sum(rest, Cost()))]
        rows = []
        for name, cost in [*items, ("total", total)]:
            times = f"{cost.seconds * 1e3:.3f}", f"{cost.seconds / (total.seconds or 1):.0%}"
            rows.append([name, f"{cost.calls:g}", *times, f"{cost.bytes / 1024:,.1f}"])
        return table([title, "calls", "ms", "share", "KiB made"], rows)


def _layer_of(operation: Operation) -> str:
    while operation.gradient_of:
        operation = operation.gradient_of
    return operation.name.rpartition("/")[0] or "(no scope)"


def profile(
    target: Any, /, *args: Any, session: Session | None = None, runs: int = 5, **kwargs: Any
) -> Profile:
    """Time each op over `runs` runs, and then put the variables and random streams back.

    `target` is fetches with their `feed_dict`, for `session` or the default one, or a `function`.
    One that has been called may come without arguments, and then gets zeros.
    """
    if runs < 1:
        raise blame("profile", ValueError(f"needs at least one run, not {runs}"))
    subject = examine(target, args, kwargs, session)
    for x in subject.unfed if subject.is_function else ():
        shape = [1 if size is None else size for size in x.spec.shape or ()]
        subject.arguments.append(np.zeros(shape, x.dtype.numpy))
    subject.require_runnable("profile")
    arguments, resources = subject.arguments, subject.resources
    costs: dict[Operation, Cost] = defaultdict(Cost)
    streams, arrays = copy.deepcopy(resources.streams), dict[Cell, Array | None]()

    def measure_steps(plan: Plan) -> None:
        # Holding a cell's array is enough to keep it: a write then moves to a copy.
        arrays.update({x: x.peek() for x in plan.constants.values() if isinstance(x, Cell)})
        for step in steps_in(plan):
            if not step.subplans:
                step.kernel = _measured(step.runnable(), step.operation, costs)

    with rewriting(measure_steps):
        program = subject.compiler.compile(tuple(array.shape for array in arguments))
    try:
        program(arguments)  # The first run fills caches, and may compile kernels.
        costs.clear()
        for _ in range(runs):
            program(arguments)
    finally:
        for cell, array in arrays.items():
            cell.array = array
        resources.streams.clear()
        resources.streams.update(streams)
    return Profile({o: Cost(*(x / runs for x in astuple(cost))) for o, cost in costs.items()})


def _measured(kernel: Kernel, operation: Operation, costs: dict[Operation, Cost]) -> Kernel:
    def measured(*arrays: Array, **keywords: Any) -> Any:
        start = time.perf_counter()
        result = kernel(*arrays, **keywords)
        outputs = list(map(on_host, nest.flatten(result)))  # This waits for the GPU.
        seconds = time.perf_counter() - start
        # A view of an input, or a snapshot of a variable, takes no memory of its own.
        old = [x.array if isinstance(x, Cell) else x for x in arrays]
        old = [x for x in old if isinstance(x, np.ndarray)]
        made = [y for y in outputs if isinstance(y, (np.ndarray, np.generic))]
        size = sum(y.nbytes for y in made if not any(np.may_share_memory(x, y) for x in old))
        costs[operation] += Cost(1, seconds, size)
        return result

    return measured
