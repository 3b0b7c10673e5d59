"""Write the table of ops: `python -m docs.make_ops`.

An op's meaning is its entry in `MEANINGS`, or else the docstring of the public function of its
name, or else that of its kernel. Its inputs and attributes are the kernel's parameters.
"""

import functools
import importlib
import inspect
import pathlib
import pkgutil
import re
import sys
from collections import defaultdict
from types import FunctionType, ModuleType

import minigraph
from minigraph.extend import LIKE, Effect, Op, list_ops

ROOT = pathlib.Path(__file__).parents[1]
# For ops whose docstrings say nothing, or say what is true only of the function around the op.
MEANINGS = {
    # Handing values on
    "Const": "Return `value`. A plan holds these among its constants, and not as steps.",
    "Placeholder": "Stand for a value that each run feeds, of the dtype and shape in `spec`.",
    "PlaceholderWithDefault": "Return `default`, unless the run feeds a value.",
    "NoOp": "Do nothing. Running it runs the ops that it waits for.",
    "Condition": "Return a branch's or a loop's one boolean as a scalar.",
    "CaseIsExclusive": "Fail if more than one of the conditions holds.",
    "CaseIsCovered": "Fail if none of the conditions holds.",
    # Shapes
    "Shape": "Return the sizes of the axes, as a vector.",
    "Flatten": "Keep the first axis, and make one axis of the others.",
    "SameShape": "Return `x`, and fail unless it has the shape of `like`.",
    "ReshapeLike": "Give the elements of `x` the shape of `like`.",
    "BroadcastLike": "Repeat `x` until it has the shape of `like`.",
    "BroadcastWeights": "`BroadcastLike`, but `x` must be a scalar or have the rank of `like`.",
    "BroadcastLabels": "Repeat `labels` until they have the shape of `logits`.",
    "SumLike": "Undo broadcasting: add `x` up until it has the shape of `like`.",
    "PadRank": "Append axes of size one to `mask`, until it has the rank of `like`.",
    "StackRows": "If `b` is one matrix, make one tall matrix of the batch `x`.",
    "AsRows": "Reshape `x` to one row of `table` for each of `indices`.",
    "Fill": "Return a tensor of `shape` whose every element is `value`.",
    "FillLike": "Return a tensor of the shape of `like` whose every element is `value`.",
    "Range": "Count from `start` up to, but without, `limit`, in steps of `delta`.",
    # Elements
    "Equal": "Tell where the elements are equal.",
    "Select": "Take `x` where `condition` holds and `y` elsewhere. All three broadcast.",
    "Coordinates": "Return one row of indices for each true element.",
    "Divide": "Return `x / y`.",
    "FloorDivide": "Return `x // y`, which is rounded down.",
    "Pow": "Return `x ** y`.",
    "TanhSlope": "Return `1 / cosh(x) ** 2`, the slope of `tanh`.",
    "NormalProbability": "Return the chance that a standard normal draw is below `x`.",
    "TimesPowerOfTwo": "Return `x * 2 ** exponents`.",
    "LogGamma": "Return `log(abs(gamma(x)))`, or its derivative of some `order`.",
    "BiasAdd": "Add one number to each channel, along the last axis.",
    "ReluGradient": "Return `grad` where the ReLU's result `y` is positive, and zero elsewhere.",
    "SwapAxes": "Let the two `axes` trade places.",
    # Parts of tensors
    "Split": "Cut `x` along `axis` into so many equal `parts`, or into parts of those sizes.",
    "Repeat": "Repeat each element along `axis`, as often as `repeats` says.",
    "SplitByTensor": "Cut `x` along `axis` into `count` parts of the given `sizes`.",
    "SplitLike": "Cut `x` along `axis` into parts with the sizes of `likes`.",
    "SliceGradient": "Return zeros of the shape of `like`, with `part` put in at `begin`.",
    "StridedSlice": "Return `x[index]`. The further inputs fill the gaps in `index`.",
    "StridedSliceGradient": "Return zeros of the shape of `like`, with `part` put in at `index`.",
    "TileGradient": "Add up the copies that `Tile` made of `like`.",
    "MirroredPositions": "Return the indices that pad an axis of `size` with its mirror image.",
    "GatherGradient": "Add each slice of `gathered` to zeros like `like`, at its index.",
    "ScatterNd": "Add each slice of `updates` to zeros like `like`, at its vector of `indices`.",
    "BooleanMask": "Return the rows of `x` at which `mask` is true.",
    "BooleanMaskGradient": "Return zeros like `like`, with the rows `kept` where `mask` is true.",
    "ScatterNdUpdate": "Return `x`, with `updates` at `indices`. For one place, the last wins.",
    "SegmentMax": "Return the maximum of the rows that share an id, for each id below `count`.",
    "Roll": "Move the elements along `axes` by `shifts`. Those that fall off come round again.",
    "RepeatGradient": "Add up the copies that `Repeat` made of each element of `like`.",
    "Densify": "Add each row of `values` to zeros of `dense_shape`, at its index.",
    "FirstPositions": "Return, for each of `indices`, the position at which it first occurs.",
    "TakeAlong": "Pick the elements at `indices` along the last axis, in each row on its own.",
    "PutAlong": "Undo `TakeAlong`: return zeros like `like`, with `values` at `indices`.",
    # Matrices
    "EuclideanNorm": "Return `sqrt(sum(x * x))` along `axes`, with no overflow in between.",
    "MatrixDiagPart": "Return the main diagonal of each matrix.",
    "MatrixDiagLike": "Return matrices of the shape of `like`, with `diagonal` and else zeros.",
    "MatrixInverse": "Return the inverse of each matrix.",
    "MatrixSolve": "Return the `x` for which `matrix @ x == rhs`.",
    "Svd": "Return each matrix's singular values and, `with_vectors`, its `u` and `v`.",
    "TriangularSolve": "`MatrixSolve`, for a matrix that is a `lower` or an upper triangle.",
    "Orthonormalize": "Make the columns of a matrix orthonormal, or its rows if it is wide.",
    "Tensordot": "`tensordot` for unknown ranks. With other `roles`, it is that op's gradient, "
    "and a third input lends its rank.",
    # Networks
    "Conv2DTranspose": "Spread `y` out to `sizes`. It is the gradient of `Conv2D` for its images.",
    "Conv2DKernelGradient": "Return the gradient of `Conv2D` for its kernel, given that of `y`.",
    "MaxPoolGradient": "Give each window's `grad` to the pixel that was its maximum.",
    "AvgPoolGradient": "Share each window's `grad` among its pixels.",
    "PickAtMaxima": "Return, for each window, the element of `x` where `images` has its maximum.",
    "BatchNorm": "Return `x` normalized by the batch's mean and variance, and those two.",
    "UnbiasedVariance": "Return `variance * n / (n - 1)`, where the batch `x` has `n` rows.",
    "BatchNormInference": "Return `(x - mean) / sqrt(variance + epsilon) * gamma + beta`.",
    "BatchNormGradient": "Return the gradients of `BatchNorm` for `x`, `gamma` and `beta`.",
    "SoftmaxCrossEntropy": "Return each row's loss, and the slope of that for the logits.",
    "SparseSoftmaxCrossEntropy": "`SoftmaxCrossEntropy`, for labels that are class numbers.",
    "SigmoidCrossEntropy": "Return the binary cross-entropy of each logit.",
    "Lstm": "Run an LSTM whose logits are `given[t] + h @ weights`. Return each `c`, `h` and gate.",
    "LstmGradient": "Return the gradients of `Lstm` for `given`, `c` and `h`.",
    # Random numbers
    "RandomNormal": "Draw from the standard normal distribution.",
    "RandomUniform": "Draw evenly from [0, 1).",
    "RandomIntegers": "Draw integers evenly from [`low`, `high`).",
    "RandomPermutation": "Return the numbers below `count` in a random order.",
    "Multinomial": "Draw `count` classes for each row, with the probabilities `softmax(logits)`.",
    "LogUniformCandidateSampler": "Draw `count` of `classes`, the low numbers most often. Return "
    "them, and how often the `true` ones and the drawn ones are expected.",
    "DropoutMask": "Draw booleans of the shape `noise`, each true with the probability `keep`.",
    "DropoutScale": "Return `1 / keep` where `mask` is true, and zero elsewhere.",
    # Variables
    "VarHandleOp": "Return a variable's handle, through which the other ops here reach it.",
    "ReadVariable": "Return the variable's value, as a snapshot that later writes leave alone.",
    "IsInitialized": "Tell whether the variable has a value.",
    "Assign": "Replace the variable's value. If it `returns`, give the new one.",
    "AssignAdd": "Do `variable += value`.",
    "AssignSub": "Do `variable -= value`.",
    "ScatterUpdate": "Do `variable[indices] = rows`. For a repeated index, the last row wins.",
    "ScatterAdd": "Do `variable[indices[i]] += rows[i]` for each `i` in turn.",
    "ScatterSub": "Do `variable[indices[i]] -= rows[i]` for each `i` in turn.",
    "StridedSliceAssign": "Do `variable[index] = value`. Further inputs fill the gaps in `index`.",
    "AssignProvisionally": "Assign a value that counts as provisional until the next write.",
    "IsProvisional": "Tell whether the variable still has the value of `AssignProvisionally`.",
    "MovingAverage": "If `enabled`, do `variable = momentum * variable + (1 - momentum) * value`.",
    # Lists, and tensors that may be absent
    "EmptyList": "Return a list with no items.",
    "HasItems": "Tell whether a list has any items.",
    "Push": "Return the list with `item` on top.",
    "Pop": "Return a list's top item, whose spec is `item`, and the rest.",
    "PopLike": "`Pop`, but an empty list gives zeros of the shape of `like`.",
    "SameLength": "Fail unless all have the same number of rows.",
    "ToList": "Return the rows as a list, with the first on top, or the last if `reverse`.",
    "FromList": "Undo `ToList`: stack the items, whose spec is `item`.",
    "FromListLike": "`FromList`, filled up with zeros to the shape of `like`.",
    "Absent": "Return an absent tensor. The ops that would use it are skipped.",
    "AsOptional": "Return `x`, as a tensor that might be absent.",
    "AsPresent": "Return `x`, which might have been absent but is known to be there.",
    "AllPresent": "Tell whether no input is absent.",
    "TensorArray": "Return an array of `size` tensors, none of which is written yet.",
    "TensorArraySize": "Return the number of tensors in the array.",
    "TensorArrayReadLike": "`TensorArrayRead`, for a result of the shape of `like`.",
    # Gradients and transforms
    "NoRows": "Return a tensor of no rows, and else of the shape of `like`.",
    "AlongWith": "Return `x`, which is absent whenever `witness` is.",
    "Accumulate": "Return `a + b`, or the one that is there if the other is absent.",
    "AccumulateRows": "Add `rows` to `dense` at `indices`. Either part may be absent.",
    "JoinSlices": "Concatenate two parts of a sparse gradient. Either may be absent.",
    "SeparateSlices": "Undo `JoinSlices`.",
    "CustomGradient": "Return the first `count` inputs. `backward` gives the others' gradients.",
    "BeginSegment": "Mark the start of ops that `recompute_grad` will run again.",
    "EndSegment": "Return `result`, and mark it as a result of that `segment`.",
    "Recomputing": "Return `x`. No pass sees through it, so what is recomputed is not merged.",
    "RowsOfMergedTable": "Shift each example's `indices` to its part of one table of all examples.",
    # Branches and loops
    "Cond": "Run the plan `true` or `false` on `captured`. Return `pred`, then its results.",
    "While": "Run `body` while `condition` holds, on the first `count` inputs. Return those loop "
    "variables, the number of turns, and a history of each value that it `saves`.",
    "ValueInTurn": "Return what a loop saved in one `turn`, from the end if `backwards`.",
    # The world outside
    "Assert": "Fail, showing `data`, unless `condition` holds.",
    "Print": "Return `x`, and write `texts` and `data` to standard error.",
    "CheckNumerics": "Return `x`, and fail with `message` if it is not finite.",
    "PyFunc": "Call Python's `function` on copies of the inputs. It returns arrays of `dtypes`.",
    "StringJoin": "Join strings element by element, with `separator` between them.",
    "CallSetting": "Return `setting()`, such as a schedule's rate, anew in each run of a trace.",
    "MakeIterator": "Start the iterator `key` on `dataset`, whose tensors have these `values`.",
    "IteratorGetNext": "Return the next element of the iterator `key`, as a list of tensors.",
    "ScalarSummary": "Return a number as a summary for TensorBoard.",
    "HistogramSummary": "Return a histogram of the elements as a summary.",
    "ImageSummary": "Return the first `max_outputs` images as a summary.",
    "TextSummary": "Return strings as a summary.",
    "MergeSummary": "Join summaries into one.",
    "Exchange": "Run some steps on their parameter servers, with one message to each.",
    "ReadIfInitialized": "Read a server's variable early, with no error if it has no value yet.",
    # Back ends
    "Fused": "Run the steps of a [fused](fusion.md) `group` as one kernel.",
    "JointUpdate": "Run several small updates of an optimizer, which `joint` holds, as one.",
    "Replayed": "Run the steps of `replay` as one list of compiled kernels, without Python.",
    "CudaGraph": "Run the steps of `graph` on the GPU, as one [CUDA graph](gpu.md).",
    "ToHost": "Copy a tensor from the GPU.",
    "UniformFrom": "Draw evenly from [0, 1) on the GPU, from the state that `ReserveDraws` gave.",
    "MaskFrom": "Draw dropout's mask on the GPU, from the state that `ReserveDraws` gave.",
}
# For kernels that take `*inputs`: the names of the inputs, and after a `;` those of the attributes.
PARAMETERS = {
    "Round": "x",
    "LstmGradient": "given c h weights for_cs for_hs cs gates",
    "StridedSliceAssign": "variable value *inputs; index part returns",
}
# Each optimizer's op, with its slots and its settings. Its sparse twin has `indices` too.
_OPTIMIZERS = {
    "GradientDescent": ("", "rate"),
    "Momentum": ("velocity", "rate momentum; nesterov"),
    "Adam": ("m v", "beta1_power beta2_power rate beta1 beta2 epsilon"),
    "AdamW": ("m v", "step rate decay beta1 beta2 log_beta1 log_beta2 epsilon"),
    "Adagrad": ("squares", "rate"),
    "RMSProp": ("mean_square velocity", "rate decay momentum epsilon"),
    "CenteredRMSProp": ("mean mean_square velocity", "rate decay momentum epsilon"),
}
for _name, (_slots, _settings) in _OPTIMIZERS.items():
    PARAMETERS[f"Apply{_name}"] = f"variable {_slots} grad {_settings}"
    PARAMETERS[f"SparseApply{_name}"] = f"variable {_slots} rows indices {_settings}"
    MEANINGS[f"Apply{_name}"] = f"Take one step of [{_name}](optimizers.md), in place."
    MEANINGS[f"SparseApply{_name}"] = f"`Apply{_name}`, for a gradient of `rows` at `indices`."

