"""The ops at which values enter a graph: constants, placeholders, and a loop's parameters."""

from minigraph.core.dtypes import DTypeLike, as_dtype
from minigraph.core.errors import blame
from minigraph.core.kinds import ANY
from minigraph.core.mode import current_mode
from minigraph.core.op import Effect, define_op
from minigraph.core.spec import Array, Shape, Spec, either, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike, as_shape
from minigraph.ops.identity import pass_on


@define_op(
    lambda value: Spec(as_dtype(value.dtype), value.shape), plain_attributes=False, on_host=True
)
def const(value: Array) -> Array:
    return value


@define_op(lambda spec: spec, name="Placeholder", effects=Effect.FED)
def placeholder_op(spec: Spec) -> Array:
    """A plan never calls this kernel: it takes the value as a parameter, or refuses to run."""
    raise ValueError("was not fed")


def placeholder(dtype: DTypeLike, shape: ShapeLike = None, name: str | None = None) -> Tensor:
    """Return a tensor whose value each run supplies in `feed_dict`. None is an unknown size.

    >>> x = mg.placeholder(mg.float32, [None, 2])
    >>> print(mg.Session().run(x * 2, {x: [[1, 2]]}))
    [[2. 4.]]
    """
    try:
        spec = Spec(as_dtype(dtype).base_dtype, as_shape(shape))
    except (TypeError, ValueError) as error:
        raise blame("Placeholder", error) from None
    if current_mode() is not current_mode().root:
        problem = (
            "belongs at the top level of a graph; elsewhere, as in eager mode or under `function`, "
            "pass arrays or tensors in"
        )
        raise blame("Placeholder", RuntimeError(problem))
    return placeholder_op(spec=spec, name=name)


def _with_default_rule(default: Spec, shape: Shape) -> Spec:
    merge(default.shape, shape, "the shapes of the default and the placeholder")
    return default.with_shape(either(default.shape, shape))  # Only this much is proved.


@define_op(
    _with_default_rule, ANY, name="PlaceholderWithDefault", effects=Effect.FED, is_identity=True
)
def with_default_op(default: Array, shape: Shape) -> Array:
    return default


with_default_op.gradient(pass_on)


def placeholder_with_default(
    input: TensorLike, shape: ShapeLike, name: str | None = None
) -> Tensor:
    """Return a placeholder that has the value `input` when it is not fed."""
    result = with_default_op(input, shape=as_shape(shape), name=name)
    result.set_shape(shape)  # A run checks whatever the default's own shape leaves open.
    return result
