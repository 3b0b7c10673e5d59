"""The decorator: it finds or makes the trace for a call's signature, and runs it."""

import contextlib
import copy
import functools
import types
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, overload

from minigraph import nest
from minigraph.core.context import Binding, guarding_lock, renewed_lock
from minigraph.core.devices import Node, device_stack, place
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, blaming, refuse_unsupported, shorten, user_location
from minigraph.core.mode import Mode, current_mode, use_mode
from minigraph.core.op import Attributes, Effect, Op
from minigraph.core.scopes import control_dependencies
from minigraph.core.slices import map_parts
from minigraph.core.spec import either
from minigraph.core.store import OnNewVariable, Store
from minigraph.core.tensor import Operand, Tensor
from minigraph.core.transform import Transform, transforms
from minigraph.eager.mode import EagerMode
from minigraph.graph.compiler import is_customized
from minigraph.graph.control_flow.subgraph import keeps_effects
from minigraph.graph.operation import Operation
from minigraph.graph.recording import GraphMode
from minigraph.ops.control_flow import diverging
from minigraph.ops.identity import identity, no_op
from minigraph.tracing import signature
from minigraph.tracing.reads import Reads
from minigraph.tracing.signature import Edited, Input, Result, Signature, Specs, TensorSpec
from minigraph.tracing.trace import Shapes, Trace
from minigraph.transforms.custom import require_function
from minigraph.variables.calls import held_still, layer_call
from minigraph.variables.variable import Variable


