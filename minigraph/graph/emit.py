"""Turning a plan into Python: one function for each (sub)plan, and one line for each step."""

import itertools
import keyword
import linecache
import re
import traceback
import weakref
from collections.abc import Sequence
from typing import Any

from minigraph.core.arrays import QUIET, quietly
from minigraph.core.errors import kernel_failure
from minigraph.core.spec import Array
from minigraph.core.store import Names
from minigraph.core.tensor import Tensor
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan, Step

_numbers = itertools.count()


class Program:
    """A plan as a Python function: the usual last stage. Tracebacks show its `source`."""

    def __init__(self, plan: Plan) -> None:
        self._calls_user = any(s.op.may_call_user for each in plan.walk() for s in each.steps)
        writer = _Writer()
        name = writer.function(plan, "run")
        self.source, self._operations = "\n".join(writer.lines), writer.operations
        self._file = f"<plan {next(_numbers)}>"
        exec(compile(self.source, self._file, "exec"), writer.namespace)
        self._function = writer.namespace.pop(name)  # No cycle, so closing a session frees it all.
        self.namespace = writer.namespace
        linecache.cache[self._file] = (0, None, self.source.splitlines(True), self._file)
        weakref.finalize(self, linecache.cache.pop, self._file, None)

    def __call__(self, arguments: Sequence[Array]) -> Sequence[Array]:
        try:
            return (quietly if self._calls_user else QUIET.copy().run)(self._function, *arguments)
        except Exception as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in frames if frame.f_code.co_filename == self._file]
            operation = self._operations[lines[-1]]
            failure = kernel_failure(str(operation), error, operation.location)
            failure.op = failure.op or operation  # A step may run a program of its own.
            raise failure  # noqa: B904 (It sets the cause itself.)


class _Writer:
    """Collects the lines of source, and the values that their names stand for."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.operations: dict[int, Operation] = {}  # By line number.
        self.namespace: dict[str, Any] = {}  # Kernels, constants and attributes.
        self._identifiers: dict[Tensor | int | None, str] = {}  # Other values go by their id.
        self._names = Names(dict.fromkeys([*keyword.kwlist, "_", "__debug__", "__builtins__"], 1))

    def function(self, plan: Plan, hint: str) -> str:
        """Write the function for `plan`, after those of its subplans, and return its name."""
        last_use = {tensor: step for step in plan.steps for tensor in step.inputs}
        kept = {*plan.results, *plan.parameters}
        body = []
        for step in plan.steps:
            line = self._statement(plan, step, [y in last_use or y in kept for y in step.outputs])
            dead = [x for x in dict.fromkeys(step.inputs) if last_use[x] is step]
            if dead := [x for x in dead if x not in kept and x not in plan.constants]:
                line += f"; del {self._tensors(plan, dead)}"
            body.append((line, step.operation))
        name = self._fresh(hint)
        self.lines.append(f"def {name}({self._tensors(plan, plan.parameters)}):")
        for line, operation in body:
            self.lines.append(f"    {line}")
            self.operations[len(self.lines)] = operation
        self.lines += [f"    return [{self._tensors(plan, plan.results)}]", ""]
        return name

    def _statement(self, plan: Plan, step: Step, used: list[bool]) -> str:
        arguments = [self._tensors(plan, step.inputs)] if step.inputs else []
        for key, value in plan.keywords(step).items():
            arguments.append(f"{key}={self._attribute(f'{step.operation.name}_{key}', key, value)}")
        hint = step.op.name if step.verified else f"checked_{step.op.name}"
        call = f"{self._bind(step.runnable(), hint)}({', '.join(arguments)})"
        several = step.operation.returns_list
        optional = [] if step.op.takes_absent else [x for x in step.inputs if x.spec.optional]
        if optional:
            test = " or ".join(f"{self._tensors(plan, [x])} is None" for x in optional)
            call = f"{[None] * len(used) if several else None} if {test} else {call}"
        if not any(used):
            return call
        targets = self._tensors(plan, step.outputs)
        unused = [y for y, needed in zip(step.outputs, used, strict=True) if not needed]
        line = f"[{targets}] = {call}" if several else f"{targets} = {call}"
        return f"{line}; del {self._tensors(plan, unused)}" if unused else line

    def _attribute(self, full_name: str, key: str, value: object) -> str:
        if isinstance(value, Plan):
            return self.function(value, full_name)
        if value is None or type(value) in (bool, int):
            return repr(value)
        return self._bind(value, key)

    def _tensors(self, plan: Plan, tensors: Sequence[Tensor | None]) -> str:
        for tensor in tensors:
            if tensor is not None and tensor not in self._identifiers:
                hint = getattr(tensor, "name", "captured").removesuffix(":0")
                name = self._identifiers[tensor] = self._fresh(hint)
                if tensor in plan.constants:
                    self.namespace[name] = plan.constants[tensor]
        return ", ".join(self._identifiers.get(tensor, "None") for tensor in tensors)

    def _bind(self, value: object, hint: str) -> str:
        if id(value) not in self._identifiers:
            self._identifiers[id(value)] = self._fresh(hint)
            self.namespace[self._identifiers[id(value)]] = value
        return self._identifiers[id(value)]

    def _fresh(self, hint: str) -> str:
        """Return a new identifier. Nothing of a user's names but letters and digits gets in."""
        return self._names.unique(re.sub(r"\W|^(?=\d|$)", "_", hint, flags=re.ASCII))
