"""What goes into a picture: the ops of a graph or a tape, and perhaps their values."""

import warnings
from collections.abc import Collection
from typing import Any

from minigraph.autodiff.tape import GradientTape
from minigraph.core.errors import blame, user_location
from minigraph.debug.bodies import bodies_of, count_shown, open_bodies, operations_of
from minigraph.debug.export import digraph_of
from minigraph.debug.folding import BOXES_ON_A_SCREEN, Path, fold, path_of, paths_in, scopes_of
from minigraph.debug.linting import findings_in
from minigraph.debug.picture import Picture, lay_out
from minigraph.debug.subject import Subject, examine, with_nested
from minigraph.debug.taped import Taped
from minigraph.debug.values import add_graphs_values, add_tapes_values
from minigraph.graph.operation import Operation
from minigraph.graph.session import Session
from minigraph.ops.inputs import const

MOST_BOXES = 500  # Beyond that, Graphviz may take minutes.
MOST_OPS_OF_A_TAPE = 200  # Nothing folds them, and the backward pass doubles them.
MOST_OPS_WITH_VALUES = 100


def draw(
    target: Any,
    /,
    *args: Any,
    depth: int | None = None,
    expand: Collection[str] | str = (),
    **kwargs: Any,
) -> Picture:
    """Return a picture of the ops that fetches or a `function` would run, or that a tape holds.

    Name scopes fold into boxes: at `depth` levels, or so that the picture fits a screen. The
    scopes, loops and conds in `expand` are opened besides. Constants are left out, the backward
    pass is orange, and `lint`'s findings are marked in red.

    `draw(tape, loss)` adds the backward pass of `loss`, and does not use the tape up. Keywords name
    a tape's tensors, as in `draw(tape, loss, x=x)`.
    """
    if isinstance(target, GradientTape):
        if depth is not None or expand:
            problem = "a tape has no scopes or bodies to open, so it takes no `depth` or `expand`"
            raise blame("draw", ValueError(problem))
        taped = Taped("draw", target, args, kwargs, MOST_OPS_OF_A_TAPE)
        if taped.loss is not None:
            taped.add_backward_pass(taped.loss)
        _drop_constants(taped.digraph)
        return lay_out(taped.digraph, _unfolded(taped.digraph))
    subject = examine(target, args, kwargs)
    digraph = digraph_of(subject)
    names = [expand] if isinstance(expand, str) else expand
    asked = _open(digraph, depth, {path_of(name.strip("/")) for name in names})
    _drop_constants(digraph)
    _mark_findings(digraph, subject)
    boxes = fold(paths_in(digraph), depth, asked)
    if len(boxes) > MOST_BOXES:
        problem = f"draw: laying out {len(boxes):,} boxes may take minutes; fold them with depth="
        warnings.warn_explicit(f"{problem} and name scopes", UserWarning, *user_location())
    return lay_out(digraph, boxes)


def draw_values(
    target: Any, /, *args: Any, session: Session | None = None, **kwargs: Any
) -> Picture:
    """Return a picture of a small computation, with each tensor's value and gradient in its box.

    `target` is a tape, which the loss may follow; fetches, with a `feed_dict`, for `session` or the
    default one; or a `function`, with its arguments. The gradients are those of the loss: by
    default a tape's last float result, or the first float that is fetched or returned. No variable
    changes, and no tape is used up.
    """
    if isinstance(target, GradientTape):
        if session is not None:
            raise blame("draw_values", ValueError("a tape has its values, and takes no session"))
        taped = Taped("draw_values", target, args, kwargs, MOST_OPS_WITH_VALUES)
        _drop_constants(taped.digraph, keep_operands=True)
        return lay_out(taped.digraph, _unfolded(taped.digraph), add_tapes_values(taped))
    subject = examine(target, args, kwargs, session)
    if unfed := subject.parameters[len(subject.arguments) :]:
        call = "fetches, feed_dict" if subject.session else "function, *arguments"
        problem = f"needs a value for {unfed[0].name!r}, as in draw_values({call})"
        raise blame("draw_values", ValueError(problem))
    if (count := count_shown(subject.operations)) > MOST_OPS_WITH_VALUES:
        problem = f"shows up to {MOST_OPS_WITH_VALUES} ops, but this run has {count:,}"
        fix = "fetch an earlier tensor, or feed a later one, to draw a part"
        raise blame("draw_values", ValueError(f"{problem}; {fix}"))
    digraph = digraph_of(subject)
    open_bodies(digraph, lambda owner, path: True)
    _drop_constants(digraph, keep_operands=True)
    return lay_out(digraph, _unfolded(digraph), add_graphs_values(digraph, subject))


def _open(digraph: Any, depth: int | None, asked: set[Path]) -> list[Path]:
    """Open the loops and conds that are asked for, or that fit. Return the scopes to unfold."""
    fits = depth is None and count_shown(list(digraph)) <= BOXES_ON_A_SCREEN
    chosen: list[Operation] = []

    def is_wanted(owner: Operation, path: Path) -> bool:
        name = path_of(owner.name)
        inside = scopes_of((*path_of(o.name), "") for o in _inside(owner))
        if asked & {name, name[:-1], *(inside.keys() - scopes_of([name]).keys())}:
            chosen.append(owner)
            return True
        return fits or len(path) < (depth or 0)

    bodies = open_bodies(digraph, is_wanted)
    scopes = [scope for scope, owner in bodies.items() if owner in chosen]
    found = {path_of(o.name) for o in digraph if o.op.is_control_flow}
    for scope in scopes_of(paths_in(digraph).values()):
        # A body's own scope is no part of an op's name.
        name = tuple(part for n, part in enumerate(scope) if scope[: n + 1] not in bodies)
        if name in asked and scope not in bodies:
            scopes.append(scope)
            found.add(name)
    if unknown := sorted("/".join(name) for name in asked - found):
        raise blame("draw", ValueError(f"there is no name scope {unknown[0]!r} to expand"))
    return scopes


def _inside(owner: Operation) -> list[Operation]:
    return [o for body in bodies_of(owner).values() for o in with_nested(operations_of(body))]


def _drop_constants(digraph: Any, keep_operands: bool = False) -> None:
    """Operands are the constants that are computed with, as axes and shapes are not."""

    def is_operand(constant: Operation) -> bool:
        return any(
            x is constant.output and not kind.static
            for user in digraph.successors(constant)
            for kind, x in zip(user.op.kinds(len(user.inputs)), user.inputs, strict=True)
        )

    for constant in [o for o in digraph if o.op is const and digraph.out_degree(o)]:
        is_wired = any(role for *_, role in digraph.out_edges(constant, data="role"))
        if not (is_wired or (keep_operands and is_operand(constant))):
            digraph.remove_node(constant)


def _mark_findings(digraph: Any, subject: Subject) -> None:
    """The updates that a run misses are the very ones to show."""
    findings = findings_in(subject)
    involved = [o for finding in findings for o in finding.operations if o.graph is subject.graph]
    missed: list[Any] = [operation for operation in involved if operation not in digraph]
    digraph.add_nodes_from(missed, kind="idle", notes=["never runs"])
    digraph.add_edges_from(
        [(x.op, o) for o in missed for x in o.inputs if x.op in digraph], control=False, shape=""
    )
    for operation, node in digraph.nodes.items():
        hidden = {o for o in with_nested([operation]) if o is operation or o not in digraph}
        node["findings"] = {f.kind for f in findings if not hidden.isdisjoint(f.operations)}


def _unfolded(digraph: Any) -> dict[Path, list[Operation]]:
    paths = paths_in(digraph)
    return fold(paths, 0, scopes_of(paths.values()))
