"""What the commands tell the user. Text from a model or a file never acts on the terminal."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import typer

from thinflow.core.errors import OpError


class InputError(ValueError):
    """Something that the user gave cannot be used. The message says why, and what to do."""


def printable(text: Any, keep: str = "") -> str:
    """The text with control characters, other than those in `keep`, written as escapes."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in str(text))


def note(message: str) -> None:
    """Tells of a choice that was made for the user, apart from the results."""
    print(printable(message, keep="\n"), file=sys.stderr)


@contextlib.contextmanager
def errors_as_exit() -> Iterator[None]:
    """Ends the command with one message, and no traceback, if its input is bad."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OpError, OSError, ValueError, TypeError, NotImplementedError) as error:
        note(f"Error: {error}")
        raise typer.Exit(1) from None


def shape_text(dims: Sequence[int | None] | None) -> str:
    """A shape, with a question mark for what is unknown."""
    if dims is None:
        return "unknown"
    return f"[{', '.join('?' if size is None else str(size) for size in dims)}]"


def listed(names: Iterable[Any], most: int = 20) -> str:
    """The first few names, for a message."""
    texts = list(map(repr, names))
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more or "none"
