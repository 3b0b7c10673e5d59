"""Locks that survive `fork`, after which the thread that held one is gone."""

import os
import threading
import weakref
from typing import Any

_renewed: weakref.WeakSet[Any] = weakref.WeakSet()


def guarding_lock() -> "threading.RLock":
    """Return a lock for a module's short critical sections. `fork` waits for one to end."""
    lock = threading.RLock()
    if hasattr(os, "fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)
    return lock


def renewed_lock() -> "threading.RLock":
    """Return a lock that may be held for long, as around a user's code. A child finds it free."""
    _renewed.add(lock := threading.RLock())
    return lock


def _renew() -> None:
    for lock in _renewed:
        if lock.acquire(blocking=False):  # It is free, or the thread that forked has it.
            lock.release()
        else:
            lock._at_fork_reinit()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_renew)
