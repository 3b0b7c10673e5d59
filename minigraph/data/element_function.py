"""The function of a `map`. It is recorded once, in either mode, and then run for each element."""

from collections.abc import Callable
from typing import Any

from minigraph.control_flow.subgraph import Subgraph
from minigraph.core.config import ConfigProto
from minigraph.core.devices import CPU, device
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.transform import untransformed
from minigraph.data.layout import Layout, convert_element
from minigraph.data.stages import Elements, Run
from minigraph.graph.compiler import Compiler
from minigraph.graph.plan import Plan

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