# A kernel's docstring that opens otherwise is taken for a remark on how it works.
_OPENINGS = "`", "Return ", "Give ", "Put ", "Read ", "Write ", "Like "
_EFFECTS = {
    Effect.READS: "reads",
    Effect.WRITES: "writes",
    Effect.RANDOM: "random",
    Effect.EXTERNAL: "external",
    Effect.FED: "fed",
}
_INTRODUCTION = """# Ops

These are all the built-in ops, so a plan holds no others but your own. A function such as
`nn.dropout` calls several of them. [`extend.list_ops()`](extending.md) returns them, and
`extend.find_op("MatMul")` one. Call one as `op(*inputs, **attributes)`. Those of `backends/` enter
a plan after the last pass, and most are listed only once their back end has loaded them.

An input with a `*` is any number of tensors, and one in parentheses only lends its shape. A
`variable` or a slot is a handle. An op's [effects](extending.md#an-op) stand beside its name. Where
a meaning speaks of a default, that is the public function's: the op itself takes the attribute.

`python -m docs.make_ops` writes this page.
"""


@functools.cache
def _modules() -> list[ModuleType]:
    """Import all of minigraph. The tests' stand-in for CuPy lets the GPU's back end load."""
    sys.path.insert(0, str(ROOT / "tests" / "gpu" / "stand_in"))
    names = [each.name for each in pkgutil.walk_packages(minigraph.__path__, "minigraph.")]
    return [importlib.import_module(name) for name in names if "__main__" not in name]


