"""What `vmap` does with an op that has no rule, such as a user's: it loops over the examples."""

from collections.abc import Callable, Sequence
from typing import Any

from minigraph import nest
from minigraph.batching.batch import Batch
from minigraph.core import dtypes
from minigraph.core.op import Attributes, Op
from minigraph.core.scopes import control_dependencies
from minigraph.core.spec import Spec
from minigraph.core.tensor import Tensor
from minigraph.ops.absent import absent, all_present, as_present
from minigraph.ops.constants import range_
from minigraph.ops.control_flow import cond
from minigraph.ops.identity import group, identity
from minigraph.ops.sequences import Output, loop_over_rows


def apply_to_each(
    batch: Batch, op: Op, inputs: Sequence[Tensor], attributes: Attributes, specs: list[Spec]
) -> Any:
    """Return the list of the op's stacked outputs or, if it has none, what to wait for."""

    is_summary = op.name.endswith("Summary")  # A writer takes one message, and not a stack of them.
    if is_summary or any(spec.dtype is dtypes.variant for spec in [x.spec for x in inputs] + specs):
        raise ValueError("under vmap, it has no meaning; return its input, and use that afterwards")

    def loop(values: list[Tensor]) -> list[Tensor]:
        def step(_: Any, rows: list[Tensor]) -> Any:
            remaining = iter(rows[1:])
            pairs = zip(inputs, values, strict=True)
            result = op(*[next(remaining) if batch.owns(x) else v for x, v in pairs], **attributes)
            if specs:
                return (), nest.flatten(result)
            with control_dependencies([result]):
                return (), [identity(rows[0])]

        batched = [value for x, value in zip(inputs, values, strict=True) if batch.owns(x)]
        outputs = [Output(spec.dtype, spec.shape) for spec in specs] or [Output(dtypes.int32)]
        return loop_over_rows("vmap", step, (), [range_(batch.count()), *batched], outputs)[1]

    results = _unless_absent(loop, list(map(batch.unwrap, inputs)))
    return results if specs else group(results)


def _unless_absent(loop: Callable[[list[Tensor]], list[Tensor]], values: list[Tensor]) -> Any:
    """An op is skipped if an input is absent. A loop is not, so it goes into a branch."""
    results: list[Tensor] = []

    def run() -> list[Tensor]:
        results[:] = loop(list(map(as_present, values)))
        return results

    if not (optional := [value for value in values if value.spec.optional]):
        return list(map(identity, run()))
    return cond(all_present(*optional), run, lambda: [absent(spec=y.spec) for y in results], True)
