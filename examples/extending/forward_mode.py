"""Forward-mode differentiation by hand: each tensor carries its tangent along, as a tag."""

import minigraph as mg
from minigraph import extend

LISTS = {"EmptyList", "ToList", "Push", "Pop", "FromList"}  # `scan` and `map_fn` are made of these.
LINEAR = {"Identity", "Add", "Subtract", "Negative", "BiasAdd", "ReduceSum", "ReduceMean", *LISTS}
BILINEAR = {"Multiply", "MatMul", "Conv2D"}
SLOPES = {"Sin": mg.cos, "Exp": mg.exp, "Tanh": lambda x: 1 - mg.tanh(x) ** 2}


class Forward(extend.Tagging):
    def apply(self, op, inputs, attributes, name):
        y = op(*inputs, name=name, **attributes)
        outputs = [x for x in mg.nest.flatten(y) if isinstance(x, mg.Tensor)]
        is_discrete = all(x.dtype.is_integer or x.dtype.is_bool for x in outputs)
        if op.name in LISTS or (any(x in self.tags for x in inputs) and not is_discrete):
            tangents = self.tangent(op, inputs, [self.tag(x) for x in inputs], attributes)
            self.tags.update(zip(outputs, mg.nest.flatten(tangents), strict=True))
        return y

    def tangent(self, op, inputs, tangents, attributes):
        if op.name in LINEAR:
            return op(*tangents, **attributes)
        if op.name in BILINEAR:  # The product rule.
            (a, b), (da, db) = inputs, tangents
            return op(da, b, **attributes) + op(a, db, **attributes)
        if op.name in SLOPES:  # The chain rule.
            return SLOPES[op.name](inputs[0]) * tangents[0]
        raise NotImplementedError(f"Forward has no rule for {op.name}")


def derivative(f, x):
    with extend.transforming(Forward()) as forward:
        forward.tags[x] = mg.ones_like(x)
        return forward.tag(f(x))


if __name__ == "__main__":
    with mg.eager_mode():
        print(f"{derivative(lambda x: x * mg.sin(x), mg.constant(2.0)):.4f}")  # sin 2 + 2 cos 2
