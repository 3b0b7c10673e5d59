"""Warnings and explanations that come unasked. For the tools that one calls, see `debug/`."""

from minigraph.diagnostics.session_checks import SessionChecks
from minigraph.diagnostics.statistics import StatisticsCheck
from minigraph.graph.session import checks_class
from minigraph.listening import save_checks

checks_class[:] = [SessionChecks]
save_checks.append(StatisticsCheck.note_save)
