"""`tf.compat.v1.logging`: the methods of `tf.get_logger()` as functions."""

from __future__ import annotations

import collections
import sys
from logging import DEBUG, ERROR, FATAL, INFO, WARN

from thinflow.api._logging import get_logger

__all__ = ["DEBUG", "ERROR", "FATAL", "INFO", "WARN", "TaskLevelStatusMessage", "debug", "error"]
__all__ += ["fatal", "flush", "get_verbosity", "info", "log", "log_every_n", "log_first_n"]
__all__ += ["log_if", "set_verbosity", "vlog", "warn", "warning"]

_logger = get_logger()
debug, info, error, fatal = _logger.debug, _logger.info, _logger.error, _logger.critical
warn = warning = _logger.warning
log = vlog = _logger.log
get_verbosity = _logger.getEffectiveLevel

_calls_by_line: collections.Counter[tuple[str, int]] = collections.Counter()


def set_verbosity(v: int | str) -> None:
    """Leaves out the messages below a level."""
    _logger.setLevel(v)


def flush() -> None:
    """Writes out the messages that wait in a buffer."""
    for handler in _logger.handlers:
        handler.flush()


def TaskLevelStatusMessage(msg: str) -> None:
    """Logs an error."""
    error(msg)


def _earlier_calls() -> int:
    """How often the line that called the caller has done so before."""
    frame = sys._getframe(2)
    line = frame.f_code.co_filename, frame.f_lineno
    _calls_by_line[line] += 1
    return _calls_by_line[line] - 1


def log_if(level: int, msg: str, condition: object, *args: object) -> None:
    """Logs if `condition` is true."""
    if condition:
        log(level, msg, *args)


def log_every_n(level: int, msg: str, n: int, *args: object) -> None:
    """Logs at the first call from a line, and at each `n`th after that."""
    log_if(level, msg, _earlier_calls() % n == 0, *args)


def log_first_n(level: int, msg: str, n: int, *args: object) -> None:
    """Logs at the first `n` calls from a line."""
    log_if(level, msg, _earlier_calls() < n, *args)
