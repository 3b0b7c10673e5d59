"""Indexing, sorting, padding and resizing give PyTorch's values, and its first two derivatives."""

import json

import numpy as np
import pytest

import minigraph as mg
from minigraph.image import resize_bilinear, resize_nearest_neighbor
from minigraph.testing import evaluate, run_in_graph_and_eager_modes
from tests.pytorch.record_tensors import ANSWERS, COLUMNS, INPUT, ZEROS


def resized(function, size, **options):
    return lambda x: function(x[None, ..., None], size, **options)[0, ..., 0]


FUNCTIONS = {
    "erf": mg.erf,
    "erfc": mg.erfc,
    "cumprod with zeros": lambda x: mg.cumprod(x - INPUT * (1 - ZEROS), 1),
    "sort": lambda x: mg.sort(x, 0),
    "gather": lambda x: mg.gather(x, COLUMNS, batch_dims=1),
    "index": lambda x: x[[[0], [-1], [0]], COLUMNS],
    "std": lambda x: x.T.std(0, ddof=1),
    "reflect": lambda x: mg.pad(x, [[0, 2], [3, 1]], "REFLECT"),
    "bilinear": resized(resize_bilinear, (5, 3), half_pixel_centers=True),
    "aligned bilinear": resized(resize_bilinear, (2, 7), align_corners=True),
    "nearest": resized(resize_nearest_neighbor, (5, 3)),
    "centered nearest": resized(resize_nearest_neighbor, (5, 3), half_pixel_centers=True),
}


@pytest.mark.parametrize(("name", "answers"), json.loads(ANSWERS.read_text("utf-8")).items())
@run_in_graph_and_eager_modes
def test_it_gives_pytorchs_answers(name, answers):
    function, x = FUNCTIONS[name], mg.constant(INPUT)
    first = mg.grad(lambda x: mg.sin(function(x)).sum())
    results = evaluate([function(x), first(x), mg.grad(lambda x: mg.square(first(x)).sum())(x)])
    tolerance = 1e-5 if results[0].dtype == np.float32 else 1e-12
    for result, answer in zip(results, answers, strict=True):
        np.testing.assert_allclose(result, answer, tolerance, tolerance)
    return results
