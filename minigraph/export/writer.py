"""Writing a plan's steps as ONNX nodes, each by the rule for its op.

A rule gets a `Value` for each input, and the op's attributes. It adds nodes, by `node` or by
arithmetic on values, and returns a value for each output. ONNX has few ops for narrow dtypes, so
numbers to compute with come widened, and indices as int64. Each result is cast back afterwards.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.dtypes import DType, as_dtype, float32, int32, int64
from minigraph.core.errors import OpError, blame, import_extra
from minigraph.core.op import Op
from minigraph.core.resources import Cell
from minigraph.core.spec import Array, Kind, Shape, is_known
from minigraph.core.store import Names
from minigraph.core.tensor import Tensor
from minigraph.graph.plan import Plan, Step

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

current_writer: ContextVar[Writer] = ContextVar("the writer that rules add their nodes to")
import_onnx = partial(import_extra, "onnx", "onnx")

OPSET, IR_VERSION = 18, 8
_SMALL = 1024  # Bytes. A constant up to this size may hold sizes, and a larger one is a weight.

# Other nodes give the dtype of their first input.
_TESTS = "Equal Less LessOrEqual Greater GreaterOrEqual IsNaN IsInf"
_COUNTS = "Shape Size NonZero ArgMax ArgMin SequenceLength"
_RESULTS = dict.fromkeys(_TESTS.split(), dtypes.bool) | dict.fromkeys(_COUNTS.split(), int64)


def _operator(kind: str, order: int = 1) -> Callable[..., Value]:
    return lambda *operands: node(kind, *operands[::order])


@dataclass(eq=False)
class Value:
    """A tensor of the file. Of integers, `/` rounds towards zero, and `%` is Python's."""

    name: str
    dtype: DType
    shape: Shape = None  # Known for a rule's inputs, and not for what it computes.
    array: Array | None = None  # Of a constant, which enters the file only if a node uses it.

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", -1)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", -1)
    __mod__, __neg__, __abs__ = _operator("Mod"), _operator("Neg"), _operator("Abs")
    __lt__, __gt__, equals = _operator("Less"), _operator("Greater"), _operator("Equal")
    __and__, __xor__, __invert__ = _operator("And"), _operator("Xor"), _operator("Not")

    @property
    def rank(self) -> int:
        if self.shape is None:
            raise NotImplementedError("the rank of an input is unknown; call set_shape on it")
        return len(self.shape)

    def sizes(self, *axes: int) -> Value:
        """Return the sizes of some axes, or of all, as a vector."""
        if is_known(self.shape):
            return constant([self.shape[axis] for axis in axes] or self.shape)
        return node("Gather", node("Shape", self), axes) if axes else node("Shape", self)

    def cast(self, dtype: DType) -> Value:
        if dtype is self.dtype:
            return self
        if self.array is not None and self.array.nbytes <= _SMALL and dtype is int64:
            return constant(self.array)
        return replace(node("Cast", self, to=element_type(dtype)), dtype=dtype, shape=self.shape)

    def flipped(self, axis: int) -> Value:
        return node("Slice", self, [-1], [int64.min], [axis], [-1])

    def widened(self) -> Value:
        return self.cast(wide(self.dtype))


Input = Value | float | Sequence[int]
Rule = Callable[..., Value | Sequence[Value]]
SomeRule = TypeVar("SomeRule", bound=Rule)


class Rules(dict[Op, Rule]):
    """`@RULES(*ops)` registers a function as the rule for some ops."""

    def __call__(self, *ops: Op) -> Callable[[SomeRule], SomeRule]:
        def register(rule: SomeRule) -> SomeRule:
            self.update(dict.fromkeys(ops, rule))
            return rule

        return register


RULES = Rules()


def node(kind: str, /, *inputs: Input, **attributes: Any) -> Value:
    """Add a node. A number takes the dtype of the last value among `inputs`; a list is int64."""
    like = next((x.dtype for x in reversed(inputs) if isinstance(x, Value)), int64)
    values = [
        x if isinstance(x, Value) else constant(x, int64 if np.ndim(x) else like) for x in inputs
    ]
    dtype = _RESULTS.get(kind, like if kind == "Where" or not values else values[0].dtype)
    return current_writer.get().add(kind, values, [dtype], **attributes)[0]


def constant(value: float | Sequence[int] | Array, dtype: DType = int64) -> Value:
    return Value("constant", dtype, np.shape(value), np.asarray(value, dtype.numpy))


def wide(dtype: DType) -> DType:
    return dtype if dtype.size >= 4 else float32 if dtype.is_floating else int32


def current_step() -> Step:
    return current_writer.get().steps[-1]


def element_type(dtype: DType) -> int:
    return import_onnx().helper.np_dtype_to_tensor_dtype(dtype.numpy)


