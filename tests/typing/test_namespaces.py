"""The names that each public module offers. `check.py` holds type checkers to them."""

import importlib
import subprocess
import sys
import types
import typing

import numpy as np
import pytest

import minigraph as mg
from minigraph.compat.behaviour import replaced
from minigraph.compat.modules import MODULES, names_in
from minigraph.core import annotations, dtypes
from minigraph.layers import arguments
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

GATHERING = """
    . .compat .contrib .contrib.legacy_seq2seq .contrib.seq2seq .data .debug
    .distribute .errors .image .layers .linalg .math .nn .random .resource_variable_ops .rnn .slim
    .summary .testing .tracing .train
"""
# These also define things, and import some names only for that.
FOR_OWN_USE = {
    ".contrib.eager": "Callable Function GradientsAndVariables Layer Sequence blame mg unfrozen "
    "why_no_gpu",
    ".contrib.framework": "also_named train",
    ".contrib.layers": "Iterable Regularizer blame current_mode mg",
}


def python(*arguments, **options):
    return subprocess.check_output([sys.executable, *arguments], text=True, **options).strip()


@pytest.mark.parametrize("path", [*GATHERING.split(), *FOR_OWN_USE])
def test_all_lists_exactly_the_public_names(path):
    module = importlib.import_module(path, "minigraph")
    lazy = [name for name in module.__all__ if hasattr(module, name)]
    public = {name for name in (*vars(module), *lazy) if not name.startswith("_")}
    # Importing a submodule makes it an attribute, whether it is meant for users or not.
    optional = {name for name in public if f"{module.__name__}.{name}" in sys.modules}
    optional = {name for name in optional if isinstance(vars(module)[name], types.ModuleType)}
    private = {"Any", "typing", *FOR_OWN_USE.get(path, "").split()}
    assert public - optional - private <= set(module.__all__) <= public - private
    assert len(set(module.__all__)) == len(module.__all__)


def test_a_star_import_loads_no_tools_and_leaves_pythons_modules_alone():
    program = (
        "import math, random, sys, minigraph; from minigraph import *;"
        "tools = {'minigraph.debug', 'minigraph.compat'} & {*sys.modules};"
        "print(tools, math.__name__, random.__name__, layers.__name__)"
    )
    assert python("-c", program) == "set() math random minigraph.layers"


def test_tensorflow_has_no_names_that_are_only_for_annotations():
    helpers = {"Any", "Callable", "TYPE_CHECKING", "annotations", "Integers", "DTypeSpelling"}
    for path in MODULES:
        assert not [n for n in names_in(path) if n in helpers or n.endswith("Like")], path


@pytest.mark.parametrize("name", ["math", "random", "linalg", "image"])
def test_tensorflows_namespace_has_all_the_names_of_ours(name):
    module, names = getattr(mg, name), names_in(f"tf.{name}")
    ours = replaced({each: getattr(module, each) for each in module.__all__})
    assert all(names[each] is ours[each] for each in ours)


@run_in_graph_and_eager_modes
def test_the_namespaces_compute():
    assert evaluate(mg.math.divide_no_nan(mg.ones(()), mg.math.log(1.0))) == 0
    assert evaluate(mg.random.uniform([2], 3, 4, mg.int32)).tolist() == [3, 3]
    np.testing.assert_array_equal(evaluate(mg.linalg.inv([[2.0]])), [[0.5]])


def test_a_script_still_gets_pythons_math_and_random(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import tensorflow as tf, math, random\n"
        "print(math.__name__, random.__name__, tf.math.log is tf.log)"
    )
    assert python("-m", "minigraph", "run", script) == "math random True"


@pytest.mark.parametrize(
    ("literal", "table"),
    [
        (annotations.DTypeName, dtypes._SPELLINGS),
        (arguments.ActivationName, arguments._ACTIVATIONS),
        (arguments.InitializerName, arguments._INITIALIZERS),
    ],
)
def test_a_checker_accepts_the_same_strings_as_a_run(literal, table):
    assert set(typing.get_args(literal)) == {key for key in table if isinstance(key, str)}
