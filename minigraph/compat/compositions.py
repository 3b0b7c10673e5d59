"""TensorFlow's names that minigraph lacks: other spellings, and compositions of a few ops."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import minigraph as mg
from minigraph import DTypeLike, ShapeLike, Tensor, TensorLike
from minigraph.compat.arguments import Function, also_named, respelled
from minigraph.compat.behaviour import through_float32
from minigraph.core.annotations import Integers
from minigraph.core.devices import CPU, GPU, why_no_gpu
from minigraph.core.errors import blame
from minigraph.core.tensor import Operand
from minigraph.ops.arithmetic import as_pair
from minigraph.ops.pooling import in_format
from minigraph.ops.reductions import same_dtype_mean
from minigraph.ops.rules import read_floats, require_either
from minigraph.ops.shapes import size_along
from minigraph.variables.initializers import Initializer
from minigraph.variables.variable_scopes import Reuse

Name = str | None


class GraphKeys(mg.GraphKeys):
    VARIABLES = mg.GraphKeys.GLOBAL_VARIABLES
    SUMMARIES = mg.summary.SUMMARIES
    WEIGHTS, BIASES, ACTIVATIONS = "weights", "biases", "activations"


# Ops, with other names for their arguments, or with those in another order

arg_max = respelled(mg.argmax, "input dimension=axis output_type name", 2)
arg_min = respelled(mg.argmin, "input dimension=axis output_type name", 2)
categorical = respelled(mg.multinomial, "logits num_samples dtype=output_dtype seed name", 2)
max_pool2d = respelled(mg.nn.max_pool, "input=value ksize strides padding data_format name", 4)
smart_cond = respelled(mg.smart_cond, "pred fn1=true_fn fn2=false_fn name", 3)

# In `contrib.framework` these call their first argument otherwise.
list_variables, load_variable, init_from_checkpoint = (
    also_named(function, checkpoint_dir="ckpt_dir_or_file")
    for function in (mg.train.list_variables, mg.train.load_variable, mg.train.init_from_checkpoint)
)


def _cast_to(dtype: mg.DType) -> Callable[..., Tensor]:
    cast = through_float32("x", mg.cast)
    return lambda x, name=None: cast(x, dtype, name)


to_float, to_double = _cast_to(mg.float32), _cast_to(mg.float64)
to_int32, to_int64 = _cast_to(mg.int32), _cast_to(mg.int64)


def atrous_conv2d(
    value: TensorLike, filters: TensorLike, rate: int, padding: str, name: Name = None
) -> Tensor:
    return mg.nn.conv2d(value, filters, 1, padding, dilations=rate, name=name)


@functools.partial(also_named, input="t", mean="m", variance="v")
def batch_norm_with_global_normalization(
    t: TensorLike,
    m: TensorLike,
    v: TensorLike,
    beta: TensorLike,
    gamma: TensorLike,
    variance_epsilon: float,
    scale_after_normalization: bool,
    name: Name = None,
) -> Tensor:
    scale = gamma if scale_after_normalization else None
    return mg.nn.batch_normalization(t, m, v, beta, scale, variance_epsilon, name)


# Setting a program up


def already_so() -> None:
    """Stands for the switches that select TensorFlow 1.x's behaviour, the only one here."""


def tables_initializer(name: str = "init_all_tables") -> mg.Operation | None:
    """There are no lookup tables, so there is nothing to initialize."""
    return mg.no_op(name)


def lecun_normal(seed: int | None = None) -> Initializer:
    return mg.variance_scaling_initializer(1.0, "fan_in", "truncated_normal", seed)


def lecun_uniform(seed: int | None = None) -> Initializer:
    return mg.variance_scaling_initializer(1.0, "fan_in", "uniform", seed)


class _Device(NamedTuple):
    name: str
    device_type: str
    physical_device_desc: str = ""


def list_local_devices(session_config: mg.ConfigProto | None = None) -> list[_Device]:
    return [_Device(CPU, "CPU")] + ([] if why_no_gpu() else [_Device(GPU, "GPU")])


def executing_eagerly_outside_functions() -> bool:
    with mg.init_scope():
        return mg.executing_eagerly()


def leave_as_it_is(*args: object, **kwargs: object) -> Callable[[Function], Function]:
    """Stands for the decorators that only add to TensorFlow's documentation and warnings."""
    return lambda decorated: decorated


# Python's values


def global_step(sess: mg.Session, global_step_tensor: mg.Variable | Tensor) -> int:
    return int(
        global_step_tensor.numpy() if mg.executing_eagerly() else sess.run(global_step_tensor)
    )


def convert_n_to_tensor(
    values: Iterable[TensorLike], dtype: DTypeLike | None = None, name: Name = None
) -> list[Tensor]:
    return [mg.convert_to_tensor(value, dtype, name) for value in values]


def is_tensor(x: object) -> bool:
    return isinstance(x, Operand)


def as_dtype(type_value: DTypeLike) -> mg.DType:
    return mg.as_dtype(type_value)


def dimension_value(dimension: int | None) -> int | None:
    return getattr(dimension, "value", dimension)


