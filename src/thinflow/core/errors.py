"""`tf.errors`: one exception class for each status code."""

from __future__ import annotations

from typing import Any, ClassVar

OK = 0
CANCELLED = 1
UNKNOWN = 2
INVALID_ARGUMENT = 3
DEADLINE_EXCEEDED = 4
NOT_FOUND = 5
ALREADY_EXISTS = 6
PERMISSION_DENIED = 7
RESOURCE_EXHAUSTED = 8
FAILED_PRECONDITION = 9
ABORTED = 10
OUT_OF_RANGE = 11
UNIMPLEMENTED = 12
INTERNAL = 13
UNAVAILABLE = 14
DATA_LOSS = 15
UNAUTHENTICATED = 16


class OpError(Exception):
    """An op failed while running. Inside thinflow, make one with `SomeError.of(message)`."""

    code: ClassVar[int] = UNKNOWN

    def __init__(
        self,
        node_def: object,
        op: object,
        message: str,
        error_code: int | None = None,
        *args: object,
    ) -> None:
        super().__init__(message)
        self.node_def = node_def
        self.op = op
        self.message = message
        self.error_code = error_code if isinstance(error_code, int) else self.code
        self.experimental_payloads = args[0] if args else {}

    @classmethod
    def of(cls, message: str) -> OpError:
        """The error with this message and no node."""
        return cls(None, None, message)

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None, None, self.message, self.error_code)


class CancelledError(OpError):
    """The operation was cancelled."""

    code = CANCELLED


class UnknownError(OpError):
    """A failure that fits no other class."""

    code = UNKNOWN


class InvalidArgumentError(OpError):
    """An op received a value that it cannot take."""

    code = INVALID_ARGUMENT


class DeadlineExceededError(OpError):
    """The operation did not finish in time."""

    code = DEADLINE_EXCEEDED


class NotFoundError(OpError):
    """A file, key, op or other named thing does not exist."""

    code = NOT_FOUND


class AlreadyExistsError(OpError):
    """The thing to be created is there already."""

    code = ALREADY_EXISTS


class PermissionDeniedError(OpError):
    """The caller may not do this."""

    code = PERMISSION_DENIED


class ResourceExhaustedError(OpError):
    """Memory, disk or another resource ran out."""

    code = RESOURCE_EXHAUSTED


class FailedPreconditionError(OpError):
    """Something is not in the state that the operation needs, such as an unset variable."""

    code = FAILED_PRECONDITION


class AbortedError(OpError):
    """A concurrent action ended the operation."""

    code = ABORTED


class OutOfRangeError(OpError):
    """A read went past the end of its input."""

    code = OUT_OF_RANGE


class UnimplementedError(OpError):
    """The op, attribute or dtype is not supported."""

    code = UNIMPLEMENTED


class InternalError(OpError):
    """One of thinflow's own invariants failed."""

    code = INTERNAL


class UnavailableError(OpError):
    """A service cannot be reached at the moment."""

    code = UNAVAILABLE


class DataLossError(OpError):
    """Stored data is damaged or cut short."""

    code = DATA_LOSS


class UnauthenticatedError(OpError):
    """The request lacks valid credentials."""

    code = UNAUTHENTICATED


class OperatorNotAllowedInGraphError(TypeError):
    """Python asked for the value of a symbolic tensor, as `if` and `for` do."""


class InaccessibleTensorError(ValueError):
    """A symbolic tensor was used outside the graph that it belongs to."""


_BY_CODE = {kind.code: kind for kind in OpError.__subclasses__()}


def exception_type_from_error_code(error_code: int) -> type[OpError]:
    """The exception class of a status code."""
    return _BY_CODE[error_code]


def error_code_from_exception_type(cls: type[OpError]) -> int:
    """The status code of an exception class."""
    return cls.code
