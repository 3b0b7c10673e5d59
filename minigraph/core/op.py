"""An op is one record: a kernel, a rule for shapes and dtypes, a gradient, and its effects.

No mode knows any op in particular, and no op knows the mode. They meet in `dispatch`.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

from minigraph.core.dispatch import dispatch
from minigraph.core.dtypes import ELEMENTS
from minigraph.core.resources import atomic
from minigraph.core.spec import Array, Effect, Kind, Spec, compatible, is_known, library_of
from minigraph.core.tensor import Tensor, registry

Function = TypeVar("Function", bound=Callable[..., Any])
Kernel = Callable[..., Any]
Chooser = Callable[..., Kernel | None]  # See `Op.kernel_for`.
Attributes = dict[str, Any]
Specs = Spec | list[Spec] | None  # Of one output, of several, or of none.


@dataclass(eq=False, repr=False)
class Op:
    """A kind of operation. Call it as `op(*inputs, name=None, **attributes)`."""

    name: str
    kernel: Kernel  # Arrays in, arrays out. It never changes its inputs.
    rule: Callable[..., Specs]  # Specs in, specs out. It raises on inputs that do not fit.
    takes: tuple[Kind, ...]  # One for each input; the last serves any further ones.
    effects: Effect = Effect.NONE
    differentiable: bool = True  # If not, gradients end here, silently.
    uses_resources: bool = False  # The kernel takes the run's `resources` as a keyword.
    plain_attributes: bool = True  # They are mere values, so the rule's answer can be kept.
    moves_elements: bool = False  # It does no arithmetic, so it can move unknown elements too.
    takes_absent: bool = False  # It runs even if an optional input is absent.
    gradient_function: Callable[..., Any] | None = None
    backward: Callable[..., None] | None = None  # A gradient that needs the whole backward pass.
    prepared: dict[Hashable, Prepared] = field(default_factory=dict)  # By signature.
    _choosers: dict[str, Chooser] = field(default_factory=dict)
    _: KW_ONLY
    elementwise: bool = False  # Its inputs broadcast, and each element is computed on its own.
    is_identity: bool = False  # The output is the first input.
    changes_only_shape: bool = False  # So if the shape stays, the output is the first input.
    on_host: bool = False  # Its kernel runs on the CPU, wherever the op is placed.

    backend: ClassVar[str] = "numpy"
    is_control_flow: ClassVar[bool] = False  # Its attributes hold branches, or a loop's body.

    __call__: ClassVar[Callable[..., Any]] = dispatch

    def __post_init__(self) -> None:
        self.uses_variable = bool(self.effects & (Effect.READS | Effect.WRITES))
        if self.uses_variable:
            self.kernel = atomic(self.kernel)
        self.sees_values = any(kind.static for kind in self.takes)
        self.all_inputs_carry_gradients = all(kind.carries_gradient for kind in self.takes)
        self.may_call_user = bool(self.effects & Effect.EXTERNAL) or not self.is_built_in
        _all_ops.add(self)
        # An op that is defined again, as by a notebook's cell, replaces the old one.
        if self.name not in registry or not registry[self.name].is_built_in:
            registry[self.name] = self

    @property
    def is_built_in(self) -> bool:
        return is_ours(self.kernel)

    def gradient(self, function: Function) -> Function:
        """Register `function(call, *output_gradients)`, written in ops, as the gradient.

        It returns one entry for each leading input (a lone one needs no tuple): a gradient, None,
        or a function that computes the gradient and is called only if that one is needed.
        """
        self.gradient_function = function
        return function

    def kernel_for(self, backend: str) -> Callable[[Function], Function]:
        """Register `choose(*input_specs, **attributes)`, which returns a back end's kernel.

        It is asked once for each signature, with known shapes. None leaves the op's own kernel.
        """

        def register(choose: Function) -> Function:
            self._choosers[backend] = choose
            known_backends.add(backend)
            self.prepared.clear()
            return choose

        return register

    def chooser(self, backend: str) -> Chooser | None:
        return self._choosers.get(backend)

    def kinds(self, count: int) -> Sequence[Kind]:
        """Return the kinds of `count` inputs."""
        extra = count - len(self.takes)
        return self.takes[:count] + self.takes[-1:] * extra if extra else self.takes

    def specs_of(self, inputs: Sequence[Tensor]) -> list[Spec]:
        """Return what the rule gets to see of `inputs`."""
        if not self.sees_values:
            return [x.spec for x in inputs]
        pairs = zip(self.kinds(len(inputs)), inputs, strict=True)
        return [x.spec.holding(x.static_value()) if kind.static else x.spec for kind, x in pairs]

    def infer(self, inputs: Sequence[Spec], attributes: Attributes) -> Specs:
        """Check the inputs, and return the specs of the outputs."""
        return self.prepare(inputs, attributes).specs

    def prepare(
        self, inputs: Sequence[Spec], attributes: Attributes, backend: str | None = None
    ) -> Prepared:
        """Apply the rule and choose the kernel. Every mode comes here, so all get the same ones."""
        signature: tuple[Hashable, ...] | None = None
        if self.plain_attributes:
            signature = (*inputs, *attributes.items())
            if backend and backend != Op.backend:
                signature += (backend,)
        try:
            if prepared := self.prepared.get(signature):
                return prepared
        except TypeError:  # An attribute is a list or an array.
            signature = None
        specs = self._check(inputs, attributes)
        if (backend := backend or Op.backend) in foreign_backends:
            kernel = foreign_backends[backend](self, inputs, attributes, specs)
            kernel = kernel or self._choose_kernel(inputs, attributes, specs, "numpy")
        else:
            kernel = self._choose_kernel(inputs, attributes, specs, backend)
        if signature is not None:
            if len(self.prepared) >= _REMEMBERED_SIGNATURES:
                self.prepared.clear()
            self.prepared[signature] = Prepared(specs, kernel)
        return Prepared(specs, kernel)

    def _check(self, inputs: Sequence[Spec], attributes: Attributes) -> Specs:
        tied = None
        for kind, spec in zip(self.kinds(len(inputs)), inputs, strict=True):
            if spec.dtype not in kind.accepts:
                raise TypeError(f"needs {kind.description}, but got {spec.dtype}; try cast()")
            if kind.tied:
                tied = tied or spec.dtype.base_dtype
                if spec.dtype.base_dtype is not tied:
                    problem = f"cannot mix {tied} with {spec.dtype.base_dtype}; try cast()"
                    raise TypeError(problem + ", since no dtype is converted for you")
        return self.rule(*inputs, **attributes)

    def _choose_kernel(
        self, inputs: Sequence[Spec], attributes: Attributes, specs: Specs, backend: str
    ) -> Kernel:
        choose = self.chooser(backend)
        known = all(is_known(x.shape) and None not in (x.values or ()) for x in inputs)
        if choose and known and (kernel := choose(*inputs, **attributes)):
            kernel = kernel if is_ours(choose) else held_to(specs, kernel)
            return atomic(kernel) if self.uses_variable else kernel
        return self.kernel if self.is_built_in else held_to(specs, self.kernel)

    def __repr__(self) -> str:
        return f"<Op {self.name}>"


def define_op(
    rule: Callable[..., Specs], *takes: Kind, name: str | None = None, **options: Any
) -> Callable[[Kernel], Op]:
    """Turn a NumPy kernel into an op. The kernel `bias_add` gives the op `BiasAdd`."""

    def define(kernel: Kernel) -> Op:
        return Op(name or kernel.__name__.title().replace("_", ""), kernel, rule, takes, **options)

    return define


@dataclass(eq=False, slots=True)
class Call:
    """One use of an op: all that its gradient needs to know."""

    op: Op
    inputs: Sequence[Tensor]
    attributes: Attributes
    outputs: Sequence[Tensor]

    @property
    def input(self) -> Tensor:
        return self.inputs[0]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]


class Prepared(NamedTuple):
    """What an op needs to run on inputs of one signature."""

    specs: Specs
    kernel: Kernel


# Choosing kernels. A user's is held to what its rule promises, since later kernels count on that.

known_backends = {"numpy"}
# Where the arrays are not NumPy's, a back end is asked for the kernel of every op.
foreign_backends: dict[str, Chooser] = {}
_all_ops: weakref.WeakSet[Op] = weakref.WeakSet()
_REMEMBERED_SIGNATURES = 256


def use_backend(name: str) -> None:
    """Have every op choose its kernels anew."""
    Op.backend = name
    for op in _all_ops:
        op.prepared.clear()


def is_ours(function: Callable[..., object]) -> bool:
    function = function.func if isinstance(function, functools.partial) else function
    return str(getattr(function, "__module__", "")).startswith("minigraph.")


def held_to(specs: Specs, kernel: Kernel) -> Kernel:
    """Return `kernel`, made to give C-contiguous arrays, and to raise unless they fit `specs`."""

    def checked(*arrays: Array, **attributes: object) -> object:
        result = kernel(*arrays, **attributes)
        if not isinstance(specs, list):
            return result if specs is None else _fitted(result, specs)
        if not isinstance(result, (list, tuple)) or len(result) != len(specs):
            raise ValueError(f"its rule promises a list of {len(specs)}, but its kernel gave none")
        return list(map(_fitted, result, specs))

    return checked


def _fitted(value: Array | None, spec: Spec) -> Array | None:
    if spec.dtype not in ELEMENTS or (value is None and spec.optional):
        return value
    is_number = type(value) in (bool, int, float)
    array = library_of(value).asarray(value, spec.dtype.numpy if is_number else None, order="C")
    if array.dtype != spec.dtype.numpy or not compatible(array.shape, spec.shape):
        given = f"its kernel gave {array.dtype} {array.shape}"
        raise ValueError(f"its rule promises {spec.dtype} {spec.shape}, but {given}")
    return array