def built_in_ops() -> list[Op]:
    _modules()
    return [op for op in list_ops() if op.is_built_in]


def _public_function(op: Op, module: ModuleType) -> FunctionType | None:
    for name, value in vars(module).items():
        is_namesake = name.replace("_", "").lower() == op.name.lower() and name[0] != "_"
        if is_namesake and inspect.isfunction(value) and value.__module__ == module.__name__:
            return value
    return None


@functools.cache
def _home(op: Op) -> ModuleType:
    """Return the module that defines `op`. One whose kernel is NumPy's does not say."""
    for module in _modules():
        for name in [name for name, value in vars(module).items() if value is op]:
            if re.search(rf"^(def )?{name}\b", inspect.getsource(module), re.MULTILINE):
                return module
    homes = (m for m in _modules() if m.__name__.startswith("minigraph.ops."))
    found = next((module for module in homes if _public_function(op, module)), None)
    return found or sys.modules[op.kernel.__module__]


def parameters(op: Op) -> tuple[list[str], list[str]]:
    """Return the names of the op's inputs, and those of its attributes."""
    if op.name in PARAMETERS:
        inputs, _, attributes = PARAMETERS[op.name].partition(";")
        return inputs.split(), attributes.split()
    function = _public_function(op, _home(op)) if op.elementwise else None
    spoken_of = list(inspect.signature(function).parameters) if function else None
    if not inspect.isfunction(inspect.unwrap(op.kernel)):  # It is NumPy's own.
        return (spoken_of or ["x", "y"])[: len(op.takes)], []
    inputs, attributes = [], []
    for number, each in enumerate(inspect.signature(op.kernel).parameters.values()):
        is_array = op.takes and each.annotation in (minigraph.extend.Array, "Array")
        if each.kind is each.VAR_POSITIONAL:
            inputs.append(f"*{each.name}")
        elif each.kind is not each.KEYWORD_ONLY and (number < len(op.takes) or is_array):
            inputs.append("variable" if each.name == "cell" else each.name)
        elif each.name not in ("resources", "out", "_"):  # The run supplies the first two.
            attributes.append(each.name)
    return (spoken_of or inputs)[: len(inputs)], attributes


