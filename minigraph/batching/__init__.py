"""`vmap`: running a function that was written for one example on a whole batch at once.

The function gets `Batched` tensors, which look like one example and hold all of them. The transform
in `transform.py` replaces each op on those by ops on the whole batch, as `rules.py` says, or else
by a loop. `paths.py` lets the examples take different branches, and different numbers of turns.
"""
