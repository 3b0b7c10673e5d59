"""An iterator's position is state, like a variable's value: each session has its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from minigraph.core.context import renewed_lock
from minigraph.core.devices import CPU, ConfigProto, device
from minigraph.core.errors import (
    FailedPreconditionError,
    OutOfRangeError,
    blame,
    refuse_unsupported,
)
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.op import Effect, define_op
from minigraph.core.resources import Resources
from minigraph.core.spec import UNCHECKED, Array, Spec, compatible
from minigraph.core.transform import untransformed
from minigraph.data.layout import Layout, convert_element
from minigraph.data.stages import Element, Elements, Recipe, Run
from minigraph.eager.mode import EagerMode
from minigraph.graph.compiler import Compiler
from minigraph.graph.control_flow.subgraph import Subgraph
from minigraph.graph.operation import ancestors
from minigraph.graph.plan import Plan
from minigraph.ops.handles import new_handle
from minigraph.ops.identity import placeholder_op

# The function of a `map`. It is recorded once, in either mode, and then run for each element.

ON_THE_CPU = ConfigProto(allow_soft_placement=True)  # A pipeline has no other device.


class ElementFunction(Subgraph):
    """Like a loop's body, it may use the tensors and variables around it."""

    def __init__(self, function: Callable[..., Any], given: Layout) -> None:
        super().__init__(current_mode(), "the function of a Dataset.map")
        with use_mode(self), untransformed(), device(None), device(CPU):
            element = given.pack([self.add_parameter(spec, "element") for spec in given.specs])
            result = function(*element) if type(element) is tuple else function(element)
            # `py_func` returns a list, and it is meant as several tensors.
            self.layout, results = convert_element(
                tuple(result) if isinstance(result, list) else result
            )
        self.results = [self.adopt(tensor) for tensor in results]
        # The function may have called `set_shape` on its arguments, which only the data can prove.
        claimed = given.with_shapes(spec.shape for spec in self.parameter_specs)
        self._claimed = None if claimed.specs == given.specs else claimed

    def applied_to(self, elements: Elements, run: Run) -> Elements:
        def make_plan() -> Plan:
            parameters = [*self.parameters, *self.captured]
            return Plan(run.resources).prune(self, parameters, self.results, self.required)

        compiler = run.keep(self, lambda: Compiler(make_plan, ON_THE_CPU))
        captured = [run.values[tensor] for tensor in self.captured]
        if claimed := self._claimed:
            elements = (claimed.checked(x, "despite set_shape, a map got") for x in elements)
        return (compiler([*element, *captured]) for element in elements)


# An iterator's position is state, like a variable's value: each session has its own.

_STATEFUL: Any = {
    "effects": Effect.EXTERNAL,
    "uses_resources": True,
    "plain_attributes": False,
    "differentiable": False,
}


class _Position:
    """How far one session, or eager mode, has come."""

    def __init__(self) -> None:
        self.lock = renewed_lock()
        self.elements: Elements | None = None
        self.failed = False

    def start(self, dataset: Recipe, values: Any, resources: Resources) -> None:
        run = Run(dict(zip(dataset.tensors, values, strict=True)), resources)
        self.elements, self.failed = dataset.elements(run), False

    def advance(self) -> Element:
        if self.elements is None:
            raise FailedPreconditionError(
                "the iterator is not initialized in this session; run its initializer first"
            )
        if self.failed:  # A generator that has raised is over, which must not pass for the end.
            raise FailedPreconditionError("the iterator has failed before; start it again")
        self.failed = True
        element = next(self.elements, None)
        self.failed = False
        if element is None:
            raise OutOfRangeError("the iterator has reached the end of its dataset")
        return element


@define_op(lambda *tensors, dataset, key: None, UNCHECKED, **_STATEFUL)
def _make_iterator(*values: Array, dataset: Recipe, key: object, resources: Resources) -> None:
    position = resources.get_or_create(key, _Position)
    with position.lock:
        # A feed may be the user's own array, which they are free to change after this run.
        owned = [
            value if tensor.dtype.is_ref else value.copy()
            for tensor, value in zip(dataset.tensors, values, strict=True)
        ]
        position.start(dataset, owned, resources)


@define_op(lambda specs, key, one_shot: list(specs), **_STATEFUL)
def _iterator_get_next(
    specs: tuple[Spec, ...], key: object, one_shot: Recipe | None, resources: Resources
) -> list[Array]:
    position = resources.get_or_create(key, _Position)
    with position.lock:
        if one_shot and position.elements is None:
            position.start(one_shot, _values_of(one_shot.tensors, resources), resources)
        element = position.advance()
    for array, spec in zip(element, specs, strict=True):
        if not compatible(array.shape, spec.shape):
            raise ValueError(f"promises the shape {spec.shape}, but an element has {array.shape}")
    return list(element)


