"""From a model to an ONNX file. The exporter is the last stage of a plan, in place of Python."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import copy_context
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from minigraph import nest
from minigraph.core.errors import blame
from minigraph.core.files import replacing
from minigraph.core.op import Attributes, Op
from minigraph.core.spec import Array
from minigraph.core.tensor import Operand, Tensor
from minigraph.core.transform import Transform, transforming
from minigraph.eager.switching import eager_mode, executing_eagerly
from minigraph.export import arithmetic, control_flow, images, shapes  # noqa: F401 (They add rules.)
from minigraph.export.writer import Writer, import_onnx
from minigraph.graph.compiler import Compiler, compiling
from minigraph.graph.operation import get_default_session
from minigraph.graph.plan import Plan
from minigraph.graph.session import Session
from minigraph.ops.identity import identity, placeholder
from minigraph.ops.lstm import lstm_as_a_loop, lstm_op
from minigraph.tracing import Function, TensorSpec

if TYPE_CHECKING:
    from onnx import ModelProto

LARGEST_FILE = 2**31 - 2**24  # Bytes: what Protocol Buffers can hold, less room for the headers.
_PAGE = 4096  # A runtime can map a weight into memory if it starts at a multiple of this.


class _InPlainOps(Transform):
    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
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
    error names it, and `path` stays as it was. Weights of over 2 GB go to `path` plus ".data".

        to_onnx(model, [TensorSpec([None, 28, 28, 1])], "model.onnx")
    """
    specs = nest.flatten(input_signature)
    if not isinstance(input_signature, (list, tuple)) or not all(
        isinstance(spec, TensorSpec) and spec.shape.ndims is not None for spec in specs
    ):
        raise blame("to_onnx", TypeError("input_signature is a list of TensorSpecs of known rank"))
    output_names: list[str] = []

    def body(*inputs: Any) -> list[Tensor]:
        function = getattr(model_or_function, "python_function", model_or_function)
        with transforming(_InPlainOps()):
            results = function(*inputs)
        output_names[:] = _names_for("output", results)
        if not output_names or not all(isinstance(y, Operand) for y in nest.flatten(results)):
            raise blame("to_onnx", TypeError(f"the model must return tensors, not {results!r}"))
        return [identity(y) for y in nest.flatten(results)]

    defaults = _names_for("input", input_signature)
    input_names = [spec.name or name for spec, name in zip(specs, defaults, strict=True)]

    def last_stage(plan: Plan) -> Any:
        if len({*input_names, *output_names}) < len(input_names) + len(output_names):
            problem = f"the inputs {input_names} and outputs {output_names} need different names"
            raise blame("to_onnx", ValueError(problem))
        return copy_context().run(Writer().model, plan, input_names, output_names)

    compiler = _compiler_for(body, input_signature, session)
    with compiling(last_stage):
        model, weights = compiler.compile(None)
    _save(model, weights, Path(path))


def _save(model: ModelProto, weights: dict[str, Array], path: Path) -> None:
    """Add the weights to the model or, if they are too many for it, to a second file."""
    onnx, beside = import_onnx(), path.with_name(f"{path.name}.data")
    fits = model.ByteSize() + sum(array.nbytes for array in weights.values()) <= LARGEST_FILE
    with replacing(path) as file, nullcontext() if fits else replacing(beside) as data:
        for name, array in weights.items():
            if data is None:
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
                continue
            offset = data.seek(-data.tell() % _PAGE, os.SEEK_CUR)
            length = data.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
            tensor = model.graph.initializer.add(name=name, dims=array.shape)
            tensor.data_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, text in {"location": beside.name, "offset": offset, "length": length}.items():
                tensor.external_data.add(key=key, value=str(text))
        file.write(model.SerializeToString())
        file.flush()  # A full disk must show before either file takes the place of an old one.


def _compiler_for(
    body: Callable[..., list[Tensor]], input_signature: Sequence[Any], session: Session | None
) -> Compiler:
    if session := session or (None if executing_eagerly() else get_default_session()):
        with session.graph.as_default():
            fed = nest.map_structure(lambda x: placeholder(x.dtype, x.shape), list(input_signature))
            return session.prepare(body(*fed), nest.flatten(fed))[1]

    def example(spec: TensorSpec) -> Array:
        return np.zeros([1 if n is None else n for n in spec.shape.as_list()], spec.dtype.numpy)

    with eager_mode():
        examples = nest.map_structure(example, list(input_signature))
        return Function(body, input_signature).trace_for(*examples).compiler


def _names_for(stem: str, structure: Any) -> list[str]:
    count = len(nest.flatten(structure))
    if isinstance(structure, dict) and len(structure) == count:
        return nest.flatten({key: str(key) for key in structure})
    return [stem] if count == 1 else [f"{stem}_{number}" for number in range(count)]
