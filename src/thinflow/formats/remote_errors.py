"""Turns the failures of network clients into the error classes that TensorFlow raises for them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from thinflow.core import errors

_BY_STATUS: dict[int, type[errors.OpError]] = {
    **dict.fromkeys((400, 406, 411, 414), errors.InvalidArgumentError),
    **dict.fromkeys((401, 403, 407), errors.PermissionDeniedError),
    **dict.fromkeys((301, 302, 303, 304, 307, 412, 413), errors.FailedPreconditionError),
    **dict.fromkeys((405, 501), errors.UnimplementedError),
    416: errors.OutOfRangeError,
}
# The clients are optional, so their classes are known by name.
_BY_CLASS: dict[str, type[errors.OpError]] = {
    "NoCredentialsError": errors.UnauthenticatedError,
    "GoogleAuthError": errors.UnauthenticatedError,
    "TimeoutError": errors.DeadlineExceededError,
    "ParamValidationError": errors.InvalidArgumentError,
    "ClientConnectionError": errors.UnavailableError,
    "ClientPayloadError": errors.UnavailableError,
    "ConnectionError": errors.UnavailableError,
    "HTTPClientError": errors.UnavailableError,
    "IncompleteReadError": errors.UnavailableError,
    "ProxyError": errors.UnavailableError,
}
# gcsfs keeps only the name of these two statuses.
_STATUS_BY_TEXT = {"Forbidden": 403, "Bad Request": 400}


def _status_of(error: BaseException) -> int | None:
    """The HTTP status that botocore, aiohttp or gcsfs has recorded in an error."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else _STATUS_BY_TEXT.get(str(error).partition(":")[0])


def _translated(error: Exception, path: str) -> Exception:
    cause: BaseException | None = error
    while cause is not None:
        status = _status_of(cause)
        if status in (404, 410):
            return FileNotFoundError(path)
        if status is not None and status >= 300:
            kind = _BY_STATUS.get(status, errors.UnavailableError)
            return kind.of(f"{path}; HTTP status {status}: {cause}")
        for each in type(cause).__mro__:
            if each.__name__ in _BY_CLASS:
                return _BY_CLASS[each.__name__].of(f"{path}; {type(cause).__name__}: {cause}")
        cause = cause.__cause__
    if isinstance(error, NotImplementedError):
        return errors.UnimplementedError.of(f"{path}; its file system cannot do this. {error}")
    return error if isinstance(error, OSError) else OSError(f"{type(error).__name__}: {error}")


@contextlib.contextmanager
def client_errors(path: str) -> Iterator[None]:
    """Raises any failure of the block as a `tf.errors` exception or an `OSError`."""
    try:
        yield
    except errors.OpError:
        raise
    except Exception as error:
        raise _translated(error, path) from None
