"""Switching on at once what otherwise waits until it pays."""

import contextlib
import math
from unittest import mock

from minigraph.eager import replay
from minigraph.graph import warming


@contextlib.contextmanager
def at_once(eager_runs=1):
    """Plans are hot from their first run, and eager mode replays after so many plain runs."""
    with (
        mock.patch.multiple(warming, RUNS=0, SECONDS=-math.inf),
        mock.patch.multiple(replay, RUNS=eager_runs, SECONDS=-math.inf),
    ):
        yield
