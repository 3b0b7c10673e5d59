"""Eager mode: an op runs as soon as it is called."""
