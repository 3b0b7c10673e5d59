"""Sums of products over named axes: `einsum`, and `tensordot` as a special case of it.

Each axis gets a letter. Axes with the same letter are multiplied element by element, and those
whose letter the result lacks are added up.
"""

import functools
import re
import string
from collections.abc import Sequence

import numpy as np

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blaming
from minigraph.core.mode import use_mode_of
from minigraph.core.op import Call, define_op
from minigraph.core.spec import LIKE, NUMBER, Array, Size, Spec, is_on_gpu
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops import rules
from minigraph.ops.constants import ones_like
from minigraph.ops.linear_algebra import trace
from minigraph.ops.rules import Gradients
from minigraph.ops.shapes import known_like
from minigraph.ops.summation import for_sums, twins, widen

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


def _einsum_rule(*operands: Spec, terms: tuple[str, ...], result: str) -> Spec:
    sizes: dict[str, Size] = {}
    for term, operand in zip(terms, operands, strict=True):
        shape = rules.with_rank(operand, len(term), f"the input {term!r}")
        for letter, size in zip(term, shape, strict=True):
            if sizes.get(letter) is None:
                sizes[letter] = size
            elif size not in (None, sizes[letter]):
                raise ValueError(f"the axis {letter!r} has the sizes {sizes[letter]} and {size}")
    return operands[0].with_shape(tuple(sizes[letter] for letter in result))


def contract(*operands: Array, terms: tuple[str, ...], result: str) -> Array:
    if is_on_gpu(operands[0]):
        return twins[contract](*operands, terms=terms, result=result)
    # As in `matmul`, BLAS rounds differently when two operands share their memory.
    arrays = [
        widen(x.copy() if any(np.may_share_memory(x, y) for y in operands[:number]) else x)
        for number, x in enumerate(operands)
    ]
    if len(arrays) == 1:  # No product, and so no BLAS: NumPy adds the elements one by one.
        arrays = [arrays[0].astype(for_sums(arrays[0].dtype))]
    sums = np.einsum(f"{','.join(terms)}->{result}", *arrays, optimize=len(arrays) > 1)
    return np.asarray(sums, operands[0].dtype, order="C")


einsum_op = define_op(_einsum_rule, NUMBER, name="Einsum")(contract)


@einsum_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    """For one input, it is the same sum with that input and the result trading places."""

    def for_input(number: int) -> Tensor:
        operands, terms = list(call.inputs), list(call.attributes["terms"])
        x, term = operands[number], terms[number]
        operands[number], terms[number] = grad, call.attributes["result"]
        if not set(term) <= set("".join(terms)):  # Only `x` knows the size of an axis.
            operands, terms = [*operands, ones_like(x)], [*terms, term]
        return known_like(einsum_op(*operands, terms=tuple(terms), result=term), x)

    return [functools.partial(for_input, number) for number in range(len(call.inputs))]


def einsum(equation: str, *inputs: TensorLike, name: str | None = None) -> Tensor:
    """Multiply the inputs and add up along the axes that the result lacks, as in `"ij,jk->ik"`.

    Without `->`, the result has the letters that occur once, sorted. `...` stands for the unnamed
    axes. No input may repeat a letter, except in the trace `"ii"`.
    """
    with use_mode_of(inputs), blaming(f"einsum {equation!r}"):
        dtype = next((x.dtype for x in inputs if isinstance(x, Operand)), None)
        tensors = [convert_to_tensor(x, preferred_dtype=dtype) for x in inputs]
        terms, result = _parse(equation, tensors)
        if len(terms) == 1 and not result and re.fullmatch(r"(.)\1", terms[0]):
            _einsum_rule(tensors[0].spec, terms=tuple(terms), result=result)
            return trace(tensors[0], name)
        if any(len(set(term)) < len(term) for term in (*terms, result)):
            raise ValueError("a term repeats a letter; take matrix_diag_part() first")
        if not set(result) <= set("".join(terms)):
            raise ValueError("the result has an axis that no input has")
        return einsum_op(*tensors, terms=tuple(terms), result=result, name=name)


def _parse(equation: str, inputs: Sequence[Tensor]) -> tuple[list[str], str]:
    """Return the letters of each input and of the result, with unused letters for `...`."""
    left, arrow, result = str(equation).replace(" ", "").partition("->")
    terms = left.split(",")
    if not all(re.fullmatch(_TERM, term) for term in (*terms, result)):
        raise ValueError("an equation looks like 'ij,jk->ik' or '...ij,...jk->...ik'")
    if len(terms) != len(inputs):
        raise ValueError(f"the equation has {len(terms)} inputs, but {len(inputs)} are given")
    if not arrow:
        result = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    spare, widest = "".join(x for x in string.ascii_letters if x not in equation), ""
    for number, (term, x) in enumerate(zip(terms, inputs, strict=True)):
        if "..." in term:
            if x.spec.shape is None:
                raise ValueError("the rank of an input is unknown; call set_shape on it")
            count = max(len(x.spec.shape) - len(term.replace("...", "")), 0)
            unnamed = spare[:count][::-1]  # Reversed, so that the last axes of all inputs meet.
            terms[number], widest = term.replace("...", unnamed), max(widest, unnamed, key=len)
    return terms, result.replace("...", widest)


