"""How copies of a variable on several devices would be kept alike. Here there is only one copy."""

import enum


class VariableSynchronization(enum.IntEnum):
    """When copies agree. A variable that agrees `ON_READ` is not trainable unless it says so."""

    AUTO, NONE, ON_WRITE, ON_READ = range(4)


class VariableAggregation(enum.IntEnum):
    """How the copies' updates are joined, which for one copy makes no difference."""

    NONE, SUM, MEAN, ONLY_FIRST_REPLICA = range(4)


def is_trainable(trainable: bool | None, synchronization: VariableSynchronization) -> bool:
    if trainable is None:
        return synchronization != VariableSynchronization.ON_READ
    return bool(trainable)
