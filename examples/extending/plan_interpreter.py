"""A back end for whole plans: it walks the steps in each run, where the usual one writes Python."""

import minigraph as mg
from minigraph import extend


def interpreter(plan):
    """Return a function from the arrays of the plan's parameters to those of its results."""
    keywords = {step: plan.keywords(step) for step in plan.steps}
    for each in keywords.values():  # `Cond` and `While` call their branches and bodies.
        each |= {key: as_function(x) for key, x in each.items() if isinstance(x, extend.Plan)}

    def run(arguments):
        values = plan.constants | dict(zip(plan.parameters, arguments, strict=True))
        for step in plan.steps:
            outputs = step.compute([values[x] for x in step.inputs], keywords[step])
            values.update(zip(step.outputs, outputs, strict=True))
        return [values.get(result) for result in plan.results]  # A fetched op's result is None.

    return run


def as_function(subplan):
    run = interpreter(subplan)
    return lambda *arguments: run(arguments)


def main():
    x = mg.placeholder(mg.float32, [])
    power = mg.while_loop(lambda y: y < 100, lambda y: y * x, [x])
    with mg.Session() as session, extend.compiling(interpreter):
        value, (slope,) = session.run([power, mg.gradients(power, x)], {x: 3})
    print(f"3 ** 5 = {value:g}, and its slope is {slope:g}")


if __name__ == "__main__":
    main()
