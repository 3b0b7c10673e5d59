"""A graph's `cond` and `while_loop`: single ops that own subgraphs, and their gradients.

Eager mode needs none of this, since Python itself branches and loops.
"""
