"""Warnings and explanations that come unasked. For the tools that one calls, see `debug/`."""

from minigraph.diagnostics.session_checks import SessionChecks
from minigraph.graph.session import checks_class

checks_class[:] = [SessionChecks]
