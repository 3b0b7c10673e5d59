"""Gradients without a tape: a graph has recorded everything anyway."""

from typing import Any

from minigraph import nest
from minigraph.autodiff.backward import BackwardPass, as_anchor, differentiate
from minigraph.autodiff.blocks import calls_of
from minigraph.core.mode import current_mode
from minigraph.core.scopes import name_scope
from minigraph.tracebacks import with_short_traceback


@with_short_traceback
def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: str = "none",
) -> list[Any]:
    """Return the gradient of the sum of `ys` for each of `xs`, or None where there is no path.

    `grad_ys` weights the sum, and tensors in `stop_gradients` count as constants. Eager mode keeps
    no history, so there, and in code for both modes, use a `GradientTape`.

    >>> x = mg.constant(3.0)
    >>> (slope,) = mg.gradients(x * x, [x])
    >>> print(mg.Session().run(slope))
    6.0
    """
    with name_scope(name, "gradients", [ys, xs]):
        mode = current_mode()

        def anchors(values: Any) -> list[Any]:
            return [as_anchor("gradients", value) for value in nest.flatten(values)]

        targets, sources = anchors(ys), anchors(xs)
        backward = BackwardPass(
            calls_of(mode.history(targets + sources)),
            sources,
            set(anchors([] if stop_gradients is None else stop_gradients)),
        )
        several = isinstance(ys, (list, tuple)) or (isinstance(grad_ys, list) and len(grad_ys) == 1)
        upstream = None if grad_ys is None else list(grad_ys) if several else [grad_ys]
        return differentiate(backward, targets, upstream, sources, unconnected_gradients)
