"""A user's ops on variables, in a module that servers can import."""

import operator
import threading

from minigraph.extend import HANDLE, Effect, define_op, like_input


class Unreadable:
    def __reduce__(self):
        return operator.truediv, (1, 0)


class TwoPartError(Exception):
    """It can be pickled, but not unpickled."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@define_op(lambda handle, mishap: like_input(handle), HANDLE, effects=Effect.WRITES)
def misbehave(cell, mishap):
    if mishap == "unpicklable error":
        raise ValueError(threading.Lock())
    if mishap == "unreadable error":
        raise TwoPartError("a", "b")
    if mishap == "exit":
        raise SystemExit
    return threading.Lock()


@define_op(lambda handle: [like_input(handle)] * 2, HANDLE, effects=Effect.READS)
def neighbors(cell):
    return [cell.read() - 1, cell.read() + 1]


@neighbors.kernel_for("tenfold")
def _(handle):
    return lambda cell: [10 * (cell.read() - 1), 10 * (cell.read() + 1)]
