"""Running a layer as a function of its variables, so that `grad` and `vmap` can reach those."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from minigraph import nest
from minigraph.core.context import Binding, Result
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import as_dtype
from minigraph.core.errors import blame
from minigraph.core.mode import Branch, LoopBody, LoopCondition, use_mode_of
from minigraph.core.op import Attributes, Effect, Kernel, Op, define_op
from minigraph.core.resources import Cell
from minigraph.core.spec import ANY, UNCHECKED, Array, Shape, Spec, compatible
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.transform import Transform, dispatch_cond, dispatch_while_loop, transforming
from minigraph.layers.base import Layer
from minigraph.ops import gathering, handles
from minigraph.ops.identity import identity, stop_gradient
from minigraph.transforms import batching_rules
from minigraph.transforms.batch import Batch
from minigraph.transforms.custom import custom_gradient_op
from minigraph.variables.calls import held_still
from minigraph.variables.variable import Variable

State = Mapping[str, TensorLike]  # By the paths of `Layer.state_dict`.


def functional_call(layer: Layer, weights: State, *args: Any, **kwargs: Any) -> Any:
    """Return `layer(*args, **kwargs)`, computed with `weights` in place of the layer's own.

    The keys are those of `layer.state_dict()`; a variable that has none keeps its part. Gradients
    flow to `weights`. The layer's variables do not change, not even batch norm's statistics. An
    update of one of the `weights` would be lost, so it is an error: use `stateful_call` for that.

        loss = lambda weights: reduce_mean(functional_call(model, weights, x) ** 2)
        slopes = grad(loss)(model.state_dict())
    """
    return Substitution(layer).run(weights, args, kwargs)


def stateful_call(
    layer: Layer, state: State, *args: Any, **kwargs: Any
) -> tuple[Any, dict[str, Tensor]]:
    """Like `functional_call`, but return the outputs and the state after the layer's updates.

    The new state has the keys of `state`, which must have every variable that the call updates.

        logits, state = stateful_call(model, state, x, training=True)
    """
    outputs = (transform := Threading(layer)).run(state, args, kwargs)
    return outputs, {path: transform.values[transform.variables[path].anchor] for path in state}


class Substitution(Transform):
    """Reads of some of a layer's variables give other tensors, and no write reaches any of them."""

    subject = "functional_call"

    def __init__(self, layer: Layer) -> None:
        if not isinstance(layer, Layer):
            raise blame(self.subject, TypeError(f"needs a layer first, not {layer!r}"))
        self.layer, self.variables = layer, layer.named_variables()
        self.paths = {variable.anchor: path for path, variable in self.variables.items()}
        self.values: dict[Tensor, Tensor] = {}  # The stand-ins, by their variables' handles.

    def run(self, state: State, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not isinstance(state, Mapping):
            raise blame(self.subject, TypeError("needs a layer, and a dict of tensors by path"))
        with use_mode_of(nest.flatten([[*state.values()], args, kwargs])):
            self._take(state)
            held = held_still.get().union(self.layer.all_layers())
            with transforming(self), Binding(held_still, held):
                return self.layer(*args, **kwargs)

    def _take(self, state: State) -> None:
        if unknown := [path for path in state if path not in self.variables]:
            paths = f"its paths are {[*self.variables]}"
            advice = paths if self.layer.built else "call it once to build it"
            problem = f"{self.layer.name!r} has no variables at {unknown}; {advice}"
            raise blame(self.subject, ValueError(problem))
        for path, value in state.items():
            variable = self.variables[path]
            x = convert_to_tensor(value, preferred_dtype=variable.dtype)
            if x.dtype != variable.dtype or not compatible(x.spec.shape, variable.spec.shape):
                problem = f"{path} needs {variable.dtype} {variable.shape}, not {x.dtype} {x.shape}"
                raise blame(self.subject, ValueError(problem))
            x.set_shape(variable.shape)
            self.values[variable.anchor] = x

    def notice_variable(self, variable: Variable) -> bool:
        return variable.anchor in self.values

    def notice_value(self, x: Operand, user: str | None) -> None:
        if isinstance(x, Variable) and x.anchor in self.values:
            problem = (
                f"Python reads {x.name!r}, whose own value is not the one that was given. Use "
                "the variable in ops instead, or read variable.read_value().numpy()"
            )
            raise blame(self.subject, TypeError(problem))

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        if op.effects & Effect.WRITES and inputs and inputs[0] in self.paths:
            has_result = op.infer(op.specs_of(inputs), attributes) is not None
            self.write(op, inputs[0], inputs[1:], attributes)
            return self.apply(handles.read_op, inputs[:1], {}, name) if has_result else None
        if op is custom_gradient_op:  # Its function runs later, and may read variables too.
            attributes = {**attributes, "backward": transforming(self)(attributes["backward"])}
        replaced = [self.values.get(x, x) for x in inputs]
        if op is handles.read_op and inputs[0] in self.values:
            return identity(replaced[0], name=name)
        if op is handles.resource_gather_op and inputs[0] in self.values:
            return gathering.gather(replaced[0], replaced[1], name=name)
        return op(*(inputs if op.effects else replaced), name=name, **attributes)

    def write(
        self, op: Op, handle: Tensor, operands: Sequence[Tensor], options: Attributes
    ) -> None:
        if handle in self.values:
            problem = (
                f"the layer updates {self.paths[handle]}, whose new value would be lost. To get "
                "it, use stateful_call; to drop it, leave that key out of the weights"
            )
            raise blame(self.subject, ValueError(problem))


class Threading(Substitution):
    """A write makes a new stand-in. Branches and loops hand on those of what does not learn."""

    subject = "stateful_call"
    _writable: list[Tensor] | None = None  # The handles whose values can leave the current block.

    def write(
        self, op: Op, handle: Tensor, operands: Sequence[Tensor], options: Attributes
    ) -> None:
        path, problem = self.paths[handle], ""
        if handle not in self.values:
            problem = "which the state lacks; give it too, as state_dict() does"
        elif any(x.dtype.is_ref for x in operands):
            problem = f"by {op.name}, together with other variables; use assign"
        elif self._writable is not None and handle not in self._writable:
            problem = "in a loop's condition, or in a branch or a loop although it is trainable"
        if problem:
            raise blame(self.subject, ValueError(f"the layer updates {path}, {problem}"))
        old = self.values[handle]
        new = after_write(old, *operands, write=op, **options)
        # A variable gets the gradients of all its reads, also of those after a write.
        learns = self.variables[path].trainable and old.dtype.is_floating
        self.values[handle] = new + (old - stop_gradient(old)) if learns else new

    def _carried(self) -> list[Tensor]:
        return [x for x in self.values if not self.variables[self.paths[x]].trainable]

    def _block(
        self, function: Callable[[], Result], values: Sequence[Tensor], may_write: bool = True
    ) -> tuple[Result, list[Tensor]]:
        """Call a block's function on these carried values. Return its result, and the new ones."""
        before, carried = (self.values, self._writable), self._carried()
        self.values = self.values | dict(zip(carried, values, strict=True))
        self._writable = carried if may_write and self._writable != [] else []
        try:
            return function(), [self.values[x] for x in carried]
        finally:
            self.values, self._writable = before

    def cond(self, pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
        old = [self.values[x] for x in self._carried()]
        results, new = dispatch_cond(
            pred, lambda: self._block(true_fn, old), lambda: self._block(false_fn, old)
        )
        self.values.update(zip(self._carried(), new, strict=True))
        return results

    def while_loop(
        self, condition: LoopCondition, body: LoopBody, state: list[Tensor], shapes: Sequence[Shape]
    ) -> list[Tensor]:
        count, old = len(state), [self.values[x] for x in self._carried()]

        def holds(both: list[Tensor]) -> Tensor:
            return self._block(lambda: condition(both[:count]), both[count:], may_write=False)[0]

        def turn(both: list[Tensor]) -> list[Tensor]:
            results, new = self._block(lambda: body(both[:count]), both[count:])
            return [*results, *new]

        all_shapes = [*shapes, *(x.spec.shape for x in old)]
        final = dispatch_while_loop(holds, turn, [*state, *old], all_shapes)
        self.values.update(zip(self._carried(), final[count:], strict=True))
        return final[:count]


# A stand-in is written by the variable op's own kernel, so it gets the bits that a variable would.


def _on_a_copy(kernel: Kernel, old: Array, *operands: Array, write: Op, **options: object) -> Array:
    cell = Cell("the state", as_dtype(old.dtype), old.shape)
    cell.assign(old)
    kernel(cell, *operands, **options)
    return cell.read()


@define_op(lambda old, *operands, **_: old, ANY, UNCHECKED, differentiable=False, on_host=True)
def after_write(old: Array, *operands: Array, write: Op, **options: object) -> Array:
    """Return what the op `write` would leave in a variable whose value is `old`."""
    return _on_a_copy(write.kernel, old, *operands, write=write, **options)


@after_write.kernel_for("numba")
def _(old: Spec, *operands: Spec, write: Op, **options: object) -> Kernel | None:
    handle = Spec(old.dtype.ref, old.shape)
    kernel = write.prepare([handle, *operands], options, "numba").kernel
    return None if kernel is write.kernel else partial(_on_a_copy, kernel)


def _write_batch(batch: Batch, op: Op, *inputs: Tensor, write: Op, **options: Any) -> Any:
    """Under `vmap`, a write that treats each element alike serves all the examples at once."""
    if write not in _BY_ELEMENT or batch.owns_any(inputs[2:]):
        return NotImplemented
    return op(*map(batch.stack, inputs[:2]), *inputs[2:], write=write, **options)


_BY_ELEMENT = handles.assign_op, handles.assign_add_op, handles.moving_average_op
batching_rules.RULES[after_write] = _write_batch
