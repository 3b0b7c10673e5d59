"""What a tape recorded eagerly, as the graph that it would have been, for drawing."""

from collections.abc import Mapping, Sequence

from minigraph import GradientTape, Graph, Operation, Tensor, get_default_graph
from minigraph.core.tensor import Operand
from minigraph.debug.digraph import Digraph, connect, shape_text
from minigraph.debug.dry_run import Gradients, Sandbox
from minigraph.debug.subject import variable_name
from minigraph.eager.switching import eager_mode_of
from minigraph.eager.tensor import EagerTensor
from minigraph.extend import Array, Call, Op, blame, user_location
from minigraph.graph.checks import as_digraph
from minigraph.ops.handles import new_handle, read_op
from minigraph.ops.identity import const, identity_op, placeholder_op
from minigraph.transforms.backward import BackwardPass, as_anchor
from minigraph.transforms.segments import Forgotten, begin_segment, with_segments

_PARTIAL = "\N{PARTIAL DIFFERENTIAL}"
Names = Mapping[str, Operand]
Tensors = Sequence[Tensor]


class Taped:
    """A tape's calls as a `digraph` of operations. Each eager tensor has a twin there."""

    def __init__(
        self, tool: str, tape: GradientTape, args: Sequence[Operand], names: Names, most: int
    ) -> None:
        if len(args) > 1:
            raise blame(tool, TypeError("only one tensor, the loss, may follow a tape"))
        self._tape, self._graph, self._tool = tape, Graph(), tool
        self._recorded = _calls_on(tool, tape, most)
        self.calls = list(with_segments(self._recorded))
        self._tensors = dict.fromkeys(x for c in self.calls for x in [*c.inputs, *c.outputs])
        self.loss = self._on_tape("the loss", args[0]) if args else None
        self.names = {self._on_tape(f"`{name}`", x): name for name, x in names.items()}
        if self.loss is not None:
            self.names.setdefault(self.loss, "loss")
        self.digraph: Digraph = as_digraph([])
        self.twins: dict[Tensor, Tensor] = {}
        for call in self.calls:
            if call.op is not begin_segment:
                inputs = list(map(self._twin_of, call.inputs))
                self._add(call.op, inputs, call.outputs, call.op.name)

    def _on_tape(self, what: str, value: Operand) -> Tensor:
        if (tensor := as_anchor(self._tool, value)) not in self._tensors:
            problem = f"{what} is not on this tape. Compute it inside the tape's `with` block, "
            problem += "from a variable or from what `tape.watch` was given"
            raise blame(self._tool, ValueError(problem))
        return tensor

    def _twin_of(self, x: Tensor) -> Tensor:
        """The tape holds only the calls that depend on what it watches. The rest are its inputs."""
        if x not in self.twins:
            if x.dtype.is_ref:
                self._add(new_handle, [], [x], variable_name(x))
            elif self._tape.is_watching(x):
                self._add(placeholder_op, [], [x], "watched")
            elif x in self.names or (x.spec.shape and x.dtype.is_floating):
                self._add(placeholder_op, [], [x], "input")
            else:
                self._add(const, [], [x], const.name)
        return self.twins[x]

    def _add(self, op: Op, inputs: Tensors, outputs: Tensors, title: str) -> Operation:
        operation = Operation(self._graph, title, op, list(inputs), {}, user_location())
        if names := [self.names[y] for y in outputs if y in self.names]:
            title = f"{', '.join(names)} = {title}" if inputs else names[0]
        path = (str(len(self.digraph)),)  # Eager ops have no names, and so no scopes.
        self.digraph.add_node(operation, path=path, title=title)
        for tensor in inputs:
            connect(self.digraph, tensor, operation)
        self.twins.update({y: operation.add_output(y.spec) for y in outputs})
        return operation

    def gradients(self, target: Tensor) -> Gradients:
        """Return what `tape.gradient(target, x)` would, for each `x` on the tape."""
        wanted = BackwardPass(self.calls, filter(self._tape.is_watching, self._tensors)).wanted
        store = eager_mode_of(get_default_graph()).store
        return Sandbox(store.resources, store.seed).gradients(self._recorded, target, [*wanted])

    def add_backward_pass(self, loss: Tensor) -> None:
        """Add a box for the gradient of each call that the pass visits, and of each source."""
        gradients, stages = self.gradients(loss), dict[Tensor, Operation]()
        for x in [x for x, twin in self.twins.items() if x in gradients and not twin.op.inputs]:
            title = f"{_PARTIAL}{self._title_of(loss)}/{_PARTIAL}{self._title_of(x)}"
            stages[x] = self._add_stage(x, title=title)
        for call in self.calls:
            if call.op is read_op and call.output in gradients and call.input in stages:
                stages[call.output] = stages[call.input]
            elif reached := [y for y in call.outputs if y in gradients]:
                stage = self._add_stage(reached[0], title=call.op.name, notes=["backward"])
                stages |= dict.fromkeys(reached, stage)
                for kind, x in zip(call.op.kinds(len(call.inputs)), call.inputs, strict=True):
                    if kind.carries_gradient and x in stages:
                        self.digraph.add_edge(stage, stages[x], control=False, shape=shape_text(x))
        if loss in stages:
            connect(self.digraph, self.twins[loss], stages[loss])

    def _add_stage(self, tensor: Tensor, **attributes: str | list[str]) -> Operation:
        stage = self._add(identity_op, [], [], "")
        self.digraph.add_node(stage, kind="backward", beside=self.twins[tensor].op, **attributes)
        return stage

    def _title_of(self, tensor: Tensor) -> str:
        return self.names.get(tensor) or self.digraph.nodes[self.twins[tensor].op]["title"]

    def array_of(self, tensor: Tensor) -> Array | None:
        """Return a tensor's value, or None. A variable's is the one that the tape first read."""
        if tensor.dtype.is_ref:
            reads = (c.output for c in self.calls if c.op is read_op and c.input is tensor)
            return getattr(next(reads, tensor.static_value()), "array", None)
        return getattr(tensor, "array", None)


def _calls_on(tool: str, tape: GradientTape, most: int) -> list[Call]:
    calls = tape.recorded_calls()
    tensors = [x for call in calls or () for x in [*call.inputs, *call.outputs]]
    if calls is None:
        problem = "this tape has been used, and has let go of its ops; draw it before you call "
        problem += "`gradient`, or make it with persistent=True"
    elif not calls:
        problem = "this tape is empty: it records only the ops in its `with` block that depend on "
        problem += "a trainable variable, or on what `tape.watch` was given"
    elif any(x.bare.graph is not None for x in tensors):
        problem = f"this tape recorded in a graph; draw the graph's tensors, as in {tool}(loss)"
    elif len(calls) > most:
        problem = f"shows up to {most} ops of a tape, but this one has {len(calls):,}; record a "
        problem += "part, or give `draw` a function, which it folds by name scopes"
    elif not all(isinstance(x, (EagerTensor, Forgotten)) for x in tensors):
        problem = "this tape recorded inside a transform such as vmap; put the tape around it"
    else:
        return calls
    raise blame(tool, ValueError(problem))
