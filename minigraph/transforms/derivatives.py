"""Functions that take a function and return its derivative, in reverse mode or in forward mode."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.context import Parameters, Result
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import NOTHING, current_mode, use_mode_of
from minigraph.core.op import Attributes, Op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import compatible
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.core.transform import transforming
from minigraph.ops import activations, arithmetic, logic, normalization, reductions, shapes, unary
from minigraph.ops.constants import range_, zeros_like
from minigraph.ops.containers import has_items
from minigraph.ops.contraction import einsum_op
from minigraph.ops.convolution import conv2d_op
from minigraph.ops.identity import cast, cast_op, identity
from minigraph.ops.matmul import matmul_op
from minigraph.transforms import custom, segments
from minigraph.transforms.backward import BackwardPass, as_anchor, calls_of, gradients, has_gradient
from minigraph.transforms.custom import map_tensors, require_function, tensors_in, with_tensors
from minigraph.transforms.tape import GradientTape, jacobians
from minigraph.variables.variable import Variable

Function = Callable[..., Any]
Positions = int | Sequence[int]

# Reverse mode: one backward pass gives the slopes of one number along all the inputs.


def grad(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the gradient of `f`, whose result must be one float.

    The gradient is along the argument at `argnums`, and nested as that is; for several positions,
    there is a tuple of them. With `has_aux`, `f` returns `(value, aux)`, and the new function
    `(gradient, aux)`.

    >>> with mg.eager_mode():
    ...     print(mg.grad(lambda x: x**3)(2.0).numpy())
    12.0
    """
    return _wrapping("grad", f, argnums, has_aux, lambda call: call.with_aux(call.gradient()))