def dimension_at_index(shape: mg.TensorShape, index: int) -> mg.Dimension:
    return shape[index]


def as_bytes(bytes_or_text: bytes | str, encoding: str = "utf-8") -> bytes:
    if not isinstance(bytes_or_text, (bytes, str)):
        raise TypeError(f"needs bytes or a string, but got {bytes_or_text!r}")
    return bytes_or_text.encode(encoding) if isinstance(bytes_or_text, str) else bytes_or_text


def as_str(bytes_or_text: bytes | str, encoding: str = "utf-8") -> str:
    return as_bytes(bytes_or_text, encoding).decode(encoding)


# Arithmetic and indexing


def scalar_mul(scalar: TensorLike, x: TensorLike, name: Name = None) -> Tensor | mg.IndexedSlices:
    factor = mg.convert_to_tensor(scalar, getattr(x, "dtype", None))
    factor.shape.assert_has_rank(0)
    if isinstance(x, mg.IndexedSlices):
        return mg.IndexedSlices(mg.multiply(factor, x.values, name), x.indices, x.dense_shape)
    return mg.multiply(factor, x, name)


def reduce_variance(
    input_tensor: TensorLike,
    axis: Integers | None = None,
    keepdims: bool = False,
    name: Name = None,
) -> Tensor:
    squares = mg.squared_difference(input_tensor, same_dtype_mean(input_tensor, axis, True))
    return same_dtype_mean(squares, axis, keepdims, name)


def reduce_std(
    input_tensor: TensorLike,
    axis: Integers | None = None,
    keepdims: bool = False,
    name: Name = None,
) -> Tensor:
    return mg.sqrt(reduce_variance(input_tensor, axis, keepdims), name)


def zero_fraction(value: TensorLike, name: Name = None) -> Tensor:
    return mg.reduce_mean(mg.cast(mg.equal(value, 0), mg.float32), name=name)


def batch_gather(params: TensorLike, indices: TensorLike, name: Name = None) -> Tensor:
    """Gather along the last axis of `indices`. The axes before it are a batch."""
    indices = mg.convert_to_tensor(indices)
    axis = len(indices.shape) - 1
    return mg.gather(params, indices, name=name, axis=axis, batch_dims=axis)


def ensure_shape(x: TensorLike, shape: ShapeLike, name: Name = None) -> Tensor:
    """A run checks what `set_shape` has promised."""
    result = mg.identity(x, name)
    result.set_shape(shape)
    return result


def with_dependencies(
    dependencies: Iterable[mg.Operation | Tensor], output_tensor: TensorLike, name: Name = None
) -> Tensor:
    """Return `output_tensor`, once `dependencies` have run."""
    with mg.control_dependencies(dependencies):
        return mg.identity(output_tensor, name)


# Neural networks


def relu_grad(gradients: TensorLike, features: TensorLike, name: Name = None) -> Tensor:
    """Return `gradients` where `features` are positive, and zero elsewhere."""
    return mg.where_v2(mg.greater(features, 0), gradients, mg.zeros_like(gradients), name)


def elu_grad(gradients: TensorLike, outputs: Tensor, name: Name = None) -> Tensor:
    """Return the gradient of `elu`'s input, given its output and that one's gradient."""
    return mg.multiply(gradients, mg.minimum(outputs, 0) + 1, name)


def crelu(features: TensorLike, name: Name = None, axis: int = -1) -> Tensor:
    return mg.nn.relu(mg.concat([features, mg.negative(features)], axis), name)


def xw_plus_b(x: TensorLike, weights: TensorLike, biases: TensorLike, name: Name = None) -> Tensor:
    return mg.nn.bias_add(mg.matmul(x, weights), biases, name=name)


def relu_layer(x: TensorLike, weights: TensorLike, biases: TensorLike, name: Name = None) -> Tensor:
    return mg.nn.relu(xw_plus_b(x, weights, biases), name)


def local_response_normalization(
    input: TensorLike,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: Name = None,
) -> Tensor:
    """Divide by `(bias + alpha * s) ** beta`, where `s` sums the nearby channels' squares."""
    x = mg.convert_to_tensor(input)
    squares = mg.pad(mg.square(x), [[0, 0]] * 3 + [[depth_radius, depth_radius]])
    channels = size_along(x, 3)
    nearby = [squares[..., first : first + channels] for first in range(2 * depth_radius + 1)]
    return ensure_shape(x / (bias + alpha * mg.add_n(nearby)) ** beta, x.shape, name)


