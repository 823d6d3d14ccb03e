"""Keeps thinflow's own frames out of the tracebacks of errors made while tracing."""

from __future__ import annotations

import os
from types import TracebackType

from thinflow.core.graph import PACKAGE_FOLDER
from thinflow.tracing.autograph.analysis import PREFIX


class Filtering:
    """The switch behind `tf.debugging.disable_traceback_filtering`."""

    enabled = not os.environ.get("THINFLOW_FULL_TRACEBACKS")


def drop_our_frames(error: BaseException) -> None:
    """Leaves the user's frames, and the one that raised."""
    if not Filtering.enabled:
        return
    kept = []
    entry = error.__traceback__
    while entry is not None:
        if entry.tb_next is None or not entry.tb_frame.f_code.co_filename.startswith(
            PACKAGE_FOLDER
        ):
            kept.append(entry)
        entry = entry.tb_next
    chain = None
    in_block = False
    for entry in reversed(kept):
        # AutoGraph's blocks are inner functions. The innermost stands for the user's function.
        if not in_block:
            chain = TracebackType(chain, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        in_block = entry.tb_frame.f_code.co_qualname.rpartition(".")[2].startswith(PREFIX)
    error.__traceback__ = chain
