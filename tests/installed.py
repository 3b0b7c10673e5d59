"""Check an installed copy that has only its required packages. See `make wheel-check`."""

import pathlib

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

package = pathlib.Path(mg.__file__).parent
assert "site-packages" in package.parts, f"{package} is not an installed copy"
assert (package / "py.typed").is_file()


@run_in_graph_and_eager_modes
def train_one_step():
    layer = mg.layers.BatchNormalization()
    step = mg.train.AdamOptimizer().minimize(lambda: layer([[1.0], [3.0]], training=True)[0])
    evaluate(mg.global_variables_initializer())
    evaluate([step, layer.updates])
    assert evaluate(layer.moving_mean) > 0
    return layer.variables


train_one_step()
print(f"minigraph {mg.__version__} works as installed")