def _values_of(tensors: list[Any], resources: Resources) -> Any:
    """Compute the tensors apart from the run that asks, so that later runs need not repeat it."""
    if not tensors or tensors[0].graph is None:
        return [tensor.static_value() for tensor in tensors]
    graph = tensors[0].graph
    return Compiler(lambda: Plan(resources).prune(graph, [], tensors, []), ON_THE_CPU)([])


class Iterator:
    """Gives a dataset's elements one by one, and then raises `OutOfRangeError`."""

    def __init__(self, layout: Layout, one_shot: Recipe | None = None) -> None:
        self._layout, self._one_shot = layout, one_shot
        self._mode = current_mode()
        self._initializers: list[Any] = []  # One, if the iterator was made for one dataset.

    @classmethod
    def one_shot(cls, dataset: Recipe) -> Self:
        """See `Dataset.make_one_shot_iterator`."""
        with use_mode(current_mode().responsible_for(dataset.tensors)) as mode:
            try:
                for operation in ancestors(map(mode.adopt, dataset.tensors)):
                    if operation.op in (placeholder_op, new_handle):
                        raise ValueError(
                            f"the dataset depends on {operation.name!r}, which needs a feed or "
                            "an initializer; use make_initializable_iterator()"
                        )
            except ValueError as error:
                raise blame("make_one_shot_iterator", error) from None
            if mode is not mode.root and not isinstance(mode, EagerMode):
                problem = "make the iterator outside functions and loops, and call get_next() here"
                raise blame("make_one_shot_iterator", RuntimeError(problem))
            return cls(dataset.layout, dataset)

    @classmethod
    def initializable(cls, dataset: Recipe) -> Self:
        """See `Dataset.make_initializable_iterator`."""
        with use_mode(current_mode().responsible_for(dataset.tensors)):
            iterator = cls(dataset.layout)
            iterator._initializers.append(iterator.make_initializer(dataset))
        return iterator

    @classmethod
    def from_structure(
        cls,
        output_types: Any,
        output_shapes: Any = None,
        shared_name: str | None = None,
        output_classes: Any = None,
    ) -> Self:
        """Return an iterator that `make_initializer` can point at any dataset of such elements."""
        subject = "Iterator.from_structure"
        refuse_unsupported(subject, shared_name=shared_name or None, output_classes=output_classes)
        try:
            return cls(Layout.declared(output_types, output_shapes))
        except (TypeError, ValueError) as error:
            raise blame(subject, error) from None

    @property
    def initializer(self) -> Any:
        """The op that starts the iterator. Eagerly it has already run, and this is None."""
        if not self._initializers:
            problem = "has no initializer; use make_initializable_iterator or make_initializer"
            raise blame("This iterator", ValueError(problem))
        return self._initializers[0]

    def make_initializer(self, dataset: Recipe, name: str | None = None) -> Any:
        """Return an op that starts this iterator on `dataset`."""
        try:
            self._layout.require_fit(dataset.layout)
        except (TypeError, ValueError) as error:
            raise blame("Iterator.make_initializer", error) from None
        with self._in_its_graph():
            return _make_iterator(*dataset.tensors, dataset=dataset, key=self, name=name)

    def get_next(self, name: str | None = None) -> Any:
        """Return the next element. In a graph, each run that needs the result moves on by one."""
        specs = self._layout.specs
        with self._in_its_graph():
            parts = _iterator_get_next(specs=specs, key=self, one_shot=self._one_shot, name=name)
        return self._layout.pack(parts)

    def _in_its_graph(self) -> Any:
        """Stay in a branch or a trace, but do not add ops to somebody else's graph."""
        mode = current_mode()
        return use_mode(mode if mode.store is self._mode.store else self._mode)

    @property
    def output_types(self) -> Any:
        return self._layout.types

    @property
    def output_shapes(self) -> Any:
        return self._layout.shapes

    def __iter__(self) -> Self:
        if not isinstance(current_mode(), EagerMode) or not isinstance(self._mode, EagerMode):
            problem = (
                "Python can loop over a dataset only in eager mode; in a graph, call "
                "make_one_shot_iterator().get_next() once, and run its result in the loop"
            )
            raise blame("Dataset", RuntimeError(problem))
        return self

    def __next__(self) -> Any:
        try:
            return iter(self).get_next()
        except OutOfRangeError:
            raise StopIteration from None

    next = __next__
