"""How a picture looks: boxes, edges and colours, in the DOT language that Graphviz lays out.

A node of the digraph is an operation, and may have a `title`, a `kind`, `notes`, `findings`,
`rows` of values, and a node to stand `beside`. An edge may have a `role` to show in place of its
shape. Users' names appear only in labels, escaped. Nodes and frames go by numbers.
"""

import html
import math
import os
import pathlib
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import networkx

from minigraph.core.errors import blame, import_extra
from minigraph.core.op import Effect
from minigraph.debug.digraph import BOXES_ON_A_SCREEN, Boxes, Digraph, Path, fold, scopes_of
from minigraph.debug.reports import counted, printable
from minigraph.graph.operation import Operation
from minigraph.ops.constants import fill_like
from minigraph.ops.containers import or_zeros
from minigraph.ops.handles import new_handle, read_op

if TYPE_CHECKING:
    import graphviz

Edge = tuple[Path, Path, dict[str, str]]  # From one box to another, with a style.
Rows = list[tuple[str, list[str]]]  # "value" or "grad", each with its lines.

# They differ in lightness as well as in hue, and no box depends on its colour to say what it is.
FILLS = {
    "op": "#f4f4f4",
    "input": "#b5d9fa",
    "variable": "#fff0a0",
    "backward pass": "#f7a85c",
    "update": "#62bba5",
}
_BACKWARD, _DATA, _FAINT = "#a84a00", "#555555", "#a8a8a8"
_PLAIN = {"color": "#444444", "fontcolor": "black", "penwidth": "1"}
_IDLE = _PLAIN | {"color": _FAINT, "fontcolor": "#666666"}
_MARKED = _PLAIN | {"color": "#b00020", "penwidth": "3"}  # For a finding of `lint`.
_WAITING = {"style": "dashed", "color": "#1f6f3f"}
_FONT = "DejaVu Sans,Verdana,sans-serif"  # Of one width, so a browser keeps the text centred.
_SCREEN = "19,10.5"  # Inches, of 96 pixels each.
_SLIDE = 1150  # Points. What is narrower reads well on a slide, and goes from left to right.
_MANY_BOXES = 100  # With more, straightening the edges would take Graphviz too long.
_EDGES_TO_BUNDLE = 4  # From this many on, a scope's edges to one box become one edge.


class Picture:
    """What `draw` and `draw_values` return. A notebook shows it inline."""

    def __init__(self, dot: "graphviz.Digraph") -> None:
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


