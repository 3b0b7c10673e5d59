"""The errors that running an op can raise."""

# fmt: off
from minigraph.core.errors import (
    DataLossError, DeadlineExceededError, FailedPreconditionError, InvalidArgumentError,
    NotFoundError, OpError, OutOfRangeError, ResourceExhaustedError, UnavailableError, UnknownError,
)

__all__ = [
    "DataLossError", "DeadlineExceededError", "FailedPreconditionError", "InvalidArgumentError",
    "NotFoundError", "OpError", "OutOfRangeError", "ResourceExhaustedError", "UnavailableError",
    "UnknownError",
]
