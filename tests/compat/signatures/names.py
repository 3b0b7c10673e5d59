"""List everything that `import tensorflow` offers and that can be called, methods included.

`tf.contrib` and the private modules are left out.
"""

import inspect

from minigraph.compat.modules import MODULES, Later, names_in


def callables():
    """Return each, with its class if it is a method, by path."""
    found = {}
    for module in MODULES:
        if module.startswith(("tf.contrib", "tf.python", "tf.examples")):
            continue
        for name, value in names_in(module).items():
            if isinstance(value, Later) or not callable(value):
                continue
            found[f"{module}.{name}"] = value, None
            for member in dir(value) if inspect.isclass(value) else ():
                method = getattr(value, member, None)
                is_ours = (getattr(method, "__module__", None) or "").startswith("minigraph")
                if not member.startswith("_") and inspect.isroutine(method) and is_ours:
                    found[f"{module}.{name}.{member}"] = method, value
    return found


if __name__ == "__main__":
    print(*sorted(callables()), sep="\n")
