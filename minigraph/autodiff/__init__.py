"""Differentiation: one backward pass, over calls that come from a tape or from a graph."""
