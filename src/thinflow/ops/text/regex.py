"""Ops that match and replace regular expressions. RE2 defines what they mean."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from thinflow.columns import StringArray, is_bulk_text, matching
from thinflow.columns.characters import beyond_ascii
from thinflow.columns.patterns import Program, program_of
from thinflow.columns.strings import patched
from thinflow.core.types import Array
from thinflow.ops.common import rows
from thinflow.ops.common.rows import each
from thinflow.ops.text.strings import attribute_bytes, per_string

# A call of RE2's Python interface takes as long as this many strings do in other ops.
_WEIGHT_OF_A_CALL = 4
# A replacement makes one more call for each match, and may well match each word.
_BYTES_FOR_A_WEIGHT = 6


@functools.lru_cache(maxsize=256)
def compiled_pattern(pattern: bytes) -> Any:
    """An RE2 pattern over UTF-8 bytes."""
    try:
        import re2
    except ImportError:
        raise ImportError(
            "Regular expressions need the library google-re2. Install it, or thinflow's extra "
            "'regex'."
        ) from None
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"Invalid pattern {rows.shown(pattern)}: {reason}") from None


def _spans_of_matches(pattern: bytes, text: bytes) -> Iterator[tuple[int, int]]:
    return (match.span() for match in compiled_pattern(pattern).finditer(text))


def _native_program(input: StringArray, pattern: bytes, repeatedly: bool) -> Program | None:
    """The program for `matching`, if there is one and the job is long enough."""
    if not is_bulk_text(input, _WEIGHT_OF_A_CALL, _BYTES_FOR_A_WEIGHT if repeatedly else 1 << 40):
        return None
    return program_of(pattern, len(beyond_ascii(input)) > 0, _spans_of_matches)


def _matches(input: StringArray, pattern: bytes) -> Array:
    match = compiled_pattern(pattern).fullmatch

    def matches(texts: StringArray) -> Array:
        return each(lambda text: match(text) is not None, texts, np.bool_)

    if (program := _native_program(input, pattern, False)) is None:
        return matches(input)
    found, left = matching.full_matches(program, input)
    if len(left):
        found.reshape(-1)[left] = matches(input.ravel()[left])
    return found


def _rewrite_parts(rewrite: bytes, groups: int) -> list[bytes | int]:
    """Literal text, and the numbers of the groups to put in."""
    parts: list[bytes | int] = []
    for piece in re.findall(rb"(?s)\\.?|[^\\]+", rewrite):
        if piece[:1] != b"\\" or piece == b"\\\\":
            parts.append(piece.removeprefix(b"\\"))
        elif piece[1:].isdigit() and int(piece[1:]) <= groups:
            parts.append(int(piece[1:]))
        else:
            raise ValueError(
                f"In the rewrite {rows.shown(rewrite)}, a backslash must come before another "
                f"one or before a group number from 0 to {groups}"
            )
    return parts


def _replaced(input: StringArray, pattern: bytes, rewrite: bytes, everywhere: bool) -> StringArray:
    compiled = compiled_pattern(pattern)
    parts = _rewrite_parts(rewrite, compiled.groups)

    def replace(text: bytes) -> bytes:
        pieces, done = [], -1
        for match in compiled.finditer(text):
            start, end = match.span()
            # RE2 takes no empty match straight after another match, nor inside a character.
            if start == end and (start == done or b"\x80" <= text[start : start + 1] < b"\xc0"):
                continue
            pieces.append(text[max(done, 0) : start])
            pieces += [p if isinstance(p, bytes) else match.group(p) or b"" for p in parts]
            done = end
            if not everywhere:
                break
        return b"".join(pieces) + text[done:] if pieces else text

    if (program := _native_program(input, pattern, everywhere)) is None:
        return each(replace, input)
    result, left = matching.replaced(program, input, parts, everywhere)
    return patched(result, left, each(replace, input.ravel()[left])) if len(left) else result


@per_string("RegexFullMatch", inputs="input: string, pattern: string", outputs="output: bool")
def _full_match(input: Array, pattern: Array) -> Array:
    return _matches(input, pattern.item())


@per_string("StaticRegexFullMatch", "pattern: string", outputs="output: bool")
def _static_full_match(input: Array, *, pattern: str) -> Array:
    return _matches(input, attribute_bytes(pattern))


@per_string(
    "RegexReplace", "replace_global: bool = True", "input: string, pattern: string, rewrite: string"
)
def _replace(input: Array, pattern: Array, rewrite: Array, *, replace_global: bool) -> StringArray:
    return _replaced(input, pattern.item(), rewrite.item(), replace_global)


@per_string("StaticRegexReplace", "pattern: string, rewrite: string, replace_global: bool = True")
def _static_replace(
    input: Array, *, pattern: str, rewrite: str, replace_global: bool
) -> StringArray:
    return _replaced(input, attribute_bytes(pattern), attribute_bytes(rewrite), replace_global)
