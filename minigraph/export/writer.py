"""Writing a plan's steps as ONNX nodes, each by the rule for its op."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core.dtypes import DType
from minigraph.core.errors import OpError, blame
from minigraph.core.op import Op
from minigraph.core.spec import Spec, is_known
from minigraph.core.store import Names
from minigraph.core.tensor import Tensor
from minigraph.graph.plan import Plan, Step

# `rule(writer, *inputs, **attributes)` adds nodes, and returns a value for each of the outputs.
Rule = Callable[..., Any]
Value = Any  # A tensor of the plan, the name of a node's output, an array, or a list of integers.


class Rules(dict[Op, Rule]):
    """`@rules(*ops)` registers a function as the rule for some ops."""

    def __call__(self, *ops: Op) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(ops, rule))
            return rule

        return register


class Writer:
    def __init__(self, onnx: Any, rules: Mapping[Op, Rule]) -> None:
        self.onnx, self._rules, self._names = onnx, rules, Names()
        self.values: dict[Tensor, Value] = {}  # What stands for each tensor so far.
        self._nodes: list[Any] = []  # Of the graph or subgraph that is being written.
        self._initializers: dict[Any, Any] = {}

    def main_graph(self, plan: Plan, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
        self.plan = plan
        for name in (*inputs, *outputs):
            self._names.reserve(name)
        self.values.update(zip(plan.parameters, inputs, strict=True))
        self.write_steps(plan)
        for result, name in zip(plan.results, outputs, strict=True):
            if self.spec(result).shape is None:
                raise blame("to_onnx", ValueError(f"{name!r} needs a known rank; call set_shape"))
            self._nodes.append(self.onnx.helper.make_node("Identity", [self.name(result)], [name]))
        return self.onnx.helper.make_graph(
            self._nodes,
            "minigraph",
            list(map(self.described, inputs, plan.parameter_specs)),
            list(map(self.described, outputs, map(self.spec, plan.results))),
            list(self._initializers.values()),
        )

    def subgraph(self, inputs: Sequence[Any], write: Callable[[], list[Any]]) -> Any:
        """Return a graph of the nodes that `write` adds. It returns the outputs' descriptions."""
        outer, self._nodes = self._nodes, []
        outputs, nodes, self._nodes = write(), self._nodes, outer
        return self.onnx.helper.make_graph(nodes, self.fresh("subgraph"), inputs, outputs)

    def write_steps(self, plan: Plan) -> None:
        for step in plan.steps:
            self.step: Step = step
            try:
                if step.op not in self._rules:
                    raise NotImplementedError("it has no translation to ONNX" + _advice(step))
                results = self._rules[step.op](self, *step.inputs, **step.attributes)
            except (NotImplementedError, OpError) as error:
                subject = f"to_onnx cannot export {step.operation}"
                raise blame(subject, error, step.operation.location) from None
            self.values.update(zip(step.outputs, nest.flatten(results), strict=False))

    # What rules call

    def node(
        self, kind: str, /, *inputs: Value, outputs: int | None = None, **attributes: Any
    ) -> Any:
        """Add a node. Return the name of its output or, given their number, a list of them."""
        stem = self.step.operation.name
        names = [self.fresh(stem) for _ in range(1 if outputs is None else outputs)]
        given = list(map(self.name, inputs))
        self._nodes.append(self.onnx.helper.make_node(kind, given, names, names[0], **attributes))
        return names[0] if outputs is None else names

    def name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, Tensor):
            known = self.values[value] if value in self.values else self.plan.constants[value]
            return self.name(known)
        array = np.asarray(value, None if hasattr(value, "dtype") else np.int64)
        return self.initializer((array.dtype, array.shape, array.tobytes()), "constant", array)

    def initializer(self, key: Any, stem: str, array: Any) -> str:
        if key not in self._initializers:
            self._initializers[key] = self.onnx.numpy_helper.from_array(array, self.fresh(stem))
        return self._initializers[key].name

    def fresh(self, stem: str) -> str:
        return self._names.unique(stem)

    def spec(self, tensor: Tensor) -> Spec:
        return self.plan.spec(tensor)

    def rank(self, tensor: Tensor) -> int:
        if (shape := self.spec(tensor).shape) is None:
            raise NotImplementedError("the rank of an input is unknown; call set_shape on it")
        return len(shape)

    def known(self, tensor: Tensor) -> Any:
        """Return the value of a tensor that ONNX takes as an attribute."""
        if tensor not in self.plan.constants:
            raise NotImplementedError("ONNX needs its sizes to be constants")
        return self.plan.constants[tensor].tolist()

    def shape_of(self, tensor: Tensor) -> Value:
        shape = self.spec(tensor).shape
        return list(shape) if is_known(shape) else self.node("Shape", tensor)

    def sizes(self, tensor: Tensor) -> Value:
        """Return sizes or indices as int64, the one type that ONNX takes everywhere."""
        if tensor in self.plan.constants:
            return self.plan.constants[tensor].astype(np.int64)
        return self.node("Cast", tensor, to=self.onnx.TensorProto.INT64)

    def cast(self, value: Value, dtype: DType) -> str:
        return self.node("Cast", value, to=self.element_type(dtype))

    def number(self, value: float, like: Tensor) -> Any:
        return np.array(value, like.dtype.numpy)

    def element_type(self, dtype: DType) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)

    def described(self, name: str, spec: Spec) -> Any:
        """An unknown size gets a name of its own, since equal names would promise equal sizes."""
        sizes = spec.shape and [
            f"{name}_{axis}" if n is None else n for axis, n in enumerate(spec.shape)
        ]
        return self.onnx.helper.make_tensor_value_info(name, self.element_type(spec.dtype), sizes)


def _advice(step: Step) -> str:
    return "; export a model for inference, with training=False" if step.op.effects else ""
