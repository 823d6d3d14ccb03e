"""The text file named `checkpoint`, which lists a folder's checkpoints and tells the latest."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from thinflow.core.errors import FailedPreconditionError, NotFoundError
from thinflow.formats import filesystem, messages, protos
from thinflow.formats.checkpoints import checkpoint_exists
from thinflow.formats.damage import damaged
from thinflow.formats.filesystem import Path

STATE_FILE = "checkpoint"
_POLL_SECONDS = 1.0


def get_checkpoint_state(checkpoint_dir: Path, latest_filename: str | None = None) -> Any:
    """The folder's `CheckpointState`, with paths that can be opened from here, or `None`."""
    path = filesystem.join(checkpoint_dir, latest_filename or STATE_FILE)
    try:
        content = filesystem.read_bytes(path)
    except (NotFoundError, FailedPreconditionError):
        return None
    state = messages.parse_text(protos.CheckpointState, content, path)
    if not state.model_checkpoint_path:
        raise damaged(path, "it names no checkpoint")

    def from_here(prefix: str) -> str:
        return prefix if filesystem.is_absolute(prefix) else filesystem.join(checkpoint_dir, prefix)

    state.model_checkpoint_path = from_here(state.model_checkpoint_path)
    state.all_model_checkpoint_paths[:] = list(map(from_here, state.all_model_checkpoint_paths))
    return state


def write_checkpoint_state(
    folder: str,
    checkpoints: Mapping[str, float | None],
    last_preserved: float | None = None,
    latest_filename: str | None = None,
) -> None:
    """Records the checkpoints, oldest first with their times, by paths relative to the folder."""
    inside = filesystem.join(folder, "")
    paths = [
        path.removeprefix(inside) if filesystem.scheme_of(path) else _relative(path, folder)
        for path in checkpoints
    ]
    state = protos.CheckpointState(
        model_checkpoint_path=paths[-1],
        all_model_checkpoint_paths=paths,
        all_model_checkpoint_timestamps=[t for t in checkpoints.values() if t is not None],
        last_preserved_timestamp=last_preserved,
    )
    path = filesystem.join(folder, latest_filename or STATE_FILE)
    filesystem.replace_bytes(path, messages.to_text(state).encode())


def _relative(path: str, folder: str) -> str:
    return os.path.relpath(filesystem.local_path(path) or ".", filesystem.local_path(folder) or ".")


def latest_checkpoint(checkpoint_dir: Path, latest_filename: str | None = None) -> str | None:
    """The prefix of the checkpoint that was saved last in a folder, or `None`."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    if state is None:
        return None
    # TensorFlow 1 recorded absolute paths, which are wrong once the folder has been moved.
    recorded = state.model_checkpoint_path
    beside = filesystem.join(checkpoint_dir, filesystem.split(recorded)[1])
    return next(filter(checkpoint_exists, dict.fromkeys((recorded, beside))), None)


def checkpoints_iterator(
    checkpoint_dir: Path,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """Each checkpoint that becomes the latest in a folder, waiting for the next.

    It ends after `timeout` seconds without one, unless `timeout_fn` then gives false.
    """
    last, since = None, time.monotonic()
    while True:
        latest = latest_checkpoint(checkpoint_dir)
        if latest not in (None, last):
            last, given = latest, time.monotonic()
            yield latest
            time.sleep(max(given + min_interval_secs - time.monotonic(), 0))
            since = time.monotonic()
        elif timeout is None or time.monotonic() + _POLL_SECONDS <= since + timeout:
            time.sleep(_POLL_SECONDS)
        elif timeout_fn is None or timeout_fn():
            return
        else:
            since = time.monotonic()