class Drawing:
    """Lays out `digraph`, whose operations are shared out among `boxes`, or each have their own."""

    def __init__(self, digraph: Digraph, boxes: Boxes | None = None) -> None:
        boxes = boxes or fold(digraph, math.inf)
        self._digraph, self._boxes = digraph, dict(boxes)
        self._box_of = {o: path for path, operations in boxes.items() for o in operations}
        self._drop_plain_reads()
        self._nodes = {path: f"box{number}" for number, path in enumerate(self._boxes)}
        self._frames = {scope: f"cluster{n}" for n, scope in enumerate(scopes_of(self._boxes))}
        self._kinds = {path: self._kinds_in(ops) for path, ops in self._boxes.items()}
        self._has_values = any("rows" in node for node in digraph.nodes.values())

    def finish(self, caption: Sequence[str] = ()) -> Picture:
        dot = import_extra("graphviz", "viz").Digraph("minigraph")
        dot.attr(compound="true", pad="0.15", fontname=_FONT)
        dot.attr("node", fontname=_FONT, fontsize="13", height="0.28", margin="0.1,0.04")
        dot.attr("edge", fontname=_FONT, fontsize="11", color=_DATA, arrowsize="0.6")
        if len(self._boxes) <= BOXES_ON_A_SCREEN:  # More would shrink beyond reading.
            dot.attr(size=_SCREEN)
        elif len(self._boxes) > _MANY_BOXES:
            dot.attr(nslimit="2")
        self._add_scope(dot, ())
        edges = self._edges()
        for tail, head, style in edges:
            dot.edge(self._nodes[tail], self._nodes[head], **style)
        for operation, node in self._digraph.nodes.items():
            if "beside" in node:
                with dot.subgraph(graph_attr={"rank": "same"}) as row:
                    for each in (node["beside"], operation):
                        row.node(self._nodes[self._box_of[each]])
        if self._is_better_sideways(edges):
            dot.attr(rankdir="LR", ranksep="0.22", nodesep="0.22")
        else:
            dot.attr(ranksep="0.2" if self._has_values else "0.12", nodesep="0.3")
        dot.attr(label=self._legend(caption), fontsize="11", fontcolor="black")
        return Picture(dot)

    def _is_better_sideways(self, edges: list[Edge]) -> bool:
        """Guess the picture's size in both directions, and see which fills a 16:9 slide better."""
        layout = networkx.DiGraph([(tail, head) for tail, head, _ in edges])
        layout.add_nodes_from(self._boxes)
        parts = networkx.condensation(layout)
        ranks = [
            [self._size(path) for part in rank for path in parts.nodes[part]["members"]]
            for rank in networkx.topological_generations(parts)
        ]

        def extent(along: int, gap: int) -> tuple[int, int]:
            length = sum(max(size[along] for size in rank) + gap for rank in ranks)
            return length, max((sum(s[1 - along] + 20 for s in rank) for rank in ranks), default=0)

        (width, height), (tall, wide) = extent(0, 20 if self._has_values else 55), extent(1, 30)
        return max(width / 16, height / 9) < max(wide / 16, tall / 9, _SLIDE / 16)

    def _size(self, path: Path) -> tuple[int, int]:
        """Return about how wide and how tall a box is, in points."""
        lines = self._heading(path)
        lines += [f"{key} {line}" for key, values in self._rows(path) for line in values]
        return 7 * max(map(len, lines)) + 16, 16 * len(lines) + 6

    def _legend(self, caption: Sequence[str]) -> str:
        used = {"op"}.union(*self._kinds.values())
        cells = [f'<td bgcolor="{FILLS[kind]}">{kind}</td>' for kind in FILLS if kind in used]
        if any(edge["control"] for edge in self._digraph.edges.values()):
            caption = ["dashed: waits for", *caption]
        row = "".join(cells + [f"<td>{_text(line)}</td>" for line in caption])
        return f'<<table border="0" cellspacing="6" cellpadding="3"><tr>{row}</tr></table>>'

    # Boxes

    def _drop_plain_reads(self) -> None:
        """A variable stands for its reads, unless a write makes it matter when they happen."""
        digraph = self._digraph
        for variable in [o for o in digraph if o.op is new_handle]:
            users = list(digraph.successors(variable))
            if any(user.effects & Effect.WRITES for user in users):
                continue
            value = digraph.nodes[variable].get("rows", [])[:1]
            for read in users:
                path, node = self._box_of[read], digraph.nodes[read]
                is_plain = read.op is read_op and not (read.control_inputs or node.get("findings"))
                is_named = node.get("title", read.type) != read.type
                says_more = is_named or node.get("rows", [])[:1] not in (value, [])
                is_alone = self._boxes[path] == [read]
                if is_plain and is_alone and digraph.out_degree(read) and not says_more:
                    del self._boxes[path]
                    self._box_of[read] = self._box_of[variable]

    def _kind_of(self, operation: Operation) -> str:
        given = self._digraph.nodes[operation].get("kind")
        if operation.op is new_handle:
            return "variable"
        if given == "idle":
            return "op"
        if operation.effects & Effect.WRITES:
            return "update"
        # A backward pass begins with a seed, and may end by putting zeros for what is absent.
        is_seed = operation.op is fill_like and operation.name.split("/")[-1].startswith("seed")
        if given == "backward" or operation.gradient_of or is_seed or operation.op is or_zeros:
            return "backward pass"
        return "input" if operation.op.effects & Effect.FED and given != "state" else "op"

    def _kinds_in(self, operations: list[Operation]) -> list[str]:
        kinds = set(map(self._kind_of, operations))
        return [kind for kind in FILLS if kind in kinds and kind != "op"] or ["op"]

    def _add_scope(self, dot: "graphviz.Digraph", scope: Path) -> None:
        for path in self._boxes:
            if path[:-1] == scope:
                self._add_box(dot, path)
        for inner, name in self._frames.items():
            if inner[:-1] == scope:
                with dot.subgraph(name=name) as frame:
                    frame.attr(label=f"<{_text(inner[-1])}>", labeljust="l", fontsize="13")
                    frame.attr(style="rounded", color="#999999", fontcolor="black")
                    self._add_scope(frame, inner)

    def _heading(self, path: Path) -> list[str]:
        """Return a box's title, and the smaller lines under it."""
        operations = self._boxes[path]
        if len(operations) > 1:
            kinds = list(map(self._kind_of, operations))
            counts = {"op": len(kinds) - kinds.count("variable")}
            counts |= {kind: kinds.count(kind) for kind in ("variable", "update")}
            details = [counted(count, noun) for noun, count in counts.items() if count]
            return [f"{path[-1]}  ({', '.join(details)})"]
        operation, node = operations[0], self._digraph.nodes[operations[0]]
        kind = "variable" if operation.op is new_handle else operation.type
        is_plain = path[-1].lower().startswith(kind.lower()) or kind == "variable"
        title = node.get("title") or (path[-1] if is_plain else f"{path[-1]}  ({kind})")
        if operation.gradient_of and "notes" not in node:
            return [title, f"for {operation.gradient_of.name.split('/')[-1]}"]
        return [title, *node.get("notes", ())]

    def _rows(self, path: Path) -> Rows:
        return self._digraph.nodes[self._boxes[path][0]].get("rows", [])

    def _add_box(self, dot: "graphviz.Digraph", path: Path) -> None:
        operations, kinds = self._boxes[path], self._kinds[path]
        nodes = [self._digraph.nodes[operation] for operation in operations]
        findings = sorted({kind for node in nodes for kind in node.get("findings", ())})
        title, *notes = map(_text, self._heading(path))
        lines = [title, *(f'<font point-size="11">{note}</font>' for note in notes)]
        label = "<br/>".join(lines + [f"<b>{kind}</b>" for kind in findings])
        style = {"shape": "box", "style": "filled" if len(operations) > 1 else "filled,rounded"}
        if rows := self._rows(path):
            label, style["margin"] = _table(label, rows), "0.06,0.03"
        elif kinds == ["variable"] and len(operations) == 1:
            style |= {"shape": "cylinder", "width": "0.5", "height": "0.45"}
        elif len(kinds) > 1:
            style["style"] = "striped"
        is_idle = len(nodes) == 1 and nodes[0].get("kind") == "idle"
        style |= _MARKED if findings else _IDLE if is_idle else _PLAIN
        fills = ":".join(FILLS[kind] for kind in kinds)
        dot.node(self._nodes[path], f"<{label}>", fillcolor=fills, **style)

    # Edges

    def _edges(self) -> list[Edge]:
        """Return one edge for each two boxes that ops join, or one for a bundle of them."""
        joined = defaultdict(list)
        for source, user, edge in self._digraph.edges(data=True):
            tail, head = self._box_of[source], self._box_of[user]
            if tail != head and user in self._boxes[head]:  # A read that was dropped is not.
                joined[tail, head, edge["control"]].append(edge)
        bundles = defaultdict(list)
        for tail, head, control in joined:
            scopes = (tail[:n] for n in range(1, len(tail)) if tail[:n] != head[:n])
            bundles[next(scopes, tail), head, control].append(tail)
        edges = []
        for (scope, head, control), tails in bundles.items():
            if len(tails) >= _EDGES_TO_BUNDLE and len(self._boxes[head]) > 1:
                last = max(tails, key=lambda tail: self._boxes[tail][-1].number)
                style = _WAITING if control else {"label": f" from {len(tails)} boxes"}
                edges.append((last, head, style | {"ltail": self._frames[scope], "penwidth": "2"}))
            else:
                edges += [self._edge(tail, head, joined[tail, head, control]) for tail in tails]
        return edges

    def _edge(self, tail: Path, head: Path, edges: list[dict[str, Any]]) -> Edge:
        """The backward pass runs against the forward one, so that each op is near its gradient."""
        if edges[0]["control"]:
            return tail, head, _WAITING
        texts = [e.get("role") or ("" if self._has_values else e["shape"]) for e in edges]
        texts = [text for text in dict.fromkeys(texts) if text not in ("", "scalar")]
        label = ", ".join(texts) if len(texts) < 3 else f"{len(texts)} shapes"
        style = {"label": label and f" {label} "}
        is_reversed = any(edge.get("returns") for edge in edges)
        from_backward, to_backward = (self._kinds[x] == ["backward pass"] for x in (tail, head))
        if from_backward:
            style |= {"color": _BACKWARD, "fontcolor": _BACKWARD, "penwidth": "1.5"}
            is_reversed ^= to_backward
        elif to_backward:  # A value from the forward pass.
            style = {"color": _FAINT}
        return (head, tail, style | {"dir": "back"}) if is_reversed else (tail, head, style)


def _text(text: str) -> str:
    """Graphviz reads tags, entities and backslashes in a label."""
    return html.escape(printable(text)).replace("\\", "\\\\") or " "


def _table(heading: str, rows: Rows) -> str:
    cells = [f'<tr><td colspan="2"><b>{heading}</b></td></tr>']
    for key, lines in rows:
        fill = f' bgcolor="{FILLS["backward pass"]}"' if key == "grad" else ""
        cells.append(
            f'<tr><td{fill} align="left"><font point-size="11">{key}</font></td>'
            f'<td{fill} align="right" balign="right">{"<br/>".join(map(_text, lines))}</td></tr>'
        )
    return f'<table border="0" cellspacing="0" cellpadding="2">{"".join(cells)}</table>'
