"""Programs that use the iterator and summary ops, for the audit in `ops/test_registry.py`."""

import numpy as np

import minigraph as mg
from minigraph import data, summary


def pipelines_and_summaries():
    iterator = data.Dataset.from_tensor_slices(np.ones((3, 2, 2, 1))).batch(2)
    iterator = iterator.make_initializable_iterator()
    images = iterator.get_next()
    parts = [summary.scalar("mean", mg.reduce_mean(images)), summary.histogram("pixels", images)]
    parts.append(summary.text("note", "two by two"))
    return [iterator.initializer, summary.merge([*parts, summary.image("images", images)])]