class Writer:
    def __init__(self) -> None:
        self.names = Names()
        self._constants: dict[Hashable, tuple[str, Array]] = {}  # With their names in the file.
        self._origins: dict[str, Step] = {}  # By the name of a node.
        self._nodes: list[NodeProto] = []  # Of the graph or subgraph that is being written.
        self.steps: list[Step] = []  # The one being written, after the loops and branches it is in.

    def model(
        self, plan: Plan, inputs: list[str], outputs: list[str]
    ) -> tuple[ModelProto, dict[str, Array]]:
        """Return a model that ONNX's checker accepts, and the weights that it still lacks."""
        for result, name in zip(plan.results, outputs, strict=True):
            if plan.spec(result).shape is None:
                raise blame("to_onnx", ValueError(f"{name!r} needs a known rank; call set_shape"))
        for name in (*inputs, *outputs):
            self.names.reserve(name)
        current_writer.set(self)
        fed = [Value(name, *x[:2]) for name, x in zip(inputs, plan.parameter_specs, strict=True)]
        graph = self.graph(fed, lambda: self.write(plan, fed), outputs)
        onnx, weights = import_onnx(), {}
        for name, array in self._constants.values():
            if array.nbytes <= _SMALL:
                graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            else:  # The checker takes at most 2 GB, so it gets to see the weights as inputs.
                graph.input.append(_describe(Value(name, as_dtype(array.dtype), array.shape)))
                weights[name] = array
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        model = onnx.helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="minigraph"
        )
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            rejection = ValueError(f"ONNX's checker rejects it: {error}")
            if culprit := re.search(r"node name: (.+?)\)", str(error)):
                raise _refusal(self._origins[culprit[1]], rejection) from None
            raise blame("to_onnx", rejection) from None
        del model.graph.input[len(inputs) :]
        return model, weights

    def write(self, plan: Plan, arguments: Sequence[Value]) -> list[Value]:
        """Add the nodes for a plan or a subplan, and return its results."""
        values = dict(zip(plan.parameters, arguments, strict=True))

        def value_of(x: Tensor) -> Value:
            if x is None or plan.spec(x).optional:
                raise NotImplementedError("ONNX cannot hold the gradient of a branch or a loop")
            dtype, shape, known = x.dtype.base_dtype, plan.spec(x).shape, plan.constants.get(x)
            if x in values:
                return replace(values[x], shape=shape)
            if isinstance(known, Cell):  # Nothing writes to it, so a handle stands for its value.
                return Value(known.name, dtype, shape, known.read())
            return Value("constant", x.dtype, shape, None if dtype is dtypes.variant else known)

        for step in plan.steps:
            self.steps.append(step)
            try:
                if step.op not in RULES:
                    advice = "; export a model for inference, with training=False"
                    problem = "it has no translation to ONNX"
                    raise NotImplementedError(problem + (advice if step.op.effects else ""))
                inputs = map(_as_taken, map(value_of, step.inputs), step.op.kinds(len(step.inputs)))
                results = nest.flatten(RULES[step.op](*inputs, **step.attributes))
            except (NotImplementedError, OpError) as error:
                raise _refusal(step, error) from None
            for y, result in zip(step.outputs, results, strict=False):
                values[y] = result.cast(y.dtype.base_dtype)
            self.steps.pop()
        return list(map(value_of, plan.results))

    def graph(
        self, inputs: list[Value], compute: Callable[[], list[Value]], names: Sequence[str] = ()
    ) -> GraphProto:
        """Return a graph of the nodes that `compute` adds. Its outputs may be given `names`."""
        outer, self._nodes = self._nodes, []
        outputs, helper = [], import_onnx().helper
        for number, result in enumerate(compute()):
            name = names[number] if names else self.names.unique("result")
            self._nodes.append(helper.make_node("Identity", [self._name_of(result)], [name]))
            outputs.append(_describe(replace(result, name=name)))
        nodes, self._nodes = self._nodes, outer
        return helper.make_graph(nodes, "minigraph", map(_describe, inputs), outputs)

    def add(
        self, kind: str, inputs: Sequence[Value], gives: Sequence[DType], **attributes: Any
    ) -> list[Value]:
        """Add a node that has an output for each dtype in `gives`."""
        names = [self.names.unique(self.steps[-1].operation.name) for _ in gives]
        self._origins[names[0]] = self.steps[-1]
        given, helper = list(map(self._name_of, inputs)), import_onnx().helper
        self._nodes.append(helper.make_node(kind, given, names, names[0], **attributes))
        return list(map(Value, names, gives))

    def _name_of(self, value: Value) -> str:
        if (array := value.array) is None:
            return value.name
        content = array.tobytes() if array.nbytes <= _SMALL else id(array)
        if (key := (value.name, value.dtype, array.shape, content)) not in self._constants:
            self._constants[key] = self.names.unique(value.name), array
        return self._constants[key][0]


def _refusal(step: Step, error: Exception) -> Exception:
    return blame(f"to_onnx cannot export {step.operation}", error, step.operation.location)


def _describe(value: Value) -> ValueInfoProto:
    """An unknown size gets a name of its own, since equal names would promise equal sizes."""
    name, shape = value.name, value.shape
    if value.dtype is dtypes.variant:  # A sequence, whose type ONNX works out.
        return import_onnx().helper.make_empty_tensor_value_info(name)
    sizes = shape and [f"{name}_{axis}" if n is None else n for axis, n in enumerate(shape)]
    return import_onnx().helper.make_tensor_value_info(name, element_type(value.dtype), sizes)


def _as_taken(value: Value, kind: Kind) -> Value:
    if value.dtype is dtypes.string:
        raise NotImplementedError("strings have no translation to ONNX")
    if kind.accepts == dtypes.INTEGERS:
        return value.cast(int64)
    computes = float32 in kind.accepts and dtypes.bool not in kind.accepts
    return value.widened() if computes else value
