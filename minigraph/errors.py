"""The errors that running an op can raise."""

from minigraph.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    ResourceExhaustedError,
    UnknownError,
)
