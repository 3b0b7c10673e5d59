"""From a model to an ONNX file. The exporter is the last stage of a plan, in place of Python."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core.errors import blame, import_extra
from minigraph.core.files import replacing
from minigraph.core.op import Op
from minigraph.core.tensor import Operand, Tensor
from minigraph.core.transform import Transform, transforming
from minigraph.eager.switching import eager_mode, executing_eagerly
from minigraph.export import arithmetic, control_flow, images, shapes
from minigraph.export.writer import Writer
from minigraph.graph.compiler import Compiler, compiling
from minigraph.graph.operation import get_default_session
from minigraph.graph.plan import Plan
from minigraph.graph.session import Session
from minigraph.layers.whole_sequence import lstm_as_a_loop
from minigraph.ops.identity import identity, placeholder
from minigraph.ops.lstm import lstm_op
from minigraph.tracing import Function, TensorSpec

OPSET, IR_VERSION = 18, 8
_RULES = arithmetic.RULES | shapes.RULES | images.RULES | control_flow.RULES


class _InPlainOps(Transform):
    def apply(self, op: Op, inputs: Sequence[Tensor], attributes: Any, name: str | None) -> Any:
        if op is lstm_op:
            return [*lstm_as_a_loop(*inputs), None]
        return op(*inputs, name=name, **attributes)


def to_onnx(
    model_or_function: Callable[..., Any],
    input_signature: Sequence[Any],
    path: str | os.PathLike[str],
    *,
    session: Session | None = None,
) -> None:
    """Write what `model_or_function(*inputs)` computes, with the variables' present values.

    `input_signature` has a `TensorSpec` for each input, in which None is a size that stays unknown.
    The specs' names, and the keys of a dict of results, become the names in the file. In graph
    mode the values are those of `session`, or of the default one. If an op cannot be exported, the
    error names it, and `path` stays as it was.

        to_onnx(model, [TensorSpec([None, 28, 28, 1])], "model.onnx")
    """
    onnx, specs = import_extra("onnx", "onnx"), nest.flatten(input_signature)
    if not isinstance(input_signature, (list, tuple)) or not all(
        isinstance(spec, TensorSpec) and spec.shape.ndims is not None for spec in specs
    ):
        raise blame("to_onnx", TypeError("input_signature is a list of TensorSpecs of known rank"))
    output_names: list[str] = []

    def body(*inputs: Any) -> list[Any]:
        function = getattr(model_or_function, "python_function", model_or_function)
        with transforming(_InPlainOps()):
            results = function(*inputs)
        output_names[:] = _names_for("output", results)
        if not output_names or not all(isinstance(y, Operand) for y in nest.flatten(results)):
            raise blame("to_onnx", TypeError(f"the model must return tensors, not {results!r}"))
        return [identity(y) for y in nest.flatten(results)]

    def last_stage(plan: Plan) -> Any:
        defaults = _names_for("input", input_signature)
        input_names = [spec.name or name for spec, name in zip(specs, defaults, strict=True)]
        if len({*input_names, *output_names}) < len(input_names) + len(output_names):
            problem = f"the inputs {input_names} and outputs {output_names} need different names"
            raise blame("to_onnx", ValueError(problem))
        graph = Writer(onnx, _RULES).main_graph(plan, input_names, output_names)
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        return onnx.helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="minigraph"
        )

    compiler = _compiler_for(body, input_signature, session)
    with compiling(last_stage):
        model = compiler.compile(None)
    with replacing(Path(path)) as file:
        file.write(model.SerializeToString())


def _compiler_for(
    body: Callable[..., Any], input_signature: Sequence[Any], session: Session | None
) -> Compiler:
    if session := session or (None if executing_eagerly() else get_default_session()):
        with session.graph.as_default():
            fed = nest.map_structure(lambda x: placeholder(x.dtype, x.shape), list(input_signature))
            return session.prepare(body(*fed), nest.flatten(fed))[1]

    def example(spec: TensorSpec) -> Any:
        return np.zeros([1 if n is None else n for n in spec.shape.as_list()], spec.dtype.numpy)

    with eager_mode():
        examples = nest.map_structure(example, list(input_signature))
        return Function(body, input_signature).trace_for(*examples).compiler


def _names_for(stem: str, structure: Any) -> list[str]:
    count = len(nest.flatten(structure))
    if isinstance(structure, dict) and len(structure) == count:
        return nest.flatten({key: str(key) for key in structure})
    return [stem] if count == 1 else [f"{stem}_{number}" for number in range(count)]