def meaning(op: Op) -> str:
    """A function's docstring does not serve if it speaks of an argument that the op lacks."""
    if op.name in MEANINGS:
        return MEANINGS[op.name]
    own = {name.lstrip("*") for names in parameters(op) for name in names}
    for source in filter(inspect.isfunction, [_public_function(op, _home(op)), op.kernel]):
        text = " ".join((source.__doc__ or "").split("\n\n")[0].split())
        quoted = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", text))))
        is_remark = source is op.kernel and not text.startswith(_OPENINGS)
        foreign = quoted & inspect.signature(source).parameters.keys() - own
        if text and not is_remark and not foreign:
            return text
    return ""


def _row(op: Op) -> str:
    inputs, attributes = parameters(op)
    kinds = op.kinds(len(inputs))
    shown = [f"(`{x}`)" if kinds[n] is LIKE else f"`{x}`" for n, x in enumerate(inputs)]
    effects = "".join(f" *{word}*" for effect, word in _EFFECTS.items() if effect & op.effects)
    cells = f"`{op.name}`{effects}", ", ".join(shown), ", ".join(f"`{x}`" for x in attributes)
    return "| " + " | ".join([*cells, meaning(op).replace("|", "\\|")]) + " |"


def table() -> str:
    """Return the whole page. Raise `LookupError` if an op has no meaning."""
    ops = built_in_ops()
    if missing := [op.name for op in ops if not meaning(op)]:
        raise LookupError(
            f"nothing says what these ops do: {', '.join(missing)}. Give each one's kernel a "
            'docstring that opens with "Return", or add a line such as "Name": "Return ...", to '
            "MEANINGS in docs/make_ops.py. Then run `python -m docs.make_ops`"
        )
    families: dict[str, list[str]] = defaultdict(list)
    for op in ops:
        families[_home(op).__name__.removeprefix("minigraph.").replace(".", "/")].append(_row(op))
    parts = [_INTRODUCTION]
    for family in sorted(families, key=lambda family: (not family.startswith("ops/"), family)):
        header = "| Op | Inputs | Attributes | Meaning |\n| --- | --- | --- | --- |"
        parts.append(f"## [`{family}.py`](../minigraph/{family}.py)\n")
        parts.append("\n".join([header, *families[family]]) + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    (ROOT / "docs" / "ops.md").write_text(table(), "utf-8")