class BoundMethods(dict[Hashable, Any]):
    """One object's traced methods, kept in that object so that both are freed together."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return BoundMethods, ()  # A deep copy of the object, or a pickle, starts with none.


# Calling a `function` while a graph is being built: its body simply adds its ops there.


class _Effects(Transform):
    """Chains the ops with effects, so that no schedule can reorder them.

    At the bottom of the stack, it sees the ops that the graph gets, apart from initializers.
    """

    def __init__(self) -> None:
        self.stateful = defaultdict[Mode, list[Operation]](list)  # By graph, or by branch.
        self._reads = defaultdict[Mode, list[Operation]](list)  # Since the last stateful op.

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        result = op(*inputs, name=name, **attributes)
        graph = current_mode().responsible_for(inputs)
        if isinstance(graph, GraphMode) and (new := graph.operations[-1]).effects & ~Effect.FED:
            before = self.stateful[graph][-1:]
            if new.is_stateful:
                before += self._reads.pop(graph, [])
                self.stateful[graph].append(new)
            else:
                self._reads[graph].append(new)
            new.control_inputs = list(dict.fromkeys(new.control_inputs + before))
        return result


def _inline(graph: Mode, body: Callable[[], object]) -> Any:
    """Return the results of `body()`, made to wait for every stateful op that it adds.

    A variable among them is read after those ops. For None, return an op that stands for them.
    """
    if keeps_effects.get() and getattr(graph, "keeps_effects", False):
        return body()  # This is inside another function, where every stateful op runs.
    effects = _Effects()
    with Binding(keeps_effects, True), Binding(transforms, (effects, *transforms.get())):
        results = body()
    if not (stateful := effects.stateful.get(graph)):
        return results

    def waiting(result: object) -> object:
        if isinstance(result, Operation):
            with control_dependencies([result]):
                return no_op()
        return identity(result) if isinstance(result, Operand) else result

    with control_dependencies(stateful):
        return no_op() if results is None else map_parts(waiting, results)


# The decorator

_FREE_TRACES = 5  # The last brings a warning. A trace costs as much as 30 eager calls, so later
_CALLS_FOR_EACH_CASE = 5  # cases wait for theirs, and the more of them there are, the longer,
_LONGEST_WAIT = 200  # up to so many calls.
_KEPT = 16  # Traces for one key, which differ in what they have read. Older ones are dropped.
_BINDING = guarding_lock()
Key = tuple[Signature, ...]  # What a call inherits, and then each parameter's signature.
Values = Sequence[object]


class _OpenShapes(Shapes):
    """The end of the key of a trace that leaves sizes open: a shape for each input."""


class Function(Generic[Result]):
    """What `function` returns. `python_function` is the function that it was given."""

    def __init__(self, body: Callable[..., Result], input_signature: Specs | None) -> None:
        functools.update_wrapper(self, body, updated=())
        self.python_function, self.input_signature = body, input_signature
        self.last_trace: Trace | None = None  # The newest, for tools that look inside.
        self._name = getattr(body, "__name__", type(body).__name__)
        self._parameters = signature.Parameters(body, input_signature)
        self._traces: dict[Key, list[Trace]] = {}
        self._counts, self._misses = Counter[Store](), dict[int, int]()
        self._shapes: dict[Key, Shapes] = {}  # By key without sizes, what its traces have shared.
        self._last_words: dict[str, tuple[str, Signature]] = {}  # For the warning.
        self._first_calls: dict[Trace, Trace] = {}  # Those that made variables, and have not run.
        self._homeless: dict[int, dict[str, Any]] = {}  # For objects that have no `__dict__`.
        self._needs_graph, self._needs_sizes = False, bool(input_signature)
        self._lock = renewed_lock()

    @property
    def trace_count(self) -> int:
        """How many times the function has been traced."""
        return self._counts.total()

    def __call__(self, /, *args: object, **kwargs: object) -> Result:
        try:
            mode = current_mode()
            if not isinstance(mode, EagerMode):
                with use_mode(mode.responsible_for(nest.flatten([args, kwargs]))) as graph:
                    return _inline(graph, lambda: self._run_python(args, kwargs))
            key, values, inputs = self._examine(mode, args, kwargs)
            trace = self._find(key, inputs) or self._for_new_case(mode, key, values, inputs)
            if trace is None:
                if not self.input_signature and {*map(type, inputs)} <= {mode.ready_type}:
                    return self.python_function(*args, **kwargs)
                return self._run_python(args, kwargs)
            if self._first_calls:
                trace = self._first_calls.pop(trace, trace)
            if transforms.get() and diverging() and trace.has_control_flow:
                return self._run_python(args, kwargs)  # A `vmap`'s examples may take other paths.
            result = trace.run(mode, inputs)
            return result.carry_out(args, kwargs) if type(result) is Edited else result
        except Exception as error:
            shorten(error)
            raise

    def _run_python(self, args: Values, kwargs: Mapping[str, object]) -> Any:
        with blaming(self._name):
            given = self._parameters.bind(args, kwargs)
            values = signature.map_inputs(lambda value, _: convert_to_tensor(value), given)
        if values is given:
            return self.python_function(*args, **kwargs)
        result = self._parameters.call(values)
        return result.carry_out(args, kwargs) if type(result) is Edited else result

    def trace_for(self, /, *args: object, **kwargs: object) -> Trace:
        """Return the trace that repeated eager calls with these arguments run, without running it.

        It is traced if need be, and so makes the variables that a first call would make.
        """
        mode = current_mode()
        if not isinstance(mode, EagerMode):
            problem = "a function is inlined in a graph, and has no trace there; use eager_mode()"
            raise blame(self._name, RuntimeError(problem))
        return self._add_trace(mode, *self._examine(mode, args, kwargs))

    def __get__(self, instance: object, owner: type | None = None) -> "Function[Result]":
        """As a method, it has its own traces for each object."""
        if instance is None:
            return self
        own = getattr(instance, "__dict__", None)
        if not isinstance(own, dict):
            own = self._homeless.setdefault(id(instance), {})
        with _BINDING:  # Two threads with a table each would each make the method's variables.
            table = own.get("_traced_methods")
            if table is None or table.get("owner") is not instance:  # A copy has the original's.
                table = own["_traced_methods"] = BoundMethods(owner=instance)
        if self not in table:
            method = types.MethodType(self.python_function, instance)
            table.setdefault(self, Function(method, self.input_signature))
        return table[self]

    def __deepcopy__(self, memo: dict[int, object]) -> "Function[Result]":
        """The traces hold the original's variables, so a copy must make its own."""
        return Function(copy.deepcopy(self.python_function, memo), self.input_signature)

    def __repr__(self) -> str:
        return f"<Function {self._name}, traced {self.trace_count} times>"

    def _examine(
        self, mode: EagerMode, args: Values, kwargs: Mapping[str, object]
    ) -> tuple[Key, Values, list[Input]]:
        """Return a call's key, its parameters' values, and the tensors and arrays among those.

        Inside a layer's call, that call's `training` is one more value.
        """
        device, call = "", layer_call.get()
        if device_stack.values.get():  # A trace's ops stay on the device that they were given.
            place(node := Node(self._name, "Call"), [], device_stack.get(mode.store))
            device = node.device
        key: Key = ((mode.store, device, held_still.get(), call and call.is_default),)
        inputs: list[Input] = []
        try:
            is_bound = len(args) == self._parameters.plain_count and not kwargs
            values = args if is_bound else self._parameters.bind(args, kwargs)
            if call:
                values = *values, call.training
            for value in values:
                if type(value) is mode.ready_type:
                    inputs.append(value)
                    key += (value.spec[:2],)
                    continue
                found: list[Input] = []
                key += (signature.signature_of(value, found),)
                for item in found:
                    if type(item) is not mode.ready_type and isinstance(item, Tensor):
                        mode.adopt(item.bare)  # It refuses a tensor that has no value.
                inputs += found
        except (TypeError, ValueError) as error:
            raise blame(self._name, error) from None
        return key, values, inputs

    def _find(self, key: Key, inputs: list[Input]) -> Trace | None:
        for trace in self._traces.get(key, ()):
            if trace.fits(inputs):
                return trace
        return None

    def _for_new_case(
        self, mode: EagerMode, key: Key, values: Values, inputs: list[Input]
    ) -> Trace | None:
        """Return a trace, or None if running the body eagerly is likely to cost less.

        Where sizes keep changing, as a decoder's do, one trace that leaves them open serves all.
        """
        count, case = self._counts[mode.store], key
        if count >= _FREE_TRACES - 1 and not (self._needs_sizes or transforms.get()):
            form, shapes = self._shared_shapes(key, inputs)
            if any(None in (shape or ()) for shape in shapes):
                case = *form, _OpenShapes(shapes)
        if case is not key and (trace := self._find(case, inputs)):
            return trace
        must_trace = count < _FREE_TRACES or self._needs_graph or is_customized()
        if not (must_trace or self._is_due(case)):
            return None
        if case is not key:
            with contextlib.suppress(Exception):  # A fault of the body's own comes again below.
                return self._add_trace(mode, case, values, inputs)
            self._needs_sizes = True
        return self._add_trace(mode, key, values, inputs)

    def _shared_shapes(self, key: Key, inputs: list[Input]) -> tuple[Key, Shapes]:
        """Return the key without sizes, and its shapes, with None where its traces had others."""
        form = signature.without_sizes(key)
        shapes = tuple([x.spec.shape if isinstance(x, Tensor) else x.shape for x in inputs])
        return form, tuple(map(either, shapes, self._shapes.get(form, shapes)))

    def _is_due(self, key: Key) -> bool:
        """Count a call that has no trace, and tell whether enough like it have come."""
        if len(self._misses) > 10_000:
            self._misses.clear()
        calls = self._misses.get(number := hash(key), 0) + 1  # The key would keep objects alive.
        is_due = calls >= min(_CALLS_FOR_EACH_CASE * max(len(self._misses), 1), _LONGEST_WAIT)
        self._misses[number] = -_LONGEST_WAIT if is_due else calls  # Its trace may not last.
        return is_due

    def _add_trace(self, mode: EagerMode, key: Key, values: Values, inputs: list[Input]) -> Trace:
        """Trace the body, unless another thread just has.

        A call that makes variables is unlike later ones, so then the body is traced a second time.
        """
        with self._lock:
            if later := self._find(key, inputs):
                return later
            arguments = dict(zip([*self._parameters.names, "outer.training"], values, strict=False))
            made, shapes = list[Variable](), key[-1] if type(key[-1]) is _OpenShapes else ()
            with OnNewVariable(mode.store, made.append):
                first = later = self._record(mode, arguments, shapes)
            if made and not first.reads.counts:
                with OnNewVariable(mode.store, self._refuse_variable):
                    later = self._record(mode, arguments, shapes)
                if later.reads.effect:
                    problem = (
                        "makes variables, and so is traced twice, but changes Python's values each "
                        f"time: {later.reads.effect}. Keep what changes in a Variable, or outside"
                    )
                    raise blame(self._name, ValueError(problem))
                self._first_calls[later] = first
            if later.reads.is_repeatable and not (made and later is first):
                self._traces[key] = [later, *self._traces.get(key, ())][:_KEPT]
            # Trying open sizes must have no effect, and a loop may need them to stack no rows.
            if not (later.reads.effect or later.has_control_flow or self._needs_sizes):
                form, shared = self._shared_shapes(key[:-1] if shapes else key, inputs)
                self._shapes[form] = shared
            self._counts[mode.store] += 1
            if (count := self._counts[mode.store]) in (_FREE_TRACES - 1, _FREE_TRACES):
                self._watch_retracing(count, arguments)
            self.last_trace, self._needs_graph = later, self._needs_graph or later.needs_graph
            return later

    def _record(self, mode: EagerMode, arguments: dict[str, object], shapes: Shapes) -> Trace:
        def body(trace: Trace) -> Result | Edited:
            add, named = trace.add_input, arguments.items()
            values = [signature.map_inputs(functools.partial(add, name), x) for name, x in named]
            if outer := layer_call.get():
                return outer.run_traced(lambda: self._parameters.call(values[:-1]), values[-1])
            return self._parameters.call(values)

        reads = Reads(self.python_function, arguments, bool(shapes))
        return Trace(mode, self._name, body, reads, shapes)

    def _refuse_variable(self, variable: Variable) -> None:
        problem = (
            f"makes a new variable ({variable.name}) in every call. Move `v = Variable(...)`, "
            "layers and optimizers out of the function, or make them once, as in "
            "`if self.v is None: self.v = Variable(...)`; wrap functional layers in make_template"
        )
        raise blame(self._name, ValueError(problem))

    def _watch_retracing(self, count: int, arguments: dict[str, object]) -> None:
        """At the last free trace, warn of what has changed since the one before."""
        old, self._last_words = self._last_words, signature.describe(arguments)
        if count == _FREE_TRACES and self.last_trace:
            differing = {x: new for x, new in self._last_words.items() if old.get(x, new) != new}
            changes = [signature.change_of(x, old[x][0], new[0]) for x, new in differing.items()]
            last = self.last_trace.reads
            reason = "; ".join(changes) or last.effect or last.first_change()
            message = (
                f"{self._name} has been traced {count} times, so new cases may now run eagerly: "
                f"{reason or 'it is called in another context'}. Pass numbers that change as "
                "arrays, or keep them in variables; draw with ops such as random_normal; and give "
                "sizes that change as None in input_signature"
            )
            warnings.warn_explicit(message, UserWarning, *user_location())


