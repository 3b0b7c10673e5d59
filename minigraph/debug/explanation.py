"""A plan as Python source, with the story of how it came from the graph."""

from collections import Counter
from typing import Any

from minigraph.core.op import Effect
from minigraph.core.store import GraphKeys
from minigraph.debug.subject import Subject, examine, operations_in
from minigraph.debug.text import Text, counted, printable, some
from minigraph.fusion.group import Group
from minigraph.fusion.grouping import fuse
from minigraph.graph.compiler import Pass, built_in_passes, passes_for
from minigraph.graph.emit import Program
from minigraph.graph.plan import Plan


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
        if changes or number < len(built_in_passes) or rewrite not in built_in_passes:
            notes.append(f"{name}: {changes or 'removed no step, and changed no kernel'}")
    fuse(plan)
    program, groups = Program(plan), ""
    for name, group in program.namespace.items():
        if isinstance(group, Group):
            steps = f"{len(group.roles)} steps on {group.shape}"
            notes.append(
                f"fuse, once the plan is hot: {name} runs {steps} {group.runner.description}"
            )
            groups += Program(group.body).source.replace("def run", f"def {name}", 1) + "\n"
    return Text("".join(f"# {note}\n" for note in notes) + "\n" + groups + program.source)


def _describe_pruning(subject: Subject) -> list[str]:
    needed, everything = set(subject.operations), subject.graph.operations
    pruned = [operation for operation in everything if operation not in needed]
    notes = [f"pruning: kept {len(needed):,} of {counted(len(everything), 'op')}"]
    if pruned:
        scopes = Counter(operation.name.partition("/")[0] for operation in pruned)
        names = [
            name if count == 1 else f"{name} ({count})" for name, count in scopes.most_common()
        ]
        notes.append(f"  pruned: {some(names, 8)}")
    initializers = {
        variable.initializer for variable in subject.graph.store.get(GraphKeys.GLOBAL_VARIABLES)
    }
    effects = Effect.WRITES | Effect.EXTERNAL
    if skipped := [o.name for o in pruned if o.effects & effects and o not in initializers]:
        notes.append(f"  pruned, so their effects do not happen: {some(skipped, 8)}")
    return notes


def _apply_and_describe(rewrite: Pass, plan: Plan) -> str:
    def kernels() -> dict[Any, Any]:
        return {step.operation: (step.op, step.kernel) for p in plan.walk() for step in p.steps}

    before = kernels()
    rewrite(plan)
    after, changes = kernels(), []
    if removed := [operation.name for operation in before if operation not in after]:
        changes.append(f"removed {counted(len(removed), 'step')} ({some(removed)})")
    if added := [operation.name for operation in operations_in(plan) if operation not in before]:
        changes.append(f"added {counted(len(added), 'step')} ({some(added)})")
    if chosen := sum(before[o] != after[o] for o in after if o in before):
        changes.append(f"chose the kernel of {counted(chosen, 'step')}")
    return "; ".join(changes)
