"""Reports in text: a plan as Python source, and a table of a model's layers."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from minigraph import GraphKeys, Variable, nest
from minigraph.backends.fusion import leave_python
from minigraph.backends.groups import Group
from minigraph.core.tensor import Operand
from minigraph.debug.subject import Subject, examine, steps_in
from minigraph.debug.text import Text, counted, printable, some, table
from minigraph.extend import Effect, Pass, Plan, Program, blame, fuse
from minigraph.graph.compiler import BUILT_IN_PASSES, passes_for
from minigraph.layers import Layer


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
