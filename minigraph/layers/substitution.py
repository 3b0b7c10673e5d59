"""Running a layer as a function of its weights, so that `grad` and `vmap` can reach those."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minigraph import nest
from minigraph.core.context import Binding
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import use_mode_of
from minigraph.core.op import Attributes, Effect, Op
from minigraph.core.spec import compatible
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.transform import Transform, transforming
from minigraph.layers.base import Layer
from minigraph.ops import handles
from minigraph.ops.gathering import gather
from minigraph.ops.identity import identity
from minigraph.transforms.custom import custom_gradient_op
from minigraph.variables.calls import held_still
from minigraph.variables.variable import Variable


class Substitution(Transform):
    """Reads of some variables give other tensors, and writes to `protected` ones do nothing."""

    def __init__(self, stand_ins: dict[Tensor, Tensor], protected: set[Tensor]) -> None:
        self._stand_ins, self._protected = stand_ins, protected  # By the variables' handles.

    def notice_variable(self, variable: Any) -> bool:
        return variable.anchor in self._stand_ins

    def notice_value(self, x: Operand, user: str | None) -> None:
        if isinstance(x, Variable) and x.anchor in self._stand_ins:
            problem = (
                f"Python reads {x.name!r}, whose own value is not the one that was given. Use "
                "the variable in ops instead, or read variable.read_value().numpy()"
            )
            raise blame("functional_call", TypeError(problem))

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        if op.effects & Effect.WRITES and inputs and inputs[0] in self._protected:
            if not attributes.get("returns", op is handles.moving_average_op):
                return None
            op, inputs, attributes = handles.read_op, inputs[:1], {}
        if op is custom_gradient_op:  # Its function runs later, and may read variables too.
            attributes = {**attributes, "backward": self._around(attributes["backward"])}
        replaced = [self._stand_ins.get(x, x) for x in inputs]
        if op is handles.read_op and inputs[0] in self._stand_ins:
            return identity(replaced[0], name=name)
        if op.name == "ResourceGather" and inputs[0] in self._stand_ins:
            return gather(replaced[0], replaced[1], name=name)
        return op(*(inputs if op.effects else replaced), name=name, **attributes)

    def _around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            with transforming(self):
                return function(*arguments)

        return call


def functional_call(
    layer: Layer, weights: Mapping[str, TensorLike], *args: Any, **kwargs: Any
) -> Any:
    """Return `layer(*args, **kwargs)`, computed with `weights` in place of the layer's own.

    The keys are those of `layer.state_dict()`; a variable that has none keeps its part. Gradients
    flow to `weights`. The layer's variables do not change, not even batch norm's statistics.

        loss = lambda weights: reduce_mean(functional_call(model, weights, x) ** 2)
        slopes = grad(loss)(model.state_dict())
    """
    if not isinstance(layer, Layer) or not isinstance(weights, Mapping):
        raise blame("functional_call", TypeError("needs a layer, and a dict of tensors by path"))
    variables = layer.named_variables()
    if unknown := [path for path in weights if path not in variables]:
        advice = f"its paths are {[*variables]}" if layer.built else "call it once to build it"
        problem = f"{layer!r} has no variables at {unknown}; {advice}"
        raise blame("functional_call", ValueError(problem))
    with use_mode_of(nest.flatten([[*weights.values()], args, kwargs])):
        stand_ins = {
            variables[path].anchor: _stand_in(path, variables[path], value)
            for path, value in weights.items()
        }
        protected = {variable.anchor for variable in variables.values()}
        with (
            transforming(Substitution(stand_ins, protected)),
            Binding(held_still, held_still.get().union(layer.all_layers())),
        ):
            return layer(*args, **kwargs)


def _stand_in(path: str, variable: Variable, value: TensorLike) -> Tensor:
    tensor = convert_to_tensor(value, preferred_dtype=variable.dtype)
    if tensor.dtype != variable.dtype or not compatible(tensor.spec.shape, variable.spec.shape):
        problem = (
            f"{path} needs {variable.dtype} {variable.shape}, not {tensor.dtype} {tensor.shape}"
        )
        raise blame("functional_call", ValueError(problem))
    tensor.set_shape(variable.shape)
    return tensor
