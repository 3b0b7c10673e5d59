"""Reading a picture back, as Graphviz laid it out."""

import json
import shutil
import subprocess

import pytest

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's program dot")


def _texts(item):
    return [" ".join(step["text"].split()) for step in item.get("_ldraw_", []) if "text" in step]


class Seen:
    """The `boxes` (each a list of lines), `fills`, `frames`, `edges` and `legend` of a picture."""

    def __init__(self, picture):
        done = subprocess.run(["dot", "-Tjson"], input=picture.source.encode(), capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        graph = json.loads(done.stdout, strict=False)
        items = graph["objects"]
        nodes = [item for item in items if "fillcolor" in item]
        self.boxes = list(map(_texts, nodes))
        self.titles = [lines[0] for lines in self.boxes]
        self.fills = [node["fillcolor"] for node in nodes]
        self.legend = _texts(graph)
        self.frames = {
            _texts(item)[0]: {_texts(items[n])[0] for n in item["nodes"]}
            for item in items
            if item["name"].startswith("cluster")
        }
        self.edges = set()
        for edge in graph.get("edges", []):
            ends = [_texts(items[edge[end]])[0] for end in ("tail", "head")]
            tail, head = ends[::-1] if edge.get("dir") == "back" else ends
            self.edges.add((tail, head, " ".join(_texts(edge))))

    def __getitem__(self, title):
        (lines,) = [lines for lines in self.boxes if lines[0] == title]
        return " ".join(lines[1:])

    def filled(self, colour):
        return [
            title for title, fill in zip(self.titles, self.fills, strict=True) if fill == colour
        ]