# A checker learns the type of the result. It cannot hold the arguments to the body's annotations,
# since a parameter that is a `Tensor` in the body also takes an array.
@overload
def function(
    func: Callable[..., Result], input_signature: Specs | None = None, autograph: bool = False
) -> Function[Result]: ...
@overload
def function(
    func: None = None, input_signature: Specs | None = None, autograph: bool = False
) -> Callable[[Callable[..., Result]], Function[Result]]: ...
def function(
    func: Callable[..., Result] | None = None,
    input_signature: Specs | None = None,
    autograph: bool = False,
    experimental_autograph_options: None = None,
    experimental_relax_shapes: bool = False,
    experimental_compile: bool | None = None,
) -> Function[Result] | Callable[..., Function[Result]]:
    """Turn an eager function into a graph, which gives the same bits, faster.

    The body's Python runs only when it is traced: once for each signature, which is the dtypes and
    shapes of tensors and arrays and the values of other arguments. Every stateful op that it
    makes runs in each call, in order. Inside a graph, or another function, the body is inlined.

    >>> double = mg.function(lambda x: x * 2)
    >>> with mg.eager_mode():
    ...     print(double(mg.ones([2])).numpy(), double(mg.zeros([2])).numpy(), double.trace_count)
    [2. 2.] [0. 0.] 1
    """
    refuse_unsupported(
        "function",
        autograph=autograph,
        experimental_autograph_options=experimental_autograph_options,
        experimental_relax_shapes=experimental_relax_shapes,
        experimental_compile=experimental_compile,
    )
    if input_signature is not None and not (
        isinstance(input_signature, (list, tuple))
        and all(isinstance(x, TensorSpec) for x in nest.flatten(input_signature))
    ):
        raise blame("function", TypeError("input_signature must be a list of TensorSpecs"))
    if func is None:
        return functools.partial(function, input_signature=input_signature)
    return Function(require_function("function", func), input_signature)
