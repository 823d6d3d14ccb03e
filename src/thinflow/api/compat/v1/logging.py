"""`tf.compat.v1.logging`: the methods of `tf.get_logger()` as functions."""

from logging import DEBUG, ERROR, FATAL, INFO, WARN

from thinflow.api._logging import get_logger

_logger = get_logger()
debug, info, error, fatal = _logger.debug, _logger.info, _logger.error, _logger.critical
warn = warning = _logger.warning
log = vlog = _logger.log
set_verbosity, get_verbosity = _logger.setLevel, _logger.getEffectiveLevel

__all__ = ["DEBUG", "ERROR", "FATAL", "INFO", "WARN", "debug", "error", "fatal", "get_verbosity"]
__all__ += ["info", "log", "set_verbosity", "vlog", "warn", "warning"]
