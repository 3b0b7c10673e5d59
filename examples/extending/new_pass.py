"""A rewrite of your own: compute a repeated subexpression only once."""

import minigraph as mg
from minigraph import debug
from minigraph.extend import Plan, rewriting


def merge_duplicates(plan: Plan) -> None:
    """Where two pure steps apply one op to the same inputs, use the first one's outputs."""
    for each in plan.walk():  # A branch or a loop's body is a plan of its own.
        first, replacements = {}, {}
        for step in each.steps:
            if step.is_pure and step.op.plain_attributes:
                inputs = [identify(each, replacements.get(x, x)) for x in step.inputs]
                original = first.setdefault((step.op, repr(step.attributes), *inputs), step)
                if original is not step:
                    replacements.update(zip(step.outputs, original.outputs, strict=True))
        each.replace(replacements)


def identify(plan: Plan, tensor: mg.Tensor) -> object:
    """Each `2` in `x * 2 + x * 2` is a tensor of its own, so scalar constants go by their bits."""
    value = plan.constants.get(tensor)
    is_number = value is not None and tensor.shape.ndims == 0 and hasattr(value, "tobytes")
    return (value.dtype, value.tobytes()) if is_number else tensor


def main() -> None:
    x = mg.placeholder(mg.float32, [3], "x")
    y = mg.tanh(x * 2) + mg.tanh(x * 2)
    with rewriting(merge_duplicates):
        print(debug.explain(y))


if __name__ == "__main__":
    main()