def _moving_blocks(op: str) -> Callable[..., Tensor]:
    def move(
        input: TensorLike, block_size: int, name: Name = None, data_format: str = "NHWC"
    ) -> Tensor:
        """Spread each pixel's channels over a square of pixels, or gather them from there."""
        if (block := block_size) < 2:
            raise blame(op, ValueError(f"needs a block_size above 1, not {block}"))

        def move_channels_last(images: Tensor) -> Tensor:
            batch, height, width, depth = (size_along(images, axis) for axis in range(4))
            if op == "depth_to_space":
                parts = [height, width, block, block, depth // block**2]
                whole = [height * block, width * block, depth // block**2]
            else:
                parts = [height // block, block, width // block, block, depth]
                whole = [height // block, width // block, depth * block**2]
            blocks = mg.transpose(mg.reshape(images, [batch, *parts]), [0, 1, 3, 2, 4, 5])
            return mg.reshape(blocks, [batch, *whole], name)

        require_either(op, "data_format", data_format, "NHWC", "NCHW")
        return in_format(data_format, ensure_shape(input, [None] * 4), move_channels_last)

    return move


depth_to_space, space_to_depth = _moving_blocks("depth_to_space"), _moving_blocks("space_to_depth")


class LSTMBlockCell(mg.rnn.LSTMCell):
    """An `LSTMCell` with fewer options, and the same variables. A negative clip is none."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        dtype: mg.DTypeLike | None = None,
        reuse: Reuse = None,
        name: str | None = "lstm_cell",
    ) -> None:
        clip = cell_clip if cell_clip is not None and cell_clip > 0 else None
        super().__init__(
            num_units, use_peephole, clip, forget_bias=forget_bias, reuse=reuse, name=name,
            dtype=dtype,
        )  # fmt: skip

    def _clip_cell(self, c: Tensor) -> Tensor:
        """The gradient of TensorFlow's kernel passes through the clip as if there were none."""
        if self.cell_clip is None:
            return c
        return mg.stop_gradient(super()._clip_cell(c)) + (c - mg.stop_gradient(c))


# Triangular matrices, which are held as any others are


class LinearOperatorLowerTriangular:
    """The lower triangle of `tril`, a square matrix or a batch of them.

    The `is_` arguments are the caller's promises. They are kept, and nothing depends on them.
    """

    def __init__(
        self,
        tril: TensorLike,
        is_non_singular: bool | None = None,
        is_self_adjoint: bool | None = None,
        is_positive_definite: bool | None = None,
        is_square: bool | None = None,
        name: str = "LinearOperatorLowerTriangular",
    ) -> None:
        if is_square is False:
            raise blame(name, ValueError("the matrix must be square, but `is_square` is False"))
        # A variable is read anew at each use.
        self._tril = tril if isinstance(tril, mg.Variable) else read_floats(name, tril)
        self.shape, self.dtype = self._tril.shape.with_rank_at_least(2), self._tril.dtype.base_dtype
        self.batch_shape = self.shape[:-2]
        self.range_dimension, self.domain_dimension = self.shape[-2], self.shape[-1]
        self.is_non_singular, self.is_self_adjoint = is_non_singular, is_self_adjoint
        self.is_positive_definite, self.is_square, self.name = is_positive_definite, True, name

    def to_dense(self, name: str = "to_dense") -> Tensor:
        return mg.matrix_band_part(self._tril, -1, 0, name)

    def diag_part(self, name: str = "diag_part") -> Tensor:
        return mg.matrix_diag_part(self._tril, name=name)

    def trace(self, name: str = "trace") -> Tensor:
        return mg.trace(self._tril, name)

    def determinant(self, name: str = "det") -> Tensor:
        return mg.reduce_prod(self.diag_part(), -1, name=name)

    def log_abs_determinant(self, name: str = "log_abs_det") -> Tensor:
        return mg.reduce_sum(mg.log(abs(self.diag_part())), -1, name=name)

    def matmul(
        self, x: TensorLike, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul"
    ) -> Tensor:
        return mg.matmul(self.to_dense(), x, adjoint, adjoint_arg, name=name)

    def matvec(self, x: TensorLike, adjoint: bool = False, name: str = "matvec") -> Tensor:
        return mg.squeeze(self.matmul(self._column(x), adjoint), -1, name)

    def solve(
        self, rhs: TensorLike, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve"
    ) -> Tensor:
        rhs = mg.convert_to_tensor(rhs, self.dtype)
        rhs = mg.matrix_transpose(rhs) if adjoint_arg else rhs
        # The op does not broadcast, so each side is stretched over the other's batch.
        matrix = self._tril + mg.zeros_like(rhs[..., :1, :1])
        rhs = rhs + mg.zeros_like(matrix[..., :1, :1])
        return mg.linalg.triangular_solve(matrix, rhs, adjoint=adjoint, name=name)

    def solvevec(self, rhs: TensorLike, adjoint: bool = False, name: str = "solve") -> Tensor:
        return mg.squeeze(self.solve(self._column(rhs), adjoint), -1, name)

    def _column(self, vector: TensorLike) -> Tensor:
        return mg.convert_to_tensor(vector, self.dtype)[..., None]


def truncatediv(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Divide as C does: integers are rounded towards zero, and floats are not rounded."""
    x, y = as_pair(x, y)
    if x.dtype.is_floating:
        return mg.divide(x, y, name)
    rounded_away = mg.not_equal(x % y, 0) & mg.not_equal(x < 0, y < 0)
    return mg.add(mg.floordiv(x, y), mg.cast(rounded_away, x.dtype), name)
