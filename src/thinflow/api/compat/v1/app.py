"""`tf.compat.v1.app`: a program's entry point."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import NoReturn

from absl import app as _app

from thinflow.api.compat.v1 import flags

__all__ = ["flags", "run"]


def run(
    main: Callable[[list[str]], object] | None = None, argv: list[str] | None = None
) -> NoReturn:
    """Parses the flags, calls `main` with the other arguments, and exits with what it gives."""
    parse: Callable[[list[str]], list[str]] = functools.partial(flags.FLAGS, known_only=True)
    _app.run(main or sys.modules["__main__"].main, argv, flags_parser=parse)