def value_and_grad(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the function returns `(value, gradient)`, or `((value, aux), gradient)`."""

    def both(call: _Recording) -> tuple[object, object]:
        return call.with_aux(call.outputs), call.gradient()

    return _wrapping("value_and_grad", f, argnums, has_aux, both)


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `f(*primals)`, and a function from `v`, shaped as that, to the tuple of `v @ J`.

    `J` is the Jacobian along one argument. With `has_aux`, `f` returns `(output, aux)`, and `aux`
    is a third result.
    """
    call = _Recording("vjp", f, primals, range(len(primals)), has_aux)

    def pull_back(cotangents: object) -> object:
        return call.pull_back(_shaped_as("vjp", "cotangent", call.outputs, cotangents))

    return call.outputs, pull_back, *call.aux


# Forward mode, from two backward passes, so that no op needs a rule for it.
#
# A backward pass computes `u -> u @ J`. That is linear in `u`, so its own backward pass, at any `u`
# at all, computes the transpose: `v -> J @ v`. In a graph, nothing needs the first pass's values,
# and it never runs.


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Return `f(*primals)` and its derivative along `tangents`, which is `J @ tangents`.

    The tangents are shaped as the primals, and the derivative as the result. With `has_aux`, `f`
    returns `(output, aux)`, and `aux` is a third result.

        y, slope = jvp(sin, (0.0,), (2.0,))  # 0 and 2
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise blame("jvp", TypeError("needs two tuples, as in jvp(f, (x,), (tangent,))"))
    call = _Recording("jvp", require_function("jvp", f), primals, range(len(primals)), has_aux)
    directions = _shaped_as("jvp", "tangent", call.inputs, tangents)
    with use_mode_of(tensors_in(call.inputs)):
        weights = [zeros_like(y) for y in tensors_in(call.outputs)]
        with _LinearTape(_BAD_GRADIENT) as tape:
            tape.watch(weights)
            pulled = tensors_in(call.pull_back(weights))
        slopes = tape.gradient(pulled, weights, directions, unconnected_gradients="zero")
    return call.outputs, with_tensors(call.outputs, map(convert_to_tensor, slopes)), *call.aux


def transpose(rule: Function, primals: Any, results: Any, upstream: Sequence[Tensor]) -> list[Any]:
    """Return the primals' gradients, from a `rule` that maps tangents to `(results, J @ tangents)`.

    That is linear too, so its backward pass gives `upstream @ J` at any tangents. But a rule may
    loop until it converges, which zeros would do at once, so these are irregular numbers.
    """
    phases = itertools.count(0.5)

    def irregular(x: Tensor) -> Tensor:
        angles = cast(range_(shapes.size(x)), dtypes.float32) + next(phases)
        return shapes.reshape(cast(unary.cos(angles), x.dtype), shapes.shape(x))

    tangents = [irregular(x) if x.dtype.is_floating else zeros_like(x) for x in tensors_in(primals)]
    with _LinearTape(_BAD_RULE, may_measure=True) as tape:
        tape.watch(tangents)
        pair = rule(with_tensors(primals, tangents))
        if not (isinstance(pair, (tuple, list)) and len(pair) == 2):
            raise blame("custom_jvp", TypeError("the rule must return a pair (result, tangent)"))
        slopes = _shaped_as("custom_jvp", "tangent", results, pair[1])
    if not BackwardPass(tape.recorded_calls() or [], tape.bent).wanted.isdisjoint(slopes):
        raise blame("custom_jvp", ValueError(_BAD_RULE))
    return tape.gradient(slopes, tangents, upstream)


class _LinearTape(GradientTape):
    """Refuses an op that is not linear in what it watches, such as one that clips a gradient.

    A rule `may_measure` its tangents, to end a loop. What is `bent` so must not be its result.
    """

    def __init__(self, problem: str, may_measure: bool = False) -> None:
        super().__init__(watch_accessed_variables=False)
        self._problem, self._may_measure, self.bent = problem, may_measure, set[Tensor]()

    def record(self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, result: Any) -> None:
        pairs = enumerate(zip(op.kinds(len(inputs)), inputs, strict=True))
        carried = [(n, x) for n, (kind, x) in pairs if kind.carries_gradient and has_gradient(x)]
        places = [n for n, x in carried if self.is_watching(x)]
        outputs, picks = tensors_in(result), op is logic.select and inputs[0] in self.bent
        if picks or (places and outputs and not _may_be_linear(op, places, outputs[0])):
            is_traceable = op.differentiable and outputs[0].dtype.is_floating
            if not (self._may_measure and (is_traceable or outputs[0].dtype.is_bool)):
                raise ValueError(self._problem)
            self.bent.update(outputs)
        super().record(op, inputs, attributes, result)
        if not places:  # It takes at most a shape from the gradient.
            self._tracked.difference_update(outputs)


_BAD_RULE = "the rule of a custom_jvp must be linear in its tangents"
_BAD_GRADIENT = (
    "jvp needs each gradient function to be linear in its gradient, and to have a derivative, but "
    "one passes the gradient through this op"
)
_QUOTIENTS = {arithmetic.divide_op, logic.zero_or_quotient}
_PRODUCTS = {arithmetic.multiply_op, logic.zero_or_product, logic.zeros_or_product}
_PRODUCTS |= {matmul_op, einsum_op, conv2d_op}
# Of the elementwise ops, few are linear; of the others, few are not.
_LINEAR = {arithmetic.add_op, arithmetic.subtract_op, unary.negative_op, logic.select, cast_op}
_LINEAR |= {activations.bias_add_op, segments.recomputing, reductions.times_power_of_two}
_NOT_LINEAR = {reductions.reduce_max_op, reductions.reduce_min_op, reductions.reduce_prod_op}
_NOT_LINEAR |= {reductions.reduce_logsumexp_op, reductions.euclidean_norm_op}
_NOT_LINEAR |= {activations.softmax_op, activations.log_softmax_op, normalization.rms_norm}


def _may_be_linear(op: Op, places: list[int], output: Tensor) -> bool:
    """Tell that of an op's inputs at some places. A user's op is taken on trust."""
    if output.dtype.is_integer or output.dtype.is_bool:
        return op is has_items
    if not op.differentiable:
        return op is custom.detach
    if not op.is_built_in or op.is_identity:
        return True
    if op in _PRODUCTS:
        return len(places) == 1
    if op in _QUOTIENTS:
        return places == [0]
    return op in _LINEAR if op.elementwise else op not in _NOT_LINEAR


# All the first derivatives of a function, and all the second ones.


def jacobian(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the slope of each element of `f` along each of an argument.

    For a result `y` and an argument `x`, that has the shape `y.shape + x.shape`. It is nested as
    the result is and, inside that, as the argument. `argnums` and `has_aux` are as for `grad`.
    """
    return _wrapping("jacobian", f, argnums, has_aux, lambda call: call.with_aux(call.jacobian()))


def hessian(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Return the Jacobian of the Jacobian: for one number, in the shape `x.shape + x.shape`."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)


def hessians(
    ys: Any,
    xs: Any,
    name: str = "hessians",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: int | None = None,
) -> list[Tensor]:
    """Return the Hessian of the sum of `ys` for each of `xs`, in the shape `x.shape + x.shape`.

    Like `gradients`, it needs a graph. In code for both modes, use `hessian`.
    """
    with name_scope(name, "hessians", [ys, xs]):
        results: list[Any] = []
        for x, slope in zip(nest.flatten(xs), gradients(ys, xs), strict=True):
            if slope is None:
                raise blame("hessians", ValueError(f"`ys` does not depend on {x!r}"))
            source, slope = as_anchor("hessians", x), convert_to_tensor(slope)
            backward = BackwardPass(calls_of(current_mode().history([slope, source])), [source])
            results += jacobians(backward, slope, [source], "zero")
        return results


# Trading time for memory. `segments.py` has the mechanism.


def recompute_grad(f: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Return `f`, made to keep none of its inner values: a backward pass computes them again.

    Results and gradients have the same bits as those of `f`. Its Python runs only once, and so do
    its random draws and its updates.
    """

    @functools.wraps(require_function("recompute_grad", f), updated=())
    def recomputed(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        given = nest.flatten([args, kwargs])
        with use_mode_of(given):
            segment = segments.begin_segment()
            results = f(*args, **kwargs)
            ended = {x: x for x in given if isinstance(x, Tensor)}  # They are not the segment's.
            for y in tensors_in(results):
                if y.dtype in dtypes.FLOATS and y not in ended:
                    ended[y] = segments.end_segment(y, segment)
        return with_tensors(results, [ended.get(y, y) for y in tensors_in(results)])

    return recomputed


# Calling a function under a tape


def _wrapping(
    subject: str, f: Function, argnums: Positions, has_aux: bool, finish: Function
) -> Function:
    """Return a function that records a call of `f`, and gives what `finish` makes of that."""

    @functools.wraps(require_function(subject, f), updated=())
    def wrapper(*args: object, **kwargs: object) -> object:
        return finish(_Recording(subject, functools.partial(f, **kwargs), args, argnums, has_aux))

    return wrapper


class _Recording:
    """One call of `f` under a tape, which watches `inputs`: the arguments at `argnums`."""

    def __init__(
        self, subject: str, f: Function, args: Sequence[object], argnums: Positions, has_aux: bool
    ) -> None:
        positions, arguments = _positions(subject, argnums, len(args)), list(args)
        persistent = subject in ("vjp", "jacobian")  # The others need just one backward pass.
        self.subject, self.tape = subject, GradientTape(persistent, watch_accessed_variables=False)
        others = nest.flatten([x for n, x in enumerate(args) if n not in positions])
        variables = {x for x in nest.flatten(args) if isinstance(x, Variable)}
        variables -= {x for x in others if isinstance(x, Variable)}
        with use_mode_of(nest.flatten(args)):
            for position in positions:
                arguments[position] = map_tensors(self._as_input, args[position])
            chosen = tuple(arguments[position] for position in positions)
            self.inputs = chosen[0] if isinstance(argnums, int) else chosen
            with self.tape, transforming(custom.VariableUses()) if variables else NOTHING as uses:
                self.tape.watch(tensors_in(self.inputs))
                results = f(*arguments)
                if has_aux and not (isinstance(results, (tuple, list)) and len(results) == 2):
                    problem = "with has_aux, the function must return a pair (output, aux)"
                    raise blame(subject, TypeError(f"{problem}, not {nest.outline(results)}"))
                self.outputs = map_tensors(convert_to_tensor, results[0] if has_aux else results)
        for variable in variables.intersection(uses.variables) if uses else ():
            problem = (
                f"the function reads {variable.name!r} itself, and not the argument that stands "
                "for it, so that gradient would be missed; for a model's variables, use a tape"
            )
            raise blame(subject, ValueError(problem))
        self.aux = (results[1],) if has_aux else ()  # To append to a result.

    def _as_input(self, value: TensorLike) -> Tensor:
        """A tensor of its own, so that `f(x, x)` gives each argument its share."""
        x = identity(value)
        if not x.dtype.is_floating:
            problem = f"differentiates along floats, but an argument is {x.dtype}; try cast()"
            raise blame(self.subject, TypeError(problem))
        return x

    def with_aux(self, result: object) -> object:
        return (result, *self.aux) if self.aux else result

    def pull_back(self, weights: Sequence[Tensor] | None = None) -> object:
        """Return the gradients of the weighted outputs: dense, and nested as the inputs are."""
        outputs, inputs = tensors_in(self.outputs), tensors_in(self.inputs)
        grads = self.tape.gradient(outputs, inputs, weights, unconnected_gradients="zero")
        return with_tensors(self.inputs, map(convert_to_tensor, grads))

    def gradient(self) -> object:
        value = self.outputs
        if not (isinstance(value, Tensor) and value.dtype.is_floating and not value.spec.shape):
            found = f"{value.dtype} {value.shape}" if isinstance(value, Tensor) else "no tensor"
            problem = f"the function must return one float, not {found}; reduce it, or use jacobian"
            raise blame(self.subject, TypeError(problem))
        value.set_shape(())  # If its rank is unknown, the run checks.
        return self.pull_back()

    def jacobian(self) -> object:
        def for_output(y: Tensor) -> object:
            if not y.dtype.is_floating:
                raise blame("jacobian", TypeError(f"a result is {y.dtype}, not a float"))
            return with_tensors(self.inputs, self.tape.jacobian(y, tensors_in(self.inputs), "zero"))

        return with_tensors(self.outputs, map(for_output, tensors_in(self.outputs)))


def _positions(subject: str, argnums: Positions, count: int) -> list[int]:
    given = argnums if isinstance(argnums, Sequence) else [argnums]
    if not all(isinstance(n, int) for n in given):
        raise blame(subject, TypeError(f"argnums is a position or several, not {argnums!r}"))
    if not all(-count <= n < count for n in given):
        problem = f"argnums is {argnums}, but there are {count} positional arguments"
        raise blame(subject, TypeError(problem))
    if len({n % count for n in given}) < len(given):
        raise blame(subject, ValueError(f"argnums names an argument twice: {argnums}"))
    return [n % count for n in given]


def _shaped_as(subject: str, noun: str, structure: object, given: object) -> list[Tensor]:
    """Return the leaves of `given` as tensors, one like each tensor of `structure`."""
    if nest.outline(given) != nest.outline(structure):
        problem = f"the {noun}s must be nested as {nest.outline(structure)}"
        raise blame(subject, TypeError(f"{problem}, not as {nest.outline(given)}"))
    tensors = []
    for like, leaf in zip(nest.flatten(structure), nest.flatten(given), strict=True):
        if isinstance(like, Tensor):
            with use_mode_of([like]):
                leaf = leaf if like.dtype.is_floating else zeros_like(like)
                leaf = convert_to_tensor(leaf, preferred_dtype=like.dtype)
            if leaf.dtype is not like.dtype or not compatible(leaf.spec.shape, like.spec.shape):
                problem = f"a {noun} of {leaf.dtype} {leaf.shape} does not fit"
                raise blame(subject, ValueError(f"{problem} {like.dtype} {like.shape}"))
            tensors.append(leaf)
    return tensors