# `tensordot`, which chooses the letters itself

Pairing = int | tuple[tuple[int, ...], ...]  # Its `axes`.


def tensordot(a: TensorLike, b: TensorLike, axes: TensorLike, name: str | None = None) -> Tensor:
    """Multiply and add up along `axes`, a pair of lists; the other axes of `a`, then `b`, remain.

    A number `n` pairs the last `n` axes of `a` with the first `n` of `b`.
    """
    with use_mode_of([a, b]), blaming("tensordot"):
        a = convert_to_tensor(a, preferred_dtype=b.dtype if isinstance(b, Operand) else None)
        b = convert_to_tensor(b, preferred_dtype=a.dtype)
        pairing = _read_axes(axes)
        if a.spec.shape is None or b.spec.shape is None:
            return _tensordot(a, b, axes=pairing, name=name)
        left, right, result = _letters(pairing, len(a.spec.shape), len(b.spec.shape))
        return einsum_op(a, b, terms=(left, right), result=result, name=name or "Tensordot")


def _read_axes(axes: TensorLike) -> Pairing:
    if isinstance(axes, Operand) and axes.shape.ndims:
        axes = list(axes)
    if isinstance(axes, (list, tuple)) or (isinstance(axes, np.ndarray) and axes.ndim):
        if len(axes) != 2:
            raise ValueError(f"`axes` is a number or a pair, not {axes}")
        return tuple(rules.static_ints("tensordot", "axes", side) for side in axes)
    return rules.static_int("tensordot", "axes", axes)


def _letters(axes: Pairing, rank_a: int, rank_b: int) -> tuple[str, str, str]:
    """Return the terms of `a`, `b` and the result in the `einsum` that does the same."""
    if isinstance(axes, int):
        if not 0 <= axes <= min(rank_a, rank_b):
            raise ValueError(f"cannot pair {axes} axes of the ranks {rank_a} and {rank_b}")
        axes = tuple(range(rank_a - axes, rank_a)), tuple(range(axes))
    of_a, of_b = axes
    left, right = list(string.ascii_lowercase[:rank_a]), list(string.ascii_uppercase[:rank_b])
    for i, j in zip(of_a, of_b, strict=False):
        right[rules.positive_axis(j, rank_b)] = left[rules.positive_axis(i, rank_a)]
    if not len(of_a) == len(of_b) == len(paired := set(left) & set(right)):
        raise ValueError(f"the axes {list(of_a)} and {list(of_b)} do not pair up one to one")
    return "".join(left), "".join(right), "".join(x for x in left + right if x not in paired)


# Where a rank is unknown, only a run can choose the letters. As for `einsum`, a gradient is the
# same sum with an input and the result trading places. `roles` says which of `a`, `b` and their
# result `y` are the two inputs and the output. Unless that is `y`, a third input lends its shape.


def _terms(axes: Pairing, roles: str, *ranks: int) -> list[str]:
    of_role = _letters(axes, ranks[roles.index("a")], ranks[roles.index("b")])
    return [of_role["aby".index(role)] for role in roles]


def _tensordot_rule(a: Spec, b: Spec, *like: Spec, axes: Pairing, roles: str = "aby") -> Spec:
    if like or a.shape is None or b.shape is None:
        return a.with_shape(like[0].shape if like else None)
    *terms, result = _terms(axes, roles, len(a.shape), len(b.shape))
    return _einsum_rule(a, b, terms=tuple(terms), result=result)


@define_op(_tensordot_rule, NUMBER, NUMBER, LIKE)
def _tensordot(*inputs: Array, axes: Pairing, roles: str = "aby") -> Array:
    *terms, result = _terms(axes, roles, *(x.ndim for x in inputs))
    return contract(*inputs[:2], terms=tuple(terms), result=result)


@_tensordot.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    (p, q), axes = call.inputs[:2], call.attributes["axes"]
    first, second, output = call.attributes.get("roles", "aby")
    return (
        lambda: _tensordot(grad, q, p, axes=axes, roles=output + second + first),
        lambda: _tensordot(p, grad, q, axes=axes, roles=first + output + second),
    )
