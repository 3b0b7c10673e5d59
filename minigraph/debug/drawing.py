"""A picture of a graph, laid out by Graphviz."""

import os
import pathlib
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from minigraph.core.errors import blame
from minigraph.core.op import Effect
from minigraph.debug.export import digraph_of
from minigraph.debug.findings import Finding
from minigraph.debug.folding import BOXES_ON_A_SCREEN, Path, fold
from minigraph.debug.linting import findings_in
from minigraph.debug.subject import examine, with_nested
from minigraph.debug.text import counted, printable
from minigraph.extras import import_extra
from minigraph.graph.operation import Operation
from minigraph.ops.handles import new_handle
from minigraph.ops.inputs import const

_PLAIN, _INPUT, _VARIABLE, _UPDATE, _FINDING = "#f4f4f4", "#d6e8fa", "#fdeeb3", "#c4e8c2", "#d11a1a"
_FONT = "Helvetica"
_SCREEN = "19,10.5"  # Inches, of 96 pixels each.
_EDGES_TO_BUNDLE = 4  # From this many on, a scope's edges to one box become one edge.


class Picture:
    """What `draw` returns. A notebook shows it inline."""

    def __init__(self, dot: Any) -> None:
        self._dot = dot

    @property
    def source(self) -> str:
        """The picture in the DOT language."""
        return self._dot.source

    def svg(self) -> str:
        """Return the picture as SVG. This needs Graphviz's program `dot`."""
        return self._dot.pipe(format="svg", encoding="utf-8")

    _repr_svg_ = svg

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture in the format that the name ends with: .svg, .png or .dot."""
        path = pathlib.Path(path)
        suffix = path.suffix.lower()
        if suffix not in (".svg", ".png", ".dot"):
            raise blame("Picture.save", ValueError(f"{path.name!r} must end in .svg, .png or .dot"))
        path.write_bytes(self.source.encode() if suffix == ".dot" else self._dot.pipe(suffix[1:]))

    def __repr__(self) -> str:
        return "<Picture of a graph: show it in a notebook, or save('graph.svg')>"


def draw(
    target: Any,
    /,
    *args: Any,
    depth: int | None = None,
    expand: Collection[str] | str = (),
    **kwargs: Any,
) -> Picture:
    """Return a picture of what `target`, fetches or a `function`, would run.

    Name scopes fold into boxes: at `depth` levels, or so that the picture fits a screen. Those in
    `expand` are opened besides. Constants are left out, and `lint`'s findings are marked in red.
    """
    graphviz = import_extra("graphviz", "viz")
    subject = examine(target, args, kwargs)
    digraph, findings = digraph_of(subject), findings_in(subject)
    digraph.remove_nodes_from([o for o in digraph if o.op is const and digraph.out_degree(o)])
    # The updates that a run misses are the very ones to show.
    involved = [o for finding in findings for o in finding.operations if o.graph is subject.graph]
    missed: list[Any] = [operation for operation in involved if operation not in digraph]
    digraph.add_nodes_from(missed)
    digraph.add_edges_from(
        [(x.op, o) for o in missed for x in o.inputs if x.op in digraph], control=False, shape=""
    )
    try:
        boxes = fold(digraph, depth, [expand] if isinstance(expand, str) else expand)
    except ValueError as error:
        raise blame("draw", error) from None
    return Picture(_Drawing(graphviz, boxes, findings, set(missed)).finish(digraph))


class _Drawing:
    """Users' names appear only in labels. Nodes and clusters go by numbers."""

    def __init__(
        self,
        graphviz: Any,
        boxes: dict[Path, list[Operation]],
        findings: list[Finding],
        missed: set[Operation],
    ) -> None:
        self._graphviz, self._boxes, self._findings, self._missed = (
            graphviz,
            boxes,
            findings,
            missed,
        )
        self._nodes = {path: f"box{number}" for number, path in enumerate(boxes)}
        scopes = dict.fromkeys(path[:n] for path in boxes for n in range(1, len(path)))
        self._clusters = {scope: f"cluster{number}" for number, scope in enumerate(scopes)}

    def finish(self, digraph: Any) -> Any:
        dot = self._graphviz.Digraph("minigraph")
        dot.attr(compound="true", ranksep="0.12", nodesep="0.3", pad="0.15", fontname=_FONT)
        dot.attr("node", fontname=_FONT, fontsize="12", height="0.28", margin="0.12,0.03")
        dot.attr("edge", fontname=_FONT, fontsize="10", color="#666666", arrowsize="0.6")
        if len(self._boxes) <= BOXES_ON_A_SCREEN:  # More would shrink beyond reading.
            dot.attr(size=_SCREEN)
        self._add_scope(dot, ())
        self._add_edges(dot, digraph)
        legend = "blue: input    yellow: variables    green: updates    dashed: control edge"
        dot.attr(label=legend, fontsize="10", fontcolor="#555555")
        return dot

    def _label(self, *lines: str) -> str:
        """Graphviz reads backslashes, HTML entities and `<...>` in a label, unless told not to."""
        escaped = [printable(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines]
        return self._graphviz.nohtml("\\n".join(escaped))

    def _add_scope(self, dot: Any, scope: Path) -> None:
        for path in self._boxes:
            if path[:-1] == scope:
                self._add_box(dot, path)
        for inner, name in self._clusters.items():
            if inner[:-1] == scope:
                with dot.subgraph(name=name) as cluster:
                    cluster.attr(label=self._label(inner[-1]), labeljust="l", fontsize="12")
                    cluster.attr(style="rounded", color="#999999", fontcolor="black")
                    self._add_scope(cluster, inner)

    def _add_box(self, dot: Any, path: Path) -> None:
        operations = self._boxes[path]
        variables = sum(operation.op is new_handle for operation in operations)
        updates = [o for o in operations if o.effects & Effect.WRITES and o not in self._missed]
        colors = [_VARIABLE] * bool(variables) + [_UPDATE] * bool(updates)
        if len(operations) > 1:
            counts = {
                "op": len(operations) - variables,
                "variable": variables,
                "update": len(updates),
            }
            details = [counted(count, noun) for noun, count in counts.items() if count]
            shape = "box"
        else:
            kind = "variable" if variables else operations[0].type
            details = [] if path[-1].startswith(kind) else [kind]
            details += ["never runs"] * (operations[0] in self._missed)
            colors += [_INPUT] * bool(operations[0].op.effects & Effect.FED)
            shape = "cylinder" if variables else "box"
        inside = set(with_nested(operations))
        kinds = sorted({f.kind for f in self._findings if not inside.isdisjoint(f.operations)})
        title = f"{path[-1]}  ({', '.join(details)})" if details else path[-1]
        dot.node(
            self._nodes[path],
            self._label(title, *kinds),
            shape=shape,
            style="filled" if len(operations) > 1 else "filled,rounded",
            fillcolor=";0.5:".join(colors) or _PLAIN,
            color=_FINDING if kinds else "#444444",
            fontcolor=_FINDING if kinds else "black",
            penwidth="2.5" if kinds else "1",
        )

    def _add_edges(self, dot: Any, digraph: Any) -> None:
        box_of = {o: path for path, operations in self._boxes.items() for o in operations}
        shapes: dict[tuple[Path, Path, bool], dict[str, None]] = defaultdict(dict)
        for source, user, edge in digraph.edges(data=True):
            if box_of[source] != box_of[user]:
                shapes[box_of[source], box_of[user], edge["control"]][edge.get("shape", "")] = None
        bundles = defaultdict(list)
        for tail, head, control in shapes:
            scopes = (tail[:n] for n in range(1, len(tail)) if tail[:n] != head[:n])
            bundles[next(scopes, tail), head, control].append(tail)
        for (scope, head, control), tails in bundles.items():
            style = {"style": "dashed", "color": "#1f6f3f"} if control else {}
            if len(tails) >= _EDGES_TO_BUNDLE:
                last = max(tails, key=lambda tail: self._boxes[tail][-1].number)
                label = "" if control else f" from {len(tails)} boxes"
                style |= {"ltail": self._clusters[scope], "penwidth": "2"}
                dot.edge(self._nodes[last], self._nodes[head], label, **style)
                continue
            for tail in tails:
                texts = list(filter(None, shapes[tail, head, control]))
                label = ", ".join(texts) if len(texts) < 3 else f"{len(texts)} shapes"
                dot.edge(self._nodes[tail], self._nodes[head], label and f" {label}", **style)
